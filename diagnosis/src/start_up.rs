//! When a job's start-up ended, by the rule that a report's segments follow. That rule looks back, so the answer
//! can move until the job has trained for a while, and is then final.

use ncclscope_model::Throughput;

use crate::Nanos;
use crate::job::JobContext;
use crate::settings::{COLLECT_EVERY, nanos};

/// Beyond this, the answer becomes final, or the samples twice as long.
const MAX_SAMPLES: usize = 512;

/// A job's running totals at some time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub at: Nanos,
    pub operations: f64,
    /// In long gaps between operations.
    pub idle: Nanos,
    /// Lost to findings that stopped the job.
    pub hung_gpu_seconds: f64,
}

pub(crate) struct StartUp {
    /// At the start, and at the end of each sample. None are kept once the answer is final.
    samples: Vec<Progress>,
    sample_length: Nanos,
    latest: Progress,
    /// The totals as it ended. `None` until the job is known to have got past it.
    pub end: Option<Progress>,
}

impl Default for StartUp {
    fn default() -> Self {
        let latest = Progress::default();
        Self { samples: vec![latest], sample_length: nanos(COLLECT_EVERY), latest, end: None }
    }
}

impl StartUp {
    pub(crate) fn update(&mut self, job: &JobContext, now: Progress) {
        let has_ended = self.end.is_some() || job.is_past_start_up();
        // A diagnosis that takes over finds the job training already.
        if has_ended && job.operations == 0 {
            (self.samples, self.end) = (Vec::new(), Some(Progress::default()));
        }
        if self.samples.is_empty() {
            return;
        }
        self.sample_until(now);
        if has_ended {
            let end = self.first_sample_of_training(job.step_times.latest());
            self.end = Some(self.samples[end]);
            if self.samples.len() >= MAX_SAMPLES * 3 / 4 && end < MAX_SAMPLES / 4 {
                self.samples = Vec::new();
            }
        }
    }

    fn sample_until(&mut self, now: Progress) {
        let before = std::mem::replace(&mut self.latest, now);
        while let Some(at) = Some(self.samples.len() as Nanos * self.sample_length).filter(|&at| at <= now.at)
        {
            let share = (at - before.at) as f64 / (now.at - before.at) as f64;
            let operations = before.operations + share * (now.operations - before.operations);
            self.samples.push(Progress {
                at,
                operations,
                idle: now.idle.min(before.idle + at - before.at),
                ..now
            });
            if self.samples.len() > MAX_SAMPLES {
                self.samples = self.samples.iter().copied().step_by(2).collect();
                self.sample_length *= 2;
            }
        }
    }

    fn first_sample_of_training(&self, step_seconds: Option<f64>) -> usize {
        let operations: Vec<_> =
            self.samples.windows(2).map(|it| Some(it[1].operations - it[0].operations)).collect();
        let sample_seconds = self.sample_length as f64 / 1e9;
        let training = Throughput { operations: &operations, sample_seconds, step_seconds }.training();
        training.map_or(operations.len(), |(first, _)| first)
    }
}
