use std::sync::Arc;

use serde_json::{Value, json};

use super::QuotaCheck;
use crate::fixtures::{RawPod, gpu_pod};
use crate::inject::{Decision, NamespaceFacts, SkipReason};

fn limit_range(limit: Value) -> QuotaCheck {
    let range = serde_json::from_value(json!({"spec": {"limits": [limit]}})).unwrap();
    QuotaCheck { limit_ranges: vec![Arc::new(range)], ..QuotaCheck::default() }
}

fn quota(spec: Value, hard: Value, used: Value) -> QuotaCheck {
    let quota =
        serde_json::from_value(json!({"spec": spec, "status": {"hard": hard, "used": used}})).unwrap();
    QuotaCheck { quotas: vec![Arc::new(quota)], ..QuotaCheck::default() }
}

/// A Guaranteed pod of a Job, with 2 CPUs.
fn worker() -> RawPod {
    let limits = json!({"nvidia.com/gpu": 1, "cpu": 2, "memory": "1Gi"});
    gpu_pod("p").owner("Job", "llama").with("/spec/containers/0/resources/limits", limits)
}

/// What the pod's agent asks for, or why it has none.
fn agent(mut pod: RawPod, quota_check: QuotaCheck) -> Result<Value, SkipReason> {
    match pod.decision_in(json!({}), &NamespaceFacts { quota_check, ..NamespaceFacts::default() }) {
        Decision::Inject { patch, .. } => json_patch::patch(&mut pod.0, &patch).unwrap(),
        Decision::Skip { skip_reason, .. } => return Err(skip_reason),
        Decision::Unmatched => panic!("the pod does not match"),
    }
    Ok(pod.0["spec"]["initContainers"][1]["resources"].take())
}

#[test]
fn a_limit_range_that_would_refuse_the_agent_leaves_the_pod_without_one() {
    for (limit, fits) in [
        (json!({"type": "Container", "min": {"cpu": "200m"}, "max": {"memory": "1Gi"}}), true),
        (json!({"type": "Container", "min": {"cpu": "201m"}}), false),
        (json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "1"}}), true),
        (json!({"type": "Container", "maxLimitRequestRatio": {"ephemeral-storage": "2"}}), false),
        (json!({"type": "Pod", "max": {"cpu": "2200m"}}), true),
        (json!({"type": "Pod", "max": {"cpu": "2199m"}}), false),
        (json!({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}}), true),
    ] {
        let skip_reason = agent(worker(), limit_range(limit.clone())).err();
        assert_eq!(skip_reason, (!fits).then_some(SkipReason::LimitRange), "{limit}");
    }
}

#[test]
fn the_agent_is_not_handed_a_limit_ranges_defaults() {
    let defaults = json!({"nvidia.com/gpu": "8", "cpu": "4"});
    let quota_check =
        || limit_range(json!({"type": "Container", "default": defaults, "defaultRequest": defaults}));
    let limits = json!({"nvidia.com/gpu": "0", "cpu": "200m", "memory": "128Mi"});
    assert_eq!(agent(worker(), quota_check()), Ok(json!({"requests": limits, "limits": limits})));
    let on_a_budget = worker().with("/spec/resources/limits/cpu", json!(2));
    assert_eq!(
        agent(on_a_budget, quota_check()).unwrap()["requests"],
        json!({"nvidia.com/gpu": "0", "cpu": "0"})
    );
}

#[test]
fn agents_never_take_the_place_of_one_of_their_jobs_pods() {
    for (pods, spare) in (1..=64).step_by(9).flat_map(|pods| [0, 199, 700, 1999].map(|spare| (pods, spare))) {
        let (hard, mut used) = (pods * 2000 + spare, 0);
        for _ in 0..pods {
            let [hard, now] = [hard, used].map(|milli| json!({"requests.cpu": format!("{milli}m")}));
            used += if agent(worker(), quota(json!({}), hard, now)).is_ok() { 2200 } else { 2000 };
        }
        assert_eq!(used, pods * 2000 + (spare / 200).min(pods) * 200, "{pods} pods, {spare}m to spare");
    }
}

#[test]
fn a_quota_is_no_skip_reason_if_it_is_ample_or_runs_out_of_something_else_first() {
    let in_quota = |pod, hard| agent(pod, quota(json!({}), hard, json!({}))).err();
    assert_eq!(in_quota(worker(), json!({"cpu": 8})), Some(SkipReason::ResourceQuota));
    assert_eq!(in_quota(worker(), json!({"limits.memory": "8Gi"})), Some(SkipReason::ResourceQuota));
    assert_eq!(in_quota(worker(), json!({"cpu": 1000})), None);
    assert_eq!(in_quota(worker(), json!({"cpu": 8, "requests.nvidia.com/gpu": 3})), None);
    assert_eq!(in_quota(worker().with("/metadata/ownerReferences", json!([])), json!({"cpu": 8})), None);
}

#[test]
fn in_a_tight_quota_the_agent_of_a_burstable_pod_reserves_nothing() {
    let burstable = worker().with("/spec/containers/0/resources/requests/cpu", json!(1));
    let resources = agent(burstable, quota(json!({}), json!({"cpu": 8}), json!({}))).unwrap();
    assert_eq!([&resources["requests"]["cpu"], &resources["limits"]["cpu"]], ["0", "200m"]);
}

#[test]
fn only_quotas_whose_scope_covers_the_pod_count() {
    let tight = |spec| quota(spec, json!({"cpu": 2}), json!({}));
    let high = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
    let of_high = || tight(json!({"scopeSelector": {"matchExpressions": [high]}}));
    assert!(agent(worker(), of_high()).is_ok());
    assert!(agent(worker().with("/spec/priorityClassName", json!("high")), of_high()).is_err());
    assert!(agent(worker(), tight(json!({"scopes": ["Terminating"]}))).is_ok());
    assert_eq!(
        agent(gpu_pod("p"), tight(json!({"scopes": ["NotBestEffort"]}))),
        Err(SkipReason::ResourceQuota)
    );
}
