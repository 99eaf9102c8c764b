//! How far an agent's clock is from the collector's, as bounds that round trips put on it.

use crate::Nanos;

/// Two clocks drift apart by at most one part in this many: 200 ppm.
pub(crate) const DRIFT: Nanos = 5_000;

/// The agent's clock minus the collector's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offset {
    least: Nanos,
    most: Nanos,
    known_at: Nanos,
}

impl Offset {
    /// From when a request left and its answer came, and when the agent took the one and gave the other.
    pub(crate) fn of_round_trip((asked, answered): (Nanos, Nanos), (taken, given): (i64, i64)) -> Self {
        let (least, most) = (given - answered, taken - asked);
        Self { least: least.min(most), most: most.max(least), known_at: answered }
    }

    /// What both allow; `None` if they contradict each other, because a clock was set in between.
    pub(crate) fn narrowed_by(self, newer: Self) -> Option<Self> {
        let drift = (newer.known_at - self.known_at).abs() / DRIFT;
        let (least, most) = (newer.least.max(self.least - drift), newer.most.min(self.most + drift));
        (least <= most).then_some(Self { least, most, ..newer })
    }

    /// How far a converted time can be off, for a time around `at`.
    pub(crate) fn uncertainty(self, at: Nanos) -> Nanos {
        (self.most - self.least) / 2 + (at - self.known_at).abs() / DRIFT
    }

    pub(crate) fn to_collector(self, agents_time: i64) -> Nanos {
        agents_time - self.least.midpoint(self.most)
    }

    pub(crate) fn to_agent(self, time: Nanos) -> i64 {
        time + self.least.midpoint(self.most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MILLISECOND, SECOND};

    /// An exchange at `at` with an agent whose clock is `ahead`, taking `out` there and `back` again.
    fn trip(at: Nanos, ahead: Nanos, out: Nanos, back: Nanos) -> Offset {
        Offset::of_round_trip((at, at + out + back), (at + out + ahead, at + out + ahead))
    }

    #[test]
    fn a_quick_way_out_and_a_quick_way_back_narrow_the_offset_together() {
        let first = trip(0, 60 * SECOND, 10_000, 9 * MILLISECOND);
        let both = first.narrowed_by(trip(10 * MILLISECOND, 60 * SECOND, 9 * MILLISECOND, 10_000)).unwrap();
        assert!(both.uncertainty(20 * MILLISECOND) < 15_000);
        assert!(both.to_collector(60 * SECOND).abs() < 15_000);
    }

    #[test]
    fn drift_is_followed_and_a_step_is_noticed() {
        let first = trip(0, 0, 10_000, 10_000);
        assert!(first.narrowed_by(trip(10 * SECOND, MILLISECOND, 10_000, 10_000)).is_some());
        assert_eq!(first.narrowed_by(trip(10 * SECOND, 50 * MILLISECOND, 10_000, 10_000)), None);
    }
}
