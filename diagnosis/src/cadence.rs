//! How long the job's training steps take, which tells what a fault in the network costs it.

use std::collections::VecDeque;

use ncclscope_model::observation::Activity;
use ncclscope_model::timing::quantile;

use crate::{Nanos, SECOND, words};

const MOST_NOTES: usize = 64;
const LEAST_NOTES: usize = 3;
/// Steps vary by this much anyway.
const NOTICEABLE: f64 = 1.03;
/// Both rates are estimates.
const ROOM_FOR_ERROR: f64 = 1.5;

#[derive(Default)]
pub(crate) struct Cadence {
    /// This round's, one for each agent.
    periods: Vec<f64>,
    /// A step's length each second, while nothing was wrong.
    usual: VecDeque<(Nanos, f64)>,
    latest: VecDeque<f64>,
}

impl Cadence {
    pub(crate) fn take(&mut self, activity: &[Activity]) {
        self.periods.extend(activity.first().map(|activity| f64::from(activity.period_micros) * 1e3));
    }

    pub(crate) fn conclude(&mut self, now: Nanos, is_troubled: bool) {
        let Some(period) = quantile(&mut std::mem::take(&mut self.periods), 0.5) else { return };
        self.latest.push_front(period);
        self.latest.truncate(LEAST_NOTES);
        if !is_troubled && self.usual.front().is_none_or(|&(at, _)| now - at >= SECOND) {
            self.usual.push_front((now, period));
            self.usual.truncate(MOST_NOTES);
        }
    }

    /// A step's length now.
    pub(crate) fn period(&self) -> Option<f64> {
        quantile(&mut Vec::from(self.latest.clone()), 0.5)
    }

    /// A step's length before that time and now, if it has grown. A link that is `slower` by some factor cannot
    /// stretch a step by more: then the job has changed, or its steps were not yet known.
    pub(crate) fn growth_since(&self, since: Nanos, slower: f64) -> Option<(f64, f64)> {
        let mut earlier: Vec<_> =
            self.usual.iter().filter(|&&(at, _)| at < since).map(|&(_, it)| it).collect();
        let before = quantile(&mut earlier, 0.5).filter(|_| earlier.len() >= LEAST_NOTES)?;
        let explained = NOTICEABLE..slower * ROOM_FOR_ERROR;
        self.period().filter(|now| explained.contains(&(now / before))).map(|now| (before, now))
    }

    /// A sentence on that growth.
    pub(crate) fn cost_since(&self, since: Nanos, slower: f64) -> Option<String> {
        let (before, now) = self.growth_since(since, slower)?;
        Some(format!(
            " A step takes {}, up from {}, so the job loses about {:.0}% of its time.",
            words::time(now as Nanos),
            words::time(before as Nanos),
            100.0 * (1.0 - before / now),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_not_charged_with_more_than_it_could_cause() {
        let mut cadence = Cadence::default();
        for second in 0..10 {
            cadence.periods.push(if second < 5 { 1e8 } else { 8e8 });
            cadence.conclude(second * SECOND, false);
        }
        assert_eq!(cadence.growth_since(5 * SECOND, 10.0), Some((1e8, 8e8)));
        assert_eq!(cadence.growth_since(5 * SECOND, 2.0), None);
    }
}
