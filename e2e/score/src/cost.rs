//! What a recorded fault really cost, by when the job's own thread enqueued its operations.

use ncclscope_protocol::timing::quantile;
use ncclscope_replay::{Action, Call, Event};

use crate::DecodedRecording;

impl DecodedRecording {
    /// How much longer the job took than at its pace before the first fault. `None` if that had no pace before it.
    pub fn true_cost(&self) -> Option<f64> {
        let truth = self.recording.truth();
        let [ready, fault] =
            [0.0, truth.faults.first()?.from].map(|seconds| truth.time_of(seconds).as_secs_f64());
        let is_operation = |call: &&Call| {
            matches!(call.action, Action::Start { event: Event::Coll { .. } | Event::P2p { .. }, .. })
        };
        let times = self.calls[0].iter().filter(is_operation).map(|call| call.at.as_secs_f64());
        let times = Vec::from_iter(times.filter(|&at| at >= ready));
        let healthy = &times[..times.partition_point(|&at| at < fault)];

        // Whole steps are the number of operations whose time varies least.
        let spans = |count: usize| {
            let mut spans = Vec::from_iter(healthy.windows(count + 1).map(|it| it[count] - it[0]));
            let [low, median, high] = [0.1, 0.5, 0.9].map(|share| quantile(&mut spans, share).unwrap_or(0.0));
            ((high - low) / median.max(1e-9), count, median)
        };
        let (_, count, usual) = (1..=healthy.len() / 2).map(spans).min_by(|a, b| a.0.total_cmp(&b.0))?;
        // Counted back from the end, so that the odd steps are healthy ones.
        let steps = (times.len() - healthy.len()) / count + 1;
        let last = times.len() - 1;
        Some(times[last] - times[last - steps * count] - steps as f64 * usual)
    }
}
