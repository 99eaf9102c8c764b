//! Matches each chunk that a receiver saw with the same chunk as its sender saw it.

use std::collections::VecDeque;

use ncclscope_protocol::observation::{Chunk, Chunks, Connection};
use ncclscope_protocol::timing::COLD_CHUNKS;
use rustc_hash::FxHashMap;

use crate::agents::{AgentId, Agents};
use crate::clock::Offset;
use crate::roster::{Ports, RankId, Roster};
use crate::{Nanos, SECOND};

/// How long a send waits to be matched, unless it may well still be in flight.
const PATIENCE: Nanos = 3 * SECOND;
const MAX_IN_FLIGHT: usize = 64;
/// Chunks waiting to be matched, over the whole job. More are dropped, as if they had not been kept.
const MAX_WAITING: usize = 1 << 20;
/// A chunk that claims to be further than this from the present is nonsense.
const PLAUSIBLE_WITHIN: Nanos = 3600 * SECOND;

#[derive(Default)]
pub(super) struct Join {
    connections: FxHashMap<Connection, Halves>,
    waiting: usize,
    horizon: Option<Nanos>,
    /// When each agent's clock was last set. What began before then cannot be converted.
    clock_set_at: FxHashMap<AgentId, Nanos>,
}

#[derive(Default)]
struct Halves {
    sent: Half,
    received: Half,
    idle_rounds: u8,
}

/// Times are on the agent's clock.
#[derive(Default)]
struct Half {
    carrier: Option<RankId>,
    chunks: VecDeque<Chunk>,
    last_ordinal: Option<u32>,
}

/// What is known of one chunk, on the collector's clock.
pub(super) struct MatchedChunk {
    pub(super) connection: Connection,
    pub(super) bytes: u32,
    /// When the network took it, and when the send completed.
    pub(super) sent: Option<(Nanos, Nanos)>,
    /// When the receive was posted, and when it arrived.
    pub(super) received: Option<(Nanos, Nanos)>,
    /// Whether chunks before it on its connection were never seen to arrive.
    pub(super) follows_gap: bool,
    pub(super) is_cold: bool,
}

/// One link's passages.
pub(super) struct Traffic {
    pub(super) ends: (RankId, RankId),
    /// How far the two ends' clocks may be from where we believe them.
    pub(super) uncertainty: Nanos,
    pub(super) passages: Vec<MatchedChunk>,
}

impl Join {
    pub(super) fn take(&mut self, roster: &Roster, agent: AgentId, runs: Vec<Chunks>) {
        for Chunks { carrier, connection, sends, chunks } in runs {
            let carrier = roster.local(agent, carrier);
            // An agent speaks for its own end only. A carrier may send for another rank, but receives for itself.
            let is_own =
                sends || roster.member(connection.receiver()).is_some_and(|rank| rank.agent == agent);
            if carrier.is_none() || !is_own || self.waiting + chunks.len() > MAX_WAITING {
                continue;
            }
            let halves = self.connections.entry(connection).or_default();
            let half = if sends { &mut halves.sent } else { &mut halves.received };
            half.carrier = carrier;
            // A restarted agent reads again what the journal still holds.
            let newest = half.chunks.back().map(|chunk| chunk.ordinal).or(half.last_ordinal);
            self.waiting += chunks.len();
            let is_known = |chunk: &Chunk| newest.is_some_and(|newest| !follows(chunk.ordinal, newest));
            half.chunks.extend(chunks.into_iter().skip_while(is_known));
        }
    }

    pub(super) fn discard(&mut self, agent: AgentId, at: Nanos) {
        self.clock_set_at.insert(agent, at);
        let halves =
            self.connections.values_mut().flat_map(|halves| [&mut halves.sent, &mut halves.received]);
        halves
            .filter(|half| half.carrier.is_some_and(|rank| rank.agent == agent))
            .for_each(|half| half.chunks.clear());
    }

    /// The chunks that ended since the last horizon, by link.
    pub(super) fn until(
        &mut self,
        horizon: Nanos,
        roster: &Roster,
        agents: &Agents,
    ) -> FxHashMap<Ports, Traffic> {
        let since = self.horizon.unwrap_or(Nanos::MIN);
        let span = (since, horizon.max(since));
        self.horizon = Some(span.1);
        self.clock_set_at.retain(|_, at| horizon - *at < PLAUSIBLE_WITHIN);
        let clock = |rank: RankId| {
            let set_at = self.clock_set_at.get(&rank.agent).copied();
            let valid_from = set_at.unwrap_or(horizon - PLAUSIBLE_WITHIN);
            Some(Converter { offset: agents.get(rank.agent)?.offset?, valid_from })
        };
        let mut links = FxHashMap::<Ports, Traffic>::default();
        self.waiting = 0;
        self.connections.retain(|&connection, halves| {
            let sender = halves.sent.carrier.or_else(|| roster.member(connection.sender()));
            let Some((sender, receiver)) = sender.zip(roster.member(connection.receiver())) else {
                // The other end's agent may be a round or two late to introduce its ranks.
                return halves.wait_for_roster();
            };
            let Some(ports) = roster.between(sender, receiver) else { return false };
            let Some(clocks) = clock(sender).zip(clock(receiver)) else { return false };
            let passages = halves.passages(connection, clocks, span);
            if !passages.is_empty() {
                let apart = clocks.0.offset.uncertainty(since.max(horizon - SECOND))
                    + clocks.1.offset.uncertainty(since.max(horizon - SECOND));
                let new = Traffic { ends: (sender, receiver), uncertainty: 0, passages: Vec::new() };
                let traffic = links.entry(ports).or_insert(new);
                traffic.uncertainty =
                    traffic.uncertainty.max(if sender.agent == receiver.agent { 0 } else { apart });
                traffic.passages.extend(passages);
            }
            self.waiting += halves.sent.chunks.len() + halves.received.chunks.len();
            halves.is_worth_keeping()
        });
        links
    }
}

#[derive(Clone, Copy)]
struct Converter {
    offset: Offset,
    valid_from: Nanos,
}

impl Converter {
    fn end(self, chunk: &Chunk) -> Nanos {
        self.offset.to_collector(chunk.ended)
    }

    /// `None` if the chunk straddles a change of the clock, or makes no sense.
    fn span(self, chunk: &Chunk) -> Option<(Nanos, Nanos)> {
        let (began, ended) = (self.offset.to_collector(chunk.began), self.end(chunk));
        (self.valid_from <= began && began <= ended && ended - began < PLAUSIBLE_WITHIN)
            .then_some((began, ended))
    }
}

impl Halves {
    fn passages(
        &mut self,
        connection: Connection,
        (sender, receiver): (Converter, Converter),
        (since, horizon): (Nanos, Nanos),
    ) -> Vec<MatchedChunk> {
        let mut passages = Vec::new();
        let only_sent = |chunk: &Chunk| {
            let sent = sender.span(chunk).filter(|&(_, ended)| since < ended && ended <= horizon)?;
            Some(MatchedChunk {
                connection,
                bytes: chunk.bytes,
                sent: Some(sent),
                received: None,
                follows_gap: false,
                is_cold: chunk.ordinal < COLD_CHUNKS,
            })
        };
        let is_due = |chunk: &mut Chunk| {
            receiver.end(chunk) <= horizon || receiver.end(chunk) > horizon + PLAUSIBLE_WITHIN
        };
        while let Some(arrival) = self.received.chunks.pop_front_if(is_due) {
            while let Some(missed) = self.sent.pop_if(|chunk| follows(arrival.ordinal, chunk.ordinal)) {
                passages.extend(only_sent(&missed));
            }
            // Under PXN, NCCL can give a receive the size of another in its group. The sender's is right.
            let may_be_same = |chunk: &Chunk| chunk.bytes == arrival.bytes || connection.point_to_point;
            let send = self.sent.pop_if(|chunk| chunk.ordinal == arrival.ordinal).filter(may_be_same);
            let previous = self.received.last_ordinal.replace(arrival.ordinal);
            if let Some(received) =
                receiver.span(&arrival).filter(|&(_, ended)| since < ended && ended <= horizon)
            {
                passages.push(MatchedChunk {
                    connection,
                    bytes: send.unwrap_or(arrival).bytes,
                    sent: send.and_then(|chunk| sender.span(&chunk)),
                    received: Some(received),
                    follows_gap: previous.map_or(0, |previous| previous.wrapping_add(1)) != arrival.ordinal,
                    is_cold: arrival.ordinal < COLD_CHUNKS,
                });
            } else {
                self.received.last_ordinal = previous;
            }
        }
        // Those that have not arrived, or that the receiver has not kept, may still have loaded the sender's NIC.
        passages.extend(self.sent.chunks.iter().filter_map(only_sent));
        let patience = if self.sent.chunks.len() > MAX_IN_FLIGHT { PATIENCE } else { 10 * PATIENCE };
        while self.sent.pop_if(|chunk| (horizon - sender.end(chunk)).abs() > patience).is_some() {}
        self.idle_rounds = if passages.is_empty() { self.idle_rounds.saturating_add(1) } else { 0 };
        passages
    }

    fn wait_for_roster(&mut self) -> bool {
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        self.idle_rounds < 4
    }

    /// Its last ordinals are worth a while, to know that the next chunks follow on.
    fn is_worth_keeping(&self) -> bool {
        self.idle_rounds < 20 || (!self.sent.chunks.is_empty() && self.idle_rounds < u8::MAX)
    }
}

impl Half {
    fn pop_if(&mut self, condition: impl FnOnce(&Chunk) -> bool) -> Option<Chunk> {
        self.chunks
            .pop_front_if(|chunk| condition(chunk))
            .inspect(|chunk| self.last_ordinal = Some(chunk.ordinal))
    }
}

/// Ordinals wrap.
fn follows(ordinal: u32, other: u32) -> bool {
    ordinal.wrapping_sub(other) as i32 > 0
}
