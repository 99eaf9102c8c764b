//! A recording's timeline and segments, as `ncclscope run` would find them.

use anyhow::Result;
use ncclscope_diagnosis::COLLECT_EVERY;
use ncclscope_model::timing::quantile;
use ncclscope_report::{Chronicle, Job, Report, Round};
use ncclscope_sim::Nanos;
use ncclscope_sim::collect::{Collector, Troubles, timestamp};

use crate::job::RecordedJob;
use crate::{Tape, settings};

impl Tape {
    /// The job starts so long after the first round.
    pub fn report(&self, starts_at: Nanos) -> Result<Report> {
        let job = RecordedJob::new(self.recording.truth(), &self.calls, starts_at)?;
        let ends_at = job.ends_at();
        let mut collector = Collector::new(job, settings(), Troubles::default(), 0);
        let mut chronicle = Chronicle::new(timestamp(0), COLLECT_EVERY);
        while collector.now() < ends_at {
            collector.round();
            let mut round = Round { links: collector.diagnosis.links_unsmoothed(), ..Round::default() };
            let mut steps = Vec::new();
            for totals in collector.totals() {
                round.operations += totals.operations;
                round.in_nccl =
                    (round.in_nccl.0 + totals.communication_seconds, round.in_nccl.1 + totals.wait_seconds);
                round.ranks += totals.running_ranks;
                steps.extend(totals.step_seconds);
            }
            round.step_seconds = quantile(&mut steps, 0.5);
            chronicle.note_round(timestamp(collector.now()), round);
        }
        let diagnosis = &collector.diagnosis;
        let report = Report {
            ranks: diagnosis.ranks(),
            nodes: diagnosis.nodes(),
            findings: diagnosis.findings(),
            links: diagnosis.links(),
            pipeline: diagnosis.pipeline(),
            ..Report::default()
        };
        Ok(chronicle.complete(report, Job { until: timestamp(collector.now()), ..Job::default() }))
    }
}
