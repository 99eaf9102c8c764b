//! What a fault costs: its length, times the share of that time by which the job's training steps were longer than
//! usual. A job that stands still loses all of it.

use std::collections::VecDeque;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::evidence::{Fault, StallCourse, Symptom};
use ncclscope_model::{Finding, FindingKind, Measure};

use crate::median;

/// Enough to reach back to when a fault began or ended, which is known only later.
const MAX_READINGS: usize = 256;
const MAX_USUAL_READINGS: usize = 128;
const MIN_READINGS: usize = 3;
/// Steps. An agent gives the median of its last five, which shows a change only after so many.
const LAG_STEPS: f64 = 3.0;
/// At four readings a step, at most, so many outlast that lag.
const FIRST_READINGS: usize = 16;
/// Ratio. A link that is slower by some factor cannot stretch a step by more, though both rates are estimates.
const ROOM_FOR_ERROR: f64 = 1.5;

/// A time, and the length of a step then in seconds.
type Reading = (Timestamp, f64);

/// The length of the job's training steps over time, the latest first.
#[derive(Default)]
pub(crate) struct StepTimes {
    recent: VecDeque<Reading>,
    /// While no finding was open.
    usual: VecDeque<Reading>,
}

impl StepTimes {
    pub(crate) fn add(&mut self, now: Timestamp, seconds: f64, has_open_finding: bool) {
        if self.recent.front().is_some_and(|&(at, _)| now.duration_since(at).as_secs_f64() < seconds / 4.0) {
            return;
        }
        self.recent.push_front((now, seconds));
        self.recent.truncate(MAX_READINGS);
        if !has_open_finding {
            self.usual.push_front((now, seconds));
            self.usual.truncate(MAX_USUAL_READINGS);
        }
    }

    pub(crate) fn latest(&self) -> Option<f64> {
        self.recent.front().map(|&(_, seconds)| seconds)
    }

    /// A step's length before a fault and during it, unless it grew by more than that fault could cause.
    pub(crate) fn around(&self, fault: &Fault) -> Option<(f64, f64)> {
        let usual = self.usual_in(Timestamp::MIN..fault.since)?;
        let during = median(self.during(fault.since, Timestamp::MIN..Timestamp::MAX))?;
        (during <= usual * max_growth(fault.symptom.measure())).then_some((usual, during))
    }

    fn usual_in(&self, span: Range<Timestamp>) -> Option<f64> {
        let readings = || self.usual.iter().filter(|(at, _)| span.contains(at)).map(|&(_, seconds)| seconds);
        median(readings()).filter(|_| readings().count() >= MIN_READINGS)
    }

    /// The readings of a span that tell only of steps after `since`.
    fn during(&self, since: Timestamp, span: Range<Timestamp>) -> impl Iterator<Item = f64> {
        let first = self.recent.iter().rev().filter(|&&(at, _)| at > since).take(FIRST_READINGS);
        let lag = LAG_STEPS * first.map(|&(_, seconds)| seconds).fold(0.0, f64::max);
        let is_settled =
            move |&&(at, _): &&Reading| span.contains(&at) && at.duration_since(since).as_secs_f64() >= lag;
        self.recent.iter().filter(is_settled).map(|&(_, seconds)| seconds)
    }
}

/// What one finding has cost.
#[derive(Default)]
pub(crate) struct Loss {
    /// In its earlier episodes, and under an earlier diagnosis.
    earlier_seconds: Option<f64>,
    /// When this episode began.
    since: Timestamp,
    /// The share of the time that is lost, for want of the job's usual speed.
    presumed_share: Option<f64>,
    usual_step: Option<f64>,
    /// The steps a second of this episode's readings before `summed_until`, and their number.
    sum: (f64, usize),
    summed_until: Timestamp,
}

impl Loss {
    pub(crate) fn new(since: Timestamp, earlier_seconds: Option<f64>) -> Self {
        Self { earlier_seconds, since, summed_until: since, ..Self::default() }
    }

    /// Carries on at the rate at which an earlier diagnosis counted.
    pub(crate) fn resume(finding: &Finding, now: Timestamp) -> Self {
        let lasted = now.duration_since(finding.since).as_secs_f64().max(1e-3);
        match finding.lost_seconds {
            _ if finding.kind.stops_job() && finding.episodes == 1 => Self::new(finding.since, None),
            lost => {
                Self { presumed_share: lost.map(|lost| (lost / lasted).min(1.0)), ..Self::new(now, lost) }
            }
        }
    }

    pub(crate) fn observe(&mut self, symptom: &Symptom) {
        let (delay, step) = match *symptom {
            Symptom::Late { seconds, step_seconds } => (seconds, step_seconds),
            Symptom::Slowdown { usual_seconds, seconds, .. } => (seconds - usual_seconds, seconds),
            Symptom::Stalled { course: StallCourse::Recurs(flaps), .. } => {
                (flaps.seconds, flaps.every_seconds)
            }
            _ => return,
        };
        self.presumed_share = Some((delay / step.max(1e-9)).min(1.0));
    }

    /// In seconds, until the finding's end or the time at which the job last ran.
    pub(crate) fn update(&mut self, finding: &Finding, steps: &StepTimes, ran_at: Timestamp) -> Option<f64> {
        let until = finding.until.unwrap_or(ran_at).min(ran_at);
        let share = match finding.kind {
            kind if kind.stops_job() => Some(1.0),
            // These readings are medians, which hide what only some steps lose.
            FindingKind::Slowdown | FindingKind::FlappingLink => None,
            _ => self.share(finding, steps, until),
        };
        let lost =
            share.or(self.presumed_share).map(|it| it * until.duration_since(self.since).as_secs_f64());
        lost.map(|lost| lost.max(0.0)).into_iter().chain(self.earlier_seconds).reduce(|a, b| a + b)
    }

    fn share(&mut self, finding: &Finding, steps: &StepTimes, until: Timestamp) -> Option<f64> {
        let rates =
            |span| steps.during(self.since, span).fold((0.0, 0), |(sum, n), it| (sum + 1.0 / it, n + 1));
        // Readings are summed for good shortly before they are forgotten.
        let old = steps.recent.get(MAX_READINGS - 8).map_or(self.since, |&(at, _)| at).min(until);
        let (more, rest) = (rates(self.summed_until..old), rates(old.max(self.summed_until)..until));
        (self.sum, self.summed_until) =
            ((self.sum.0 + more.0, self.sum.1 + more.1), self.summed_until.max(old));

        // A fault that was there from the start shows its cost once it has cleared.
        let after = || steps.usual_in(finding.until?..finding.until? + SignedDuration::from_mins(10));
        self.usual_step = self.usual_step.or_else(|| steps.usual_in(Timestamp::MIN..finding.since));
        let count = Some(self.sum.1 + rest.1).filter(|&count| count > 0)?;
        let speed = self.usual_step.or_else(after)? * (self.sum.0 + rest.0) / count as f64;
        (speed * max_growth(finding.measure) >= 1.0).then_some((1.0 - speed).max(0.0))
    }
}

/// Beyond this the job has changed, or its steps were not yet known.
fn max_growth(measure: Measure) -> f64 {
    let rates = measure.bits_per_second().zip(measure.expected_bits_per_second());
    rates.map_or(f64::MAX, |(rate, expected)| ROOM_FOR_ERROR * expected as f64 / rate.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use ncclscope_model::Location;

    use super::*;

    fn time(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    /// Of a link at half its rate in that span, in a job of 2,000 s whose steps then take `slow` and otherwise 0.1 s.
    fn lost(span: Range<i64>, slow: f64) -> Option<f64> {
        let measure = Measure::Rate { measured: Some(50), expected: Some(100) };
        let mut finding =
            Finding { measure, ..Finding::new("", FindingKind::SlowLink, Location::Job, time(span.start)) };
        let (mut steps, mut loss, mut lost) = (StepTimes::default(), Loss::new(finding.since, None), None);
        for second in 0..2000 {
            // It is found 10 s late, and seen to have cleared 5 s late.
            let is_open = (span.start + 10..span.end + 5).contains(&second);
            steps.add(time(second), if span.contains(&second) { slow } else { 0.1 }, is_open);
            finding.until = (second >= span.end + 5).then_some(time(span.end));
            if (span.start + 10..span.end + 60).contains(&second) {
                lost = loss.update(&finding, &steps, time(second));
            }
        }
        lost.map(f64::round)
    }

    #[test]
    fn a_fault_costs_its_length_times_the_share_by_which_steps_grew_however_long_it_lasts() {
        assert_eq!(
            [lost(20..60, 0.2), lost(20..1020, 0.125), lost(20..60, 0.1)],
            [20.0, 200.0, 0.0].map(Some)
        );
    }

    #[test]
    fn a_fault_from_the_start_has_a_cost_only_once_it_has_cleared() {
        assert_eq!([lost(0..40, 0.2), lost(0..3000, 0.2)], [Some(20.0), None]);
    }

    #[test]
    fn a_link_is_not_charged_with_more_than_it_could_cause() {
        assert_eq!(lost(20..60, 0.8), None);
    }
}
