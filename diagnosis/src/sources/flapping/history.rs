//! The latest stalls of one link, or of all the links of one port, and whether they show it to flap.

use std::collections::VecDeque;
use std::ops::Range;

use ncclscope_model::evidence::Flaps;

use super::matching::{LinkStall, length};
use crate::{Nanos, SECOND};

/// A healthy network loses a packet now and then.
const MIN_STALLS: usize = 3;
/// Of the time. It is less than the 5% that must be found, since a stall is seen only while the link is in use.
const MIN_SHARE: f64 = 0.025;
/// Of the stalls. A thread that is often held up may also have been so when that was not seen.
const MAX_DOUBTFUL_SHARE: f64 = 1.0 / 3.0;
/// The same once the link is known to flap, so that a finding does not come and go.
const MAX_DOUBTFUL_SHARE_LATER: f64 = 2.0 / 3.0;
const MAX_STALLS: usize = 32;
/// The time without a stall after which a link has recovered is so many of its longest gaps, within these limits.
const GAPS_TO_RECOVER: Nanos = 3;
const RECOVERY: (Nanos, Nanos) = (30 * SECOND, 600 * SECOND);

pub(super) enum Pattern {
    Flaps {
        since: Nanos,
        flaps: Flaps,
    },
    /// It stalls as often, and a thread at one end may be to blame.
    HeldUp,
    /// Its connections stall as often, but one at a time.
    DropsPackets,
}

#[derive(Default)]
pub(super) struct History {
    /// In order. Those that overlap, as on several channels, are one.
    stalls: VecDeque<Entry>,
    flapping_since: Option<Nanos>,
    /// Since the latest stall, the time for which the job has not used its links.
    paused_for: Nanos,
}

struct Entry {
    stall: LinkStall,
    /// Chunk after chunk took so long, as on a link that is only slow.
    is_one_of_a_row: bool,
}

impl History {
    pub(super) fn add(&mut self, stall: LinkStall) {
        self.paused_for = 0;
        let (connection, ordinal) = stall.chunk;
        let mut is_one_of_a_row = false;
        for earlier in self.stalls.iter_mut().filter(|it| it.stall.chunk.0 == connection) {
            if earlier.stall.chunk.1.abs_diff(ordinal) == 1 {
                (earlier.is_one_of_a_row, is_one_of_a_row) = (true, true);
            }
        }
        let index = self.stalls.partition_point(|it| it.stall.span.end < stall.span.start);
        match self.stalls.get_mut(index).filter(|it| it.stall.span.start <= stall.span.end) {
            Some(Entry { stall: known, is_one_of_a_row: was }) => {
                known.span = known.span.start.min(stall.span.start)..known.span.end.max(stall.span.end);
                known.is_excused |= stall.is_excused;
                known.may_be_blocked &= stall.may_be_blocked;
                known.is_alone &= known.chunk.0 == connection;
                *was |= is_one_of_a_row;
            }
            None => self.stalls.insert(index, Entry { stall, is_one_of_a_row }),
        }
        self.stalls.drain(..self.stalls.len().saturating_sub(MAX_STALLS));
    }

    /// The stalls must have gone on for `min_nanos`.
    pub(super) fn pattern(&mut self, min_nanos: Nanos) -> Option<Pattern> {
        if !self.is_flapping() && self.stalls.iter().all(|it| it.stall.may_be_blocked) {
            return None;
        }
        let most = if self.is_flapping() { MAX_DOUBTFUL_SHARE_LATER } else { MAX_DOUBTFUL_SHARE };
        let are_many = |is_so: fn(&Entry) -> bool| {
            self.stalls.iter().filter(|it| is_so(it)).count() as f64 > most * self.stalls.len() as f64
        };
        // A link that is known to flap may well be caught in two chunks running.
        let is_slow = !self.is_flapping() && are_many(|it| it.is_one_of_a_row);
        let is_held_up = are_many(|it| it.stall.is_excused);
        let counts = |it: &&Entry| is_held_up || !it.stall.is_excused;
        let spans = Vec::from_iter(self.stalls.iter().filter(counts).map(|it| &it.stall.span));
        // A lone stall long ago does not thin out those that have begun since.
        let mut runs = (0..spans.len()).map(|first| &spans[first..]).filter(|run| run.len() >= MIN_STALLS);
        let is_enough = |run: &&[&Range<Nanos>]| {
            run[run.len() - 1].end - run[0].start >= min_nanos && flaps(run).share() >= MIN_SHARE
        };
        let whole = runs.clone().next().filter(|_| self.is_flapping());
        let run = runs.find(is_enough).or(whole).filter(|_| !is_slow)?;
        let alone = self.stalls.iter().filter(|it| it.stall.is_alone).count();
        let are_alone = alone as f64 > most.max(0.5) * self.stalls.len() as f64;
        if is_held_up || are_alone {
            self.flapping_since = None;
            return Some(if is_held_up { Pattern::HeldUp } else { Pattern::DropsPackets });
        }
        Some(Pattern::Flaps { since: *self.flapping_since.get_or_insert(run[0].start), flaps: flaps(run) })
    }

    pub(super) fn note_pause(&mut self, nanos: Nanos) {
        self.paused_for += nanos;
    }

    pub(super) fn is_flapping(&self) -> bool {
        self.flapping_since.is_some()
    }

    /// Whether there are more than one link and one stray stall would give before that link flaps.
    pub(super) fn has_stalls_to_spare(&self) -> bool {
        self.stalls.len() > MIN_STALLS
    }

    pub(super) fn latest_end(&self) -> Nanos {
        self.stalls.back().map_or(0, |it| it.stall.span.end)
    }

    /// Whether the link has run without a stall for long enough, by then.
    pub(super) fn is_over(&self, time: Nanos) -> bool {
        let spans = || self.stalls.iter().map(|it| &it.stall.span);
        let mean_length = spans().map(length).sum::<Nanos>() / self.stalls.len().max(1) as Nanos;
        let longest_gap = spans().zip(spans().skip(1)).map(|(a, b)| b.start - a.end).max();
        let usual = longest_gap.filter(|_| self.is_flapping()).map(|gap| GAPS_TO_RECOVER * gap);
        let costs_too_little = (mean_length as f64 / MIN_SHARE) as Nanos;
        time - self.latest_end() - self.paused_for
            > usual.unwrap_or(costs_too_little).clamp(RECOVERY.0, RECOVERY.1)
    }
}

fn flaps(run: &[&Range<Nanos>]) -> Flaps {
    let total: Nanos = run.iter().map(|span| length(span)).sum();
    let apart = run[run.len() - 1].start - run[0].start;
    Flaps {
        seconds: total as f64 / 1e9 / run.len() as f64,
        every_seconds: apart as f64 / 1e9 / (run.len() - 1) as f64,
    }
}
