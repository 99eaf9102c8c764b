//! Chunks kept whole, for the collector to match with those of the other end.
//!
//! A fast rank makes far more than could be sent. So the collector names an instant, the same for
//! both ends, and chunks are kept from then until a rank has had its share. For a job of modest rates the
//! next instant comes first, and nothing is left out.

use std::collections::{BTreeMap, VecDeque};

use ncclscope_journal as journal;
use ncclscope_protocol::observation::{Chunk, Chunks, LocalRank, SampleWindow};
use rustc_hash::FxHashMap;

use crate::MAX_CLOCK_ERROR;
use crate::rank::connection;
use crate::rounds::{Now, Recent};

/// At about 12 bytes each, and at worst 50, these fit in a reply.
const MAX_KEPT: usize = 1 << 16;
const MAX_PER_RANK: u32 = 8192;
/// Those planned or under way, and enough past ones to cover all that is kept.
const MAX_STRETCHES: usize = 16;

pub(crate) struct KeptChunks {
    stretches: VecDeque<Stretch>,
    chunks: Recent<(LocalRank, journal::Chunk), MAX_KEPT>,
}

struct Stretch {
    keep: SampleWindow,
    counts: FxHashMap<LocalRank, u32>,
    /// When the first rank had had its share. All stop there, or a shared NIC would look half idle.
    until: i64,
}

impl Stretch {
    fn new(keep: SampleWindow) -> Self {
        Self { keep, counts: FxHashMap::default(), until: i64::MAX }
    }
}

impl Default for KeptChunks {
    fn default() -> Self {
        // Covers the time until the collector's first instant.
        let first = Stretch::new(SampleWindow { from: i64::MIN, chunks: 2048 });
        Self { stretches: VecDeque::from([first]), chunks: Recent::default() }
    }
}

impl KeptChunks {
    /// A collector that has met this agent before, and asks for no chunks, wants none.
    pub(crate) fn end_first_stretch(&mut self, now: Now) {
        if let Some(first) = self.stretches.front_mut().filter(|first| first.keep.from == i64::MIN) {
            first.until = first.until.min(now.nanos);
        }
    }

    pub(crate) fn plan(&mut self, keep: SampleWindow) {
        while self.stretches.pop_back_if(|later| later.keep.from >= keep.from).is_some() {}
        if self.stretches.len() == MAX_STRETCHES {
            self.stretches.pop_front();
        }
        self.stretches
            .push_back(Stretch::new(SampleWindow { chunks: keep.chunks.min(MAX_PER_RANK), ..keep }));
    }

    pub(crate) fn offer(&mut self, now: Now, carrier: LocalRank, chunk: &journal::Chunk) {
        let stretch = self.stretches.iter_mut().rfind(|stretch| stretch.keep.from <= chunk.ended);
        let Some(stretch) = stretch.filter(|stretch| chunk.ended <= stretch.until) else { return };
        let count = stretch.counts.entry(carrier).or_default();
        *count += 1;
        if *count >= stretch.keep.chunks {
            stretch.until = chunk.ended - 1;
        }
        self.chunks.push(now, (carrier, *chunk));
    }

    /// Says that some chunks are missing from then on.
    pub(crate) fn end_stretch(&mut self, from: i64) {
        if let Some(stretch) = self.stretches.iter_mut().rfind(|stretch| stretch.keep.from <= from) {
            stretch.until = stretch.until.min(from - 1);
        }
    }

    pub(crate) fn drop_stretches_between(&mut self, from: i64, to: i64) {
        let missed = self.stretches.iter_mut().filter(|stretch| (from..=to).contains(&stretch.keep.from));
        missed.for_each(|stretch| stretch.until = i64::MIN);
    }

    /// The instants that the collector has named.
    pub(crate) fn starts(&self) -> impl Iterator<Item = i64> {
        self.stretches.iter().map(|stretch| stretch.keep.from.saturating_sub(MAX_CLOCK_ERROR))
    }

    pub(crate) fn expire(&mut self, now: Now) {
        self.chunks.expire(now);
    }

    pub(crate) fn after(&self, round: u64) -> Vec<Chunks> {
        let mut runs = BTreeMap::<_, Vec<Chunk>>::new();
        for &(carrier, chunk) in self.chunks.after(round) {
            let journal::Chunk { ordinal, bytes, began, ended, .. } = chunk;
            let stretch = self.stretches.iter().rfind(|stretch| stretch.keep.from <= ended);
            if stretch.is_some_and(|stretch| ended <= stretch.until) {
                let key = (carrier, connection(chunk.connection), chunk.connection.route.sends);
                runs.entry(key).or_default().push(Chunk { ordinal, bytes, began, ended });
            }
        }
        runs.into_iter()
            .map(|((carrier, connection, sends), chunks)| Chunks { carrier, connection, sends, chunks })
            .collect()
    }
}
