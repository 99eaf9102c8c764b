//! When many nodes look bad at once, the cause is seldom in each of them, and fencing would take away a cluster that works.

use jiff::Timestamp;

use super::case::{Case, is_recent};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Breaker {
    /// Nodes that are fenced, have just failed a probe, or have just been blamed.
    pub bad: usize,
    pub limit: usize,
}

impl Breaker {
    /// The share is of the nodes with GPUs, so that others do not raise it. A small cluster can still fence one.
    pub(super) fn new(cases: &[Case<'_>], max_percent: u8, now: Timestamp) -> Self {
        let with_gpus = cases.iter().filter(|case| case.node.has_gpus).count();
        let nodes = if with_gpus > 0 { with_gpus } else { cases.len() };
        let halves = |case: &Case<'_>| {
            let has_just_failed =
                case.has_failed() && case.outcome.iter().any(|it| is_recent(it.finished_at, now));
            match case.suspicion.as_ref().filter(|it| is_recent(it.last_seen_at, now)) {
                _ if case.node.fence.is_up() || has_just_failed => 2,
                // One of a link's two ends is at fault.
                Some(suspicion) if suspicion.is_ambiguous => 1,
                Some(_) => 2,
                None => 0,
            }
        };
        Self {
            bad: cases.iter().map(halves).sum::<usize>() / 2,
            limit: (nodes * usize::from(max_percent) / 100).max(usize::from(max_percent > 0)),
        }
    }

    pub(super) fn is_open(self) -> bool {
        self.bad > self.limit
    }
}
