//! Whole training steps, counted by a large reduction that recurs at a steady pace, as gradients' do.
//!
//! A server reduces too, but many times in a row and in sizes that follow its load. So it has no such rhythm.

use std::collections::{BTreeMap, VecDeque};

use ncclscope_protocol::Function;
use ncclscope_protocol::observation::StepTotals;

use crate::{MILLISECOND, SECOND};

const MIN_BYTES: u64 = 256 << 10;
/// From one reduction to the next of its size. A server's layers follow each other sooner.
const MIN_SPACING: i64 = 20 * MILLISECOND;
/// Buckets of one size.
const MAX_IN_A_STEP: usize = 8;
const STEPS_TO_COUNT: usize = 6;
const STEPS_TO_BE_TRAINING: usize = 16;
const MAX_KINDS: usize = 64;
const REVIEW_EVERY: i64 = SECOND / 4;

/// A communicator, a function and a size.
type Kind = (u64, Function, u64);

#[derive(Default)]
pub(crate) struct Rhythm {
    /// When each kind ended, the latest first.
    ends: BTreeMap<Kind, VecDeque<i64>>,
    marker: Option<Marker>,
    is_training: bool,
    this_step: StepTotals,
    whole_steps: StepTotals,
    busy_until: i64,
    reviewed_at: i64,
}

/// The kind by which steps are counted.
struct Marker {
    kind: Kind,
    in_a_step: usize,
    in_this_step: usize,
    step_began: i64,
}

impl Rhythm {
    pub(super) fn add(&mut self, kind @ (_, function, bytes): Kind, (began, ended): (i64, i64)) {
        if self.marker.is_some() {
            let nanos = (ended - began.max(self.busy_until.min(ended))).max(0) as u64;
            let total = self.this_step.operations.entry(function).or_default();
            (*total, self.this_step.bytes) =
                (total.saturating_add(nanos), self.this_step.bytes.saturating_add(bytes));
        }
        self.busy_until = ended;
        if !matches!(function, Function::AllReduce | Function::ReduceScatter) || bytes < MIN_BYTES {
            return;
        }
        if let Some(marker) = self.marker.as_mut().filter(|it| it.kind == kind) {
            marker.in_this_step = (marker.in_this_step + 1) % marker.in_a_step;
            if marker.in_this_step == 0 {
                let nanos = (ended - std::mem::replace(&mut marker.step_began, ended)).max(0) as u64;
                self.whole_steps.add(&StepTotals { steps: 1, nanos, ..std::mem::take(&mut self.this_step) });
            }
        }
        if self.ends.len() >= MAX_KINDS && !self.ends.contains_key(&kind) {
            let stalest =
                self.ends.iter().min_by_key(|(_, ends)| (ends.len() > 1, ends[0])).map(|(&kind, _)| kind);
            stalest.and_then(|kind| self.ends.remove(&kind));
        }
        let ends = self.ends.entry(kind).or_default();
        ends.truncate(MAX_IN_A_STEP * STEPS_TO_BE_TRAINING);
        ends.push_front(ended);
        if (ended - self.reviewed_at).abs() >= REVIEW_EVERY {
            self.reviewed_at = ended;
            self.review();
        }
    }

    /// Those since the last call.
    pub(crate) fn take_steps(&mut self) -> StepTotals {
        std::mem::take(&mut self.whole_steps)
    }

    pub(crate) fn is_training(&self) -> bool {
        self.is_training
    }

    fn review(&mut self) {
        if let Some(Marker { kind, in_a_step, step_began, .. }) = self.marker {
            let keeps_pace =
                |steps| self.ends.get(&kind).is_some_and(|ends| is_steady(ends, in_a_step, steps));
            self.is_training = self.is_training || keeps_pace(STEPS_TO_BE_TRAINING);
            let outlasts = |ends: &VecDeque<i64>| {
                ends.get(MAX_IN_A_STEP * STEPS_TO_COUNT).is_some_and(|&at| at > step_began)
            };
            if (self.is_training || keeps_pace(STEPS_TO_COUNT)) && !self.ends.values().any(outlasts) {
                return;
            }
        }
        let lapsed_at = self.marker.take().map_or(i64::MIN, |marker| marker.step_began);
        let marker = |(&kind, ends): (&Kind, &VecDeque<i64>)| {
            let in_a_step = (1..=MAX_IN_A_STEP).find(|&count| is_steady(ends, count, STEPS_TO_COUNT))?;
            (ends[0] >= lapsed_at).then_some(Marker { kind, in_a_step, in_this_step: 0, step_began: ends[0] })
        };
        self.marker = self.ends.iter().filter_map(marker).max_by_key(|it| (it.in_a_step == 1, it.kind.2));
        self.this_step = StepTotals::default();
    }
}

/// Whether all but a few of the latest steps, of so many ends each, were about as long.
fn is_steady(ends: &VecDeque<i64>, in_a_step: usize, steps: usize) -> bool {
    if ends.len() <= in_a_step * steps {
        return false;
    }
    let mut lengths =
        Vec::from_iter((0..steps).map(|step| ends[step * in_a_step] - ends[(step + 1) * in_a_step]));
    lengths.sort_unstable();
    let (short, long) = (lengths[0], lengths[steps - 1 - steps / 6]);
    short >= MIN_SPACING * in_a_step as i64 && long / 7 * 4 <= short
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After 50 repeats of reductions of these sizes, each after so many milliseconds: whether it is training, and
    /// the mean length of a step.
    fn rhythm(pattern: &[(u64, i64)]) -> (bool, Option<u64>) {
        let (mut rhythm, mut now) = (Rhythm::default(), 0);
        for &(bytes, millis) in pattern.iter().cycle().take(50 * pattern.len()) {
            now += millis * MILLISECOND;
            rhythm.add((1, Function::AllReduce, bytes), (now - 1000, now));
        }
        let StepTotals { steps, nanos, .. } = rhythm.take_steps();
        (rhythm.is_training(), (nanos / MILLISECOND as u64).checked_div(steps))
    }

    #[test]
    fn steps_are_counted_by_gradients_whether_or_not_their_buckets_are_alike() {
        assert_eq!(rhythm(&[(4 << 20, 100)]), (true, Some(100)));
        assert_eq!(rhythm(&[(1 << 20, 100), (9 << 20, 5), (9 << 20, 5), (4, 1)]), (true, Some(111)));
        assert_eq!(rhythm(&[(9 << 20, 200), (9 << 20, 30), (9 << 20, 30)]), (true, Some(260)));
    }

    #[test]
    fn a_server_under_steady_load_is_not_training() {
        let decoding = |bytes| [vec![(bytes, 1); 63], vec![(bytes, 40)]].concat();
        assert_eq!([rhythm(&decoding(16 << 10)), rhythm(&decoding(4 << 20))], [(false, None); 2]);
        assert_eq!(rhythm(&[(16 << 10, 100)]), (false, None));
    }
}
