//! Appending to the ring. A thread takes a chunk of it with one atomic add and fills the chunk alone,
//! so a record costs a few plain stores, and a busy thread may use all the room that idle ones leave.
//!
//! A thread finds its place through a lane, by its id, since thread-local storage in a loaded library
//! can allocate. Lanes are never given back; one is taken over when needed. That is safe even from a
//! thread in mid-write, because a position is stored in a lane only for its owner's next record.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::Writer;
use crate::layout::ring::{CHUNK_RECORDS, CHUNKS, RECORD_WORDS, RECORDS};
use crate::layout::{header, lane, ring, scatter};

/// How many lanes, from the one that its id hashes to, a thread may use.
const PROBES: usize = 8;

impl Writer {
    #[inline(always)]
    pub(super) fn append(&self, tag: u32, payload: [u64; 3]) {
        let thread = thread_id();
        let home = (scatter(thread) >> (64 - lane::COUNT.ilog2())) as usize;
        let position = self.advance(home, thread).unwrap_or_else(|| self.advance_elsewhere(home, thread));
        let first = ring::START + position as usize % RECORDS * RECORD_WORDS;
        for (index, word) in payload.into_iter().enumerate() {
            self.set(first + index, word);
        }
        self.set(first + 3, ring::seal(position, tag, payload));
    }

    /// The next position in the lane's chunk, if the lane is this thread's and the chunk can take it.
    #[inline(always)]
    fn advance(&self, lane: usize, thread: u64) -> Option<u64> {
        let first = first_word(lane);
        // In this order, so that a position is never one that a later owner stored.
        let position = self.word(first + lane::NEXT).load(Acquire);
        let owner = self.word(first + lane::OWNER).load(Acquire);
        // An idle thread leaves its chunk long before busy ones come round to it again.
        let is_recent = self.get(header::NEXT_CHUNK).wrapping_sub(position / CHUNK_RECORDS) < CHUNKS / 2;
        (owner == thread && !position.is_multiple_of(CHUNK_RECORDS) && is_recent).then(|| {
            self.word(first + lane::NEXT).store(position.wrapping_add(1), Release);
            position
        })
    }

    #[inline(never)]
    fn advance_elsewhere(&self, home: usize, thread: u64) -> u64 {
        let mut nearby = home..home + PROBES;
        let lane = match nearby.find(|&lane| self.get(first_word(lane) + lane::OWNER) == thread) {
            Some(lane) => match self.advance(lane, thread) {
                Some(position) => return position,
                None => lane,
            },
            None => self.take_idlest_lane(home, thread),
        };
        let position = self.word(header::NEXT_CHUNK).fetch_add(1, Relaxed).wrapping_mul(CHUNK_RECORDS);
        self.word(first_word(lane) + lane::NEXT).store(position + 1, Release);
        position
    }

    #[cold]
    fn take_idlest_lane(&self, home: usize, thread: u64) -> usize {
        let idlest = (home..home + PROBES).min_by_key(|&lane| self.get(first_word(lane) + lane::NEXT));
        let lane = idlest.unwrap_or(home);
        self.word(first_word(lane) + lane::OWNER).swap(thread, AcqRel);
        lane
    }
}

#[inline(always)]
fn first_word(lane: usize) -> usize {
    lane::START + lane % lane::COUNT * lane::WORDS
}

/// The thread pointer: unique among living threads, and read with no call.
#[inline(always)]
fn thread_id() -> u64 {
    let pointer;
    // SAFETY: the x86-64 ABI keeps the thread pointer in the first word of the FS segment.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack, preserves_flags));
    }
    // SAFETY: user code may read this register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}
