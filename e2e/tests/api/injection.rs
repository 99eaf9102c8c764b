//! Pods, through the API server's real admission and validation.

use anyhow::Result;
use ncclscope_e2e::Run;
use serde_json::{Value, json};

use crate::installation::shared;
use crate::tenant::{Tenant, condition, gpu_pod, is_injected, items};

#[test]
fn an_injected_pod_stays_restricted_and_guaranteed() -> Result<()> {
    let burstable_agent = json!({"agent": {"resources": {"requests": {"cpu": "10m"}}}});
    let pod = Tenant::with_profile(shared(), "restricted", burstable_agent)?.create(&gpu_pod("p"), &[])?;
    assert!(is_injected(&pod));
    assert_eq!(pod["status"]["qosClass"], "Guaranteed");
    assert_eq!(pod["spec"]["initContainers"][1]["image"], "example.com/ncclscope:0.1.0");
    Ok(())
}

#[test]
fn unusual_pods_are_injected_and_still_valid() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "unusual", json!({}))?.unrestricted()?;
    let admitted = |field: &str, value: Value| {
        let mut pod = gpu_pod("p");
        pod["spec"][field] = value;
        tenant.try_out(&pod).inspect(|pod| assert!(is_injected(pod), "{field}"))
    };

    let on_the_host = admitted("hostNetwork", json!(true))?;
    assert!(!on_the_host.to_string().contains("hostPort"), "two such pods could not share a node");
    let whole_budget = json!({"cpu": 2, "memory": "1Gi"});
    admitted("resources", json!({"requests": whole_budget, "limits": whole_budget}))?;
    let sidecar =
        admitted("initContainers", json!([{"name": "proxy", "image": "p", "restartPolicy": "Always"}]))?;
    assert_eq!(sidecar["spec"]["initContainers"][0]["restartPolicy"], "Always");
    let as_root = admitted("securityContext", json!({"runAsUser": 0}))?;
    assert_eq!(as_root["spec"]["initContainers"][1]["securityContext"]["runAsUser"], 65532);
    Ok(())
}

#[test]
fn a_copy_of_an_injected_pod_gets_nothing_twice() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "copies", json!({}))?;
    let first = tenant.try_out(&gpu_pod("p"))?;
    assert_eq!(tenant.try_out(&first)?["spec"], first["spec"]);
    Ok(())
}

#[test]
fn only_matching_pods_of_the_profiles_namespace_are_changed() -> Result<()> {
    let not_vision = json!({"key": "team", "operator": "NotIn", "values": ["vision"]});
    let tenant = Tenant::with_profile(
        shared(),
        "matching",
        json!({"podSelector": {"matchExpressions": [not_vision]}}),
    )?;
    for labels in [json!({"team": "vision"}), json!({"ncclscope.dev/inject": "false"})] {
        let mut pod = gpu_pod("p");
        pod["metadata"]["labels"] = labels.clone();
        let pod = tenant.try_out(&pod)?;
        assert_eq!((is_injected(&pod), &pod["metadata"]["labels"]), (false, &labels));
    }
    assert!(!is_injected(&Tenant::new(shared(), "neighbour")?.try_out(&gpu_pod("p"))?));
    Ok(())
}

#[test]
fn a_pod_with_another_profiler_is_admitted_with_a_warning_and_counted() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "inspector", json!({}))?;
    let mut pod = gpu_pod("p");
    pod["spec"]["containers"][0]["env"] = json!([{"name": "NCCL_PROFILER_PLUGIN", "value": "inspector"}]);
    let warning = tenant.create(&pod, &["--warnings-as-errors"]).unwrap_err().to_string();
    assert!(warning.contains("ncclscope: not profiled: the pod sets NCCL_PROFILER_PLUGIN"), "{warning}");
    assert!(!is_injected(&tenant.get(&["pod/p"])?));
    let status = tenant.status_when("the pod is counted", |status| status["pods"]["matched"] == 1)?;
    assert_eq!(status["pods"]["gaps"][0]["reason"], "OtherProfiler");
    Ok(())
}

#[test]
fn a_profiler_named_through_a_config_map_is_not_overridden() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "env-from", json!({}))?;
    tenant.kubectl(&["create", "configmap", "plain", "--from-literal=NCCL_DEBUG=INFO"]).run()?;
    tenant.kubectl(&["create", "configmap", "off", "--from-literal=NCCL_PROFILER_PLUGIN=none"]).run()?;
    for (map, expected) in [("plain", true), ("absent", true), ("off", false)] {
        let mut pod = gpu_pod(map);
        pod["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": map}}]);
        assert_eq!(is_injected(&tenant.create(&pod, &[])?), expected, "{map}");
    }
    let status = tenant.status_when("the pods are counted", |status| status["pods"]["matched"] == 3)?;
    assert_eq!(status["pods"]["gaps"][0]["reason"], "OtherProfiler");
    Ok(())
}

#[test]
fn a_profile_that_would_break_pods_injects_nothing_until_it_is_mended() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "typo", json!({}))?;
    let status = tenant.apply_profile(json!({"agent": {"resources": {"limits": {"memory": "128m"}}}}))?;
    assert_eq!(condition(&status, "Stalled")["status"], "True");
    let message = "spec.agent.resources: memory is 128m, must be from 64Mi to 8Gi";
    assert_eq!(condition(&status, "Ready")["message"], message);
    assert!(!is_injected(&tenant.try_out(&gpu_pod("p"))?));

    let status = tenant.apply_profile(json!({"agent": {"resources": {"limits": {"memory": "128Mi"}}}}))?;
    assert!(items(&status["conditions"]).iter().all(|condition| condition["type"] != "Stalled"));
    assert!(is_injected(&tenant.try_out(&gpu_pod("p"))?));
    Ok(())
}

#[test]
fn a_profile_in_the_operators_own_namespace_says_that_it_does_nothing() -> Result<()> {
    let tenant = Tenant::new(shared(), "ncclscope")?;
    assert_eq!(condition(&tenant.apply_profile(json!({}))?, "Ready")["reason"], "NamespaceExcluded");
    assert!(!is_injected(&tenant.try_out(&gpu_pod("p"))?));
    Ok(())
}
