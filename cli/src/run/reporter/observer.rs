//! The reporter's part in a round: it notes what the agent and the diagnosis know, and now and then drafts a report.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use ncclscope_agent::Agent;
use ncclscope_model::Snapshot;
use ncclscope_protocol::Reply;
use ncclscope_report::{Operation, Report, RoundSummary};

use super::SharedState;

/// Each draft waits as long as the job has run, within these.
const DRAFTS_APART: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];

pub(in crate::run) struct Observer {
    record: Arc<SharedState>,
    drafts: SyncSender<Report>,
    next_draft_after: Duration,
    /// The findings that were open in the last draft.
    drafted: Vec<String>,
}

impl Observer {
    pub(super) fn new(record: Arc<SharedState>, drafts: SyncSender<Report>) -> Self {
        Self { record, drafts, next_draft_after: DRAFTS_APART[0], drafted: Vec::new() }
    }

    pub(in crate::run) fn hear(&self, reply: &Reply) {
        let gpus = reply.roster.iter().flatten().filter_map(|rank| rank.hardware.gpu_uuid.clone());
        self.record.known().used_gpus.extend(gpus);
    }

    pub(in crate::run) fn round(&mut self, agent: &Agent, snapshot: &Snapshot) {
        let totals = agent.totals();
        let round = RoundSummary {
            operations: totals.operations,
            in_nccl: (totals.communication_seconds, totals.wait_seconds),
            ranks: totals.running_ranks,
            step_seconds: totals.step_seconds,
            links: snapshot.details.links.unsmoothed(),
        };
        {
            let mut known = self.record.known();
            known.timeline_builder.note_round(self.record.now(), round);
            known.job.nccl_version = totals.nccl_version;
        }

        // A job that hangs is soon killed, and we may be with it.
        let mut open: Vec<_> = snapshot.open_findings().map(|it| it.id.clone()).collect();
        open.sort_unstable();
        let elapsed = self.record.started.1.elapsed();
        let is_due = elapsed >= self.next_draft_after || open != self.drafted;
        if is_due && self.drafts.try_send(report_so_far(agent, snapshot)).is_ok() {
            self.next_draft_after = elapsed + elapsed.clamp(DRAFTS_APART[0], DRAFTS_APART[1]);
            self.drafted = open;
        }
    }
}

/// All of a report but what takes a timeline builder.
pub(in crate::run) fn report_so_far(agent: &Agent, snapshot: &Snapshot) -> Report {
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
    Report { operations: operations.collect(), ..Report::of(snapshot) }
}
