//! The table of this process's communicators.

use std::io::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Pages;
use crate::layout::{WORD_BYTES, header, member};
use crate::{Context, Gpu, OperationId};

/// Holds a slot while its other words are written. No context is this small.
const CLAIMED: u64 = 2;

impl Pages {
    /// Enters a new communicator. One that does not fit is counted, and gets [`Context::INERT`].
    pub fn join(
        &self,
        id: u64,
        name: &[u8],
        (rank, ranks): (u32, u32),
        nodes: u32,
        gpu: Option<&Gpu>,
    ) -> Context {
        let fits = rank < ranks && ranks <= Context::MAX_RANKS;
        let Some(slot) = fits.then(|| self.claim_member_slot()).flatten() else {
            self.count_dropped();
            return Context::INERT;
        };
        let (first, context) = (first_word(slot), Context::new(id, rank, slot));
        self.set(first + member::CONTEXT, 0);
        let generation = self.get(first + member::GENERATION) % (OperationId::GENERATIONS - 1) + 1;
        self.set(first + member::GENERATION, generation);
        self.set(first + member::ID, id);
        self.set(first + member::RANKS, ranks.into());
        self.set(first + member::NODES, nodes.into());
        self.set(first + member::PROXY_CLOCK, 0);
        self.set(first + member::PROXY_STOPPED, 0);
        self.set(first + member::CALL, 0);
        self.set(first + member::GROUPS, self.get(first + member::GROUPS) & 0xffff_ffff);
        self.set_text(first + member::NAME, member::NAME_WORDS, &fitted(name));
        let (bus_id, uuid) = gpu.map_or(("", ""), |gpu| (&gpu.bus_id, &gpu.uuid));
        self.set_text(first + member::BUS_ID, member::BUS_ID_WORDS, bus_id.as_bytes());
        self.set_text(first + member::UUID, member::UUID_WORDS, uuid.as_bytes());
        (member::NEXT_SEQUENCE..member::WORDS).for_each(|index| self.set(first + index, 0));
        self.word(first + member::CONTEXT).store(context.0, Release);
        self.word(first + member::LIVE).store(context.0, Release);
        self.word(header::MEMBER_CHANGES).fetch_add(1, Release);
        context
    }

    /// Frees a communicator's slot and connections. Any other context is ignored.
    pub fn leave(&self, context: Context) {
        let live = self.word(first_word(context.slot()) + member::LIVE);
        if !is_real(context) || live.compare_exchange(context.0, 0, Release, Relaxed).is_err() {
            return;
        }
        self.word(header::MEMBER_CHANGES).fetch_add(1, Release);
        // Connections that it carried for other ranks go too, once no rank of it is left here to carry them.
        let communicator = context.member().communicator;
        let mut remaining = (0..member::COUNT).map(|slot| Context(self.get(first_word(slot) + member::LIVE)));
        if !remaining.any(|other| other.member().communicator == communicator) {
            self.close_connections(communicator);
        }
    }

    /// Whether this process made the context, and has not destroyed it.
    #[inline(always)]
    pub fn owns(&self, context: Context) -> bool {
        self.get(first_word(context.slot()) + member::LIVE) == context.0 && is_real(context)
    }

    /// Slots are used in turn, so that the reader has long to see one before it is used again.
    fn claim_member_slot(&self) -> Option<usize> {
        let start = self.get(header::MEMBER_CHANGES) as usize % member::COUNT;
        (start..start + member::COUNT).map(|slot| slot % member::COUNT).find(|&slot| {
            self.word(first_word(slot) + member::LIVE).compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok()
        })
    }
}

#[inline(always)]
pub(super) fn is_real(context: Context) -> bool {
    context.member().communicator != 0
}

/// A name that is too long ends in a digest of the whole, so that two that start alike stay two.
fn fitted(name: &[u8]) -> [u8; member::NAME_WORDS * WORD_BYTES] {
    let mut room: [u8; _] = std::array::from_fn(|index| name.get(index).copied().unwrap_or(0));
    if name.len() > room.len() {
        let fnv = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
        let end = room.len() - "~~01234567".len();
        let _ = write!(&mut room[end..], "~~{:08x}", name.iter().fold(2_166_136_261, fnv));
    }
    room
}

#[inline(always)]
pub(super) fn first_word(slot: usize) -> usize {
    member::START + slot * member::WORDS
}
