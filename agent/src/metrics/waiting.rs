//! How long a rank is in NCCL, and how much of that it need not have been.
//!
//! No event says that an operation waits. But the fastest one of its kind and size shows what the work takes.

use std::collections::VecDeque;

use ncclscope_protocol::Function;
use ncclscope_protocol::observation::Wait;
use rustc_hash::FxHashMap;

use crate::operations::Done;

/// An operation can be settled after so many that it overlapped.
const MAX_SPANS: usize = 256;
const MAX_KINDS: usize = 4096;
/// For the work of an operation of which none has finished yet.
const PRESUMED_NANOS: i64 = 2 * crate::SECOND;

#[derive(Default)]
pub(super) struct WaitingTime {
    /// The latest times in operations: in order, and apart.
    spans: VecDeque<(i64, i64)>,
    /// The least nanoseconds a byte, by communicator, function and size.
    fastest: FxHashMap<(u64, Function, u64), f64>,
    /// The nanoseconds that were counted of operations before they finished.
    counted_early: f64,
}

impl WaitingTime {
    /// Returns the seconds of it that no other operation covered, and those of them that were spent waiting.
    pub(super) fn add(&mut self, done: &Done) -> Option<(f64, f64)> {
        let (nanos, ended) = (done.nanos.filter(|&nanos| nanos > 0)?, done.details.ended?);
        let busy = self.cover(ended.saturating_sub(nanos), ended);

        if self.fastest.len() >= MAX_KINDS {
            self.fastest.clear();
        }
        let (nanos, bytes) = (nanos as f64, done.bytes.max(1) as f64);
        let kind = kind(done.details.communicator, done.function, bytes);
        let fastest = self.fastest.entry(kind).or_insert(f64::MAX);
        *fastest = fastest.min(nanos / bytes);
        let waited = (nanos - *fastest * bytes).max(0.0);
        let counted = self.counted_early.min(nanos - busy).max(0.0);
        self.counted_early -= counted;
        Some((busy / 1e9, (waited - counted).clamp(0.0, busy) / 1e9))
    }

    /// Returns the further seconds by which an operation has outlasted its work. A hang's may never finish.
    pub(super) fn add_unfinished(&mut self, wait: &Wait, now: i64) -> f64 {
        let bytes = wait.bytes.max(1) as f64;
        let fastest = self.fastest.get(&kind(wait.member.communicator.0, wait.function, bytes));
        let due =
            wait.since.saturating_add(fastest.map_or(PRESUMED_NANOS, |fastest| (fastest * bytes) as i64));
        let nanos = if due < now { self.cover(due, now) } else { 0.0 };
        self.counted_early += nanos;
        nanos / 1e9
    }

    pub(super) fn forget(&mut self, communicator: u64) {
        self.fastest.retain(|&(of, ..), _| of != communicator);
    }

    /// Returns how much of the span was not covered yet.
    fn cover(&mut self, began: i64, ended: i64) -> f64 {
        let length = |from: i64, to: i64| to.saturating_sub(from) as f64;
        let first = match self.spans.back() {
            Some(last) if last.1 >= began => self.spans.partition_point(|span| span.1 < began),
            _ => self.spans.len(),
        };
        let touched = self.spans.range(first..).take_while(|span| span.0 <= ended).count();
        let (mut merged, mut covered) = ((began, ended), 0.0);
        for (from, to) in self.spans.drain(first..first + touched) {
            covered += length(from, to);
            merged = (merged.0.min(from), merged.1.max(to));
        }
        self.spans.insert(first, merged);
        if self.spans.len() > MAX_SPANS {
            self.spans.pop_front();
        }
        (length(merged.0, merged.1) - covered).max(0.0)
    }
}

/// A number's exponent and first three bits: sizes within an eighth of each other are alike.
fn kind(communicator: u64, function: Function, bytes: f64) -> (u64, Function, u64) {
    (communicator, function, bytes.to_bits() >> 49)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_several_operations_counts_once_in_whatever_order_they_settle() {
        let mut waiting = WaitingTime::default();
        let spans = [(10, 20), (30, 40), (60, 70), (5, 45), (15, 18), (44, 65), (0, 1)];
        assert_eq!(spans.map(|(from, to)| waiting.cover(from, to)), [10.0, 10.0, 10.0, 20.0, 0.0, 15.0, 1.0]);
    }
}
