//! Whether something has been slow for long enough, and whether it has recovered.
//!
//! A fault is a ceiling: a slow link is never fast, whereas a healthy one is often slow for a moment.
//! So samples are summed with a floor of zero (a CUSUM), and one fast sample undoes several slow ones.

use crate::settings::nanos;
use crate::{Nanos, SECOND, Settings};

/// The most that one round can count for. Samples of one moment share its accidents.
pub(super) const WEIGHT_OF_A_ROUND: f64 = 8.0;
const SUSPECT_FROM: f64 = 3.0;
/// More than one round can give.
const CONVINCING: f64 = 12.0;
/// So that a long run of slow samples does not outweigh the present.
const MOST: f64 = 24.0;

/// Two bursts far apart span much time, and are still only two.
const LEAST_MOMENTS: u32 = 3;
const MOMENT: Nanos = SECOND / 4;

/// What one sample adds to the case for a fault, and to the case that it is over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vote {
    pub(super) slow: f64,
    pub(super) recovered: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    slow: Run,
    recovered: Run,
    is_confirmed: bool,
    ended_at: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Run {
    score: f64,
    since: Nanos,
    latest: Nanos,
    /// How many separate moments have added to it.
    moments: u32,
}

impl Run {
    /// Returns whether the run is convincing, and has lasted.
    fn add(&mut self, amount: f64, (began, ended): (Nanos, Nanos), lasts: Nanos) -> bool {
        if self.score == 0.0 {
            *self = Self { since: began, latest: ended, moments: 1, score: 0.0 };
        } else if amount > 0.0 && ended - self.latest >= MOMENT {
            (self.latest, self.moments) = (ended, self.moments + 1);
        }
        self.score = (self.score + amount).clamp(0.0, MOST);
        amount > 0.0
            && self.score >= CONVINCING
            && self.moments >= LEAST_MOMENTS
            && ended - self.since >= lasts
    }
}

impl Evidence {
    pub(super) fn add(&mut self, vote: Vote, weight: f64, span: (Nanos, Nanos), settings: &Settings) {
        let slow_for = nanos(settings.slow_for);
        if !self.is_confirmed {
            self.is_confirmed = self.slow.add(vote.slow * weight, span, slow_for);
        } else if self.recovered.add(
            vote.recovered * weight,
            span,
            (slow_for / 2).clamp(SECOND * 3 / 2, 5 * SECOND),
        ) {
            *self = Self { ended_at: Some(self.recovered.since), ..Self::default() };
        }
    }

    pub(super) fn drop_suspicion(&mut self) {
        if !self.is_confirmed {
            self.slow = Run::default();
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.slow.score == 0.0
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether it has looked slow at more than one moment.
    pub(super) fn is_firm(&self) -> bool {
        self.is_confirmed || (self.slow.score > WEIGHT_OF_A_ROUND && self.slow.moments > 1)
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

    const SLOW: Vote = Vote { slow: 1.0, recovered: -2.0 };
    const FAST: Vote = Vote { slow: -4.0, recovered: 3.0 };

    /// Ten samples a second.
    fn watch(evidence: &mut Evidence, tenths: std::ops::Range<Nanos>, vote: impl Fn(Nanos) -> Vote) {
        for tenth in tenths {
            let at = tenth * SECOND / 10;
            evidence.add(vote(tenth), 1.0, (at, at), &Settings::default());
        }
    }

    #[test]
    fn a_fault_is_confirmed_once_it_has_lasted_and_is_dated_from_its_start() {
        let mut evidence = Evidence::default();
        watch(&mut evidence, 0..149, |tenth| if tenth < 50 { FAST } else { SLOW });
        assert_eq!((evidence.is_confirmed(), evidence.suspect_since()), (false, Some(5 * SECOND)));
        watch(&mut evidence, 149..151, |_| SLOW);
        assert!(evidence.is_confirmed());
        watch(&mut evidence, 200..260, |_| FAST);
        assert_eq!((evidence.is_confirmed(), evidence.take_end()), (false, Some(20 * SECOND)));
    }

    #[test]
    fn a_link_that_is_fast_a_quarter_of_the_time_has_no_ceiling() {
        let mut evidence = Evidence::default();
        watch(&mut evidence, 0..10_000, |tenth| if tenth % 4 == 0 { FAST } else { SLOW });
        assert!(!evidence.is_confirmed());
    }

    #[test]
    fn two_slow_moments_far_apart_have_not_lasted() {
        let mut evidence = Evidence::default();
        for at in [0, 60 * SECOND] {
            evidence.add(SLOW, WEIGHT_OF_A_ROUND, (at, at), &Settings::default());
        }
        assert!(!evidence.is_confirmed());
    }
}
