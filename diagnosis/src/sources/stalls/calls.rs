//! Waits that no event shows, as without kernel events or in a Broadcast that NCCL does not report.
//!
//! A collective needs every member. So a rank that has called more of them than another has one that cannot finish.

use std::collections::BTreeMap;

use ncclscope_protocol::Function;
use ncclscope_protocol::observation::{Calls, CommId, Member, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::roster::{RankId, Roster};

/// What the counts of calls say in one round.
#[derive(Default)]
pub(super) struct CallCounts {
    /// Each is in the first collective that some member has not called. It bears the number of that one among all
    /// the communicator's collectives, and the name of the nearest later one that is known.
    pub(super) waits: BTreeMap<Member, (RankId, Wait)>,
    /// The members that have not called it.
    pub(super) behind: FxHashSet<Member>,
    /// The ranks whose latest call is a send or a receive whose end cannot be seen.
    pub(super) exchanging: FxHashSet<RankId>,
}

impl CallCounts {
    pub(super) fn of<'a>(roster: &Roster, all: impl Iterator<Item = &'a Calls>) -> Self {
        let mut by_communicator = BTreeMap::<CommId, BTreeMap<u32, (RankId, &Calls)>>::new();
        let mut latest = FxHashMap::<RankId, &Calls>::default();
        for (rank, calls) in all.filter_map(|calls| Some((roster.member(calls.member)?, calls))) {
            by_communicator
                .entry(calls.member.communicator)
                .or_default()
                .insert(calls.member.rank, (rank, calls));
            let known = latest.entry(rank).or_insert(calls);
            // Calls that were first seen together could be in either order.
            if (calls.latest_at, exchange(calls)) > (known.latest_at, exchange(known)) {
                *known = calls;
            }
        }
        let exchanging = latest.into_iter().filter_map(|(rank, calls)| exchange(calls).map(|_| rank));
        let mut counts = Self { exchanging: exchanging.collect(), ..Self::default() };
        by_communicator.values().for_each(|members| counts.compare(roster, members.values().copied()));
        counts
    }

    fn compare<'a>(&mut self, roster: &Roster, members: impl Iterator<Item = (RankId, &'a Calls)> + Clone) {
        let Some(any) = members.clone().next().map(|(_, calls)| calls.collectives) else { return };
        let lead = |calls: &Calls| calls.collectives.wrapping_sub(any) as i32;
        let least = members.clone().map(|(_, calls)| lead(calls)).min().unwrap_or(0);
        let is_there =
            |calls: &Calls| roster.state_of(calls.member).is_some_and(|it| roster.ended_at(it).is_none());
        // Where a call is timed, its events say whether the rank waits. Its GPU may be the one that is stuck.
        let ahead =
            members.clone().filter(|(_, it)| lead(it) > least && it.untimed.is_some() && is_there(it));
        let Some((_, nearest)) = ahead.clone().min_by_key(|(_, it)| (exchange(it).is_some(), lead(it)))
        else {
            return;
        };
        let (function, bytes) =
            nearest.untimed.filter(|_| exchange(nearest).is_none()).unwrap_or((Function::Other, 0));
        let wait = |calls: &Calls| Wait {
            member: calls.member,
            function,
            sequence: any.wrapping_add_signed(least),
            bytes,
            since: calls.latest_at,
            peers: Vec::new(),
            is_on_host: false,
        };
        self.waits.extend(ahead.map(|(rank, calls)| (calls.member, (rank, wait(calls)))));
        self.behind.extend(members.filter(|(_, it)| lead(it) == least).map(|(_, it)| it.member));
    }

    /// Whether the wait is one of these.
    pub(super) fn has(&self, wait: &Wait) -> bool {
        self.waits.get(&wait.member).is_some_and(|(_, own)| own == wait)
    }
}

fn exchange(calls: &Calls) -> Option<Function> {
    calls.untimed.map(|(function, _)| function).filter(|function| function.is_point_to_point())
}
