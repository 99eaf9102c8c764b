//! One rank's latest call into each of its communicators. The journal has no times for them, so they are as first seen.

use ncclscope_journal::{self as journal, CallState};
use ncclscope_protocol::observation::{Calls, Wait};
use rustc_hash::FxHashMap;

use super::Shape;
use super::open::Open;
use crate::SECOND;
use crate::rank::member;
use crate::rounds::Now;

/// Longer than a training step, so that an untimed call in each step never lapses.
const UNTIMED_COUNTS_FOR: i64 = 60 * SECOND;

#[derive(Default)]
pub(crate) struct LatestCalls {
    by_member: FxHashMap<journal::Member, (CallState, i64)>,
    untimed_at: Option<i64>,
}

impl LatestCalls {
    pub(crate) fn update(&mut self, now: Now, call: CallState) {
        let (known, since) = self.by_member.entry(call.operation.member).or_insert((call, now.nanos));
        if known.untimed != call.untimed {
            self.untimed_at = Some(now.nanos);
        }
        if (known.serial, known.is_open) != (call.serial, call.is_open) {
            *since = now.nanos;
        }
        *known = call;
    }

    pub(super) fn forget(&mut self, member: journal::Member) {
        self.by_member.remove(&member);
    }

    pub(super) fn has_untimed_work(&self, time: i64) -> bool {
        self.untimed_at.is_some_and(|at| time - at < UNTIMED_COUNTS_FOR)
    }

    pub(super) fn last_untimed_call(&self) -> Option<i64> {
        self.by_member.values().filter(|(call, _)| !call.is_timed && !call.is_open).map(|&(_, at)| at).max()
    }

    /// The calls that were made by then, and have not returned.
    pub(super) fn open_since(
        &self,
        time: i64,
        shape_of: impl Fn(journal::Member) -> Option<Shape>,
    ) -> impl Iterator<Item = Wait> {
        let open = self.by_member.values().filter(move |(call, since)| call.is_open && *since <= time);
        open.filter_map(move |&(call, since)| Some(wait(call, since, shape_of(call.operation.member)?)))
    }

    /// `None` if no call was counted, as NCCL 2.27's are not while they are timed.
    pub(crate) fn report(&self, of: journal::Member, shape: Shape) -> Option<Calls> {
        let &(call, latest_at) =
            self.by_member.get(&of).filter(|(call, _)| call.serial > 0 || call.collectives > 0)?;
        let Wait { member, function, bytes, .. } = wait(call, latest_at, shape);
        let untimed = (!call.is_timed && !call.is_open).then_some((function, bytes));
        Some(Calls { member, collectives: call.collectives, untimed, latest_at })
    }
}

fn wait(CallState { operation, bytes, sends, .. }: CallState, since: i64, shape: Shape) -> Wait {
    let open = Open::of_call(bytes, sends);
    let function = open.function(operation.function, shape);
    // A call does not say who its peer is.
    let peer = (function.is_point_to_point() && shape.ranks == 2).then_some(operation.member.rank ^ 1);
    Wait {
        member: member(operation.member),
        function,
        sequence: operation.sequence,
        bytes: open.bytes(function, shape).unwrap_or(0),
        since,
        peers: Vec::from_iter(peer),
        is_on_host: true,
    }
}
