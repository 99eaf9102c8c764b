//! This task's agent: it reads the command's journals, keeps its metrics, and answers whichever collector it has.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use ncclscope_agent::{Folder, NamedSegment, READ_EVERY, encode_reply};
use ncclscope_diagnosis::COLLECT_EVERY;
use ncclscope_journal::monotonic_nanos;
use ncclscope_model::Snapshot;
use ncclscope_protocol::Request;
use ncclscope_rendezvous::messages::{Order, Progress, Response, Span, Spans};
use ncclscope_rendezvous::{Stream, receive, send};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::collector::trace;
use super::hang::Terminator;
use super::notices::Notices;
use super::operations;
use super::outputs::Outputs;

/// A collector says something every 2 s.
const SILENT_AFTER_SECONDS: u32 = 15;
/// They are only for drafts of the report until the end, so a large job's tasks send them less often.
const OPERATIONS_EVERY: Duration = Duration::from_secs(5);
const TASKS_PER_INTERVAL: u32 = 128;
/// Of the latest requests, the quickest to come tells the collector's clock best.
const CLOCK_READINGS: usize = 32;

pub(super) struct TaskAgent {
    pub folder: Folder,
    pub notices: Notices,
    pub outputs: Outputs,
    pub terminator: Terminator,
    /// The command's, once it has ended.
    pub status: watch::Receiver<Option<ExitStatus>>,
    /// The host's name, and the launcher's for it, which is the one that a user can exclude.
    pub renaming: (String, String),
    /// How many the job has. Each has a share of what the collector can hold.
    pub tasks: u32,
    pub keeps_spans: bool,
    pub memory: Memory,
}

#[derive(Default)]
pub(super) struct Memory {
    /// What this task's own collector has concluded, if it has one.
    pub snapshot: Option<Arc<Snapshot>>,
    pub first_rank_at: Option<Instant>,
    /// Whether its present collector has had its last progress.
    pub has_told_all: bool,
    spans: Spans,
    /// The collector's clock less the records', in nanoseconds.
    offsets: VecDeque<i64>,
    asked_at: Option<Instant>,
}

/// What one collector has been told.
#[derive(Default)]
struct Told {
    operations_at: Option<Instant>,
    segment: Option<NamedSegment>,
    of_end: bool,
}

/// It never returns.
pub(super) async fn keep_reading(agent: &RefCell<TaskAgent>) {
    loop {
        agent.borrow_mut().publish();
        let next = Instant::now() + COLLECT_EVERY;
        while Instant::now() < next {
            sleep(READ_EVERY).await;
            agent.borrow_mut().folder.read();
        }
    }
}

/// Answers a collector until it releases this task. An error means that it is gone.
pub(super) async fn converse(agent: &RefCell<TaskAgent>, stream: impl Stream) -> Result<()> {
    let ((mut input, mut output), mut told) = (tokio::io::split(stream), Told::default());
    let mut status = agent.borrow().status.clone();
    agent.borrow_mut().meet_collector();
    loop {
        let mut next = std::pin::pin!(patiently(receive::<Order>(&mut input)));
        let (order, body) = loop {
            tokio::select! {
                message = &mut next => break message?,
                Ok(()) = async { status.wait_for(Option::is_some).await.map(drop) }, if !told.of_end => {
                    let progress = agent.borrow_mut().progress(&mut told, false);
                    patiently(send(&mut output, &Response::Ended(progress), &[])).await?;
                }
            }
        };
        match order {
            Order::Ask { sent_at, is_last } => {
                let (response, reply) =
                    agent.borrow_mut().answer(&Request::decode(&body)?, sent_at, &mut told, is_last);
                patiently(send(&mut output, &response, &reply)).await?;
            }
            Order::Ping => patiently(send(&mut output, &Response::Clock(monotonic_nanos()), &[])).await?,
            Order::State(snapshot) => agent.borrow_mut().memory.snapshot = Some(snapshot),
            Order::EndCommand => {
                let TaskAgent { notices, terminator, .. } = &*agent.borrow();
                notices.cancelled();
                terminator.start();
            }
            Order::Release => return Ok(()),
            Order::KeepAlive => {}
        }
    }
}

/// A collector that has said nothing for too long.
#[derive(Debug, thiserror::Error)]
#[error("it has been silent for {SILENT_AFTER_SECONDS} s")]
pub(super) struct Silent;

/// It counts seconds one by one, so that the time for which the whole job was suspended counts as one.
async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    for _ in 0..SILENT_AFTER_SECONDS {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            return outcome;
        }
    }
    bail!(Silent)
}

impl TaskAgent {
    pub(super) fn finish(self) {
        self.outputs.finish(self.folder.agent(), self.memory.snapshot.as_deref());
    }

    pub(super) fn has_running_ranks(&self) -> bool {
        self.folder.agent().totals().running_ranks > 0
    }

    fn meet_collector(&mut self) {
        self.memory.offsets.clear();
        self.memory.has_told_all = false;
        self.notices.repeat_cancellation();
    }

    fn publish(&mut self) {
        if self.memory.asked_at.is_none_or(|at| at.elapsed() > 2 * COLLECT_EVERY) {
            // The first call comes before any record, as the trace needs.
            self.keep_spans();
            self.folder.read_with_totals();
        }
        if self.has_running_ranks() || self.folder.agent().totals().operations > 0 {
            self.memory.first_rank_at.get_or_insert_with(Instant::now);
        }
        self.outputs.round(self.folder.agent(), self.memory.snapshot.as_deref(), Timestamp::now());
    }

    fn answer(
        &mut self,
        request: &Request,
        sent_at: Timestamp,
        told: &mut Told,
        is_last: bool,
    ) -> (Response, Vec<u8>) {
        let mut reply = self.folder.answer(request);
        let Memory { offsets, asked_at, .. } = &mut self.memory;
        offsets.truncate(CLOCK_READINGS - 1);
        offsets.push_front(sent_at.as_nanosecond() as i64 - reply.asked_at);
        *asked_at = Some(Instant::now());
        self.keep_spans();

        let mut progress = self.progress(told, is_last);
        for rank in reply.roster.iter_mut().flatten() {
            progress.gpus.extend(rank.hardware.gpu_uuid.clone());
            if rank.node == self.renaming.0 {
                rank.node.clone_from(&self.renaming.1);
            }
        }
        (
            Response::Reply(reply.asked_at, reply.answered_at, progress),
            encode_reply(reply).unwrap_or_default(),
        )
    }

    fn progress(&mut self, told: &mut Told, is_last: bool) -> Progress {
        let (totals, status) = (self.folder.agent().totals(), *self.status.borrow());
        let is_last = is_last && !std::mem::replace(&mut self.memory.has_told_all, true);
        let interval = OPERATIONS_EVERY * self.tasks.div_ceil(TASKS_PER_INTERVAL);
        let is_due = is_last || told.operations_at.is_none_or(|at| at.elapsed() >= interval);
        if is_due && totals.operations > 0 {
            told.operations_at = Some(Instant::now());
        }
        told.of_end = status.is_some();
        let segment = self.folder.agent().segment().filter(|&it| told.segment.as_ref() != Some(it));
        let segment = segment.map(|segment| {
            told.segment = Some(segment.clone());
            (
                segment.name.clone(),
                Timestamp::now().duration_since(segment.since).try_into().unwrap_or_default(),
            )
        });
        Progress {
            totals,
            events: self.notices.take(),
            gpus: Vec::new(),
            segment,
            operations: is_due.then(|| operations::of_task(self.folder.agent().operations(), self.tasks)),
            status: status.map(ExitStatus::into_raw),
            last: is_last.then(|| self.memory.spans.clone()),
        }
    }

    fn keep_spans(&mut self) {
        if !self.keeps_spans {
            return;
        }
        let by_own_clock = || Timestamp::now().as_nanosecond() as i64 - monotonic_nanos();
        let offset = self.memory.offsets.iter().copied().max().unwrap_or_else(by_own_clock);
        for span in self.folder.take_spans() {
            let span = Span {
                rank: span.rank,
                communicator: span.communicator,
                ranks: span.ranks,
                function: span.function.name().into(),
                sequence: span.sequence,
                bytes: span.bytes,
                peers: span.peers,
                began: span.began + offset,
                ended: span.ended + offset,
                is_finished: span.is_finished,
            };
            trace::keep(&mut self.memory.spans, span, trace::share(self.tasks));
        }
    }
}
