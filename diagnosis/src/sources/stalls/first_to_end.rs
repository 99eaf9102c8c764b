//! Whether ranks that have ended show a crash, and whose. A rank that dies takes others with it, so only the first
//! is named. An end that somebody could have asked for is a crash only if the rest of the job went on, and missed it.

use ncclscope_model::evidence::{Crash, Ending, Order, PodEnding};
use ncclscope_model::{Location, Place};

use crate::agents::AgentId;
use crate::{MILLISECOND, Nanos};

/// Agents look every 50 ms, and their clocks are known only so well.
const MIN_LEAD: Nanos = 150 * MILLISECOND;
const MIN_LEAD_IN_A_POD: Nanos = 75 * MILLISECOND;
/// Processes that are signalled together take this much longer than each other to go.
const MAX_SPREAD: Nanos = 2500 * MILLISECOND;
const SIGKILL: u8 = 9;
/// SIGHUP, SIGINT and SIGTERM.
const REQUESTS: [u8; 3] = [1, 2, 15];
/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;

pub(super) struct End {
    pub(super) at: Nanos,
    pub(super) how: Ending,
    pub(super) agent: AgentId,
    pub(super) place: Place,
}

/// Of ranks that work together.
pub(super) struct Ends<'a> {
    pub(super) all: Vec<&'a End>,
    /// Those that run too.
    pub(super) ranks: usize,
    pub(super) are_all_seen: bool,
    /// One that was last heard before the first end.
    pub(super) silent_node: Option<&'a String>,
    /// Whether a rank that runs is waiting.
    pub(super) is_missed: bool,
    pub(super) pod_of: &'a dyn Fn(AgentId) -> Option<&'a PodEnding>,
}

pub(super) struct Verdict {
    pub(super) crash: Crash,
    pub(super) location: Location,
    pub(super) at: Nanos,
}

impl End {
    pub(super) fn is_good(&self) -> bool {
        matches!(self.how, Ending::Finished | Ending::Left)
    }

    fn was_asked(&self) -> bool {
        match self.how {
            Ending::Killed(signal) => REQUESTS.contains(&signal),
            Ending::Failed(status) => REQUESTS.contains(&status.wrapping_sub(128)),
            _ => false,
        }
    }

    fn is_failure(&self) -> bool {
        matches!(self.how, Ending::Failed(_) | Ending::Killed(_))
            && self.how != Ending::Killed(SIGKILL)
            && !self.was_asked()
    }

    fn is_tied_with(&self, first: &Self) -> bool {
        self.at - first.at < if self.agent == first.agent { MIN_LEAD_IN_A_POD } else { MIN_LEAD }
    }
}

impl Ends<'_> {
    pub(super) fn verdict(mut self) -> Option<Verdict> {
        self.all.sort_by_key(|end| (end.at, !end.is_failure(), &end.place));
        let first = *self.all.first()?;
        let failure = self.all.iter().copied().find(|end| end.is_failure() || self.was_forced(end));
        if first.is_good() && failure.is_none_or(|it| !it.is_tied_with(first)) {
            let failure = failure?;
            let finished = self.all.iter().filter(|end| end.is_good() && end.at <= failure.at).count();
            return Some(match finished * 2 >= self.ranks {
                true => self.named(&[failure], Order::AfterOthers(finished)),
                false => self.named(
                    &Vec::from_iter(
                        self.all.iter().copied().filter(|it| it.is_good() && it.is_tied_with(first)),
                    ),
                    Order::First,
                ),
            });
        }
        let mut suspects =
            Vec::from_iter(self.all.iter().copied().filter(|end| !end.is_good() && end.is_tied_with(first)));
        // A launcher ends the rest of its ranks when one has died.
        if let Some(&dead) = suspects.iter().find(|end| !end.was_asked() && end.how != Ending::Vanished) {
            let is_ended_for_it = |end: &End| {
                dead.is_failure()
                    && end.how == Ending::Vanished
                    && end.agent == dead.agent
                    && end.at >= dead.at
            };
            suspects.retain(|end| !end.was_asked() && !is_ended_for_it(end));
        }
        let is_killed_alone = suspects.iter().any(|end| end.how == Ending::Killed(SIGKILL))
            && self.all.iter().any(|end| end.was_asked())
            && self.all.iter().all(|end| !end.was_asked() || end.at >= suspects[0].at);
        let has_failed =
            |end: &&End| end.is_failure() || self.was_forced(end) || self.has_container_failed(end);
        let together =
            self.all.iter().filter(|end| !end.is_failure() && end.at - first.at < MAX_SPREAD).count();
        let is_whole_job = together * 2 > self.ranks || (suspects.first()?.was_asked() && self.ranks == 2);
        let has_hurt = !is_whole_job && (self.is_missed || failure.is_some());
        (suspects.iter().any(has_failed) || is_killed_alone || has_hurt)
            .then(|| self.named(&suspects, Order::First))
    }

    fn was_forced(&self, end: &End) -> bool {
        !end.is_good()
            && matches!((self.pod_of)(end.agent), Some(PodEnding::OutOfMemory | PodEnding::Evicted(_)))
    }

    fn has_container_failed(&self, end: &End) -> bool {
        let was_asked =
            |status: i32| status == TIMED_OUT || REQUESTS.iter().any(|&it| status == 128 + i32::from(it));
        matches!((self.pod_of)(end.agent), Some(&PodEnding::Failed(status)) if !was_asked(status))
    }

    fn named(&self, suspects: &[&End], order: Order) -> Verdict {
        let End { at, how, agent, ref place } = *suspects[0];
        // No peer's error ends a rank in these ways.
        let is_own = suspects.len() == 1
            && (matches!(how, Ending::Killed(4 | 7 | 8 | SIGKILL | 11)) || self.was_forced(suspects[0]));
        let (order, location) = match self.silent_node {
            Some(node) if !is_own => (Order::AfterSilence(node.clone()), Location::Job),
            _ if !is_own && !self.are_all_seen => (Order::FirstSeen(place.clone()), Location::Job),
            _ if suspects.len() == 1 => (order, Location::At(place.clone())),
            // Where all of a job is on one node, that node is no more to blame than the job.
            _ if suspects.iter().all(|it| it.place.node == place.node)
                && (suspects.len() < self.ranks || self.was_forced(suspects[0])) =>
            {
                let pod = place.pod.clone().filter(|_| suspects.iter().all(|it| it.agent == agent));
                (Order::Together(suspects.len()), Location::At(Place { pod, ..place.whole_node() }))
            }
            _ => (Order::Together(suspects.len()), Location::Job),
        };
        let bad = |ends: &[&End]| ends.iter().filter(|end| !end.is_good()).count();
        let followers = bad(&self.all) - bad(suspects);
        Verdict { crash: Crash { how, pod: (self.pod_of)(agent).cloned(), order, followers }, location, at }
    }
}
