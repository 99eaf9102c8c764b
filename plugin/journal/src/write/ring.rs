//! Appending to the ring. A thread takes a block of it with one atomic add and fills the block alone,
//! so a record costs a few plain stores, and a busy thread may use all the room that idle ones leave.
//!
//! A thread finds its place through a lane, by its id, since thread-local storage in a loaded library
//! can allocate. Lanes are never given back; one is taken over when needed. That is safe even from a
//! thread in mid-write, because a position is signed by the thread that stored it and suits no other.

use std::sync::atomic::Ordering::{self, Relaxed, Release};
use std::sync::atomic::fence;

use super::Pages;
use crate::layout::ring::{self, Size};
use crate::layout::{header, lane, scatter};

/// How many lanes, from the one that its id hashes to, a thread may use.
const PROBES: usize = 8;
/// The ring is larger than a core's cache, so a record's line is asked for this many records early.
const PREFETCH_AHEAD: u64 = 32;

/// The ring's algorithm, over a journal's words or the model checker's.
pub(crate) trait Ring: Size {
    fn load(&self, index: usize) -> u64;
    fn store(&self, index: usize, value: u64, order: Ordering);
    /// Counts a block as handed out. A reader that finds the block overwritten must find it counted.
    fn take_block(&self) -> u64;
    fn prefetch(&self, _index: usize) {}

    #[inline(always)]
    fn append_as(&self, thread: u64, tag: u32, payload: [u64; 3]) {
        match self.advance(Self::home(thread), thread) {
            Some(position) => self.put(position, tag, payload),
            None => self.append_elsewhere(thread, tag, payload[0], payload[1], payload[2]),
        }
    }

    /// It does all the rest and takes only registers, so that its callers need save none.
    #[cold]
    #[inline(never)]
    fn append_elsewhere(&self, thread: u64, tag: u32, a: u64, b: u64, c: u64) {
        self.put(self.advance_elsewhere(thread), tag, [a, b, c]);
    }

    #[inline(always)]
    fn put(&self, position: u64, tag: u32, payload: [u64; 3]) {
        self.prefetch(Self::first_word_of(position.wrapping_add(PREFETCH_AHEAD)));
        let first = Self::first_word_of(position);
        for (index, word) in payload.into_iter().enumerate() {
            self.store(first + index, word, Relaxed);
        }
        // Whoever sees a record can see the thread's earlier ones.
        self.store(first + 3, ring::seal(position, tag, payload), Release);
    }

    /// The next position in the lane's block, if the lane is this thread's and the block can take it.
    #[inline(always)]
    fn advance(&self, lane: usize, thread: u64) -> Option<u64> {
        let first = Self::first_word_of_lane(lane);
        let signed = self.load(first + lane::NEXT);
        // Under another's signature this is far in the future, and so not recent.
        let position = signed ^ signature(thread);
        // An idle thread leaves its block long before busy ones come round to it again.
        let age = self.load(header::NEXT_BLOCK).wrapping_sub(position / Self::BLOCK_RECORDS);
        let has_room = !position.is_multiple_of(Self::BLOCK_RECORDS) && age < Self::BLOCKS / 2;
        (self.load(first + lane::OWNER) == thread && has_room).then(|| {
            self.store(first + lane::NEXT, signed.wrapping_add(1), Release);
            position
        })
    }

    fn advance_elsewhere(&self, thread: u64) -> u64 {
        let nearby = || (0..PROBES.min(Self::LANES)).map(|step| Self::home(thread) + step);
        let word = |lane, which| Self::first_word_of_lane(lane) + which;
        let own = nearby().find(|&lane| self.load(word(lane, lane::OWNER)) == thread);
        if let Some(position) = own.and_then(|lane| self.advance(lane, thread)) {
            return position;
        }
        let lane = own.unwrap_or_else(|| {
            let idlest = nearby().min_by_key(|&lane| self.load(word(lane, lane::NEXT)) & lane::POSITION);
            let idlest = idlest.unwrap_or(0);
            self.store(word(idlest, lane::OWNER), thread, Relaxed);
            idlest
        });
        let position = self.take_block().wrapping_mul(Self::BLOCK_RECORDS);
        self.store(word(lane, lane::NEXT), (position + 1) ^ signature(thread), Release);
        position
    }

    #[inline(always)]
    fn home(thread: u64) -> usize {
        (scatter(thread) >> (64 - lane::COUNT.ilog2())) as usize
    }

    #[inline(always)]
    fn first_word_of_lane(lane: usize) -> usize {
        lane::START + lane % Self::LANES * lane::WORDS
    }
}

/// Made of other bits than the home lane is, since threads that meet have those in common.
#[inline(always)]
fn signature(thread: u64) -> u64 {
    scatter(thread) << lane::COUNT.ilog2() & !lane::POSITION
}

impl Size for Pages {}

impl Ring for Pages {
    #[inline(always)]
    fn load(&self, index: usize) -> u64 {
        self.get(index)
    }

    #[inline(always)]
    fn store(&self, index: usize, value: u64, order: Ordering) {
        self.word(index).store(value, order);
    }

    #[inline(always)]
    fn take_block(&self) -> u64 {
        let block = self.word(header::NEXT_BLOCK).fetch_add(1, Relaxed);
        fence(Release);
        block
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn prefetch(&self, index: usize) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it is only a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.word(index).as_ptr().cast()) }
    }
}

impl Pages {
    #[inline(always)]
    pub(super) fn append(&self, tag: u32, payload: [u64; 3]) {
        self.append_as(thread_id(), tag, payload);
    }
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
