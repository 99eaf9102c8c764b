//! `--report`: follows the job's resources and rounds, and keeps a recent report on disk until the final one.
//!
//! Sampling and writing have threads of their own, so that neither a stuck driver nor a slow disk holds up diagnosis.

mod gpus;
pub(in crate::run) mod identity;
mod machine;
mod processes;
mod sampler;

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_diagnosis::COLLECT_EVERY;
use ncclscope_model::Snapshot;
use ncclscope_protocol::Totals;
use ncclscope_report::{Job, Report, RoundSummary, TimelineBuilder};

use crate::report::ReportFile;
use crate::say;
use gpus::NvmlGpu;
pub(in crate::run) use processes::ProcessTree;
use sampler::SamplerThread;

/// Each draft waits as long as the job has run, within these. Once the job is cancelled, it waits the shorter.
const DRAFTS_APART: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// A job that outlives a signal by this long has dealt with it.
const KILL_FOLLOWS_WITHIN: Duration = Duration::from_secs(300);

pub(super) struct Reporter {
    file: ReportFile,
    record: Arc<SharedState>,
    samplers: [SamplerThread; 2],
    drafts: SyncSender<Report>,
    writer: JoinHandle<()>,
    next_draft_after: Duration,
    /// Drafts are frequent until then.
    hurries_until: Duration,
    /// The findings that were open in the last draft.
    drafted: Vec<String>,
}

/// What the threads share.
struct SharedState {
    started: (Timestamp, Instant),
    known: Mutex<KnownValues>,
}

#[derive(Clone)]
struct KnownValues {
    timeline_builder: TimelineBuilder,
    job: Job,
    /// All of the machine's.
    gpus: Vec<NvmlGpu>,
    /// The UUIDs of those that ranks have used.
    used_gpus: BTreeSet<String>,
}

impl Reporter {
    pub(super) fn start(file: ReportFile, job: Job) -> Result<Self> {
        let started = (Timestamp::now(), Instant::now());
        let job = Job { cpus: machine::cpus(), ..job };
        let timeline_builder = TimelineBuilder::new(started.0, COLLECT_EVERY);
        let known =
            Mutex::new(KnownValues { timeline_builder, job, gpus: Vec::new(), used_gpus: BTreeSet::new() });
        let record = Arc::new(SharedState { started, known });
        let samplers = [
            SamplerThread::start("machine", &record, machine::sample)?,
            SamplerThread::start("gpus", &record, gpus::sample)?,
        ];
        let (drafts, to_write) = mpsc::sync_channel(1);
        let writer = thread::Builder::new().name("report".into()).spawn({
            let (file, record) = (file.clone(), record.clone());
            move || to_write.into_iter().for_each(|draft| file.try_to_write(&record.complete(draft, None)))
        })?;

        Ok(Self {
            file,
            record,
            samplers,
            drafts,
            writer,
            next_draft_after: DRAFTS_APART[0],
            hurries_until: Duration::ZERO,
            drafted: Vec::new(),
        })
    }

    /// Takes the UUIDs of a task's GPUs, and the name and age of a segment that it has begun.
    pub(super) fn note_task(&self, gpus: &[String], segment: Option<&(String, Duration)>) {
        if !gpus.is_empty() {
            self.record.known().used_gpus.extend(gpus.iter().cloned());
        }
        if let Some((name, age)) = segment {
            let since = self.record.started.0 + self.record.started.1.elapsed().saturating_sub(*age);
            self.record.known().timeline_builder.note_segment(since, name);
        }
    }

    pub(super) fn note_round(&self, totals: Totals, snapshot: &Snapshot) {
        let round = RoundSummary {
            operations: totals.operations,
            in_nccl: (totals.communication_seconds, totals.wait_seconds),
            ranks: totals.running_ranks,
            step_seconds: totals.step_seconds,
            links: snapshot.details.links.unsmoothed(),
        };
        let mut known = self.record.known();
        known.timeline_builder.note_round(self.record.now(), round);
        known.job.nccl_version = totals.nccl_version;
    }

    /// Drafts now, and often for a while.
    pub(super) fn hurry(&mut self) {
        (self.next_draft_after, self.hurries_until) =
            (Duration::ZERO, self.record.started.1.elapsed() + KILL_FOLLOWS_WITHIN);
    }

    pub(super) fn draft_if_due(&mut self, snapshot: &Snapshot, report: impl FnOnce() -> Report) {
        // A job that hangs is soon killed, and we may be with it.
        let mut open: Vec<_> = snapshot.open_findings().map(|it| it.id.clone()).collect();
        open.sort_unstable();
        let elapsed = self.record.started.1.elapsed();
        let is_due = elapsed >= self.next_draft_after || open != self.drafted;
        if is_due && self.drafts.try_send(report()).is_ok() {
            let most = DRAFTS_APART[usize::from(elapsed >= self.hurries_until)];
            self.next_draft_after = elapsed + elapsed.clamp(DRAFTS_APART[0], most);
            self.drafted = open;
        }
    }

    pub(super) fn finish(self, report: Report, status: Option<ExitStatus>) -> Result<()> {
        drop((self.samplers, self.drafts));
        // Or an earlier report could replace the final one.
        let _ = self.writer.join();
        let report = self.record.complete(report, status);
        let written = self.file.write(&report);
        report.suggestions().iter().for_each(say);
        written
    }
}

impl SharedState {
    /// The wall clock, were it never set.
    fn now(&self) -> Timestamp {
        self.started.0 + self.started.1.elapsed()
    }

    fn known(&self) -> MutexGuard<'_, KnownValues> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With no status, the job is still running.
    fn complete(&self, report: Report, status: Option<ExitStatus>) -> Report {
        let KnownValues { mut timeline_builder, job, gpus, used_gpus } = self.known().clone();
        let knows_which = gpus.iter().any(|gpu| used_gpus.contains(&gpu.uuid));
        let (own, others): (Vec<_>, Vec<_>) =
            gpus.iter().partition(|gpu| !knows_which || used_gpus.contains(&gpu.uuid));
        timeline_builder.forget(&Vec::from_iter(others.into_iter().flat_map(NvmlGpu::series)));
        let job = Job {
            until: self.now(),
            is_running: status.is_none(),
            exit_status: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            gpus: [used_gpus.len(), own.len()].into_iter().find(|&count| count > 0),
            gpu_model: own.first().and_then(|gpu| gpu.model.clone()),
            ..job
        };
        timeline_builder.complete(report, job)
    }
}
