//! The reader's copy of the table of members, which gives operations their names.

use std::collections::BTreeMap;
use std::io;

use super::file::{WordFile, text};
use crate::layout::{call, member};
use crate::{CallState, Communicator, Context, Function, Gpu, Member, Operation, OperationId, Record};

#[derive(Default)]
pub(super) struct Members {
    changes_seen: u64,
    by_slot: BTreeMap<usize, KnownMember>,
}

struct KnownMember {
    member: Member,
    generation: u64,
    has_left: bool,
    has_proxy_stopped: bool,
    are_calls_final: bool,
}

impl Members {
    /// Announces new members. Those that left are returned, to be announced after their last records.
    pub(super) fn refresh(
        &mut self,
        file: &WordFile,
        changes: u64,
        take: &mut impl FnMut(Record),
    ) -> io::Result<Vec<Member>> {
        let mut left = Vec::new();
        if changes != self.changes_seen {
            self.changes_seen = changes;
            file.rows(member::START, member::COUNT, |slot, words| {
                self.learn(slot, words, take);
                let Some(known) = self.by_slot.get_mut(&slot).filter(|known| !known.has_left) else { return };
                if words[member::LIVE] == 0 {
                    known.has_left = true;
                    left.push(known.member);
                } else if words[member::PROXY_STOPPED] == 1 && !known.has_proxy_stopped {
                    known.has_proxy_stopped = true;
                    take(Record::ProxyStopped(known.member));
                }
            })?;
        }
        Ok(left)
    }

    /// `None` if the member's slot has been used again since.
    pub(super) fn operation(
        &mut self,
        file: &WordFile,
        id: OperationId,
        take: &mut impl FnMut(Record),
    ) -> Option<Operation> {
        let member = self.member(id).or_else(|| {
            self.learn(id.slot(), &file.array(member::START + id.slot() * member::WORDS).ok()?, take);
            self.member(id)
        })?;
        Some(id.of(member))
    }

    /// A member that has left is told of once more.
    pub(super) fn calls(&mut self, file: &WordFile) -> Vec<CallState> {
        let state = |(&slot, known): (&usize, &mut KnownMember)| {
            known.are_calls_final = known.has_left;
            let words: [u64; member::WORDS] = file.array(member::START + slot * member::WORDS).ok()?;
            let (word, counts) = (words[member::CALL], words[member::CALL_COUNTS]);
            let function = Function::from_code((word % (1 << call::SERIAL_SHIFT)) >> call::FUNCTION_SHIFT);
            let sequence = words[member::NEXT_SEQUENCE + function as usize];
            (Context(words[member::CONTEXT]).member() == known.member).then(|| CallState {
                operation: OperationId::new(slot, known.generation, function, sequence).of(known.member),
                bytes: word >> call::BYTES_SHIFT,
                sends: word & call::SENDS != 0,
                serial: (word & call::SERIAL) as u32,
                is_open: word & call::IS_OPEN != 0 && !known.has_left,
                is_timed: call::is_timed(word, words[member::GROUPS]),
                collectives: counts as u32,
                untimed: (counts >> 32) as u32,
            })
        };
        self.by_slot.iter_mut().filter(|(_, known)| !known.are_calls_final).filter_map(state).collect()
    }

    fn member(&self, id: OperationId) -> Option<Member> {
        self.by_slot
            .get(&id.slot())
            .filter(|known| known.generation == id.generation())
            .map(|known| known.member)
    }

    fn learn(&mut self, slot: usize, words: &[u64; member::WORDS], take: &mut impl FnMut(Record)) {
        let (member, generation) = (Context(words[member::CONTEXT]).member(), words[member::GENERATION]);
        let is_known = self
            .by_slot
            .get(&slot)
            .is_some_and(|known| (known.member, known.generation) == (member, generation));
        let (id, ranks) = (words[member::ID], words[member::RANKS] as u32);
        // The context repeats the id and the slot, so a row that is half written or garbled disagrees with itself.
        let is_whole = Context::new(id, member.rank, slot).0 == words[member::CONTEXT] && member.rank < ranks;
        if is_known || !is_whole {
            return;
        }
        let replaced = self.by_slot.insert(
            slot,
            KnownMember {
                member,
                generation,
                has_left: false,
                has_proxy_stopped: false,
                are_calls_final: false,
            },
        );
        if let Some(replaced) = replaced.filter(|replaced| !replaced.has_left) {
            take(Record::Left(replaced.member));
        }
        let name = text(&words[member::NAME..][..member::NAME_WORDS]);
        let nodes = words[member::NODES] as u32;
        take(Record::Joined(Communicator { member, id, name, ranks, nodes, gpu: gpu(words) }));
    }
}

/// The agent looks the bus id up in sysfs, so it may hold nothing that a path could.
fn gpu(words: &[u64; member::WORDS]) -> Option<Gpu> {
    let bus_id = text(&words[member::BUS_ID..][..member::BUS_ID_WORDS]);
    let uuid = text(&words[member::UUID..][..member::UUID_WORDS]);
    let is_address =
        bus_id.contains(':') && bus_id.chars().all(|c| c.is_ascii_hexdigit() || matches!(c, ':' | '.'));
    (is_address && !uuid.is_empty()).then_some(Gpu { bus_id, uuid })
}
