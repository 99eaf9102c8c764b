//! Following the ring. Chunks are handed out in order but filled at their threads' own pace, so the
//! cursor is the next new chunk plus the earlier ones that may still grow.

use std::io;

use super::file::WordFile;
use crate::layout::ring::{CHUNK_RECORDS, CHUNKS, RECORD_WORDS};
use crate::layout::{lane, ring};

/// How many drains a chunk may stay empty. Its thread is between two instructions, or dead.
const PATIENCE: u8 = 100;

/// A record whose checksum holds.
pub(super) struct Sealed {
    pub(super) tag: u32,
    pub(super) payload: [u64; 3],
}

#[derive(Default)]
pub(super) struct Cursor {
    next_chunk: u64,
    unfinished: Vec<Chunk>,
}

struct Chunk {
    number: u64,
    taken: u64,
    empty_drains: u8,
}

impl Cursor {
    /// Hands over each new record in the chunks before `end`, and returns how many were lost.
    pub(super) fn advance(
        &mut self,
        file: &WordFile,
        end: u64,
        mut take: impl FnMut(Sealed),
    ) -> io::Result<u64> {
        let end = end.min(u64::MAX / CHUNK_RECORDS / 2);
        let oldest = end.saturating_sub(CHUNKS);
        let mut lost = oldest.saturating_sub(self.next_chunk).min(u32::MAX.into()) * CHUNK_RECORDS;
        let fresh =
            (self.next_chunk.max(oldest)..end).map(|number| Chunk { number, taken: 0, empty_drains: 0 });
        self.unfinished.extend(fresh);
        self.next_chunk = end;

        let mut writing = Vec::new();
        file.rows(lane::START, lane::COUNT, |_, words: &[u64; lane::WORDS]| {
            writing.extend(Some(words[lane::NEXT]).filter(|next| !next.is_multiple_of(CHUNK_RECORDS)));
        })?;

        for mut chunk in std::mem::take(&mut self.unfinished) {
            let promised = writing.iter().find(|&next| next / CHUNK_RECORDS == chunk.number);
            let promised = promised.map(|next| next % CHUNK_RECORDS);
            if !(oldest..end).contains(&chunk.number) {
                lost += promised.unwrap_or(chunk.taken).saturating_sub(chunk.taken);
                continue;
            }
            // A lane moves before its record is written, so a chunk seen in use and now in no lane is done with.
            let is_left = promised.is_none() && (chunk.taken > 0 || chunk.empty_drains >= PATIENCE);
            if promised != Some(chunk.taken) {
                lost += chunk.read(file, is_left, &mut take)?;
            }
            if chunk.taken == 0 {
                chunk.empty_drains = chunk.empty_drains.saturating_add(1);
            }
            if chunk.taken < CHUNK_RECORDS && !is_left {
                self.unfinished.push(chunk);
            }
        }
        Ok(lost)
    }
}

impl Chunk {
    /// Stops at a record that is not whole, unless the chunk is left and it never will be. Returns how many of those it passed.
    fn read(&mut self, file: &WordFile, is_left: bool, take: &mut impl FnMut(Sealed)) -> io::Result<u64> {
        let mut records = [[0; RECORD_WORDS]; CHUNK_RECORDS as usize];
        let first = ring::START + (self.number % CHUNKS * CHUNK_RECORDS) as usize * RECORD_WORDS;
        file.read(first, records.as_flattened_mut())?;
        let mut lost = 0;
        for index in self.taken..CHUNK_RECORDS {
            let [a, b, c, seal] = records[index as usize];
            let (tag, payload) = (seal as u32, [a, b, c]);
            if tag != 0 && seal == ring::seal(self.number * CHUNK_RECORDS + index, tag, payload) {
                take(Sealed { tag, payload });
                lost += index - self.taken;
                self.taken = index + 1;
            } else if !is_left {
                break;
            }
        }
        Ok(lost)
    }
}
