//! Following the ring. Blocks are handed out in order but filled at their threads' own pace, so the
//! cursor is the next new block plus the earlier ones that may still grow.

use std::io;

use crate::layout::ring::{self, BLOCK_RECORDS, RECORD_WORDS, Size};
use crate::layout::{header, lane};

/// A journal's words, or the model checker's. The words of one read may be copied in any order.
pub(crate) trait WordSource: Size {
    fn read(&self, first: usize, words: &mut [u64]) -> io::Result<()>;

    /// How many blocks have been handed out.
    fn chunks(&self) -> io::Result<u64> {
        let mut word = [0];
        self.read(header::NEXT_BLOCK, &mut word).map(|()| word[0].min(lane::POSITION / Self::BLOCK_RECORDS))
    }
}

/// A record whose checksum holds.
#[derive(Clone, Copy)]
pub(crate) struct Sealed {
    pub(crate) tag: u32,
    pub(crate) payload: [u64; 3],
}

#[derive(Default)]
pub(crate) struct RingCursor {
    next_block: u64,
    unfinished: Vec<Block>,
}

struct Block {
    number: u64,
    /// How many of its records were handed over or counted as lost.
    taken: u64,
}

impl RingCursor {
    /// Hands over each new record, and returns how many were lost. An overwritten block counts as full.
    pub(crate) fn advance<S: WordSource>(
        &mut self,
        source: &S,
        mut take: impl FnMut(Sealed),
    ) -> io::Result<u64> {
        let end = source.chunks()?;
        let oldest = end.saturating_sub(S::BLOCKS);
        let mut lost = oldest.saturating_sub(self.next_block).min(u32::MAX.into()) * S::BLOCK_RECORDS;
        self.unfinished.retain(|block| block.number < end);
        self.unfinished.extend((self.next_block.max(oldest)..end).map(|number| Block { number, taken: 0 }));
        self.next_block = end;

        let latest = latest_positions(source)?;
        for mut block in std::mem::take(&mut self.unfinished) {
            // A lane moves before its record is written, so all but the last that it promises are there.
            let promised = latest.iter().find(|&position| position / S::BLOCK_RECORDS == block.number);
            let promised = promised.map(|position| position % S::BLOCK_RECORDS + 1);
            let is_left = promised.is_none() && block.taken > 0;
            if block.number >= oldest && promised != Some(block.taken) {
                lost += block.read(source, &mut take)?;
            }
            // Its thread gave it up at half a lap.
            let is_retired = promised == Some(block.taken) && end - block.number > S::BLOCKS * 3 / 4;
            if block.taken == S::BLOCK_RECORDS || is_retired {
                continue;
            }
            if block.number < oldest || (is_left && source.chunks()? > block.number + S::BLOCKS) {
                lost += promised.unwrap_or(S::BLOCK_RECORDS).saturating_sub(block.taken);
            } else if !is_left {
                self.unfinished.push(block);
            }
        }
        Ok(lost)
    }
}

/// The position that each lane in use gave out last.
fn latest_positions<S: WordSource>(source: &S) -> io::Result<Vec<u64>> {
    let mut lanes = [[0; lane::WORDS]; lane::COUNT];
    source.read(lane::START, lanes[..S::LANES].as_flattened_mut())?;
    Ok(lanes.iter().filter_map(|words| (words[lane::NEXT] & lane::POSITION).checked_sub(1)).collect())
}

impl Block {
    /// Takes all up to the last whole record, and returns how many before that were not whole.
    fn read<S: WordSource>(&mut self, source: &S, take: &mut impl FnMut(Sealed)) -> io::Result<u64> {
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

    fn copy<S: WordSource>(&self, source: &S) -> io::Result<[Option<Sealed>; BLOCK_RECORDS as usize]> {
        let (mut words, start) =
            ([[0; RECORD_WORDS]; BLOCK_RECORDS as usize], self.number * S::BLOCK_RECORDS);
        source.read(S::first_word_of(start), words[..S::BLOCK_RECORDS as usize].as_flattened_mut())?;
        Ok(std::array::from_fn(|index| {
            let [a, b, c, seal] = words[index];
            let (tag, payload) = (seal as u32, [a, b, c]);
            let is_whole = tag != 0 && seal == ring::seal(start + index as u64, tag, payload);
            is_whole.then_some(Sealed { tag, payload })
        }))
    }
}
