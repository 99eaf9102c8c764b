//! Divides a job's GPU time into parts that sum to the whole.

use ncclscope_model::Goodput;

use crate::Nanos;
use crate::job::JobContext;
use crate::lifecycle::Cost;
use crate::start_up::{Progress, StartUp};

/// Start-up, and the long gaps in which no operation finished.
#[derive(Default)]
pub(crate) struct IdleTime {
    start_up: StartUp,
    in_gaps: Nanos,
    /// When the present gap began, and how much of it has been counted.
    gap: (Nanos, Nanos),
}

impl IdleTime {
    pub(crate) fn update(&mut self, job: &JobContext, cost: Cost) {
        if self.gap.0 != job.advanced_at {
            self.gap = (job.advanced_at, 0);
        }
        let length = job.now - job.advanced_at;
        if job.operations == 0 || length > job.longest_usual_gap() || self.gap.1 > 0 {
            self.in_gaps += length - std::mem::replace(&mut self.gap.1, length);
        }
        let (operations, hung_gpu_seconds) = (job.operations as f64, cost.stopped_gpu_seconds);
        self.start_up.update(job, Progress { at: job.now, operations, idle: self.in_gaps, hung_gpu_seconds });
    }

    /// A finding that stopped the job takes its time from start-up or the gaps, and one that slowed it from the rest.
    pub(crate) fn goodput(&self, job: &JobContext, cost: Cost) -> Goodput {
        let ranks = job.roster.size().0 as f64;
        let gpu_seconds = |nanos: Nanos| ranks * nanos as f64 / 1e9;
        let whole = gpu_seconds(job.now);
        let hung = cost.stopped_gpu_seconds.min(whole);
        // Until the job is known to train, every gap may be part of its start-up.
        let so_far =
            Progress { at: self.in_gaps, operations: 0.0, idle: self.in_gaps, hung_gpu_seconds: hung };
        let start_up = self.start_up.end.unwrap_or(so_far);
        let hung_later = (hung - start_up.hung_gpu_seconds).max(0.0);
        let starting = (gpu_seconds(start_up.at) - start_up.hung_gpu_seconds).min(whole - hung).max(0.0);
        let paused =
            (gpu_seconds(self.in_gaps - start_up.idle) - hung_later).min(whole - hung - starting).max(0.0);
        let rest = (whole - hung - paused - starting).max(0.0);
        let slowed = (cost.lost_gpu_seconds - cost.stopped_gpu_seconds).clamp(0.0, rest);
        Goodput::of_hours([rest - slowed, starting, paused, hung, slowed].map(|seconds| seconds / 3600.0))
    }
}
