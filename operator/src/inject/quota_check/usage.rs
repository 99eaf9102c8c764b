//! Requests and limits, added up as the API server adds them.

use std::collections::BTreeMap;

use crate::pod::{Pod, Resources};
use crate::quantity::Quantity;

pub(super) type Quantities = BTreeMap<String, Quantity>;
/// In thousandths, so that sums are exact.
pub(super) type MilliAmounts = BTreeMap<String, u128>;

pub(super) fn amounts(quantities: &Quantities) -> MilliAmounts {
    let thousandths = |quantity: &Quantity| (quantity.amount().unwrap_or(0.0) * 1e3).round() as u64;
    quantities.iter().map(|(name, quantity)| (name.clone(), thousandths(quantity).into())).collect()
}

pub(super) struct QuotaUsage {
    pub requests: MilliAmounts,
    pub limits: MilliAmounts,
}

impl QuotaUsage {
    /// A request that is left out is the limit.
    pub(super) fn of(resources: &Resources) -> Self {
        let limits = amounts(&resources.limits);
        Self { requests: limits.clone().into_iter().chain(amounts(&resources.requests)).collect(), limits }
    }

    pub(super) fn of_pod(pod: &Pod) -> Self {
        Self { requests: total(pod, |usage| usage.requests), limits: total(pod, |usage| usage.limits) }
    }
}

/// The most that the pod needs at one time: an init container runs beside the sidecars before it.
fn total(pod: &Pod, side: fn(QuotaUsage) -> MilliAmounts) -> MilliAmounts {
    let (mut running, mut peak) = (MilliAmounts::new(), MilliAmounts::new());
    for container in &pod.spec.init_containers {
        let together = sum(running.clone(), side(QuotaUsage::of(&container.resources)));
        peak = most(peak, together.clone());
        if container.restart_policy.as_deref() == Some("Always") {
            running = together;
        }
    }
    let containers = pod.spec.containers.iter().map(|container| side(QuotaUsage::of(&container.resources)));
    let mut total = most(peak, containers.fold(running, sum));
    total.extend(side(QuotaUsage::of(&pod.spec.resources)));
    sum(total, amounts(&pod.spec.overhead))
}

fn sum(a: MilliAmounts, b: MilliAmounts) -> MilliAmounts {
    merge(a, b, u128::saturating_add)
}

fn most(a: MilliAmounts, b: MilliAmounts) -> MilliAmounts {
    merge(a, b, u128::max)
}

fn merge(mut into: MilliAmounts, from: MilliAmounts, combine: fn(u128, u128) -> u128) -> MilliAmounts {
    for (name, amount) in from {
        let entry = into.entry(name).or_default();
        *entry = combine(*entry, amount);
    }
    into
}
