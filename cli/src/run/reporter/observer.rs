//! The reporter's part in a round: it notes what the agent and the diagnosis know, and now and then drafts a report.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use ncclscope_agent::Agent;
use ncclscope_diagnosis::Diagnosis;
use ncclscope_model::Reply;
use ncclscope_report::{Operation, Report, Round};

use super::Record;

/// Each draft waits as long as the job has run, within these.
const DRAFTS_APART: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];

pub(in crate::run) struct Observer {
    record: Arc<Record>,
    drafts: SyncSender<Report>,
    next_draft_after: Duration,
    /// The findings that were open in the last draft.
    drafted: Vec<String>,
}

impl Observer {
    pub(super) fn new(record: Arc<Record>, drafts: SyncSender<Report>) -> Self {
        Self { record, drafts, next_draft_after: DRAFTS_APART[0], drafted: Vec::new() }
    }

    pub(in crate::run) fn hear(&self, reply: &Reply) {
        let gpus = reply.roster.iter().flatten().filter_map(|rank| rank.hardware.gpu_uuid.clone());
        self.record.known().used_gpus.extend(gpus);
    }

    pub(in crate::run) fn round(&mut self, agent: &Agent, diagnosis: &Diagnosis) {
        let totals = agent.totals();
        let round = Round {
            operations: totals.operations,
            in_nccl: (totals.communication_seconds, totals.wait_seconds),
            ranks: totals.running_ranks,
            step_seconds: totals.step_seconds,
            links: diagnosis.links_unsmoothed(),
        };
        {
            let mut known = self.record.known();
            known.chronicle.note_round(self.record.now(), round);
            known.job.nccl_version = totals.nccl_version;
        }

        // A job that hangs is soon killed, and we may be with it.
        let mut open: Vec<_> =
            diagnosis.findings().into_iter().filter(|it| it.is_open()).map(|it| it.id).collect();
        open.sort_unstable();
        let elapsed = self.record.started.1.elapsed();
        let is_due = elapsed >= self.next_draft_after || open != self.drafted;
        if is_due && self.drafts.try_send(report_so_far(agent, diagnosis)).is_ok() {
            self.next_draft_after = elapsed + elapsed.clamp(DRAFTS_APART[0], DRAFTS_APART[1]);
            self.drafted = open;
        }
    }
}

/// All of a report but what takes a chronicle.
pub(in crate::run) fn report_so_far(agent: &Agent, diagnosis: &Diagnosis) -> Report {
    let operations = agent.operations().into_iter().map(|summary| Operation {
        name: summary.function.to_string(),
        bytes: summary.bytes,
        count: summary.count,
        median_seconds: summary.median_seconds,
        mean_seconds: None,
        algorithm: summary.algorithm.map(Into::into),
        protocol: summary.protocol.map(Into::into),
        algorithm_bytes_per_second: summary.algorithm_bytes_per_second(),
        bus_bytes_per_second: summary.bus_bytes_per_second(),
    });
    Report {
        ranks: diagnosis.ranks(),
        nodes: diagnosis.nodes(),
        findings: diagnosis.findings(),
        notes: [agent.blind_spots(), diagnosis.notes()].concat(),
        links: diagnosis.links(),
        operations: operations.collect(),
        pipeline: diagnosis.pipeline(),
        ..Report::default()
    }
}
