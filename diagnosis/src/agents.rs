//! The collector's dealings with each agent: its cursor, its clock, and whether it is still heard.

use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::{AgentTotals, Cursor};
use rustc_hash::FxHashMap;

use crate::clock::Offset;
use crate::input::AgentIdentity;
use crate::{Nanos, SECOND};

/// After this long without an answer, nothing is known of an agent's ranks.
const SILENT_AFTER: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AgentId(pub(crate) u32);

#[derive(Default)]
pub(crate) struct Agents {
    ids: std::collections::HashMap<String, AgentId>,
    all: FxHashMap<AgentId, AgentRecord>,
    next_id: u32,
}

#[derive(Default)]
pub(crate) struct AgentRecord {
    pod: Option<String>,
    pub(crate) cursor: Cursor,
    pub(crate) offset: Option<Offset>,
    /// Its replies cover the time until this.
    pub(crate) heard_at: Option<Nanos>,
    pub(crate) asked_slice: Option<(Nanos, Nanos)>,
    pub(crate) has_seen_ranks: bool,
    /// Whether its ranks keep the rhythm of training.
    pub(crate) is_training: bool,
    /// With the instance of the agent that gave them.
    totals: Option<(u64, AgentTotals)>,
}

/// What to make of a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Validity {
    /// Late or repeated: what it says has been, or will be, heard in another.
    Stale,
    /// The agent's clock was set, so the times in it mean nothing.
    ClockSet,
    Valid,
}

impl AgentRecord {
    pub(crate) fn hear(&mut self, (asked_at, answered_at): (Nanos, Nanos), reply: &Reply) -> Validity {
        if reply.after != self.cursor || self.heard_at.is_some_and(|heard_at| asked_at < heard_at) {
            return Validity::Stale;
        }
        let measured = Offset::of_round_trip((asked_at, answered_at), (reply.asked_at, reply.answered_at));
        let narrowed = self.offset.map_or(Some(measured), |known| known.narrowed_by(measured));
        (self.cursor, self.offset, self.heard_at) =
            (reply.cursor, narrowed.or(Some(measured)), Some(asked_at));
        if narrowed.is_some() { Validity::Valid } else { Validity::ClockSet }
    }

    /// What its totals have grown by. An agent that has restarted counts again what its predecessor had read.
    pub(crate) fn count(&mut self, &Reply { cursor, totals, .. }: &Reply) -> AgentTotals {
        let before = match self.totals.replace((cursor.instance, totals)) {
            None => AgentTotals { operations: totals.operations, ..AgentTotals::default() },
            Some((instance, before)) if instance == cursor.instance => before,
            Some(_) => totals,
        };
        AgentTotals {
            operations: totals.operations.saturating_sub(before.operations),
            records: totals.records.saturating_sub(before.records),
            lost_records: totals.lost_records.saturating_sub(before.lost_records),
            step_micros: None,
        }
    }

    pub(crate) fn is_heard(&self, now: Nanos) -> bool {
        self.heard_at.is_some_and(|at| now - at < SILENT_AFTER)
    }
}

impl Agents {
    pub(crate) fn enter(&mut self, identity: &AgentIdentity) -> (AgentId, &mut AgentRecord) {
        let id = self.ids.get(&identity.id).copied().unwrap_or_else(|| {
            self.next_id += 1;
            self.ids.insert(identity.id.clone(), AgentId(self.next_id));
            AgentId(self.next_id)
        });
        let new = || AgentRecord { pod: identity.pod.clone(), ..AgentRecord::default() };
        (id, self.all.entry(id).or_insert_with(new))
    }

    pub(crate) fn remove(&mut self, identity: &AgentIdentity) -> Option<(AgentId, AgentRecord)> {
        let id = self.ids.remove(&identity.id)?;
        Some((id, self.all.remove(&id)?))
    }

    pub(crate) fn id_of(&self, identity: &AgentIdentity) -> Option<AgentId> {
        self.ids.get(&identity.id).copied()
    }

    pub(crate) fn find(&self, identity: &AgentIdentity) -> Option<&AgentRecord> {
        self.get(self.id_of(identity)?)
    }

    pub(crate) fn any_is_training(&self) -> bool {
        self.all.values().any(|agent| agent.is_training)
    }

    /// Those that have never had a rank.
    pub(crate) fn unreported_pods(&self) -> impl Iterator<Item = &str> {
        self.all.values().filter(|agent| !agent.has_seen_ranks).filter_map(|agent| agent.pod.as_deref())
    }

    pub(crate) fn get(&self, id: AgentId) -> Option<&AgentRecord> {
        self.all.get(&id)
    }

    pub(crate) fn is_heard(&self, id: AgentId, now: Nanos) -> bool {
        self.get(id).is_some_and(|agent| agent.is_heard(now))
    }

    /// How many had ranks, and are no longer heard.
    pub(crate) fn silent(&self, now: Nanos) -> usize {
        self.all.values().filter(|agent| agent.has_seen_ranks && !agent.is_heard(now)).count()
    }

    pub(crate) fn unheard_since(&self, time: Nanos) -> impl Iterator<Item = AgentId> {
        self.all.iter().filter(move |(_, agent)| agent.heard_at < Some(time)).map(|(&id, _)| id)
    }

    /// The time until which every agent that is still heard has reported.
    pub(crate) fn all_heard_until(&self, now: Nanos) -> Option<Nanos> {
        self.all.values().filter(|agent| agent.is_heard(now)).filter_map(|agent| agent.heard_at).min()
    }
}
