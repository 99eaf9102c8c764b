//! `--report`: follows the job's resources and rounds, and keeps a recent report on disk until the final one.
//!
//! Sampling and writing have threads of their own, so that neither a stuck driver nor a slow disk holds up diagnosis.

mod gpus;
mod identity;
mod machine;
mod observer;
mod processes;
mod sampler;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_diagnosis::COLLECT_EVERY;
use ncclscope_report::{Job, Report, TimelineBuilder};

use crate::report::ReportFile;
use gpus::NvmlGpu;
pub(super) use observer::{Observer, report_so_far};
use sampler::SamplerThread;

pub(super) struct Reporter {
    file: ReportFile,
    record: Arc<SharedState>,
    samplers: [SamplerThread; 2],
    drafts: SyncSender<Report>,
    writer: JoinHandle<()>,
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
    pub(super) fn start(file: ReportFile, name: Option<String>, command: &[OsString]) -> Result<Self> {
        let started = (Timestamp::now(), Instant::now());
        let job =
            Job { cpus: machine::cpus(), ..identity::of(name, command, |name| std::env::var(name).ok()) };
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
        Ok(Self { file, record, samplers, drafts, writer })
    }

    /// It must be dropped before [`Self::finish`].
    pub(super) fn observer(&self) -> Observer {
        Observer::new(self.record.clone(), self.drafts.clone())
    }

    pub(super) fn finish(self, report: Report, status: ExitStatus) -> Result<()> {
        drop((self.samplers, self.drafts));
        // Or an earlier report could replace the final one.
        let _ = self.writer.join();
        self.file.write(&self.record.complete(report, Some(status)))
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
