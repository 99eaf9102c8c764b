//! What the chart renders, and what it allows.

use std::process::Command;

use anyhow::Result;
use ncclscope_e2e::{Run, built, in_checkout};
use serde_json::{Value, json};

use crate::installation::{IMAGE, NAME, shared};
use crate::tenant::{Tenant, items};

const EVERY_VALUE: &[&str] = &[
    "--set=image.tag=20260101,image.pullPolicy=Never,excludedNamespaces={infra,2026}",
    "--set=prometheus.monitorLabels.release=monitoring,prometheus.monitorLabels.scrape=true",
    "--set=nodes.readLabels=true,nodes.topologyLabels={example.com/switch,rack}",
    "--set=nodeSelector.pool=system,tolerations[0].operator=Exists",
];

fn template(release: &str, flags: &[&str]) -> Result<String> {
    let mut helm = shared().kube().helm(&["template", release, "--namespace", NAME]);
    helm.arg(in_checkout("charts/ncclscope")).args(flags).run()
}

/// As the API server would store it.
fn deployment(release: &str, flags: &[&str]) -> Result<Value> {
    let manifest = template(release, &[flags, &[IMAGE, "--show-only=templates/deployment.yaml"]].concat())?;
    let create = ["create", "--filename=-", "--dry-run=server", "--output=json"];
    Ok(serde_json::from_str(&shared().kube().kubectl(&create).run_with(&manifest)?)?)
}

#[test]
fn rendering_gives_the_same_bytes_every_time_and_no_certificate() -> Result<()> {
    let manifests = template(NAME, &[IMAGE])?;
    assert_eq!(manifests, template(NAME, &[IMAGE])?);
    assert!(!manifests.contains("caBundle:") && !manifests.contains("tls.key"));
    Ok(())
}

#[test]
fn the_image_must_be_named() {
    let error = template(NAME, &[]).unwrap_err().to_string();
    assert!(error.contains("set image.repository"), "{error}");
}

#[test]
fn naming_topology_labels_does_not_grant_the_right_to_read_nodes() {
    let error = template(NAME, &[IMAGE, "--set=nodes.topologyLabels={rack}"]).unwrap_err().to_string();
    assert!(error.contains("set nodes.readLabels=true"), "{error}");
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
fn the_operator_can_touch_no_pod_node_or_other_secret() {
    let can = |action: &str| {
        let account = "--as=system:serviceaccount:ncclscope:ncclscope";
        shared()
            .kube()
            .kubectl(&["auth", "can-i", account, "--namespace", NAME])
            .args(action.split(' '))
            .run()
            .is_ok()
    };
    assert!(can("watch pods") && can("patch secret/ncclscope"));
    for action in [
        "create pods",
        "patch pods",
        "delete pods",
        "list nodes",
        "list secrets",
        "get secret/other",
        "patch mutatingwebhookconfiguration/other",
        "update ncclprofiles",
    ] {
        assert!(!can(action), "it can {action}");
    }
}
