//! The connections that one rank's NIC carries, and which of them a reply has room for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ncclscope_journal::{Connection, ConnectionState};
use ncclscope_protocol::observation::{End, LocalRank, Member, Outflow, RateSample, Reply, Request};
use rustc_hash::FxHashMap;

use crate::rank::connection;
use crate::rounds::Now;
use crate::sender_timed::Timings;

/// Whatever a request asks for, so that a reply stays within its limit.
const MAX_LINKS: usize = 256;
const MAX_ENDS: usize = 512;
const STUCK_AFTER: i64 = 2 * crate::SECOND;
const RATE_SAMPLES_OF_A_SUSPECT: usize = 8;
const RATE_SAMPLES_OTHERWISE: usize = 3;

#[derive(Default)]
pub(crate) struct Flows {
    /// Those of communicators that the rank is still in.
    current: Vec<ConnectionState>,
    counted_bytes: FxHashMap<Connection, u64>,
}

impl Flows {
    /// `count` is given the bytes that each connection has carried since the last update.
    pub(crate) fn update(
        &mut self,
        mut states: Vec<ConnectionState>,
        is_current: impl Fn(u64) -> bool,
        mut count: impl FnMut(&ConnectionState, u64),
    ) {
        for state in &states {
            let counted = self.counted_bytes.get(&state.connection).copied().unwrap_or(0);
            count(state, state.bytes.saturating_sub(counted));
        }
        self.counted_bytes = states.iter().map(|state| (state.connection, state.bytes)).collect();
        states.retain(|state| state.begun > 0 || state.is_held);
        states.retain(|state| is_current(state.connection.origin.communicator));
        self.current = states;
    }

    pub(crate) fn report(
        &self,
        carrier: LocalRank,
        request: &Request,
        now: Now,
        timings: &Timings,
        reply: &mut Reply,
    ) {
        let room = (request.max_links as usize).min(MAX_LINKS);
        let is_watched = |peer: &Member| request.watched.contains(peer);

        let is_stuck = |state: &ConnectionState| {
            state.connection.route.sends
                && state.begun > state.finished
                && now.nanos - state.quiet_since > STUCK_AFTER
        };
        reply.has_stuck_send |= self.current.iter().any(is_stuck);

        let mut outflows = self.outflows(carrier, now, timings);
        // The slowest lead. The rest take turns, and also fill any room that is left.
        let slowness = |outflow: &Outflow| {
            outflow.rate_samples.iter().map(|rate_sample| rate_sample.nic_at_most).min().unwrap_or(u32::MAX)
        };
        outflows.sort_by_key(|outflow| (!is_watched(&outflow.peer), slowness(outflow)));
        let watched = outflows.iter().take_while(|outflow| is_watched(&outflow.peer)).count().min(MAX_LINKS);
        let leading = (watched + room.saturating_sub(1)).min(outflows.len());
        let rest = &mut outflows[leading..];
        if let Some(turn) = (now.round as usize).checked_rem(rest.len()) {
            rest.swap(0, turn);
        }
        outflows.truncate(watched + room);
        for (index, outflow) in outflows.iter_mut().enumerate() {
            let is_suspect = index < watched || room > RATE_SAMPLES_OF_A_SUSPECT;
            thin(
                &mut outflow.rate_samples,
                if is_suspect { RATE_SAMPLES_OF_A_SUSPECT } else { RATE_SAMPLES_OTHERWISE },
            );
        }
        reply.outflows.append(&mut outflows);

        let inflows = timings.inflows(carrier);
        let has_room_for_all = inflows.len() <= room;
        let wanted = inflows.into_iter().filter(|inflow| has_room_for_all || is_watched(&inflow.origin));
        reply.inflows.extend(wanted.take(MAX_LINKS));
    }

    /// Those that have been busy lately.
    fn outflows(&self, carrier: LocalRank, now: Now, timings: &Timings) -> Vec<Outflow> {
        const IDLE_AFTER: i64 = 5 * crate::SECOND;
        let mut by_peer = BTreeMap::<Member, (Outflow, bool)>::new();
        for state in self.current.iter().filter(|state| state.connection.route.sends) {
            let named = connection(state.connection);
            let (outflow, is_busy) = by_peer.entry(named.receiver()).or_insert_with_key(|&peer| {
                let (origin, rate_samples) =
                    timings.rate_samples(carrier, peer).unwrap_or((named.from, Vec::new()));
                (
                    Outflow {
                        carrier,
                        peer,
                        origin,
                        bytes: 0,
                        rate_samples,
                        lines: timings.lines(carrier, peer),
                    },
                    false,
                )
            });
            outflow.bytes = outflow.bytes.saturating_add(state.bytes);
            *is_busy |= now.age_of(state.quiet_since) < IDLE_AFTER;
        }
        by_peer.into_values().filter_map(|(outflow, is_busy)| is_busy.then_some(outflow)).collect()
    }

    /// The ends that could be part of a stall: receives that are posted, and the latest sends.
    pub(crate) fn ends(&self) -> Vec<End> {
        let could_stall =
            |state: &&ConnectionState| state.connection.route.sends || state.begun > state.finished;
        let end = |state: &ConnectionState| End {
            connection: connection(state.connection),
            sends: state.connection.route.sends,
            begun: state.begun,
            finished: state.finished,
            is_held: state.is_held,
            quiet_since: state.quiet_since,
        };
        let mut ends: Vec<_> = self.current.iter().filter(could_stall).map(end).collect();
        ends.sort_by_key(|end| Reverse((end.begun > end.finished || end.is_held, end.quiet_since)));
        ends.truncate(MAX_ENDS);
        ends
    }
}

/// Keeps evenly spaced rate samples, each standing for its neighbours.
fn thin(rate_samples: &mut Vec<RateSample>, most: usize) {
    let groups = rate_samples.chunks(rate_samples.len().div_ceil(most).max(1));
    *rate_samples = groups
        .map(|group| RateSample {
            weight: group.iter().map(|rate_sample| rate_sample.weight).sum(),
            ..group[group.len() / 2]
        })
        .collect();
}
