//! What a LimitRange allows of a pod and of our containers.

use kube::api::ObjectMeta;
use serde::Deserialize;

use super::usage::{Quantities, QuotaUsage, amounts};
use crate::names::AGENT_CONTAINER;
use crate::pod::Pod;

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::LimitRange)]
#[serde(default)]
pub(crate) struct LimitRange {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    /// The API server sends null for none.
    limits: Option<Vec<LimitRangeItem>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LimitRangeItem {
    r#type: String,
    min: Quantities,
    max: Quantities,
    max_limit_request_ratio: Quantities,
    default: Quantities,
    default_request: Quantities,
}

impl LimitRange {
    /// Each of `requests` and `limits`, with a resource that it would fill in there.
    pub(super) fn defaults(&self) -> impl Iterator<Item = (&'static str, &String)> {
        self.limits("Container").flat_map(|limit| {
            let requests = limit.default_request.keys().map(|name| ("requests", name));
            // The request for a device is invalid without a limit.
            let devices = limit.default_request.keys().filter(|name| name.contains('/'));
            requests.chain(limit.default.keys().chain(devices).map(|name| ("limits", name)))
        })
    }

    /// Both of our containers ask for the same, so the agent stands for them.
    pub(super) fn admits(&self, pod: &Pod) -> bool {
        let mut ours = pod.all_containers().filter(|container| container.name == AGENT_CONTAINER);
        ours.all(|agent| {
            self.limits("Container").all(|limit| limit.admits(&QuotaUsage::of(&agent.resources)))
        }) && self.limits("Pod").all(|limit| limit.admits(&QuotaUsage::of_pod(pod)))
    }

    fn limits(&self, kind: &str) -> impl Iterator<Item = &LimitRangeItem> {
        self.spec.limits.iter().flatten().filter(move |limit| limit.r#type == kind)
    }
}

impl LimitRangeItem {
    fn admits(&self, usage: &QuotaUsage) -> bool {
        let holds = |bounds, check: fn(u128, Option<u128>, Option<u128>) -> bool| {
            amounts(bounds).iter().all(|(name, &bound)| {
                check(bound, usage.requests.get(name).copied(), usage.limits.get(name).copied())
            })
        };
        holds(&self.min, |min, request, limit| request >= Some(min) && limit.is_none_or(|limit| limit >= min))
            && holds(&self.max, |max, request, limit| limit.is_some() && request.max(limit) <= Some(max))
            && holds(&self.max_limit_request_ratio, |ratio, request, limit| match (request, limit) {
                (Some(request @ 1..), Some(limit @ 1..)) => limit * 1000 <= request.saturating_mul(ratio),
                _ => false,
            })
    }
}
