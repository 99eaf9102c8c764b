//! A training step's length is only an agent's estimate, from the rhythm of operations. It is stale while nothing
//! happens, and can be far off just after the rhythm has changed. Such samples become gaps.

use super::segments::Phases;
use super::{NaturalKey, TimelineBuilder};
use crate::samples::Bucket;
use crate::segment::percentile;
use crate::{Resource, Statistics};

pub(super) const STEP: &str = "step_time";
/// A step has as many operations however long it takes. An estimate is false if it implies this many times more
/// or fewer than those
const OFF_BY: f64 = 1.6;
/// of so many samples on either side.
const NEIGHBOURS: usize = 8;

impl TimelineBuilder {
    pub(super) fn median_step(&self) -> Option<f64> {
        Statistics::of(STEP, self.resources.series.get(&key())?, None).map(|statistics| statistics.p50.0)
    }

    pub(super) fn forget_false_steps(&mut self, phases: &Phases) {
        let Some(mut steps) = self.resources.series.remove(&key()) else { return };
        let length = self.resources.interval;
        for span in phases.idle() {
            let inside = (span.start / length).ceil() as usize..steps.len().min((span.end / length) as usize);
            steps.get_mut(inside).unwrap_or_default().fill(Bucket::default());
        }
        // The operations in each step, by their rate in the last two.
        let began = phases.training().start;
        let implied = |(index, step): (usize, &Bucket)| {
            let (step, end) = (step.mean()?, (index + 1) as f64 * length);
            let span = began.max(end - length.max(2.0 * step))..end;
            Some(step * Bucket::of(self.operations.within(self.operations.series.get(&())?, &span)).mean()?)
        };
        let implied: Vec<_> = steps.iter().enumerate().map(implied).collect();
        for (index, step) in steps.iter_mut().enumerate() {
            let around = implied[index.saturating_sub(NEIGHBOURS)..=index].iter();
            let around = around.chain(implied[index + 1..].iter().take(NEIGHBOURS));
            let usual = percentile(&mut Vec::from_iter(around.flatten().copied()), 0.5);
            if implied[index].zip(usual).is_some_and(|(own, usual)| own.max(usual) > OFF_BY * own.min(usual))
            {
                *step = Bucket::default();
            }
        }
        self.resources.series.insert(key(), steps);
    }
}

fn key() -> NaturalKey {
    NaturalKey::new(Resource::Step, STEP)
}
