//! Reads and diagnoses while the command runs, on a thread of its own so that even a panic leaves the command alone.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_agent::{Folder, READ_EVERY};
use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, Diagnosis, Settings};
use ncclscope_model::Snapshot;
use ncclscope_report::Report;

use super::news::News;
use super::notices::Notices;
use super::outputs::Outputs;
use super::reporter::{Observer, report_so_far};
use super::trace::Trace;
use crate::report::ReportFile;
use crate::say;

/// Diagnosis stays a little behind the present, so the job's last moments need this long to count.
const LAST_ROUND_AFTER: Duration = Duration::from_millis(200);

pub(super) struct Monitor {
    stop: Sender<()>,
    thread: JoinHandle<Report>,
}

impl Monitor {
    pub(super) fn start(
        (journals, notices): (&Path, Notices),
        settings: Settings,
        observer: Option<Observer>,
        outputs: Outputs,
        trace_file: Option<ReportFile>,
    ) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mut folder = Folder::new(journals);
        folder.configure_metrics(outputs.settings.clone());
        let thread = thread::Builder::new().name("monitor".into()).spawn(move || {
            let started = (Timestamp::now(), Instant::now());
            LocalCollector {
                folder,
                diagnosis: Diagnosis::new(settings),
                started,
                news: News::default(),
                notices,
                observer,
                outputs,
                trace: trace_file.map(|file| (file, Trace::default())),
            }
            .run(&stopped)
        })?;
        Ok(Self { stop, thread })
    }

    /// `None` if the thread failed.
    pub(super) fn finish(self) -> Option<Report> {
        drop(self.stop);
        self.thread.join().ok()
    }
}

struct LocalCollector {
    folder: Folder,
    diagnosis: Diagnosis,
    started: (Timestamp, Instant),
    news: News,
    notices: Notices,
    observer: Option<Observer>,
    outputs: Outputs,
    trace: Option<(ReportFile, Trace)>,
}

impl LocalCollector {
    fn run(mut self, stopped: &Receiver<()>) -> Report {
        // The first comes before any record, as the trace needs.
        self.round();
        let mut next_round = Instant::now() + COLLECT_EVERY;
        while stopped.recv_timeout(READ_EVERY.min(next_round.saturating_duration_since(Instant::now())))
            == Err(RecvTimeoutError::Timeout)
        {
            if Instant::now() < next_round {
                self.folder.read();
            } else {
                next_round = Instant::now() + COLLECT_EVERY;
                self.round();
            }
        }
        if self.round().ranks > 0 {
            thread::sleep(LAST_ROUND_AFTER);
            self.round();
        }
        let snapshot = Snapshot { ended_at: Some(self.now()), ..self.diagnosis.snapshot() };
        self.outputs.finish(self.folder.agent(), &snapshot);
        if let Some((file, trace)) = &self.trace
            && let Err(error) = file.write_text(&trace.to_json(&snapshot.findings))
        {
            say(format_args!("{error:#}"));
        }
        report_so_far(self.folder.agent(), &snapshot)
    }

    fn round(&mut self) -> Snapshot {
        let source = AgentIdentity::default();
        let request = self.diagnosis.request(&source);
        let asked_at = self.now();
        let reply = self.folder.answer(&request);
        let answered_at = self.now();
        self.observer.iter().for_each(|observer| observer.hear(&reply));
        if let Some((_, trace)) = &mut self.trace {
            trace.add(self.folder.take_spans(), (reply.answered_at, answered_at));
        }
        self.diagnosis.absorb(&source, asked_at, answered_at, reply);
        self.notices.take().iter().for_each(|notice| self.diagnosis.absorb_notice(notice));
        self.diagnosis.conclude(self.now());
        let snapshot = self.diagnosis.snapshot();
        self.news.lines(&snapshot.findings).iter().for_each(say);
        self.outputs.round(self.folder.agent(), &snapshot, self.now());
        self.observer.iter_mut().for_each(|observer| observer.round(self.folder.agent(), &snapshot));
        snapshot
    }

    /// The wall clock, were it never set.
    fn now(&self) -> Timestamp {
        self.started.0 + self.started.1.elapsed()
    }
}
