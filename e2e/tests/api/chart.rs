//! What the chart renders, and what it allows.

use std::process::Command;

use anyhow::Result;
use ncclscope_e2e::{Run, built, in_checkout};
use serde_json::{Value, json};

use crate::installation::{IMAGE, Installation, NAME, shared};
use crate::kubelet::Kubelet;
use crate::tenant::{Tenant, condition, items};

const EVERY_VALUE: &[&str] = &[
    "--set=image.tag=20260101,image.pullPolicy=Never,excludedNamespaces={infra,2026}",
    "--set=prometheus.monitorLabels.release=monitoring,prometheus.monitorLabels.scrape=true",
    "--set=nodes.topologyLabels={example.com/switch,rack}",
    "--set=placement.markNodes=true,placement.evidenceNamespaces={*,2026},placement.nodeSelector.matchLabels.gpu=h200",
    "--set=confirm.mode=On,confirm.namespace=a,confirm.nodeSelector.matchLabels.gpu=h200,confirm.probe.interface=net1",
    "--set=fence.mode=On,fence.taint=true,fence.maxUnhealthyPercent=0",
    "--set=nodeSelector.pool=system,tolerations[0].operator=Exists",
    "--set=watchNamespaces={a,b},agent.networks={10.0.0.0/8,fd00::/8},agent.imagePullSecrets[0].name=pull",
    "--set=imagePullSecrets={pull},certManager.enabled=true,prometheus.tokenSecret=token,replicas=3",
    "--set=log.format=text,log.level=debug,priorityClassName=high,podLabels.tier=1,podAnnotations.on=true",
    "--set=prometheus.query.url=mimir/prometheus,prometheus.query.tenant=7,prometheus.query.tenantHeader=T",
    "--set=prometheus.query.tokenSecret=t,prometheus.query.caSecret=ca,grafana.dashboardLabels.load=1",
    "--set=hostNetwork=true,ports.http=9090,prometheus.google.enabled=true,grafana.datasource=Mimir",
    "--set=grafana.operator.enabled=true,grafana.operator.instanceSelector.matchLabels.team=llm",
];

pub(crate) fn template(release: &str, flags: &[&str]) -> Result<String> {
    let mut helm = shared().kube().helm(&["template", release, "--namespace", NAME]);
    helm.arg(in_checkout("charts/ncclscope")).args(flags).run()
}

/// As the API server would store it.
pub(crate) fn deployment(release: &str, flags: &[&str]) -> Result<Value> {
    let manifest = template(release, &[flags, &[IMAGE, "--show-only=templates/deployment.yaml"]].concat())?;
    let create = ["create", "--filename=-", "--dry-run=server", "--output=json"];
    Ok(serde_json::from_str(&shared().kube().kubectl(&create).run_with(&manifest)?)?)
}

#[test]
fn rendering_gives_the_same_bytes_every_time_and_no_certificate() -> Result<()> {
    for values in [&[IMAGE][..], &[EVERY_VALUE, &[IMAGE]].concat()] {
        let manifests = template(NAME, values)?;
        assert_eq!(manifests, template(NAME, values)?);
        // A profile has a field that is called caBundle.
        let manifests = template(NAME, &[values, &["--set=installCRDs=false"]].concat())?;
        for never in
            ["caBundle:", "/v1/inject", "tls.key", "finalizers:", "helm.sh/hook", "kind: NetworkPolicy"]
        {
            assert!(!manifests.contains(never), "{never}");
        }
    }
    Ok(())
}

#[test]
fn a_misspelt_or_impossible_value_is_refused_by_name() {
    for (value, complaint) in [
        ("replicaCount=2", "replicaCount"),
        ("image.pullPolicy=Sometimes", "/image/pullPolicy"),
        ("watchNamespaces=team", "/watchNamespaces"),
        ("watchNamespaces={Team_A}", "/watchNamespaces/0"),
        ("agent.networks={10.0.0.1}", "/agent/networks/0"),
        ("agent.networks={10.0.0.0/33}", "/agent/networks/0"),
        ("prometheus.tokenSecret=My_Token", "/prometheus/tokenSecret"),
        (
            "defaultProfile.enabled=true,defaultProfile.spec.detection.link=1",
            "spec.detection.link is unknown",
        ),
        ("defaultProfile.enabled=true,defaultProfile.spec.detail=links", "must be one of [Links Operations]"),
        (
            "placement.nodeSelector.matchExpressions[0].key=a,placement.nodeSelector.matchExpressions[0].operator=In",
            "values",
        ),
        (
            "defaultProfile.enabled=true,defaultProfile.allowOverrides={env}",
            "set defaultProfile.enforce=true",
        ),
        (
            "defaultProfile.enabled=true,defaultProfile.enforce=true,defaultProfile.allowOverrides={detection.stall}",
            "detection.stall is unknown: the fields there are links,",
        ),
        ("placement.markNodes=true", "say whose in placement.evidenceNamespaces"),
        ("fence.mode=On,confirm.mode=DryRun", "set confirm.mode=On"),
        ("confirm.mode=On,probes.enabled=false", "needs probes.enabled=true"),
        ("confirm.mode=On,confirm.namespace=kube-system", "choose another confirm.namespace"),
        ("confirm.mode=On,watchNamespaces={a}", "add it to watchNamespaces"),
        ("confirm.interval=0s", "/confirm/interval"),
        ("confirm.probe.transport=NCCL", "podTemplate"),
        ("placement.forgetAfter=1w", "/placement/forgetAfter"),
        ("watchNamespaces={a},ignoreNamespaces={b}", "not both"),
        ("prometheus.query.url=http://me:secret@prometheus", "/prometheus/query/url"),
        ("hostNetwork=true,ports.webhook=10250", "is the kubelet's"),
        ("ports.webhook=8080", "must differ"),
        ("ports.webhook=443", "/ports/webhook"),
        ("alerts.rules.Slowlink.for=1m", "Slowlink"),
        ("alerts.rules.Hang.for=5", "/alerts/rules/Hang/for"),
    ] {
        let error = template(NAME, &[IMAGE, "--set", value]).unwrap_err().to_string();
        assert!(error.split_once("failed").is_some_and(|(_, said)| said.contains(complaint)), "{error}");
    }
}

#[test]
fn a_mirror_replaces_the_registry_and_nothing_else() -> Result<()> {
    for (values, image) in [
        (
            "image.repository=ghcr.io/team/scope,image.registry=mirror:5000/cache/",
            "mirror:5000/cache/team/scope",
        ),
        (
            "image.repository=team/scope,global.imageRegistry=mirror.example.com",
            "mirror.example.com/team/scope",
        ),
        (
            "image.repository=localhost/scope,image.registry=a.example,global.imageRegistry=b.example",
            "a.example/scope",
        ),
    ] {
        let manifest = template(NAME, &["--set", values, "--show-only=templates/deployment.yaml"])?;
        assert_eq!(manifest.matches(&format!("{image}:0.1.0\"")).count(), 2, "{manifest}");
    }
    Ok(())
}

#[test]
fn the_image_must_be_named() {
    let error = template(NAME, &[]).unwrap_err().to_string();
    assert!(error.contains("set image.repository"), "{error}");
}

#[test]
fn without_the_right_to_read_nodes_all_that_needs_it_says_so() -> Result<()> {
    let without = "--set=nodes.readLabels=false";
    let error =
        template(NAME, &[IMAGE, without, "--set=nodes.topologyLabels={rack}"]).unwrap_err().to_string();
    assert!(error.contains("set nodes.readLabels=true"), "{error}");
    assert!(!template(NAME, &[IMAGE, without])?.contains("resources: [nodes]"));

    let installation = Installation::start(&[without])?;
    let tenant = Tenant::new(&installation, "unlabelled")?;
    let expected = json!([{"nodeSelector": {"matchLabels": {"pool": "new"}}, "ratePerGPU": "400G"}]);
    let profile = tenant.apply_profile(json!({"detection": {"links": {"expected": expected}}}))?;
    let probe = Kubelet::of(&tenant).run(json!({}))?;
    for refusal in [condition(&profile, "RatesApplied"), condition(&probe, "Passed")] {
        assert_eq!(refusal["reason"], "NodesNotAllowed");
        assert!(refusal["message"].to_string().contains("nodes.readLabels=true"), "{refusal}");
    }
    Ok(())
}

#[test]
fn the_binary_takes_every_flag_that_the_chart_can_give() -> Result<()> {
    for monitors in
        ["--set=prometheus.podMonitors=false", "--api-versions=monitoring.coreos.com/v1/PodMonitor"]
    {
        let deployment = deployment("2nd.release", &[EVERY_VALUE, &[monitors]].concat())?;
        let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
        for flag in ["--agent-image=example.com/ncclscope:20260101", "--excluded-namespace=2026"] {
            assert!(arguments.contains(&json!(flag)), "{arguments:?}");
        }
        // With no cluster to find, it stops just after reading its flags.
        let mut operator = Command::new(built("ncclscope")?);
        operator.args(arguments.iter().filter_map(Value::as_str)).env_clear();
        operator.envs([("POD_NAMESPACE", NAME), ("POD_IP", "127.0.0.1"), ("KUBECONFIG", "/nonexistent")]);
        let error = operator.run().unwrap_err().to_string();
        assert!(error.contains("cannot find the cluster"), "{error}");
    }
    Ok(())
}

#[test]
fn the_operators_pod_passes_pod_security_restricted() -> Result<()> {
    let spec = &deployment("other", &[])?["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator"}, "spec": spec});
    Tenant::new(shared(), "operators-pod")?.try_out(&pod).map(drop)
}

#[test]
fn the_operator_can_change_no_pod_or_node_and_touch_no_other_secret() {
    let can = |action: &str| {
        let account = "--as=system:serviceaccount:ncclscope:ncclscope";
        shared()
            .kube()
            .kubectl(&["auth", "can-i", account, "--namespace", NAME])
            .args(action.split(' '))
            .run()
            .is_ok()
    };
    assert!(can("watch pods") && can("watch nodes") && can("patch secret/ncclscope"));
    for action in [
        "patch pods",
        "delete pods",
        "list secrets",
        "get secret/other",
        "patch mutatingwebhookconfiguration/other",
        "update ncclprofiles",
        "patch ncclprobes",
        "patch nodes",
        "update lease/other",
        "create leases",
    ] {
        assert!(!can(action), "it can {action}");
    }
}
