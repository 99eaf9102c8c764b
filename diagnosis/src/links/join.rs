//! Matches each step that a receiver saw with the same step as its sender saw it.

use std::collections::VecDeque;

use ncclscope_model::observation::{Connection, Step, Steps};
use ncclscope_model::timing::COLD_STEPS;
use rustc_hash::FxHashMap;

use super::Ports;
use crate::agents::{AgentId, Agents};
use crate::clock::Offset;
use crate::roster::{RankId, Roster};
use crate::{Nanos, SECOND};

/// How long a send waits to be matched, unless it may well still be in flight.
const PATIENCE: Nanos = 3 * SECOND;
const MOST_IN_FLIGHT: usize = 64;
/// Steps waiting to be matched, over the whole job. More are dropped, as if they had not been kept.
const MOST_WAITING: usize = 1 << 20;
/// A step that claims to be further than this from the present is nonsense.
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
    steps: VecDeque<Step>,
    last_ordinal: Option<u32>,
}

/// What is known of one step, on the collector's clock.
pub(super) struct Passage {
    pub(super) connection: Connection,
    pub(super) bytes: u32,
    /// When the network took it, and when the send completed.
    pub(super) sent: Option<(Nanos, Nanos)>,
    /// When the receive was posted, and when it arrived.
    pub(super) received: Option<(Nanos, Nanos)>,
    /// Whether steps before it on its connection were never seen to arrive.
    pub(super) follows_gap: bool,
    pub(super) is_cold: bool,
}

/// One link's passages.
pub(super) struct Traffic {
    pub(super) ends: (RankId, RankId),
    /// How far the two ends' clocks may be from where we believe them.
    pub(super) uncertainty: Nanos,
    pub(super) passages: Vec<Passage>,
}

impl Join {
    pub(super) fn take(&mut self, roster: &Roster, agent: AgentId, runs: Vec<Steps>) {
        for Steps { carrier, connection, sends, steps } in runs {
            let carrier = roster.local(agent, carrier);
            // An agent speaks for its own end only. A carrier may send for another rank, but receives for itself.
            let is_own =
                sends || roster.member(connection.receiver()).is_some_and(|rank| rank.agent == agent);
            if carrier.is_none() || !is_own || self.waiting + steps.len() > MOST_WAITING {
                continue;
            }
            let halves = self.connections.entry(connection).or_default();
            let half = if sends { &mut halves.sent } else { &mut halves.received };
            half.carrier = carrier;
            // A restarted agent reads again what the journal still holds.
            let newest = half.steps.back().map(|step| step.ordinal).or(half.last_ordinal);
            self.waiting += steps.len();
            half.steps.extend(
                steps
                    .into_iter()
                    .skip_while(|step| newest.is_some_and(|newest| !follows(step.ordinal, newest))),
            );
        }
    }

    pub(super) fn discard(&mut self, agent: AgentId, at: Nanos) {
        self.clock_set_at.insert(agent, at);
        let halves =
            self.connections.values_mut().flat_map(|halves| [&mut halves.sent, &mut halves.received]);
        halves
            .filter(|half| half.carrier.is_some_and(|rank| rank.agent == agent))
            .for_each(|half| half.steps.clear());
    }

    /// The steps that ended since the last horizon, by link.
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
            Some(Converter {
                offset: agents.get(rank.agent)?.offset?,
                valid_from: set_at.unwrap_or(horizon - PLAUSIBLE_WITHIN),
            })
        };
        let mut links = FxHashMap::<Ports, Traffic>::default();
        self.waiting = 0;
        self.connections.retain(|&connection, halves| {
            let sender = halves.sent.carrier.or_else(|| roster.member(connection.sender()));
            let Some((sender, receiver)) = sender.zip(roster.member(connection.receiver())) else {
                // The other end's agent may be a round or two late to introduce its ranks.
                return halves.wait_for_roster();
            };
            let (Some(ports), Some(clocks)) =
                (roster.between(sender, receiver), clock(sender).zip(clock(receiver)))
            else {
                return false;
            };
            let passages = halves.passages(connection, clocks, span);
            if !passages.is_empty() {
                let apart = clocks.0.offset.uncertainty(since.max(horizon - SECOND))
                    + clocks.1.offset.uncertainty(since.max(horizon - SECOND));
                let traffic = links.entry(ports).or_insert(Traffic {
                    ends: (sender, receiver),
                    uncertainty: 0,
                    passages: Vec::new(),
                });
                traffic.uncertainty =
                    traffic.uncertainty.max(if sender.agent == receiver.agent { 0 } else { apart });
                traffic.passages.extend(passages);
            }
            self.waiting += halves.sent.steps.len() + halves.received.steps.len();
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
    fn end(self, step: &Step) -> Nanos {
        self.offset.to_collector(step.ended)
    }

    /// `None` if the step straddles a change of the clock, or makes no sense.
    fn span(self, step: &Step) -> Option<(Nanos, Nanos)> {
        let (began, ended) = (self.offset.to_collector(step.began), self.end(step));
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
    ) -> Vec<Passage> {
        let mut passages = Vec::new();
        let only_sent = |step: &Step| {
            let sent = sender.span(step).filter(|&(_, ended)| since < ended && ended <= horizon)?;
            Some(Passage {
                connection,
                bytes: step.bytes,
                sent: Some(sent),
                received: None,
                follows_gap: false,
                is_cold: step.ordinal < COLD_STEPS,
            })
        };
        let is_due = |step: &mut Step| {
            receiver.end(step) <= horizon || receiver.end(step) > horizon + PLAUSIBLE_WITHIN
        };
        while let Some(arrival) = self.received.steps.pop_front_if(is_due) {
            while let Some(missed) = self.sent.pop_if(|step| follows(arrival.ordinal, step.ordinal)) {
                passages.extend(only_sent(&missed));
            }
            let send = self
                .sent
                .pop_if(|step| step.ordinal == arrival.ordinal)
                .filter(|step| step.bytes == arrival.bytes);
            let previous = self.received.last_ordinal.replace(arrival.ordinal);
            if let Some(received) =
                receiver.span(&arrival).filter(|&(_, ended)| since < ended && ended <= horizon)
            {
                passages.push(Passage {
                    connection,
                    bytes: arrival.bytes,
                    sent: send.and_then(|step| sender.span(&step)),
                    received: Some(received),
                    follows_gap: previous.map_or(0, |previous| previous.wrapping_add(1)) != arrival.ordinal,
                    is_cold: arrival.ordinal < COLD_STEPS,
                });
            } else {
                self.received.last_ordinal = previous;
            }
        }
        // Those that have not arrived, or that the receiver has not kept, may still have loaded the sender's NIC.
        passages.extend(self.sent.steps.iter().filter_map(only_sent));
        let patience = if self.sent.steps.len() > MOST_IN_FLIGHT { PATIENCE } else { 10 * PATIENCE };
        while self.sent.pop_if(|step| (horizon - sender.end(step)).abs() > patience).is_some() {}
        self.idle_rounds = if passages.is_empty() { self.idle_rounds.saturating_add(1) } else { 0 };
        passages
    }

    fn wait_for_roster(&mut self) -> bool {
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        self.idle_rounds < 4
    }

    /// Its last ordinals are worth a while, to know that the next steps follow on.
    fn is_worth_keeping(&self) -> bool {
        self.idle_rounds < 20 || (!self.sent.steps.is_empty() && self.idle_rounds < u8::MAX)
    }
}

impl Half {
    fn pop_if(&mut self, condition: impl FnOnce(&Step) -> bool) -> Option<Step> {
        self.steps.pop_front_if(|step| condition(step)).inspect(|step| self.last_ordinal = Some(step.ordinal))
    }
}

/// Ordinals wrap.
fn follows(ordinal: u32, other: u32) -> bool {
    ordinal.wrapping_sub(other) as i32 > 0
}
