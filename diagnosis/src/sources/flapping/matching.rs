//! Finds the times at which a chunk had been sent, its receive was posted, and it did not arrive.
//!
//! A thread that does not run sees nothing arrive either, so each stall says whether one may be to blame.

use std::collections::BTreeMap;
use std::ops::Range;

use ncclscope_protocol::observation::Connection;
use ncclscope_protocol::silence::{MIN_STALL, Silence};
use ncclscope_protocol::timing::COLD_CHUNKS;

use crate::hold_ups::{HoldUps, overlap};
use crate::job::JobContext;
use crate::roster::{Ports, RankId, Roster};
use crate::source::ReplyOrigin;
use crate::{Nanos, SECOND};

/// By then both ends have told of a silence, and of a hold-up in it.
const SETTLES_IN: Nanos = 5 * SECOND / 2;
/// A sender that has handed its last chunk to a socket tells of that silence only in the next step.
const KEPT_FOR: Nanos = 30 * SECOND;
const MAX_SILENCES: usize = 1 << 16;
/// Chunks that a sender can be ahead of its receiver, in sockets' buffers.
const MAX_LEAD: u32 = 4096;

#[derive(Clone)]
pub(super) struct LinkStall {
    pub span: Range<Nanos>,
    /// The chunk that ended it.
    pub chunk: (Connection, u32),
    /// Whether a thread that did not run could have caused it.
    pub is_excused: bool,
    /// Whether it is one of several TCP connections, which waits by itself for a packet that was dropped.
    pub is_alone: bool,
    /// Whether a sender's thread that blocked would look the same: its send was last seen declined before the receiver
    /// was ready.
    pub may_be_blocked: bool,
}

/// A silence on the collector's clock.
#[derive(Clone, Copy)]
struct End {
    rank: RankId,
    silence: Silence,
    uncertainty: Nanos,
}

#[derive(Default)]
pub(super) struct Matching {
    /// By connection and ordinal.
    sends: BTreeMap<(Connection, u32), End>,
    receives: BTreeMap<(Connection, u32), End>,
    settled_until: Nanos,
    /// Those that only the silences show, as of a thread that is blocked.
    inferred: HoldUps,
}

/// A receiver's long wait for a chunk that had been sent.
struct Match {
    sender: RankId,
    receiver: RankId,
    span: Range<Nanos>,
    chunk: (Connection, u32),
    /// Whether the send completed well before the chunk arrived.
    is_sent: bool,
    /// Whether the link was idle as it stopped, so that what waited was the receiver's word that it is ready.
    was_held: bool,
    may_be_blocked: bool,
}

impl Matching {
    pub(super) fn take(&mut self, roster: &Roster, origin: &ReplyOrigin, silences: &[Silence]) {
        let time = |time| origin.offset.to_collector(time).min(origin.answered_at);
        for &silence @ Silence { from, began, until, was_held, .. } in silences {
            let Some(rank) = roster.local(origin.agent, silence.carrier) else { continue };
            let is_gated = roster.rank(rank).is_some_and(|it| it.hardware.is_infiniband_or_roce());
            let was_held = was_held && is_gated;
            let [from, began, until] = [from, began, until].map(time);
            let silence = Silence { from, began, until, was_held, ..silence };
            let ends = if silence.sends { &mut self.sends } else { &mut self.receives };
            if ends.len() < MAX_SILENCES && silence.ordinal >= COLD_CHUNKS {
                let uncertainty = origin.offset.uncertainty(silence.until);
                ends.insert((silence.connection, silence.ordinal), End { rank, silence, uncertainty });
            }
        }
    }

    /// Those that have settled since the last call, in order.
    pub(super) fn stalls(
        &mut self,
        job @ &JobContext { ref roster, now, .. }: &JobContext,
    ) -> Vec<(Ports, LinkStall)> {
        let is_on_sockets = |rank| roster.rank(rank).is_some_and(|it| !it.hardware.uses_rdma);
        let (mut matches, mut late_sends) = (Vec::new(), Vec::new());
        let settled_before = std::mem::replace(&mut self.settled_until, now - SETTLES_IN);
        self.receives.retain(|&(connection, ordinal), receive| {
            let until = receive.silence.until;
            if until > self.settled_until {
                return true;
            }
            // A socket's send is complete by the time that its chunk has arrived, if its thread looks.
            let earlier = self.sends.range((connection, 0)..(connection, ordinal)).next_back();
            let earlier =
                earlier.map(|(_, it)| it).filter(|it| until > settled_before && is_on_sockets(it.rank));
            let unnoticed = |it: &End| it.silence.waited_from().max(receive.silence.from)..it.silence.until;
            late_sends
                .extend(earlier.map(|it| (it.rank, unnoticed(it))).filter(|it| length(&it.1) >= MIN_STALL));

            let later = (connection, ordinal)..(connection, ordinal.saturating_add(MAX_LEAD));
            let send = self.sends.range(later).next();
            matches.extend(send.and_then(|(_, send)| Match::of(send, receive)));
            send.is_none() && now - until < KEPT_FOR
        });
        for (rank, span) in late_sends {
            self.inferred.add(rank, span.clone(), length(&span));
        }
        self.note_ranks_that_stalled_both_ways(&matches, is_on_sockets);
        let mut stalls = Vec::from_iter(matches.into_iter().filter_map(|it| self.judge(it, job)));
        stalls.sort_by_key(|(_, stall)| stall.span.start);

        self.sends.retain(|_, it| now - it.silence.until < SETTLES_IN + KEPT_FOR / 4);
        self.inferred.expire(now);
        stalls
    }

    /// It takes the rank's own thread to fill a socket and to empty one. If neither happened, that may be why.
    fn note_ranks_that_stalled_both_ways(
        &mut self,
        matches: &[Match],
        is_on_sockets: impl Fn(RankId) -> bool,
    ) {
        let (mut unsent, mut sent) = (BTreeMap::new(), BTreeMap::new());
        for it in matches.iter().filter(|it| is_on_sockets(it.sender)) {
            if it.is_sent { &mut sent } else { &mut unsent }.insert(it.sender, &it.span);
        }
        for inbound in matches {
            let at_once = |outbound: &BTreeMap<_, &Range<_>>| {
                outbound.get(&inbound.receiver).is_some_and(|span| overlap(span, &inbound.span))
            };
            if at_once(&unsent) && !at_once(&sent) {
                self.inferred.add(inbound.receiver, inbound.span.clone(), length(&inbound.span));
            }
        }
    }

    fn judge(
        &self,
        Match { sender, receiver, span, chunk, is_sent, was_held, may_be_blocked }: Match,
        JobContext { roster, hold_ups, .. }: &JobContext,
    ) -> Option<(Ports, LinkStall)> {
        let was_held_up =
            |rank| hold_ups.total(rank, &span) + self.inferred.total(rank, &span) >= length(&span) / 2;
        let hardware = &roster.rank(sender)?.hardware;
        let is_excused = match is_sent {
            // RDMA completes a send only once the far NIC has it.
            true if hardware.uses_rdma => return None,
            true => was_held_up(receiver),
            false if was_held => was_held_up(sender),
            // The NIC needs neither thread, so the one that ran would have seen the chunk through.
            false if hardware.is_infiniband_or_roce() => was_held_up(sender) && was_held_up(receiver),
            false => was_held_up(sender) || was_held_up(receiver),
        };
        let is_alone = !hardware.uses_rdma && self.has_other_channels(chunk.0);
        Some((
            roster.between(sender, receiver)?,
            LinkStall { span, chunk, is_excused, is_alone, may_be_blocked },
        ))
    }

    fn has_other_channels(&self, own: Connection) -> bool {
        let [first, last] = [0, u8::MAX].map(|channel| Connection { channel, ..own });
        let mut others = self.sends.range((first, 0)..=(last, u32::MAX)).map(|(&(it, _), _)| it);
        others.any(|it| it.channel != own.channel && it.point_to_point == own.point_to_point)
    }
}

impl Match {
    /// `send` is the first silence that the receiver's chunk, or a later one, ended.
    fn of(send: &End, receive: &End) -> Option<Self> {
        let (sent, received) = (send.silence, receive.silence);
        let (sent_at, completed_at) =
            if sent.ordinal == received.ordinal { (sent.began, sent.until) } else { (sent.from, sent.from) };
        let is_sent = received.until - completed_at >= MIN_STALL / 2;
        let from =
            |time| received.waited_from().max(time + send.uncertainty + receive.uncertainty)..received.until;
        let was_held =
            sent.was_held && sent.ordinal == received.ordinal && length(&from(sent_at)) < MIN_STALL;
        let span = from(if was_held { sent.from } else { sent_at });
        let may_be_blocked = was_held && sent.from < received.began + send.uncertainty + receive.uncertainty;
        let chunk = (received.connection, received.ordinal);
        (length(&span) >= MIN_STALL).then_some(Self {
            sender: send.rank,
            receiver: receive.rank,
            span,
            chunk,
            is_sent,
            was_held,
            may_be_blocked,
        })
    }
}

pub(super) fn length(span: &Range<Nanos>) -> Nanos {
    span.end - span.start
}
