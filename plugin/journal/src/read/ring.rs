//! Following the ring. Chunks are handed out in order but filled at their threads' own pace, so the
//! cursor is the next new chunk plus the earlier ones that may still grow.

use std::io;

use crate::layout::ring::{self, CHUNK_RECORDS, RECORD_WORDS, Size};
use crate::layout::{header, lane};

/// A journal's words, or the model checker's. The words of one read may be copied in any order.
pub(crate) trait Source: Size {
    fn read(&self, first: usize, words: &mut [u64]) -> io::Result<()>;

    /// How many chunks have been handed out.
    fn chunks(&self) -> io::Result<u64> {
        let mut word = [0];
        self.read(header::NEXT_CHUNK, &mut word).map(|()| word[0].min(lane::POSITION / Self::CHUNK_RECORDS))
    }
}

/// A record whose checksum holds.
#[derive(Clone, Copy)]
pub(crate) struct Sealed {
    pub(crate) tag: u32,
    pub(crate) payload: [u64; 3],
}

#[derive(Default)]
pub(crate) struct Cursor {
    next_chunk: u64,
    unfinished: Vec<Chunk>,
}

struct Chunk {
    number: u64,
    /// How many of its records were handed over or counted as lost.
    taken: u64,
}

impl Cursor {
    /// Hands over each new record, and returns how many were lost. An overwritten chunk counts as full.
    pub(crate) fn advance<S: Source>(&mut self, source: &S, mut take: impl FnMut(Sealed)) -> io::Result<u64> {
        let end = source.chunks()?;
        let oldest = end.saturating_sub(S::CHUNKS);
        let mut lost = oldest.saturating_sub(self.next_chunk).min(u32::MAX.into()) * S::CHUNK_RECORDS;
        self.unfinished.retain(|chunk| chunk.number < end);
        self.unfinished.extend((self.next_chunk.max(oldest)..end).map(|number| Chunk { number, taken: 0 }));
        self.next_chunk = end;

        let latest = latest_positions(source)?;
        for mut chunk in std::mem::take(&mut self.unfinished) {
            // A lane moves before its record is written, so all but the last that it promises are there.
            let promised = latest.iter().find(|&position| position / S::CHUNK_RECORDS == chunk.number);
            let promised = promised.map(|position| position % S::CHUNK_RECORDS + 1);
            let is_left = promised.is_none() && chunk.taken > 0;
            if chunk.number >= oldest && promised != Some(chunk.taken) {
                lost += chunk.read(source, &mut take)?;
            }
            // Its thread gave it up at half a lap.
            let is_retired = promised == Some(chunk.taken) && end - chunk.number > S::CHUNKS * 3 / 4;
            if chunk.taken == S::CHUNK_RECORDS || is_retired {
                continue;
            }
            if chunk.number < oldest || (is_left && source.chunks()? > chunk.number + S::CHUNKS) {
                lost += promised.unwrap_or(S::CHUNK_RECORDS).saturating_sub(chunk.taken);
            } else if !is_left {
                self.unfinished.push(chunk);
            }
        }
        Ok(lost)
    }
}

/// The position that each lane in use gave out last.
fn latest_positions<S: Source>(source: &S) -> io::Result<Vec<u64>> {
    let mut lanes = [[0; lane::WORDS]; lane::COUNT];
    source.read(lane::START, lanes[..S::LANES].as_flattened_mut())?;
    Ok(lanes.iter().filter_map(|words| (words[lane::NEXT] & lane::POSITION).checked_sub(1)).collect())
}

impl Chunk {
    /// Takes all up to the last whole record, and returns how many before that were not whole.
    fn read<S: Source>(&mut self, source: &S, take: &mut impl FnMut(Sealed)) -> io::Result<u64> {
        let mut records = self.copy(source)?;
        let from = self.taken as usize;
        let Some(last) = records.iter().rposition(Option::is_some).filter(|&last| last >= from) else {
            return Ok(0);
        };
        // A gap may only have been copied too early. One that is still there now will stay.
        if records[from..last].iter().any(Option::is_none) {
            records = self.copy(source)?;
        }
        self.taken = last as u64 + 1;
        let records = &records[from..=last];
        records.iter().flatten().copied().for_each(take);
        Ok(records.iter().filter(|record| record.is_none()).count() as u64)
    }

    fn copy<S: Source>(&self, source: &S) -> io::Result<[Option<Sealed>; CHUNK_RECORDS as usize]> {
        let (mut words, start) =
            ([[0; RECORD_WORDS]; CHUNK_RECORDS as usize], self.number * S::CHUNK_RECORDS);
        source.read(S::first_word_of(start), words[..S::CHUNK_RECORDS as usize].as_flattened_mut())?;
        Ok(std::array::from_fn(|index| {
            let [a, b, c, seal] = words[index];
            let (tag, payload) = (seal as u32, [a, b, c]);
            let is_whole = tag != 0 && seal == ring::seal(start + index as u64, tag, payload);
            is_whole.then_some(Sealed { tag, payload })
        }))
    }
}
