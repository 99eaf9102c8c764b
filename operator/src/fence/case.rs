//! All that is known of one node: the suspicion that still stands, and the verdict that still counts.

use jiff::{SignedDuration, Timestamp};

use super::node::{Fence, NodeView};
use super::verdict::{Outcome, ProbeView, Verdict};
use crate::placement::{Fabric, Memory, Suspicion};

/// What was seen longer ago fences no node, and does not count toward the breaker.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

pub(super) fn is_recent(at: Timestamp, now: Timestamp) -> bool {
    now.duration_since(at) < RECENT
}

pub(super) struct Case<'a> {
    pub node: &'a NodeView,
    /// Unless a probe has since found it well.
    pub suspicion: Option<Suspicion>,
    /// Unless it is of an earlier machine, or an admin has since overruled it.
    pub probe: Option<&'a ProbeView>,
    pub outcome: Option<Outcome>,
    /// Whether an admin has cleared it since it was fenced.
    pub is_cleared: bool,
}

impl<'a> Case<'a> {
    /// `namespace` is that of our probes.
    pub(super) fn new(
        node: &'a NodeView,
        suspicion: Option<Suspicion>,
        probe: Option<&'a ProbeView>,
        memory: &Memory,
        namespace: &str,
    ) -> Self {
        let cleared_at = memory.cleared_at(&node.name);
        let is_overruled = |probe: &ProbeView| match (&probe.outcome, node.fence) {
            (Some(Outcome { verdict: Verdict::Faulty(..), started_at, .. }), Fence::Released { at })
                if *started_at < at =>
            {
                true
            }
            (Some(outcome), _) => Some(outcome.started_at) <= cleared_at,
            (None, _) => false,
        };
        // A new machine may have been given an old one's name.
        let probe = probe.filter(|it| node.created_at <= it.created_at && !is_overruled(it));
        let suspicion = suspicion.filter(|it| node.created_at <= it.last_seen_at);
        let is_cleared = matches!(node.fence, Fence::Ours { since, .. } if Some(since) <= cleared_at);
        let mut case =
            Self { node, suspicion, probe, outcome: probe.and_then(|it| it.outcome.clone()), is_cleared };

        let in_doubt = case.fabric();
        if let Some(Outcome { verdict, finished_at, .. }) = &mut case.outcome
            && let Verdict::Well(fabric) = *verdict
        {
            if let Some(other) = in_doubt.filter(|&it| it != fabric) {
                *verdict =
                    Verdict::Inconclusive(format!("It passed over {fabric}, which says nothing of {other}."));
            } else if node.fence.is_up() && memory.holds_against(&node.name, namespace) {
                let why =
                    "It kept up with its partners, but is still below the rate that it failed to reach.";
                *verdict = Verdict::Inconclusive(why.into());
            } else {
                case.suspicion.take_if(|it| it.last_seen_at <= *finished_at);
            }
        }
        case
    }

    /// The network that a probe must test.
    pub(super) fn fabric(&self) -> Option<Fabric> {
        match self.node.fence {
            Fence::Ours { fabric, .. } => Some(fabric),
            _ => self.suspicion.as_ref()?.fabric,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.probe.is_some() && self.outcome.is_none()
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.outcome, Some(Outcome { verdict: Verdict::Faulty(..), .. }))
    }

    pub(super) fn needs_probe(&self) -> bool {
        let is_fenced = matches!(self.node.fence, Fence::Ours { .. }) && !self.is_cleared;
        self.suspicion.is_some() || self.has_failed() || is_fenced
    }

    /// A node that has come back up may have been repaired, and does not wait for its turn.
    pub(super) fn due_at(&self, interval: SignedDuration) -> Option<Timestamp> {
        let due_at = match &self.outcome {
            Some(Outcome { finished_at, .. }) => {
                let restarted_at = self.node.ready_since.filter(|since| since > finished_at);
                restarted_at.or(finished_at.checked_add(interval).ok())
            }
            None => Some(self.suspicion.as_ref().map_or(Timestamp::MIN, |it| it.last_seen_at)),
        };
        due_at.filter(|_| self.needs_probe() && !self.is_running())
    }
}
