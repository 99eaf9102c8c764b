//! What to do about one job, from what its profile's stored status says of it.
//!
//! A restart is stored before it is carried out, with its pods' UIDs. That write fails if the status has changed, so of
//! two leaders only one decides, and the next one finishes the same restart without touching the pods' replacements.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::words::count;

use super::cause::Cause;
use crate::names::clip;
use crate::pod::Pod;
use crate::profile::{Enforced, Restart, RestartPhase, Run, whole_seconds};

/// For the evictions. After that the decision is too old to act on.
const DEADLINE: SignedDuration = SignedDuration::from_mins(5);
const MAX_MESSAGE_BYTES: usize = 768;

/// A restart that is due.
pub(super) struct Proposal<'a> {
    pub run: &'a Run,
    pub cause: &'a Cause<'a>,
    /// The job's restarts so far.
    pub count: u32,
}

impl Proposal<'_> {
    /// What forbids it, as far as can be told without asking the API server.
    pub(super) fn obstacle(&self, max_restarts: u32, enforced: &Enforced) -> Option<String> {
        if !self.cause.pods.iter().all(|pod| enforced.restartable.matches(|key| pod.label(key))) {
            Some("the cluster's policy restarts only the pods that its own spec.podSelector matches".into())
        } else if self.count >= max_restarts {
            Some(format!(
                "it has had the {} of spec.restart.maxRestarts",
                count(max_restarts as usize, "restart")
            ))
        } else {
            let advice = "its pods work in separate groups, and the finding does not say which is at fault";
            self.cause.pods.is_empty().then(|| advice.into())
        }
    }

    /// `stored` is returned if it says the same, so that one fault is announced once.
    pub(super) fn decide(
        &self,
        checked: Result<(), String>,
        is_dry_run: bool,
        stored: Option<&Restart>,
        now: Timestamp,
    ) -> Restart {
        let Cause { finding, reason, pods } = self.cause;
        let (phase, message) = match (checked, count(pods.len(), "pod")) {
            (Err(obstacle), _) => {
                (RestartPhase::Refused, format!("{reason}, but it is not restarted: {obstacle}"))
            }
            (Ok(()), pods) if is_dry_run => {
                (RestartPhase::DryRun, format!("{reason}, so {pods} would be evicted"))
            }
            (Ok(()), pods) => (RestartPhase::Evicting, format!("{reason}: evicting {pods}")),
        };
        let uids = pods.iter().filter(|_| phase == RestartPhase::Evicting).map(|pod| pod.uid().into());
        let new = Restart {
            job: self.run.clone(),
            phase,
            decided_at: whole_seconds(now),
            finding: finding.id.clone(),
            message: clip(&message, MAX_MESSAGE_BYTES).into(),
            count: self.count,
            pod_uids: uids.collect(),
        };
        stored
            .filter(|old| Restart { decided_at: new.decided_at, ..(*old).clone() } == new)
            .cloned()
            .unwrap_or(new)
    }
}

/// What this leader knows of the fault behind a stored restart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Justification {
    Holds,
    /// As for a new leader, or once the first pod has gone.
    Unknown,
    Cleared,
    /// The profile or the installer no longer allows it.
    Forbidden,
}

#[derive(Debug)]
pub(super) enum Step<'a> {
    Wait,
    Evict(Vec<&'a Pod>),
    End(Restart),
}

/// For a stored restart that is `Evicting`. `pods` are all that are known.
pub(super) fn next_step<'a>(
    restart: &Restart,
    pods: impl Iterator<Item = &'a Pod>,
    justification: Justification,
    now: Timestamp,
) -> Step<'a> {
    let uids: BTreeSet<_> = restart.pod_uids.iter().map(String::as_str).collect();
    let left: Vec<_> = pods.filter(|pod| uids.contains(pod.uid()) && pod.ended_at().is_none()).collect();
    let has_begun = left.len() < uids.len();
    let is_late = now.duration_since(restart.decided_at) > DEADLINE;
    // Half a job is of no use, and evictions can themselves end a fault. So a restart that has begun needs no proof.
    let is_void =
        justification == Justification::Forbidden || (justification == Justification::Cleared && !has_begun);
    if !(left.is_empty() || is_late || is_void) {
        return if has_begun || justification == Justification::Holds {
            Step::Evict(left)
        } else {
            Step::Wait
        };
    }
    let why = if is_late { "time ran out: see the operator's log" } else { "it was no longer called for" };
    let message = match count(left.len(), "pod") {
        _ if left.is_empty() => restart.message.clone(),
        left => format!("{}. That stopped with {left} left, since {why}", restart.message),
    };
    let phase = if has_begun { RestartPhase::Evicted } else { RestartPhase::Cancelled };
    let count = restart.count + u32::from(has_begun);
    Step::End(Restart { phase, message, count, pod_uids: Vec::new(), ..restart.clone() })
}
