//! How long the job's training steps take, which tells what a fault in the network costs it.

use std::collections::VecDeque;

use ncclscope_model::evidence::{Evidence, Fact, Fault};
use ncclscope_protocol::Reply;
use ncclscope_protocol::timing::quantile;

use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

const MAX_READINGS: usize = 64;
const MIN_READINGS: usize = 3;
/// Steps vary by this much anyway.
const NOTICEABLE: f64 = 1.03;
/// Both rates are estimates.
const ROOM_FOR_ERROR: f64 = 1.5;

#[derive(Default)]
struct StepTime {
    /// This round's, one for each agent.
    periods: Vec<f64>,
    /// A step's length each second, while nothing was wrong.
    usual: VecDeque<(Nanos, f64)>,
    latest: VecDeque<f64>,
}

inventory::submit!(Registration::of::<StepTime>());

impl Source for StepTime {
    fn absorb(&mut self, _: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        let activity = reply.activity.first().filter(|_| origin.covers_slice);
        self.periods.extend(activity.map(|activity| f64::from(activity.period_micros) * 1e3));
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        self.end_round(job.now, findings.open().next().is_some());
        Vec::new()
    }

    fn annotate(&self, job: &JobContext, fault: &mut Fault) {
        let Some(shortfall) = fault.symptom.shortfall() else { return };
        let growth = self.growth_since(job.nanos(fault.since), 1.0 / shortfall.share());
        let fact = |(before, now): (f64, f64)| Fact::StepTime {
            before_seconds: before / 1e9,
            now_seconds: now / 1e9,
        };
        fault.facts.extend(growth.map(fact));
    }
}

impl StepTime {
    fn end_round(&mut self, now: Nanos, is_troubled: bool) {
        let Some(period) = quantile(&mut std::mem::take(&mut self.periods), 0.5) else { return };
        self.latest.push_front(period);
        self.latest.truncate(MIN_READINGS);
        if !is_troubled && self.usual.front().is_none_or(|&(at, _)| now - at >= SECOND) {
            self.usual.push_front((now, period));
            self.usual.truncate(MAX_READINGS);
        }
    }

    /// A step's length now.
    fn period(&self) -> Option<f64> {
        quantile(&mut Vec::from(self.latest.clone()), 0.5)
    }

    /// A step's length before that time and now, if it has grown. A link that is `slower` by some factor cannot
    /// stretch a step by more: then the job has changed, or its steps were not yet known.
    fn growth_since(&self, since: Nanos, slower: f64) -> Option<(f64, f64)> {
        let mut earlier: Vec<_> =
            self.usual.iter().filter(|&&(at, _)| at < since).map(|&(_, it)| it).collect();
        let before = quantile(&mut earlier, 0.5).filter(|_| earlier.len() >= MIN_READINGS)?;
        let explained = NOTICEABLE..slower * ROOM_FOR_ERROR;
        self.period().filter(|now| explained.contains(&(now / before))).map(|now| (before, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_not_charged_with_more_than_it_could_cause() {
        let mut step_time = StepTime::default();
        for second in 0..10 {
            step_time.periods.push(if second < 5 { 1e8 } else { 8e8 });
            step_time.end_round(second * SECOND, false);
        }
        assert_eq!(step_time.growth_since(5 * SECOND, 10.0), Some((1e8, 8e8)));
        assert_eq!(step_time.growth_since(5 * SECOND, 2.0), None);
    }
}
