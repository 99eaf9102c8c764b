//! The rules of Kubernetes that injection is built around, so that a release which changes one is noticed.

use anyhow::{Result, ensure};
use ncclscope_e2e::wait_for;
use serde_json::{Value, json};

use crate::installation::shared;
use crate::room::{object, set_quota};
use crate::tenant::{Tenant, gpu_pod};

fn with(spec: Value) -> Value {
    let mut pod = gpu_pod("p");
    json_patch::merge(&mut pod["spec"], &spec);
    pod
}

fn with_sidecar(more: Value) -> Value {
    let mut sidecar = json!({"name": "sidecar", "image": "i", "restartPolicy": "Always"});
    json_patch::merge(&mut sidecar, &more);
    with(json!({"initContainers": [sidecar]}))
}

fn is_refused(tenant: &Tenant, pod: &Value, words: &str) -> Result<()> {
    wait_for(words, || {
        let answer = format!("{:?}", tenant.try_out(pod));
        ensure!(answer.contains(words), "{answer}");
        Ok(())
    })
}

#[test]
fn a_sidecar_can_cost_a_pod_its_class_a_host_port_or_its_admission() -> Result<()> {
    let tenant = Tenant::new(shared(), "assumed")?.unrestricted()?;
    assert_eq!(tenant.try_out(&with_sidecar(json!({})))?["status"]["qosClass"], "Burstable");
    let mut on_the_host = with_sidecar(json!({"ports": [{"containerPort": 61000}]}));
    on_the_host["spec"]["hostNetwork"] = json!(true);
    assert_eq!(tenant.try_out(&on_the_host)?["spec"]["initContainers"][0]["ports"][0]["hostPort"], 61000);

    let small =
        json!({"resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "200m", "memory": "1Gi"}}});
    let mut on_a_budget = with_sidecar(small.clone());
    on_a_budget["spec"]["resources"] = json!({"requests": {"cpu": 2}});
    let node = json!({"items": [{"path": "node", "fieldRef": {"fieldPath": "spec.nodeName"}}]});
    for (pod, words) in [
        (on_a_budget, "aggregate container requests"),
        (with_sidecar(json!({"ports": [{"containerPort": 1, "name": "a".repeat(16)}]})), "no more than 15"),
        (with_sidecar(json!({"resources": {"claims": [{"name": "gpu"}]}})), "pod.spec.resourceClaims"),
        (with(json!({"volumes": [{"name": "v", "downwardAPI": node}]})), "Unsupported value"),
    ] {
        is_refused(&tenant, &pod, words)?;
    }

    set_quota(&tenant, "100")?;
    is_refused(&tenant, &with_sidecar(json!({})), "must specify limits.cpu for: sidecar")?;
    let limit = json!({"type": "Container", "min": {"cpu": "50m"}, "maxLimitRequestRatio": {"cpu": 2}});
    tenant.create(&object("LimitRange", json!({"limits": [limit]})), &[])?;
    is_refused(&tenant, &with_sidecar(small.clone()), "minimum cpu usage per Container")?;
    is_refused(&tenant, &with_sidecar(small), "limit to request ratio per Container")
}

/// The seed of a pod's port is its request, and its job's name the prefix, because the webhook sees no name.
#[test]
fn a_pod_is_named_and_given_its_uid_only_after_the_webhook() -> Result<()> {
    let saw = "has(object.metadata.name) || has(object.metadata.uid) || request.namespace != 'unnamed'";
    let tenant = Tenant::with_profile(shared(), "unnamed", json!({}))?;
    let mut configuration = shared().kube().get(&["mutatingwebhookconfiguration/ncclscope"])?;
    configuration["metadata"] = json!({"name": "unnamed"});
    // A webhook that cannot be called, and so refuses the pods for which its condition holds.
    let strict = json!({
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"path": "/nowhere"}},
        "namespaceSelector": {"matchExpressions": null, "matchLabels": {"kubernetes.io/metadata.name": "unnamed"}},
        "matchConditions": [{"name": "named", "expression": format!("request.kind.kind == 'Pod' && ({saw})")}],
    });
    json_patch::merge(&mut configuration["webhooks"][0], &strict);
    shared().kube().apply(&configuration.to_string())?;
    is_refused(&tenant, &gpu_pod("named"), "failed calling webhook")?;

    let mut pod = gpu_pod("");
    pod["metadata"] = json!({"generateName": "train-"});
    assert_eq!(tenant.try_out(&pod)?["metadata"]["annotations"]["ncclscope.dev/job-name"], "train");
    Ok(())
}
