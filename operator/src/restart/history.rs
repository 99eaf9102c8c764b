//! A status's list of restarts. It has one entry for each job, which counts the restarts of all its attempts.

use jiff::{SignedDuration, Timestamp};

use crate::profile::{Restart, RestartPhase, Run};

/// An entry outlasts its job's pods, which can wait long in a queue before they come back.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);
/// The same in a list that is full.
const MIN_KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);
const MAX_ENTRIES: usize = 100;
/// Being evicted at one time. Their UIDs take a fifth of what etcd stores of an object.
pub(super) const MAX_PODS: usize = 8192;

pub(super) fn is_same_job(one: &Run, other: &Run) -> bool {
    (&one.kind, &one.name, &one.uid) == (&other.kind, &other.name, &other.uid)
}

pub(super) fn prune(list: &mut Vec<Restart>, has_pods: impl Fn(&Run) -> bool, now: Timestamp) {
    let kept_for = if list.len() < MAX_ENTRIES { KEPT_FOR } else { MIN_KEPT_FOR };
    list.retain(|it| {
        it.phase == RestartPhase::Evicting
            || now.duration_since(it.decided_at) < kept_for
            || has_pods(&it.job)
    });
}

/// A restart that finds no room is not made, since nothing would bound the next one.
pub(super) fn enter(list: &mut Vec<Restart>, restart: Restart) {
    if list.iter().chain([&restart]).map(|it| it.pod_uids.len()).sum::<usize>() > MAX_PODS {
        return;
    }
    match list.iter().position(|it| is_same_job(&it.job, &restart.job)) {
        Some(index) => list[index] = restart,
        None if list.len() < MAX_ENTRIES => list.push(restart),
        None => {}
    }
}
