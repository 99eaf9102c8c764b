//! Whether something has been slow for long enough, and whether it has recovered.
//!
//! Samples' scores are summed with a floor of zero (a CUSUM), so a healthy past does not delay a finding.

use ncclscope_model::evidence::Confidence;

use super::grade::Grade;
use crate::settings::nanos;
use crate::{Nanos, SECOND, Settings};

/// The most that one round can count for. Samples of one moment share its accidents.
pub(super) const WEIGHT_OF_A_ROUND: f64 = 8.0;
const SUSPECT_FROM: f64 = 3.0;
/// More than one round can give.
const CONVINCING: f64 = 12.0;
/// So that a long run of slow samples does not outweigh the present.
const MAX_SCORE: f64 = 24.0;

/// Two bursts far apart span much time, and are still only two.
const MIN_MOMENTS: u32 = 3;
const MOMENT: Nanos = SECOND / 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Detector {
    slow: Cusum,
    recovered: Cusum,
    is_confirmed: bool,
    ended_at: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cusum {
    score: f64,
    since: Nanos,
    latest: Nanos,
    /// How many separate moments have added to it.
    moments: u32,
}

impl Cusum {
    /// Returns whether the sum is convincing, and has lasted.
    fn add(&mut self, amount: f64, (began, ended): (Nanos, Nanos), lasts: Nanos) -> bool {
        if self.score == 0.0 {
            *self = Self { since: began, latest: ended, moments: 1, score: 0.0 };
        } else if amount > 0.0 && ended - self.latest >= MOMENT {
            (self.latest, self.moments) = (ended, self.moments + 1);
        }
        self.score = (self.score + amount).clamp(0.0, MAX_SCORE);
        amount > 0.0 && self.score >= CONVINCING && self.moments >= MIN_MOMENTS && ended - self.since >= lasts
    }
}

impl Detector {
    pub(super) fn add(&mut self, grade: Grade, weight: f64, span: (Nanos, Nanos), settings: &Settings) {
        let slow_for = nanos(settings.slow_for);
        let well_for = (slow_for / 2).clamp(SECOND * 3 / 2, 5 * SECOND);
        if !self.is_confirmed {
            self.is_confirmed = self.slow.add(grade.score() * weight, span, slow_for);
        } else if self.recovered.add(grade.recovery_score() * weight, span, well_for) {
            *self = Self { ended_at: Some(self.recovered.since), ..Self::default() };
        }
    }

    pub(super) fn drop_suspicion(&mut self) {
        if !self.is_confirmed {
            self.slow = Cusum::default();
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.slow.score == 0.0
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub(super) fn confidence(&self) -> Confidence {
        match self.slow {
            _ if self.is_confirmed => Confidence::Confirmed,
            Cusum { score, moments: 2.., .. } if score > WEIGHT_OF_A_ROUND => Confidence::Likely,
            _ => Confidence::Possible,
        }
    }

    /// Since when it has looked slow, if it does.
    pub(super) fn suspect_since(&self) -> Option<Nanos> {
        (self.is_confirmed || self.slow.score >= SUSPECT_FROM).then_some(self.slow.since)
    }

    /// When a confirmed fault ended, told once.
    pub(super) fn take_end(&mut self) -> Option<Nanos> {
        self.ended_at.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::sources::traffic::grade::Grade::{Fast, Slow};

    /// Ten samples a second.
    fn watch(detector: &mut Detector, tenths: std::ops::Range<Nanos>, grade: impl Fn(Nanos) -> Grade) {
        for tenth in tenths {
            let at = tenth * SECOND / 10;
            detector.add(grade(tenth), 1.0, (at, at), &Settings::default());
        }
    }

    #[test]
    fn a_fault_is_confirmed_once_it_has_lasted_and_is_dated_from_its_start() {
        let mut detector = Detector::default();
        watch(&mut detector, 0..149, |tenth| if tenth < 50 { Fast } else { Slow });
        assert_eq!((detector.is_confirmed(), detector.suspect_since()), (false, Some(5 * SECOND)));
        watch(&mut detector, 149..151, |_| Slow);
        assert!(detector.is_confirmed());
        watch(&mut detector, 200..260, |_| Fast);
        assert_eq!((detector.is_confirmed(), detector.take_end()), (false, Some(20 * SECOND)));
    }

    #[test]
    fn a_link_that_is_fast_a_quarter_of_the_time_is_not_slow() {
        let mut detector = Detector::default();
        watch(&mut detector, 0..10_000, |tenth| if tenth % 4 == 0 { Fast } else { Slow });
        assert!(!detector.is_confirmed());
    }

    #[test]
    fn two_slow_moments_far_apart_have_not_lasted() {
        let mut detector = Detector::default();
        for at in [0, 60 * SECOND] {
            detector.add(Slow, WEIGHT_OF_A_ROUND, (at, at), &Settings::default());
        }
        assert!(!detector.is_confirmed());
    }
}
