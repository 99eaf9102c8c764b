//! Tries the webhook with a dry run of a pod, which stores nothing and starts nothing.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, Client};
use serde_json::{Map, Value, json};

use super::observe::ClusterView;
use super::profiles::{self, home};
use ncclscope_operator::inject::SkipReason;
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::{Policy, Profile};
use ncclscope_operator::task::call;

/// Enough for one to be among a `jobPercent` of 1.
const NAMES: u32 = 1000;

pub(super) struct DryRun {
    pub namespace: String,
    /// Whether the webhook changed the pod, or why the pod was refused.
    pub outcome: Result<bool, String>,
}

impl DryRun {
    /// `None` if no profile would inject any pod.
    pub(super) async fn make(client: &Client, seen: &ClusterView) -> Option<Self> {
        let (namespace, pod) = pod_to_try(seen)?;
        let api =
            Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let admitted = call(api.create(&dry_run, &serde_json::from_value(pod).ok()?)).await;
        let outcome = admitted.and_then(|admitted| Pod::read(&json!(admitted)));
        let outcome = outcome.map(|pod| pod.is_injected() || SkipReason::noted_on(&pod).is_some());
        Some(Self { namespace: namespace.into(), outcome: outcome.map_err(|error| format!("{error:#}")) })
    }
}

/// One that a working webhook must change, and its namespace.
pub(super) fn pod_to_try(seen: &ClusterView) -> Option<(&str, Value)> {
    let mut candidates = profiles::relevant(seen);
    let is_never_called = |reason: &str| ["NamespaceExcluded", "NamespaceOptedOut"].contains(&reason);
    candidates.retain(|profile| profiles::readiness(profile).is_none_or(|it| !is_never_called(&it.reason)));
    // One that has no status may be in a namespace that no release looks after.
    candidates.sort_by_key(|profile| profiles::readiness(profile).is_none());
    candidates.into_iter().find_map(|profile| {
        let policy = Policy::of(profile)?;
        let neighbours = seen.all_profiles().iter().filter(|other| home(other) == home(profile));
        let neighbours: Vec<Arc<Profile>> = neighbours.cloned().collect();
        let skip_reason = |pod: &Value| {
            let pod = Pod::read(pod).ok()?;
            Some(SkipReason::find(&pod, Policy::for_pod(&neighbours, &pod)?))
        };
        let mut pods = (0..NAMES).map(|number| pod_for(policy, number));
        let pod = pods.find(|pod| skip_reason(pod) != Some(Some(SkipReason::OutsideJobPercent)))?;
        (skip_reason(&pod) == Some(None)).then(|| (home(profile), pod))
    })
}

/// It passes Pod Security's "restricted" level, and has the limits that a quota asks for.
fn pod_for(Policy { spec, .. }: Policy<'_>, number: u32) -> Value {
    let label = |requirement: &Value| {
        let value = match requirement["operator"].as_str()? {
            "In" => requirement["values"][0].clone(),
            "Exists" => json!("ncclscope-doctor"),
            _ => return None,
        };
        Some((requirement["key"].as_str()?.to_owned(), value))
    };
    let labels: Map<_, _> = spec.pod_selector.requirements().iter().filter_map(label).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("ncclscope-doctor-{number}"), "labels": labels},
        "spec": {"containers": [{
            "name": spec.containers.first().map_or("trial", String::as_str),
            "image": "ncclscope:never-pulled",
            "resources": {"limits": {"nvidia.com/gpu": "1", "cpu": "1", "memory": "1Gi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "runAsNonRoot": true,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }]},
    })
}
