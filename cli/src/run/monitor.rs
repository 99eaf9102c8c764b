//! Sees that this task's agent has a collector, on a thread of its own so that even a panic leaves the command alone.
//!
//! Task 0 starts the job's collector, and the others call it. One that cannot starts a collector for its own ranks,
//! so that its part is not lost, and goes on calling.

use std::cell::RefCell;
use std::process::ExitStatus;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use ncclscope_model::{CoverageGap, Snapshot};
use ncclscope_rendezvous::messages::{Member, Purpose};
use ncclscope_rendezvous::{Host, Meeting, Stream, Tasks};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::agent::{Silent, TaskAgent, converse, keep_reading};
use super::collector::{self, Config};
use super::{CALLS_WITHIN, LAST_CALL_WITHIN, files};
use crate::{say, single_thread_runtime};

/// A collector that keeps dying would only take memory from the job. After so many, one more writes the final report.
const MAX_COLLECTORS: usize = 3;
const CALLS_APART: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Once its command has ended: how long a task stays for task 0, or does if the job is being ended for a hang.
const RELEASED_WITHIN: [Duration; 2] = [Duration::from_secs(8), Duration::from_secs(30)];
/// And how long it stays for all, with a slow disk or a full pipe.
const FINISHES_WITHIN: Duration = Duration::from_secs(60);

/// If it is dropped, nothing more is written.
pub(super) struct Monitor {
    status: watch::Sender<Option<ExitStatus>>,
    thread: JoinHandle<()>,
}

impl Monitor {
    /// `status` is the sender of the agent's.
    pub(super) fn start(
        agent: TaskAgent,
        status: watch::Sender<Option<ExitStatus>>,
        config: Config,
        meeting: Option<Meeting>,
    ) -> Result<Self> {
        let runtime = single_thread_runtime()?;
        let thread = thread::Builder::new().name("monitor".into()).spawn(move || {
            let (mut status, agent) = (agent.status.clone(), RefCell::new(agent));
            let task = Task { agent: &agent, config };
            runtime.block_on(async {
                let too_long = async {
                    if status.wait_for(Option::is_some).await.is_ok() {
                        sleep(FINISHES_WITHIN).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = keep_reading(&agent) => {}
                    () = too_long => {}
                    () = task.run(meeting) => {}
                }
            });
            // A call may be stuck in a name server or a file system.
            runtime.shutdown_background();
            if status.borrow().is_some() {
                agent.into_inner().finish();
            }
        })?;
        Ok(Self { status, thread })
    }

    pub(super) fn finish(self, status: ExitStatus) {
        self.status.send_replace(Some(status));
        if self.thread.join().is_err() {
            say("profiling failed, so there is no final report; the command was not affected");
        }
    }

    /// For a command that could not be started.
    pub(super) fn abandon(self) {
        drop(self.status);
        let _ = self.thread.join();
    }
}

struct Task<'a> {
    agent: &'a RefCell<TaskAgent>,
    config: Config,
}

impl Task<'_> {
    async fn run(&self, meeting: Option<Meeting>) {
        match meeting {
            Some(meeting) if self.config.own.number > 0 => self.follow(&meeting).await,
            meeting => self.lead(meeting).await,
        }
        // One that was released early still has journals to read, and metrics.
        self.command_ends().await;
    }

    async fn command_ends(&self) {
        let mut status = self.agent.borrow().status.clone();
        let _ = status.wait_for(Option::is_some).await;
    }

    async fn lead(&self, meeting: Option<Meeting>) {
        let (config, node) = (self.config.clone(), self.config.own.node.clone());
        let files = Vec::from_iter([&config.report, &config.trace].into_iter().flatten().cloned());
        // Journals are read meanwhile.
        let opening = tokio::task::spawn_blocking(move || {
            files.iter().for_each(|file| files::spare_earlier(file, meeting.is_some()));
            meeting.map(|meeting| meeting.open(&node)).transpose()
        });
        let host = opening.await.unwrap_or_else(|error| Err(error.into()));
        if let Some(error) = host.as_ref().err().filter(|_| config.tasks.count() > 1) {
            say(format_args!("{error:#}, so the other tasks cannot reach this one. The job is not affected"));
        }
        self.collect(config, host.ok().flatten().as_ref()).await;
    }

    /// Keeps a collector of our own until it has finished. The port stays ours between two of them.
    async fn collect(&self, mut config: Config, host: Option<&Host>) {
        self.agent.borrow_mut().memory.snapshot = Some(Snapshot::default().into());
        for failures in 0..=MAX_COLLECTORS {
            if failures == MAX_COLLECTORS {
                self.command_ends().await;
            }
            if failures > 0 {
                config.report.iter().for_each(|file| files::keep(file, "earlier"));
            }
            let error = match collector::spawn(&config, host).await {
                Ok((mut child, stream)) => match converse(self.agent, stream).await {
                    Ok(()) => return,
                    // Any other has ended, and its number may be another's by now.
                    Err(error) if error.is::<Silent>() => child.kill().map_or_else(Into::into, |()| error),
                    Err(_) => anyhow!("it has died"),
                },
                Err(error) => error,
            };
            let sequel = match MAX_COLLECTORS - failures {
                0 => "there is no final report",
                1 => "there is no other until the command ends",
                _ => "another takes over",
            };
            say(format_args!("the collector has failed ({error:#}), and {sequel}. The job is not affected"));
            let message = format!(
                "The collector on {} failed, so what all nodes did around that time is not known, and the charts \
                 begin after it. Check that node for a lack of memory.",
                config.own.node
            );
            let gap = CoverageGap::new("collector_failed", message);
            config.gaps.retain(|it| it.reason != gap.reason);
            config.gaps.push(gap.clone());
            let latest = &mut self.agent.borrow_mut().memory.snapshot;
            config.earlier = latest.as_deref().cloned().unwrap_or_default();
            *latest = Some(Snapshot { gaps: vec![gap], ..config.earlier.clone() }.into());
        }
    }

    async fn follow(&self, meeting: &Meeting) {
        loop {
            let trouble = RefCell::new(anyhow!("it does not answer"));
            let stream = tokio::select! {
                stream = self.keep_calling(meeting, &trouble) => stream,
                () = self.go_on_alone(&trouble) => return,
            };
            if self.agent.borrow_mut().memory.snapshot.take().is_some() {
                say(format_args!("{} has now reached task 0", self.name()));
            }
            tokio::select! {
                outcome = converse(self.agent, stream) => if outcome.is_ok() { return },
                () = self.overstay() => {
                    if !self.agent.borrow().memory.has_told_all {
                        self.report_part(&anyhow!("it no longer asks")).await;
                    }
                    return;
                }
            }
        }
    }

    async fn keep_calling(&self, meeting: &Meeting, trouble: &RefCell<anyhow::Error>) -> Box<dyn Stream> {
        let (began, mut pause) = (Instant::now(), CALLS_APART[0]);
        loop {
            let missed = self.agent.borrow().memory.first_rank_at.map(|at| at.max(began).elapsed());
            let member = Member { missed: missed.unwrap_or_default(), ..self.config.own.clone() };
            match meeting.call(|_| Ok(Purpose::Run(member))).await {
                Ok(stream) => return stream,
                Err(error) => drop(trouble.replace(error)),
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(CALLS_APART[1]);
        }
    }

    /// Task 0 may be slow to start, but not once our ranks have made a communicator.
    async fn go_on_alone(&self, trouble: &RefCell<anyhow::Error>) {
        let (began, mut ended_at) = (Instant::now(), None);
        loop {
            let is_due = {
                let agent = self.agent.borrow();
                ended_at = ended_at.or(agent.status.borrow().map(|_| Instant::now()));
                let is_overdue = |since: Instant| since.max(began).elapsed() >= CALLS_WITHIN;
                (agent.has_running_ranks() && agent.memory.first_rank_at.is_some_and(is_overdue))
                    || ended_at.is_some_and(|at| at.elapsed() >= LAST_CALL_WITHIN || is_overdue(began))
            };
            if is_due {
                let why = anyhow!("{:#}", trouble.borrow());
                return self.report_part(&why).await;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn overstay(&self) {
        self.command_ends().await;
        let is_hung = self.agent.borrow().terminator.has_started();
        sleep(RELEASED_WITHIN[usize::from(is_hung)]).await;
    }

    async fn report_part(&self, why: &anyhow::Error) {
        let trouble = format!("{} cannot reach task 0: {why:#}", self.name());
        if self.agent.borrow().memory.first_rank_at.is_none() {
            return say(format_args!("{trouble}. It has seen no rank, so it has nothing to report"));
        }
        let own = &self.config.own;
        let [report, trace] = [&self.config.report, &self.config.trace]
            .map(|file| file.as_ref().map(|it| files::of_part(it, own)));
        let place = report.as_ref().map(|file| format!(", in {}", file.path().display())).unwrap_or_default();
        say(format_args!(
            "{trouble}. The job is not affected, and this task reports on its own ranks{place}"
        ));
        [&report, &trace].into_iter().flatten().for_each(|file| files::keep(file, "earlier"));
        let gaps =
            vec![CoverageGap::new("one_task_only", format!("This is only one task's part. {trouble}."))];
        // Thousands of tasks could each run the hook for one fault, and a part cannot tell that the whole job has hung.
        let config = Config {
            tasks: Tasks::one(),
            on_finding: None,
            end_hung_after: None,
            report,
            trace,
            gaps,
            ..self.config.clone()
        };
        self.collect(config, None).await;
    }

    fn name(&self) -> String {
        format!("Task {} on {}", self.config.own.number, self.config.own.node)
    }
}
