//! How long the job's training steps take, which tells what a fault in the network costs it.

use std::collections::VecDeque;

use ncclscope_model::observation::Activity;
use ncclscope_model::timing::quantile;

use crate::{Nanos, SECOND, words};

const MOST_NOTES: usize = 64;
const LEAST_NOTES: usize = 3;
/// Steps vary by this much anyway.
const NOTICEABLE: f64 = 1.03;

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

    /// A step's length before that time and now, if it has grown.
    pub(crate) fn growth_since(&self, since: Nanos) -> Option<(f64, f64)> {
        let mut earlier: Vec<_> =
            self.usual.iter().filter(|&&(at, _)| at < since).map(|&(_, it)| it).collect();
        let before = quantile(&mut earlier, 0.5).filter(|_| earlier.len() >= LEAST_NOTES)?;
        self.period().filter(|&now| now > before * NOTICEABLE).map(|now| (before, now))
    }

    /// A sentence on that growth.
    pub(crate) fn cost_since(&self, since: Nanos) -> Option<String> {
        let (before, now) = self.growth_since(since)?;
        Some(format!(
            " A step takes {}, up from {}, so the job loses about {:.0}% of its time.",
            words::time(now as Nanos),
            words::time(before as Nanos),
            100.0 * (1.0 - before / now),
        ))
    }
}
