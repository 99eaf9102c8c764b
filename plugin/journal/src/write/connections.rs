//! The table of connections, and the chunks on them. NCCL drives a connection from one thread only,
//! so once a slot is claimed its words need no atomic arithmetic.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Pages;
use super::members::is_real;
use crate::layout::connection::{
    self as word, CHUNK_BYTES, CHUNK_WAS_HELD, COUNT, GENERATIONS, MAX_IN_FLIGHT,
};
use crate::layout::{header, kind, scatter};
use crate::{ConnectionSlot, Context, OperationId, Route};

/// How many slots, from the one that it hashes to, a connection may use.
const PROBES: u64 = 64;

impl Pages {
    /// Finds or enters a connection. `origin` may be another process's.
    #[inline(always)]
    pub fn connection(&self, origin: Context, route: Route) -> Option<ConnectionSlot> {
        let key = key(origin, route.bits());
        let home = ConnectionSlot::from_bits(key >> (64 - ConnectionSlot::BITS));
        if self.get(home.first_word() + word::KEY) == key {
            return Some(home);
        }
        self.connection_elsewhere(home, key, origin, route)
    }

    #[inline(never)]
    fn connection_elsewhere(
        &self,
        home: ConnectionSlot,
        key: u64,
        origin: Context,
        route: Route,
    ) -> Option<ConnectionSlot> {
        if !is_real(origin) {
            return None;
        }
        let nearby = || (0..PROBES).map(|chunk| ConnectionSlot::from_bits(home.bits() + chunk));
        let key_of = |slot: &ConnectionSlot| self.word(slot.first_word() + word::KEY);
        if let Some(slot) = nearby().find(|slot| key_of(slot).load(Relaxed) == key) {
            return Some(slot);
        }
        // A locked instruction on a busy slot would take its cache line from the thread that drives it.
        let mut free = nearby().filter(|slot| key_of(slot).load(Relaxed) == 0);
        let Some(slot) = free.find(|slot| key_of(slot).compare_exchange(0, key, Acquire, Relaxed).is_ok())
        else {
            self.count_dropped();
            return None;
        };
        let first = slot.first_word();
        let generation = ((self.get(first + word::ROUTE) >> 32) + 1) % GENERATIONS;
        self.set(first + word::ORIGIN, 0);
        for index in word::BEGUN..word::WORDS {
            self.set(first + index, 0);
        }
        // SAFETY: it only returns the address of this thread's descriptor.
        let thread = scatter(unsafe { libc::pthread_self() } as u64) >> word::THREAD_SHIFT;
        self.set(
            first + word::ROUTE,
            thread << word::THREAD_SHIFT | generation << 32 | u64::from(route.bits()),
        );
        self.word(first + word::ORIGIN).store(origin.0, Release);
        self.note_proxy_thread(origin);
        Some(slot)
    }

    /// Their totals stay for the reader until the slots are used again.
    pub(super) fn close_connections(&self, communicator: u64) {
        for first in (0..COUNT as u64).map(|slot| ConnectionSlot::from_bits(slot).first_word()) {
            let origin = Context(self.get(first + word::ORIGIN));
            if origin.member().communicator == communicator {
                // Another thread may have closed it, and a third claimed it since.
                let key = key(origin, self.get(first + word::ROUTE) as u32);
                let _ = self.word(first + word::KEY).compare_exchange(key, 0, Release, Relaxed);
            }
        }
    }

    /// Notes that a send that is not yet held was offered to the network, and says whether for the first time.
    #[inline(always)]
    pub fn chunk_offered(&self, slot: ConnectionSlot, now: impl FnOnce() -> u64) -> bool {
        let is_first = self.get(slot.first_word() + word::OFFERS) == 0;
        // By the second offer the thread is only waiting, so the clock costs the job nothing.
        self.set(slot.first_word() + word::OFFERS, if is_first { 1 } else { now().max(2) });
        is_first
    }

    /// Records that another process's collective has data to send on a connection, as under PXN.
    #[inline(always)]
    pub fn carrying(&self, slot: ConnectionSlot, operation: OperationId, now: u64) {
        self.append(kind::CARRYING, [operation.bits(), now, self.get(slot.first_word() + word::ORIGIN)]);
    }

    /// Whether the next send has been offered more than once.
    #[inline(always)]
    pub fn chunk_is_held(&self, slot: ConnectionSlot) -> bool {
        self.get(slot.first_word() + word::OFFERS) > 1
    }

    /// Notes that the network took a send.
    #[inline(always)]
    pub fn send_began(&self, slot: ConnectionSlot, chunk: u64, bytes: u64, now: u64) {
        let (offers, last_end) = (slot.first_word() + word::OFFERS, slot.first_word() + word::LAST_END);
        let held = if self.chunk_is_held(slot) { CHUNK_WAS_HELD } else { 0 };
        if held != 0 && self.get(last_end) != 0 {
            // Its silence is to start when it was first declined.
            self.set(last_end, self.get(last_end).max(self.get(offers)));
        }
        self.set(offers, 0);
        self.chunk_began(slot, chunk, held | bytes.min(CHUNK_BYTES), now);
    }

    /// Notes that a receive was posted.
    #[inline(always)]
    pub fn receive_began(&self, slot: ConnectionSlot, chunk: u64, now: u64) {
        self.chunk_began(slot, chunk, 0, now);
    }

    #[inline(always)]
    fn chunk_began(&self, slot: ConnectionSlot, chunk: u64, summary: u64, now: u64) {
        let (ordinal, flight) = (self.add(slot.first_word() + word::BEGUN, 1), in_flight(slot, chunk));
        self.set(flight, now);
        self.set(flight + 1, ordinal << 32 | summary);
    }

    /// The size of a chunk that has arrived, given what NCCL says. Under PXN it says 0 once another message of the
    /// receive's group has ended. Only a message's first chunk can truly be empty, so a later one is like the first.
    #[inline(always)]
    pub fn received_bytes(&self, slot: ConnectionSlot, is_first: bool, said: u64) -> u64 {
        let (first, size_of_first) = (slot.first_word(), slot.first_word() + word::OFFERS);
        if is_first {
            self.set(size_of_first, said);
        } else if said == 0 && Route::from_bits(self.get(first + word::ROUTE) as u32).point_to_point {
            return self.get(size_of_first);
        }
        said
    }

    /// Records that a send completed, or that `received` bytes arrived. A chunk not in flight is ignored.
    #[inline(always)]
    pub fn chunk_ended(&self, slot: ConnectionSlot, chunk: u64, received: u64, now: u64) {
        let (first, flight) = (slot.first_word(), in_flight(slot, chunk));
        let began = self.get(flight);
        if began == 0 {
            return;
        }
        let summary = self.get(flight + 1) | received.min(CHUNK_BYTES);
        self.set(flight, 0);
        self.add(first + word::FINISHED, 1);
        self.add(first + word::BYTES, summary & CHUNK_BYTES);
        let last_end = self.get(first + word::LAST_END);
        self.set(first + word::LAST_END, now);
        // The thread's bits are shifted out.
        let identity = (self.get(first + word::ROUTE) >> 32) << ConnectionSlot::BITS | slot.bits();
        let identity = (identity as u32) << 8;
        if now.wrapping_sub(last_end) > self.get(header::MIN_SILENCE).wrapping_sub(1) {
            self.silence_ended(identity, [last_end, began, now], summary);
        }
        self.sample_chunk(identity, began, now, summary);
    }

    /// Written whether or not the chunk is, since a link that stands still for a moment does so between windows.
    #[cold]
    #[inline(never)]
    fn silence_ended(&self, identity: u32, [last_end, began, now]: [u64; 3], summary: u64) {
        let in_flight = (now.saturating_sub(began) / kind::SILENCE_UNIT).min(CHUNK_BYTES);
        let from = if last_end == 0 { began } else { last_end };
        self.append(identity | kind::SILENCE, [from, now, summary & !CHUNK_BYTES | in_flight]);
    }

    /// When the connection's latest chunk ended, if it has had one.
    #[inline(always)]
    pub fn last_chunk_end(&self, slot: ConnectionSlot) -> Option<u64> {
        Some(self.get(slot.first_word() + word::LAST_END)).filter(|&end| end != 0)
    }
}

#[inline(always)]
fn key(origin: Context, route: u32) -> u64 {
    scatter(scatter(origin.0).rotate_left(32) ^ u64::from(route)) | 1
}

#[inline(always)]
fn in_flight(slot: ConnectionSlot, chunk: u64) -> usize {
    slot.first_word() + word::IN_FLIGHT + chunk as usize % MAX_IN_FLIGHT * 2
}
