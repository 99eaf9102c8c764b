//! What the API server and the operator make of an NcclProbe.

use std::process::Command;

use anyhow::Result;
use ncclscope_e2e::{Run, in_checkout};
use serde_json::{Value, json};

use crate::installation::{NAME, shared};
use crate::kubelet::{Kubelet, probe};
use crate::tenant::{Tenant, condition, gpu_pod, items};

fn two_nodes(mut spec: Value) -> Value {
    spec["targets"] = json!({"nodeNames": ["a", "b"]});
    spec
}

#[test]
fn a_probe_that_cannot_run_is_complete_and_says_what_to_change() -> Result<()> {
    let tenant = Tenant::new(shared(), "hindered")?;
    let mut kubelet = Kubelet::of(&tenant);
    let template = |spec| two_nodes(json!({"podTemplate": {"spec": spec}}));
    for (spec, reason, advice) in [
        (json!({"targets": {"nodeNames": ["a"]}}), "NoPartner", "set spec.partners"),
        (two_nodes(json!({"schedule": "at 3"})), "InvalidSpec", "0 3 * * *"),
        (two_nodes(json!({"transport": "NCCL"})), "InvalidSpec", "an image that has NCCL"),
        // The namespace's own rules hold for its pods, and a misspelling is not dropped.
        (template(json!({"hostNetwork": true})), "Refused", "violates PodSecurity"),
        (template(json!({"toleration": []})), "Refused", "spec.toleration"),
    ] {
        let status = kubelet.run(spec)?;
        let passed = condition(&status, "Passed");
        assert_eq!(
            [&status["phase"], &passed["status"], &passed["reason"]],
            ["Inconclusive", "Unknown", reason]
        );
        assert!(passed["message"].to_string().contains(advice), "{passed}");
    }
    assert!(kubelet.pods.is_empty());
    Ok(())
}

#[test]
fn through_nccl_each_gpu_is_measured_against_its_namesake_in_both_directions() -> Result<()> {
    let libraries = tempfile::tempdir()?;
    let stand_in = libraries.path().join("libcuda.so.1");
    let source = in_checkout("cli/tests/cli/probe/stand_in.c");
    Command::new("cc").arg(source).args(["-shared", "-fPIC", "-o"]).arg(&stand_in).run()?;
    let mut pod = gpu_pod("probe")["spec"].take();
    pod["containers"][0]["env"] = json!([
        {"name": "LD_LIBRARY_PATH", "value": libraries.path()},
        {"name": "NCCLSCOPE_NCCL_LIBRARY", "value": stand_in},
        {"name": "STAND_IN_MBIT", "value": "100"},
    ]);
    let spec = json!({"transport": "NCCL", "podTemplate": {"spec": pod}, "expectedRatePerGPU": "1M"});
    let status = Kubelet::of(&Tenant::new(shared(), "through-nccl")?).run(two_nodes(spec))?;
    assert_eq!(status["phase"], "Passed", "{status:#}");
    let path = |link: &Value| {
        assert_eq!(link["from"]["gpu"], link["to"]["gpu"]);
        format!("{} {}", link["from"]["node"], link["from"]["gpu"]).replace('"', "")
    };
    let mut senders: Vec<_> = items(&status["links"]).iter().map(path).collect();
    senders.sort();
    assert_eq!(senders, ["a 0000:9c:00.0", "a 0000:9d:00.0", "b 0000:9c:00.0", "b 0000:9d:00.0"]);
    Ok(())
}

#[test]
fn the_manuals_examples_are_accepted_and_a_schedule_waits_for_its_time() -> Result<()> {
    let tenant = Tenant::new(shared(), "probe-examples")?;
    let manual = std::fs::read_to_string(in_checkout("docs/probe.md"))?;
    let examples: Vec<_> =
        manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let mut apply = tenant.kubectl(&["apply", "--filename=-", "--warnings-as-errors", "--dry-run=server"]);
    assert_eq!(apply.run_with(&examples.join("---\n"))?.lines().count(), 2);

    tenant.create(&probe(two_nodes(json!({"schedule": "0 3 29 2 *"}))), &[])?;
    tenant
        .kubectl(&["wait", "ncclprobe/check", "--for=jsonpath={.status.phase}=Scheduled", "--timeout=2m"])
        .run()?;
    let next = tenant.get(&["ncclprobe/check"])?["status"]["nextRunAt"].to_string();
    assert!(next.ends_with("-02-29T03:00:00Z\""), "{next}");
    Ok(())
}

#[test]
fn writing_a_probe_takes_the_right_to_create_pods() -> Result<()> {
    let tenant = Tenant::new(shared(), "probe-rights")?;
    let allow = |role: &str, verbs: &str, resource: &str| {
        tenant.kubectl(&["create", "role", role, "--verb", verbs, "--resource", resource]).run()?;
        tenant.kubectl(&["create", "rolebinding", role, "--role", role, "--user=author"]).run()
    };
    let nightly = probe(two_nodes(json!({"schedule": "0 3 29 2 *"})));
    let is_refused = |outcome: Result<String>| {
        let error = outcome.err().map(|error| error.to_string()).unwrap_or_default();
        anyhow::ensure!(error.contains("takes the right to create pods"), "it said {error:?}");
        Ok(())
    };
    let create = || {
        tenant
            .kubectl(&["create", "--as=author", "--dry-run=server", "--filename=-"])
            .run_with(&nightly.to_string())
    };
    allow("probes", "get,create,patch", "ncclprobes")?;
    ncclscope_e2e::wait_for("the refusal", || is_refused(create()))?;

    tenant.create(&nightly, &[])?;
    let edit = |words: &[&str]| tenant.kubectl(words).args(["--as=author", "--dry-run=server"]).run();
    let retry = ["annotate", "ncclprobe/check", "ncclscope.dev/retry=1"];
    is_refused(edit(&[
        "patch",
        "ncclprobe/check",
        "--type=merge",
        r#"--patch={"spec": {"schedule": null}}"#,
    ]))?;
    is_refused(edit(&retry))?;
    allow("pods", "create", "pods")?;
    ncclscope_e2e::wait_for("the right to count", || edit(&retry)).map(drop)
}

#[test]
fn the_operator_can_create_and_delete_no_pod_but_a_probes() -> Result<()> {
    let tenant = Tenant::new(shared(), "others-pods")?;
    let operator = format!("--as=system:serviceaccount:{NAME}:{NAME}");
    let refusal = |outcome: Result<String>| outcome.err().map(|error| error.to_string()).unwrap_or_default();
    let create = |namespace: &str, pod: &Value| {
        let words = ["create", &operator, "--dry-run=server", "--filename=-", "--namespace", namespace];
        refusal(shared().kube().kubectl(&words).run_with(&pod.to_string()))
    };
    let (theirs, mut ours) = (gpu_pod("trainer"), gpu_pod("probe"));
    ours["metadata"]["labels"] = json!({"ncclscope.dev/probe-uid": "1234"});
    assert!(create(tenant.namespace, &theirs).contains("only the pods of probes"));
    assert!(create("kube-system", &ours).contains("runs no probe in this namespace"));
    assert_eq!(create(tenant.namespace, &ours), "");

    tenant.create(&theirs, &[])?;
    let all = format!("/api/v1/namespaces/{}/pods", tenant.namespace);
    let deleted = shared().kube().kubectl(&["delete", &operator, "--raw", &all]).run();
    assert!(refusal(deleted).contains("only the pods of probes"));
    assert!(tenant.get(&["pod/trainer"])?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}
