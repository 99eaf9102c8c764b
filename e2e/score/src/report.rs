//! A recording's timeline and segments, as `ncclscope run` would find them.

use anyhow::Result;
use ncclscope_diagnosis::COLLECT_EVERY;
use ncclscope_protocol::timing::quantile;
use ncclscope_report::{Job, Report, RoundSummary, TimelineBuilder};
use ncclscope_sim::Nanos;
use ncclscope_sim::collect::{Collector, Troubles, timestamp};

use crate::job::RecordedJob;
use crate::{DecodedRecording, settings};

impl DecodedRecording {
    /// The job starts so long after the first round.
    pub fn report(&self, starts_at: Nanos) -> Result<Report> {
        let job = RecordedJob::new(self.recording.truth(), &self.calls, starts_at)?;
        let ends_at = job.ends_at();
        let mut collector = Collector::new(job, settings(), Troubles::default(), 0);
        let mut timeline_builder = TimelineBuilder::new(timestamp(0), COLLECT_EVERY);
        while collector.now() < ends_at {
            collector.round();
            let mut round = RoundSummary {
                links: collector.diagnosis.snapshot().details.links.unsmoothed(),
                ..RoundSummary::default()
            };
            let mut steps = Vec::new();
            for totals in collector.totals() {
                round.operations += totals.operations;
                round.in_nccl =
                    (round.in_nccl.0 + totals.communication_seconds, round.in_nccl.1 + totals.wait_seconds);
                round.ranks += totals.running_ranks;
                steps.extend(totals.step_seconds);
            }
            round.step_seconds = quantile(&mut steps, 0.5);
            timeline_builder.note_round(timestamp(collector.now()), round);
        }
        let report = Report::of(&collector.diagnosis.snapshot());
        Ok(timeline_builder.complete(report, Job { until: timestamp(collector.now()), ..Job::default() }))
    }
}
