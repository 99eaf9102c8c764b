//! Which chunks are written. A fast NIC makes a million a second, and a reader needs a few thousand in a row.
//!
//! So the reader says when windows start, and each window ends when it has taken its share of the ring. All the
//! processes of a node get the same starts, and so do both ends of a link that takes both to time. With no schedule,
//! every chunk is written. Threads may race for these words, which only moves a window's edge by a chunk.

use super::Pages;
use crate::layout::{header, kind};

/// Between looks for a schedule, while there is none: a millisecond or so.
const TICKS_WITHOUT_SCHEDULE: u64 = 1 << 22;
/// Otherwise it is looked at so many times in the length of the shortest silence.
const LOOKS_IN_A_SILENCE: u64 = 16;

impl Pages {
    /// `identity` is the connection's, already in its place in the tag.
    #[inline(always)]
    pub(super) fn sample_chunk(&self, identity: u32, began: u64, ended: u64, summary: u64) {
        if ended < self.get(header::SCHEDULE_DUE) {
            if self.is_window_open() {
                return self.append(identity | kind::CHUNK, [began, ended, summary]);
            }
            if self.get(header::IS_SKIPPING) != 0 {
                return;
            }
        }
        self.sample_chunk_slowly(identity, began, ended, summary);
    }

    #[cold]
    #[inline(never)]
    fn sample_chunk_slowly(&self, identity: u32, began: u64, ended: u64, summary: u64) {
        self.follow_schedule(ended);
        if self.is_window_open() {
            return self.append(identity | kind::CHUNK, [began, ended, summary]);
        }
        if self.get(header::IS_SKIPPING) == 0 {
            self.set(header::IS_SKIPPING, 1);
            self.append(kind::CHUNKS_SKIPPED, [0, ended, 0]);
        }
    }

    #[inline(always)]
    fn is_window_open(&self) -> bool {
        self.get(header::NEXT_BLOCK) < self.get(header::BLOCK_LIMIT)
    }

    fn follow_schedule(&self, now: u64) {
        let starts: [u64; header::WINDOWS] = std::array::from_fn(|it| self.get(header::WINDOW_STARTS + it));
        let latest = starts.into_iter().filter(|&start| start <= now).max().unwrap_or(0);
        if latest > self.get(header::WINDOW_START) {
            self.set(header::WINDOW_START, latest);
            self.set(header::IS_SKIPPING, 0);
            let limit = self.get(header::NEXT_BLOCK).saturating_add(self.get(header::WINDOW_BLOCKS));
            self.set(header::BLOCK_LIMIT, limit);
        }
        let next_look = now.saturating_add(match self.get(header::MIN_SILENCE) {
            0 => TICKS_WITHOUT_SCHEDULE,
            ticks => ticks / LOOKS_IN_A_SILENCE,
        });
        self.set(header::SCHEDULE_DUE, starts.into_iter().filter(|&it| it > now).fold(next_look, u64::min));
    }
}
