//! What a ResourceQuota can spare. Room for this pod's agent is not enough: in a quota cut to a job's size,
//! the first pods' agents would take the place of the last pod, and the job would never start.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::Deserialize;

use super::usage::{Quantities, QuotaUsage, amounts};
use crate::pod::Pod;
use crate::profile::Run;

/// A pod does not tell the size of its job, so room is kept for this many like it. The same margin covers
/// pods that were admitted since the quota's status was written.
const PODS_AHEAD: u128 = 64;

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::ResourceQuota)]
#[serde(default)]
pub(crate) struct Quota {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<QuotaScope>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaScope {
    scope_name: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    hard: Quantities,
    used: Quantities,
}

/// Whether as many pods fit like `after` as like `before`.
pub(super) fn can_spare(quotas: &[Arc<Quota>], before: &Pod, after: &Pod) -> bool {
    let fitting = |pod: &Pod| {
        let (usage, quotas) = (QuotaUsage::of_pod(pod), quotas.iter().filter(|quota| quota.covers(pod)));
        quotas.filter_map(|quota| quota.fitting(&usage)).fold(PODS_AHEAD, u128::min)
    };
    let needed = if Run::is_whole_job(before) { 1 } else { fitting(before).max(1) };
    // Our requests end a pod's being BestEffort, and another quota may then want them of every container.
    quotas.iter().all(|quota| quota.covers(before) || !quota.covers(after)) && fitting(after) >= needed
}

impl Quota {
    /// How many more such pods it would admit, if it counts anything of theirs.
    fn fitting(&self, usage: &QuotaUsage) -> Option<u128> {
        let used = amounts(&self.status.used);
        let fitting = amounts(&self.status.hard).into_iter().filter_map(|(name, hard)| {
            let each = match name.split_once('.') {
                _ if name == "pods" || name == "count/pods" => &1000,
                Some(("limits", resource)) => usage.limits.get(resource)?,
                Some(("requests", resource)) => usage.requests.get(resource)?,
                _ => usage.requests.get(&name)?,
            };
            hard.saturating_sub(used.get(&name).copied().unwrap_or(0)).checked_div(*each)
        });
        fitting.min()
    }

    fn covers(&self, pod: &Pod) -> bool {
        let plain = self
            .spec
            .scopes
            .iter()
            .map(|name| QuotaScope { scope_name: name.clone(), ..QuotaScope::default() });
        plain.chain(self.spec.scope_selector.match_expressions.clone()).all(|scope| scope.covers(pod))
    }
}

impl QuotaScope {
    /// A scope that we do not know is taken to cover the pod.
    fn covers(&self, pod: &Pod) -> bool {
        let class = &pod.spec.priority_class_name;
        match (self.scope_name.as_str(), self.operator.as_str()) {
            ("BestEffort", _) => is_best_effort(pod),
            ("NotBestEffort", _) => !is_best_effort(pod),
            ("Terminating", _) => pod.spec.active_deadline_seconds.is_some(),
            ("NotTerminating", _) => pod.spec.active_deadline_seconds.is_none(),
            ("PriorityClass", "In") => self.values.contains(class),
            ("PriorityClass", "NotIn") => !self.values.contains(class),
            ("PriorityClass", "DoesNotExist") => class.is_empty(),
            ("PriorityClass", _) => !class.is_empty(),
            _ => true,
        }
    }
}

fn is_best_effort(pod: &Pod) -> bool {
    let all = pod.all_containers().map(|container| &container.resources).chain([&pod.spec.resources]);
    let mut asked = all.flat_map(|resources| resources.requests.iter().chain(&resources.limits));
    !asked.any(|(name, quantity)| ["cpu", "memory"].contains(&name.as_str()) && quantity.amount() > Some(0.0))
}
