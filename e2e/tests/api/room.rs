//! What a namespace's LimitRanges and quotas admit without us, they admit with us.

use anyhow::{Result, ensure};
use ncclscope_e2e::wait_for;
use serde_json::{Value, json};

use crate::installation::shared;
use crate::tenant::{Tenant, gpu_pod, is_injected, worker};

pub(crate) fn object(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "it"}, "spec": spec})
}

/// No controller runs, so this writes the quota's first status too.
pub(crate) fn set_quota(tenant: &Tenant, cpu: &str) -> Result<()> {
    let all = |cpu| json!({"requests.cpu": cpu, "limits.cpu": cpu});
    tenant.create(&object("ResourceQuota", json!({"hard": all(cpu)})), &[])?;
    tenant.set_status("resourcequota/it", json!({"hard": all(cpu), "used": all("0")}))
}

/// The API server and the operator each take a moment to see a new rule.
pub(crate) fn admitted(tenant: &Tenant, pod: &Value, holds: impl Fn(&Value) -> bool) -> Result<()> {
    wait_for("the pod to be admitted as expected", || {
        let pod = tenant.try_out(pod)?;
        ensure!(holds(&pod), "{pod:#}");
        Ok(())
    })
}

fn skipped_for(reason: &str) -> impl Fn(&Value) -> bool {
    move |pod| !is_injected(pod) && pod["metadata"]["annotations"]["ncclscope.dev/skipped"] == reason
}

#[test]
fn a_quota_with_room_to_spare_admits_an_injected_pod() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "quota", json!({}))?;
    set_quota(&tenant, "5")?;
    assert!(is_injected(&tenant.create(&worker("llama", "p"), &[])?));
    assert_eq!(tenant.get(&["resourcequota/it"])?["status"]["used"]["requests.cpu"], "2200m");
    Ok(())
}

#[test]
fn a_quota_cut_to_a_jobs_size_admits_the_whole_job() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "tight-quota", json!({}))?;
    set_quota(&tenant, "6")?;
    admitted(&tenant, &worker("llama", "trial"), skipped_for("ResourceQuota"))?;
    for name in ["a", "b", "c"] {
        tenant.create(&worker("llama", name), &[])?;
    }
    let status = tenant.status_when("the pods are counted", |status| status["pods"]["matched"] == 3)?;
    let gap = &status["pods"]["gaps"][0];
    assert_eq!(json!([gap["reason"], gap["count"]]), json!(["ResourceQuota", 3]));
    Ok(())
}

#[test]
fn a_limit_range_that_the_agent_does_not_fit_refuses_no_pod() -> Result<()> {
    for (namespace, limit) in [
        ("least", json!({"type": "Container", "min": {"cpu": 1}})),
        ("most", json!({"type": "Pod", "max": {"cpu": 2}})),
    ] {
        let tenant = Tenant::with_profile(shared(), namespace, json!({}))?;
        tenant.create(&object("LimitRange", json!({"limits": [limit]})), &[])?;
        admitted(&tenant, &gpu_pod("p"), skipped_for("LimitRange"))?;
    }
    Ok(())
}

/// A `max` is also the default, for each container that says nothing.
#[test]
fn a_limit_range_hands_the_agent_no_gpu_and_none_of_a_pods_budget() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "range-defaults", json!({}))?;
    let limit =
        json!({"type": "Container", "max": {"nvidia.com/gpu": 8, "cpu": 64, "ephemeral-storage": "1Ti"}});
    tenant.create(&object("LimitRange", json!({"limits": [limit]})), &[])?;
    let asks_for_no = |resource: &'static str| {
        move |pod: &Value| {
            pod["spec"]["containers"][0]["resources"]["limits"]["ephemeral-storage"] == "1Ti"
                && pod["spec"]["initContainers"][1]["resources"]["requests"][resource] == "0"
        }
    };
    let mut pod = gpu_pod("p");
    admitted(&tenant, &pod, asks_for_no("nvidia.com/gpu"))?;
    let budget = json!({"cpu": 2, "memory": "1Gi"});
    pod["spec"]["resources"] = json!({"requests": budget, "limits": budget});
    admitted(&tenant, &pod, asks_for_no("cpu"))
}
