//! When ranks' threads did not run. Such a thread stamps its events late, and its link or its neighbours look slow.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use ncclscope_protocol::silence::HoldUp;

use crate::agents::AgentId;
use crate::roster::{RankId, Roster};
use crate::{MILLISECOND, Nanos, SECOND};

pub(crate) const KEPT_FOR: Nanos = 30 * SECOND;
const MAX_OF_A_RANK: usize = 64;

/// For each rank, the latest last: spans in which its thread did not run, for so long at most.
#[derive(Default)]
pub(crate) struct HoldUps(BTreeMap<AgentId, BTreeMap<RankId, Spans>>);

type Spans = VecDeque<(Range<Nanos>, Nanos)>;

impl HoldUps {
    /// `time` converts the agent's times to the collector's.
    pub(crate) fn take(
        &mut self,
        roster: &Roster,
        agent: AgentId,
        hold_ups: &[HoldUp],
        time: impl Fn(i64) -> Nanos,
    ) {
        for &HoldUp { rank, from, until, millis } in hold_ups {
            if let Some(rank) = roster.local(agent, rank) {
                self.add(rank, time(from)..time(until), Nanos::from(millis) * MILLISECOND);
            }
        }
    }

    pub(crate) fn add(&mut self, rank: RankId, span: Range<Nanos>, nanos: Nanos) {
        let its = self.0.entry(rank.agent).or_default().entry(rank).or_default();
        its.drain(..its.len().saturating_sub(MAX_OF_A_RANK - 1));
        its.push_back((span, nanos));
    }

    pub(crate) fn expire(&mut self, now: Nanos) {
        self.0.retain(|_, ranks| {
            ranks.retain(|_, its| its.back().is_some_and(|(span, _)| now - span.end < KEPT_FOR));
            !ranks.is_empty()
        });
    }

    /// The most that the rank can have been held up for in that time.
    pub(crate) fn total(&self, rank: RankId, span: &Range<Nanos>) -> Nanos {
        self.0.get(&rank.agent).and_then(|ranks| ranks.get(&rank)).map_or(0, |its| within(its, span).sum())
    }

    /// The same for the pod's rank that was held up most.
    pub(crate) fn max_total(&self, agent: AgentId, span: &Range<Nanos>) -> Nanos {
        self.of_pod(agent).map(|its| within(its, span).sum()).max().unwrap_or(0)
    }

    /// The longest one of any of the pod's ranks.
    pub(crate) fn longest(&self, agent: AgentId, span: &Range<Nanos>) -> Nanos {
        self.of_pod(agent).flat_map(|its| within(its, span)).max().unwrap_or(0)
    }

    fn of_pod(&self, agent: AgentId) -> impl Iterator<Item = &Spans> {
        self.0.get(&agent).into_iter().flat_map(BTreeMap::values)
    }
}

fn within(spans: &Spans, span: &Range<Nanos>) -> impl Iterator<Item = Nanos> {
    spans.iter().filter(|it| overlap(&it.0, span)).map(|it| it.1)
}

pub(crate) fn overlap(a: &Range<Nanos>, b: &Range<Nanos>) -> bool {
    a.start < b.end && b.start < a.end
}
