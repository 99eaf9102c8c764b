//! The examples. Kustomize is real. Of Argo CD and Flux, the test does what each would with its example.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Kube, Release, Run, in_checkout, tools};
use serde_json::{Value, json};

use crate::installation::{Installation, NAME, shared};
use crate::tenant::{Tenant, condition, gpu_pod};

const APPLY: [&str; 3] = ["apply", "--server-side", "--filename=-"];

/// Reads YAML, with no need for the kinds' CRDs.
pub(crate) fn example<const N: usize>(kube: &Kube, file: &str) -> Result<[Value; N]> {
    let mut read = kube.kubectl(&["label", "--local", "read=yes", "--output=json", "--filename"]);
    let printed = read.arg(in_checkout("examples").join(file)).run()?;
    let objects = serde_json::Deserializer::from_str(&printed).into_iter().collect::<Result<Vec<_>, _>>()?;
    objects.try_into().ok().with_context(|| format!("{file} does not have {N} objects"))
}

fn kustomize(folder: &Path) -> Result<String> {
    let mut kustomize = Command::new(tools("gitops")?.join("kustomize"));
    kustomize.args(["build", "--enable-helm", "--load-restrictor=LoadRestrictionsNone", "--helm-command"]);
    kustomize.arg(tools("api")?.join("helm")).arg(folder).run()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Fails if applying the manifests would change anything.
fn has_no_drift(kube: &Kube, manifests: &str) -> Result<()> {
    let versions = "--output=jsonpath={range .items[*]}{.kind} {.metadata.resourceVersion}, {end}";
    let before = kube.kubectl(&["get", "--filename=-", versions]).run_with(manifests)?;
    let after = kube.kubectl(&APPLY).arg(versions).run_with(manifests)?;
    ensure!(before.contains("Secret") && before == after, "from {before}\nto {after}");
    Ok(())
}

#[test]
fn each_example_installs_the_same_operator_and_sees_no_drift_once_it_runs() -> Result<()> {
    let manifests = kustomize(&in_checkout("examples/kustomize"))?;
    assert_eq!(manifests, kustomize(&in_checkout("examples/kustomize"))?);
    let installation = Installation::by(|kube| {
        kube.kubectl(&APPLY).run_with(&manifests)?;
        Ok(Release::named(kube, NAME))
    })?;
    let kube = installation.kube();
    let [argo, argos_profile] = example(kube, "argocd/applications.yaml")?.map(|mut it| it["spec"].take());
    let [_, flux, fluxs_profile] = example(kube, "flux/ncclscope.yaml")?.map(|mut it| it["spec"].take());

    assert_eq!(argos_profile["source"]["path"], fluxs_profile["path"]);
    let tenant = Tenant::new(&installation, "training")?;
    kube.kubectl(&APPLY).run_with(&kustomize(&in_checkout(text(&fluxs_profile["path"])))?)?;
    tenant.kubectl(&["wait", "ncclprofile/all", "--for=condition=Ready", "--timeout=2m"]).run()?;
    let agent = &tenant.try_out(&gpu_pod("p"))?["spec"]["initContainers"][1];
    assert_eq!(agent["image"], "registry.example.com/ncclscope:0.1.0");

    // This takes back the test's detour to the webhook, and must leave the certificate and the path alone.
    let operators_fields = || {
        let client = kube.get(&["mutatingwebhookconfiguration", NAME])?["webhooks"][0]["clientConfig"].take();
        anyhow::Ok([client["caBundle"].clone(), client["service"]["path"].clone()])
    };
    let before = operators_fields()?;
    kube.kubectl(&APPLY).arg("--force-conflicts").run_with(&manifests)?;
    assert!(before.iter().all(Value::is_string) && operators_fields()? == before);
    has_no_drift(kube, &manifests)?;

    let helm = &argo["source"]["helm"];
    for [chart, release, namespace, values] in [
        [
            &argo["source"]["path"],
            &helm["releaseName"],
            &argo["destination"]["namespace"],
            &helm["valuesObject"],
        ],
        [&flux["chart"]["spec"]["chart"], &flux["releaseName"], &flux["targetNamespace"], &flux["values"]],
    ] {
        let mut template =
            kube.helm(&["template", text(release), "--namespace", text(namespace), "--values=-"]);
        has_no_drift(kube, &template.arg(in_checkout(text(chart))).run_with(&values.to_string())?)?;
    }

    // With the CRD removed first, the operator changes no pod and nothing waits for it.
    installation.release.route_webhook_to(installation.operator.as_ref().context("no operator")?)?;
    tenant.wait_until_injecting(true)?;
    kube.kubectl(&["delete", "crd", "ncclprofiles.ncclscope.dev", "--timeout=2m"]).run()?;
    tenant.wait_until_injecting(false)
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, it)| format!("[{key:?}] = {}", lua(it))).collect())
        }
        other => other.to_string(),
    }
}

/// Runs the check as Argo CD does: in Lua 5.1, on `obj`, and without the libraries that it leaves out.
fn health(script: &Value, profile: &Value) -> Result<String> {
    let program = format!(
        "local environment = {{obj = {}, ipairs = ipairs, pairs = pairs}}
         local health = setfenv(assert(loadstring({})), environment)()
         io.write(health.status, ': ', health.message)",
        lua(profile),
        lua(script)
    );
    Command::new(tools("gitops")?.join("lua")).args(["-e", &program]).run()
}

#[test]
fn argo_cds_health_check_reads_real_statuses() -> Result<()> {
    let [settings] = example(shared().kube(), "argocd/health.yaml")?;
    let script = &settings["data"]["resource.customizations.health.ncclscope.dev_NcclProfile"];
    let tenant = Tenant::new(shared(), "argo")?;
    let new = tenant.create(&crate::tenant::profile(json!({})), &[])?;
    assert!(health(script, &new)?.starts_with("Progressing: waiting"));
    assert!(health(script, &json!({"metadata": {"generation": 1}}))?.starts_with("Progressing: waiting"));

    tenant.status_when("it is ready", |status| condition(status, "Ready")["status"] == "True")?;
    let ready = tenant.get(&["ncclprofile/all"])?;
    assert_eq!(health(script, &ready)?, "Healthy: matching pods are profiled as they are created");
    let with = |name: &str, status: &str| {
        let mut profile = ready.clone();
        let conditions = profile["status"]["conditions"].as_array_mut().into_iter().flatten();
        conditions
            .filter(|it| it["type"] == name)
            .for_each(|it| (it["status"], it["message"]) = (json!(status), json!("why")));
        health(script, &profile)
    };
    assert_eq!([with("Degraded", "True")?, with("Ready", "False")?], ["Healthy: why", "Progressing: why"]);

    tenant.apply_profile(json!({"agent": {"resources": {"limits": {"memory": "128m"}}}}))?;
    let stalled = health(script, &tenant.get(&["ncclprofile/all"])?)?;
    assert!(stalled.starts_with("Degraded: ") && stalled.contains("memory"), "{stalled}");
    Ok(())
}

#[test]
fn the_network_policy_selects_injected_pods_the_operator_and_the_agents_port() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "policy", json!({}))?;
    let [policy] = example(shared().kube(), "network-policy.yaml")?;
    let (policy, pod) = (tenant.try_out(&policy)?["spec"].take(), tenant.try_out(&gpu_pod("p"))?);
    assert!(
        pod["metadata"]["labels"][text(&policy["podSelector"]["matchExpressions"][0]["key"])].is_string()
    );

    let operator = shared().kube().get(&["deployment", NAME, "--namespace", NAME])?;
    let (rule, name) = (&policy["ingress"][0], "app.kubernetes.io/name");
    assert_eq!(
        rule["from"][0]["podSelector"]["matchLabels"],
        json!({name: operator["spec"]["template"]["metadata"]["labels"][name]})
    );
    let port = text(&pod["metadata"]["annotations"]["ncclscope.dev/agent-port"]).parse().ok();
    assert!((rule["ports"][0]["port"].as_u64()..=rule["ports"][0]["endPort"].as_u64()).contains(&port));
    Ok(())
}
