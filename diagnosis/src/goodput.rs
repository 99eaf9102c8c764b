//! Divides a job's GPU time into parts that sum to the whole.

use ncclscope_model::Goodput;

use crate::Nanos;
use crate::job::JobContext;
use crate::lifecycle::Cost;

/// The long gaps in which no operation finished.
#[derive(Default)]
pub(crate) struct IdleTime {
    starting: Nanos,
    later: Nanos,
    /// When the present gap began, and how much of it has been counted.
    gap: (Nanos, Nanos),
}

impl IdleTime {
    pub(crate) fn update(&mut self, job: &JobContext) {
        if self.gap.0 != job.advanced_at {
            self.gap = (job.advanced_at, 0);
        }
        let length = job.now - job.advanced_at;
        if job.operations == 0 || length > job.longest_usual_gap() || self.gap.1 > 0 {
            *if job.is_past_start_up() { &mut self.later } else { &mut self.starting } += length - self.gap.1;
            self.gap.1 = length;
        }
    }

    /// A finding that stopped the job takes its time from the gaps, and one that slowed it from the rest.
    pub(crate) fn goodput(&self, job: &JobContext, cost: Cost) -> Goodput {
        let ranks = job.roster.size().0 as f64;
        let [whole, starting, later] = [job.now, self.starting, self.later].map(|it| ranks * it as f64 / 1e9);
        let hung = cost.stopped_gpu_seconds.min(whole);
        let paused = (later - hung).max(0.0);
        let starting = (starting + later - hung - paused).max(0.0);
        let rest = (whole - hung - paused - starting).max(0.0);
        let slowed = (cost.lost_gpu_seconds - cost.stopped_gpu_seconds).clamp(0.0, rest);
        Goodput::of_hours([rest - slowed, starting, paused, hung, slowed].map(|seconds| seconds / 3600.0))
    }
}
