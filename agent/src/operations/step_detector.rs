//! The length of a training step, from the pauses between operations of one kind.
//!
//! A step has one pause that stands out: the optimizer, the next batch, the forward pass. If the
//! operation comes once in a step, all its pauses are that one.

use ncclscope_protocol::timing::quantile;

use crate::SECOND;
use crate::rounds::Now;

/// Several steps of even a large model.
const PAUSES_KEPT_FOR: i64 = 300 * SECOND;
const MAX_PAUSES: usize = 128;
/// A checkpoint or an evaluation is a pause of this length, and so many times the usual, after this much work.
/// They recur too, but the layers of one step do not go on for so long.
const MIN_INTERRUPTION: i64 = 2 * SECOND;
const MIN_RATIO_OF_AN_INTERRUPTION: i64 = 3;
const MIN_WORK_BEFORE_AN_INTERRUPTION: i64 = 25 * SECOND;

#[derive(Default)]
pub(super) struct StepDetector {
    last_end: Option<i64>,
    /// The end of the latest pause that was long enough for an interruption.
    working_since: Option<i64>,
    /// When each ended, and its length.
    pauses: Vec<(i64, i64)>,
    has_new_pauses: bool,
}

impl StepDetector {
    pub(super) fn add(&mut self, began: i64, ended: i64) {
        let working_since = *self.working_since.get_or_insert(began);
        if let Some(last_end) = self.last_end.filter(|&last_end| last_end < began) {
            let nanos = began - last_end;
            let stands_out = nanos >= MIN_INTERRUPTION
                && self.longest_pause_since(working_since) * MIN_RATIO_OF_AN_INTERRUPTION <= nanos;
            if stands_out {
                self.working_since = Some(began);
            }
            if !stands_out || last_end - working_since < MIN_WORK_BEFORE_AN_INTERRUPTION {
                self.add_pause(began, nanos);
            }
        }
        self.last_end = self.last_end.max(Some(ended));
    }

    fn longest_pause_since(&self, time: i64) -> i64 {
        self.pauses.iter().filter(|&&(ended, _)| ended > time).map(|&(_, nanos)| nanos).max().unwrap_or(0)
    }

    /// Whether the operation has stopped coming, by `now`.
    pub(super) fn has_lapsed(&self, now: i64) -> bool {
        self.last_end.zip(self.period()).is_none_or(|(last_end, period)| now - last_end > 2 * period)
    }

    pub(super) fn expire(&mut self, now: Now) {
        self.pauses.retain(|&(ended, _)| ended <= now.nanos && now.age_of(ended) <= PAUSES_KEPT_FOR);
        self.last_end = self.last_end.min(Some(now.nanos));
        if std::mem::take(&mut self.has_new_pauses) {
            self.drop_lapsed_rhythm();
        }
    }

    fn add_pause(&mut self, ended: i64, nanos: i64) {
        self.pauses.push((ended, nanos));
        self.has_new_pauses = true;
        // When full, the short pauses within steps go first, and then the old ones.
        if self.pauses.len() >= MAX_PAUSES {
            let long = self.long_pause().unwrap_or(0);
            self.pauses.retain(|&(_, nanos)| nanos >= long);
            self.pauses.drain(..self.pauses.len().saturating_sub(MAX_PAUSES / 8));
        }
    }

    /// Long pauses that have stopped coming, while the job goes on, were its start-up and not its steps.
    fn drop_lapsed_rhythm(&mut self) {
        let Some((long, period)) = self.long_pause().zip(self.period()) else { return };
        let since_long = self.pauses.iter().rev().take_while(|&&(_, nanos)| nanos < long);
        let last_long = self.pauses.iter().rfind(|&&(_, nanos)| nanos >= long).map_or(0, |&(ended, _)| ended);
        if since_long.filter(|&&(ended, _)| ended - last_long > period * 3 / 2).count() >= 2 {
            self.pauses.retain(|&(_, nanos)| nanos < long);
        }
    }

    /// The spacing of the long pauses.
    pub(super) fn period(&self) -> Option<i64> {
        const STEPS: usize = 5;
        let long = self.long_pause()?;
        let ends: Vec<_> =
            self.pauses.iter().rev().filter(|(_, nanos)| *nanos >= long).take(STEPS + 1).collect();
        let mut spacings: Vec<_> = ends.windows(2).map(|pair| (pair[0].0 - pair[1].0) as f64).collect();
        // The last two overrule the rest if they are shorter, as when start-up gives way to training.
        let latest = spacings.iter().take(2).copied().reduce(f64::max)?;
        Some(quantile(&mut spacings, 0.5)?.min(latest) as i64)
    }

    /// Near the third longest, so that a checkpoint or two does not set the standard.
    fn long_pause(&self) -> Option<i64> {
        let mut lengths: Vec<_> = self.pauses.iter().map(|&(_, nanos)| nanos).collect();
        let third_longest = lengths.len().checked_sub(1)?.saturating_sub(2);
        Some(*lengths.select_nth_unstable(third_longest).1 / 5 * 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MILLISECOND;

    /// In milliseconds, after ten rounds of so many operations, each so long after the last, and then a pause.
    fn period(operations: i64, spacing: i64, pause: i64) -> Option<i64> {
        let (mut detector, mut now) = (StepDetector::default(), 0);
        for index in 0..10 * operations + operations / 2 {
            now += MILLISECOND * if index % operations == 0 { spacing + pause } else { spacing };
            detector.add(now, now + MILLISECOND);
            detector.expire(Now { round: 0, nanos: now + MILLISECOND });
        }
        detector.period().map(|nanos| nanos / MILLISECOND)
    }

    #[test]
    fn regular_checkpoints_are_not_taken_for_steps_and_a_large_models_forward_pass_is() {
        assert_eq!([period(40, 1000, 25_000), period(200, 250, 3000)], [Some(1000), Some(250)]);
        assert_eq!([period(32, 400, 7000), period(1, 60_000, 0)], [Some(19_800), Some(60_000)]);
    }
}
