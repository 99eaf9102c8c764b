//! The collector of `run`: the operator's rounds, with tasks that call in, and all that is said of the whole job.

mod hook;
mod line;
mod members;
mod news;
mod offset;
mod process;
mod reporter;
pub(super) mod trace;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ncclscope_collector::{Checkpoint, CollectorContext, MonotonicClock, Rounds};
use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, NodeFacts, Notice, Settings};
use ncclscope_metrics::MAX_LINKS;
use ncclscope_model::evidence::PodEnding;
use ncclscope_model::words::{count, time};
use ncclscope_model::{CoverageGap, Finding, Snapshot};
use ncclscope_rendezvous::messages::{Event, Member, Order, Progress, Purpose};
use ncclscope_rendezvous::{Caller, Stream};
use ncclscope_report::{Job, Report};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use self::hook::Hook;
use self::line::{Incoming, Line};
use self::members::{LAST_ROUND_AFTER, Members, NODES_MISSING};
use self::news::News;
pub(crate) use self::process::serve;
pub(super) use self::process::{Config, spawn};
use self::reporter::Reporter;
pub(super) use self::reporter::{ProcessTree, identity};
use self::trace::Trace;
use super::{CALLS_WITHIN, HUNG};
use crate::say;

/// The last answers hold the trace.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(5);
const MAX_ROUND: Duration = Duration::from_secs(2);
const SUSPENDED_AFTER: Duration = Duration::from_secs(7);
/// In each round. The tasks of a large job take turns.
const PINGS_TAKE: Duration = Duration::from_millis(30);
const YEAR: Duration = Duration::from_secs(365 * 86_400);
const TASKS_HANG_UP_WITHIN: Duration = Duration::from_secs(1);
/// Once a task has left well, its silence must not cast doubt on the rest of the job.
const RETIRED_AFTER: Duration = Duration::from_secs(5);
/// Listing links takes time, so a job that has many has them listed less often, and its timeline is coarser.
const DETAILS_PER_LINK: Duration = Duration::from_micros(200);
const MAX_DETAILS_APART: Duration = Duration::from_secs(30);
/// A container's image may have to be unpacked first.
const RANKS_COME_WITHIN: Duration = Duration::from_secs(120);

struct Session {
    config: Config,
    clock: MonotonicClock,
    /// When the latest round began, and how long we had run by then.
    round_began: (Instant, Duration),
    rounds: Rounds<Line>,
    members: Members,
    lines: BTreeMap<u32, Line>,
    next_to_ping: u32,
    incoming: (UnboundedSender<Incoming>, UnboundedReceiver<Incoming>),
    latest: Snapshot,
    /// For the parent and for `watch`.
    states: watch::Sender<Arc<Snapshot>>,
    /// Whether the parent has answered since it was last sent a state. One that is stopped must not get a backlog.
    is_parent_heard: bool,
    news: News,
    has_named_missing: bool,
    has_advised: bool,
    is_ending_job: bool,
    /// Since when some finding has said that the job is stopped.
    stopped_since: Option<Duration>,
    hook: Option<Hook>,
    reporter: Option<Reporter>,
    trace: Trace,
}

fn identity_of(number: u32) -> AgentIdentity {
    AgentIdentity { id: number.to_string(), ..AgentIdentity::default() }
}

impl Session {
    fn start(config: Config, parent: Box<dyn Stream>, port: TcpListener) -> Result<Self> {
        let Config { slow_for, stall_after, ref earlier, .. } = config;
        let (clock, incoming) = (MonotonicClock::start(), unbounded_channel());
        let settings = Settings { slow_for, late_for: slow_for, stall_after, ..Settings::default() };
        let checkpoint = Checkpoint {
            findings: earlier.findings.clone(),
            baselines: earlier.details.baselines.clone(),
            goodput: earlier.goodput,
        };
        if let Some(secret) = config.secret.clone() {
            let calls = incoming.0.clone();
            let admit = move |caller| drop(calls.send(Incoming::Call(caller)));
            tokio::spawn(async move {
                if let Err(error) = ncclscope_rendezvous::accept(port, &secret, admit).await {
                    say(format_args!("cannot answer the other tasks: {error:#}"));
                }
            });
        }
        let mut news = News::default();
        news.lines(&earlier.findings);
        let mut session = Self {
            clock,
            round_began: (Instant::now(), Duration::ZERO),
            rounds: Rounds::new(
                CollectorContext::without_proofs(clock).into(),
                settings,
                checkpoint,
                usize::MAX,
            ),
            members: Members::new(config.tasks.clone(), &config.own),
            lines: BTreeMap::new(),
            next_to_ping: 0,
            incoming,
            latest: Snapshot::default(),
            states: watch::Sender::default(),
            is_parent_heard: false,
            news,
            has_named_missing: false,
            has_advised: false,
            is_ending_job: false,
            stopped_since: None,
            hook: config.on_finding.clone().map(|command| Hook::start(command, &earlier.findings)),
            reporter: config
                .report
                .clone()
                .map(|file| Reporter::start(file, config.job.clone()))
                .transpose()?,
            trace: Trace::default(),
            config,
        };
        session.connect(session.config.own.clone(), parent);
        Ok(session)
    }

    async fn run(mut self) {
        while self.parent().is_open() {
            let next = Instant::now() + COLLECT_EVERY;
            // Ctrl-Z stops our parent, and with no other task there is nothing to conclude until it runs again.
            self.round(if self.config.tasks.count() == 1 { next + YEAR } else { next }, false).await;
            if self.is_over() {
                if self.latest.ranks > 0 {
                    sleep(LAST_ROUND_AFTER).await;
                }
                self.round(Instant::now() + LAST_ANSWERS_WITHIN, true).await;
                return self.finish().await;
            }
            while let Ok(Some(incoming)) = timeout_at(next, self.incoming.1.recv()).await {
                self.take(incoming);
                if self.incoming.1.is_empty() && (self.is_over() || !self.parent().is_open()) {
                    break;
                }
            }
        }
        // The parent was killed, and the last draft must not go on saying that all is well. Any other parent has
        // found the job's collector, or has no command.
        if self.config.own.number == 0 && self.latest.ranks > 0 {
            self.round(Instant::now(), false).await;
            let report = report(&self.config, &self.members, &self.latest);
            let _ = self.reporter.map(|reporter| reporter.finish(report, None));
        }
    }

    /// It leaves out the time for which the whole job was suspended, in which nobody was silent or hung.
    fn now(&self) -> Duration {
        self.round_began.1 + self.round_began.0.elapsed().min(MAX_ROUND)
    }

    fn parent(&self) -> &Line {
        &self.lines[&self.config.own.number]
    }

    fn connect(&mut self, Member { number, node, topology, .. }: Member, stream: Box<dyn Stream>) {
        let (line, has_called) = (self.lines.entry(number).or_default(), number != self.config.own.number);
        line.connect((number, has_called), stream, self.clock, self.incoming.0.clone());
        if self.is_ending_job {
            line.order(Order::EndCommand);
        }
        self.rounds.add(identity_of(number), line.clone());
        self.rounds.describe_node(&node, NodeFacts { topology, ..NodeFacts::default() });
    }

    fn take(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Call(Caller { purpose: Purpose::Run(member), stream, .. }) => {
                match self.members.join(&member, self.now()) {
                    Ok(()) => self.connect(member, stream),
                    Err(why) => drop(tokio::spawn(line::refuse(stream, why))),
                }
            }
            Incoming::Call(Caller { purpose: Purpose::Watch, stream, .. }) => {
                tokio::spawn(line::show(stream, watched_as(&self.config.job), self.states.subscribe()));
            }
            Incoming::Call(Caller { purpose: Purpose::Probe(..), stream, .. }) => {
                tokio::spawn(line::refuse(stream, "task 0 runs a command, and not a probe".into()));
            }
            Incoming::Progress(number, progress) => self.hear(number, progress),
            Incoming::Closed(number) => {
                // It may have called again meanwhile.
                let is_open = self.lines[&number].is_open();
                self.members.all.entry(number).and_modify(|record| record.is_connected = is_open);
            }
        }
    }

    fn hear(&mut self, number: u32, mut progress: Progress) {
        let status = self.members.hear(number, &mut progress, self.now());
        self.is_parent_heard |= number == self.config.own.number;
        let ended = |ending| Notice::Ended(identity_of(number), ending);
        for event in progress.events {
            // A kill follows soon.
            if event == Event::Cancelled && !std::mem::replace(&mut self.members.is_cancelled, true) {
                self.reporter.iter_mut().for_each(Reporter::hurry);
            }
            self.rounds.absorb_notice(&match event {
                Event::Cancelled => ended(PodEnding::Cancelled),
                Event::OutOfMemory => ended(PodEnding::OutOfMemory),
                Event::Xid(gpu, code) => Notice::Xid(gpu, code),
            });
        }
        // A launcher's own status says little, since it also fails when it has ended its ranks on purpose.
        if let Some(signal) = status.and_then(|status| status.signal()) {
            self.rounds.absorb_notice(&ended(PodEnding::Failed(128 + signal)));
        }
        self.reporter
            .iter()
            .for_each(|reporter| reporter.note_task(&progress.gpus, progress.segment.as_ref()));
        progress.last.into_iter().for_each(|spans| self.trace.add(number, spans));
    }

    async fn round(&mut self, deadline: Instant, is_final: bool) {
        let now = self.now();
        let (before, _) = std::mem::replace(&mut self.round_began, (Instant::now(), now));
        for (number, record) in &self.members.all {
            self.lines[number].set_last(is_final || record.has_ended_for(now, LAST_ROUND_AFTER));
            if !record.is_connected && record.has_succeeded() && record.has_ended_for(now, RETIRED_AFTER) {
                self.rounds.retire(&identity_of(*number).id);
            }
        }
        self.ping().await;
        self.rounds.ask(None, deadline).await;
        // After a suspension the nodes resume one by one, and their first answers are to old questions.
        if before.elapsed() > SUSPENDED_AFTER {
            for _ in 0..2 {
                self.rounds.ask(None, Instant::now() + MAX_ROUND).await;
            }
            self.round_began.0 = Instant::now();
        }
        while let Ok(incoming) = self.incoming.1.try_recv() {
            self.take(incoming);
        }
        let links = if is_final { 0 } else { self.latest.details.links.listed.len() as u32 };
        let mut snapshot = self.rounds.conclude((DETAILS_PER_LINK * links).min(MAX_DETAILS_APART)).await;
        snapshot.ended_at = is_final.then(|| self.clock.now());
        self.add_gaps(&mut snapshot, is_final);
        let has_fresh_details = !Arc::ptr_eq(&snapshot.details, &self.latest.details);
        self.latest = snapshot;

        self.news.lines(&self.latest.findings).iter().for_each(say);
        self.hook.iter_mut().for_each(|hook| hook.tell(&self.latest.findings));
        if let Some(reporter) = &mut self.reporter {
            if has_fresh_details {
                reporter.note_round(self.members.totals(), &self.latest);
            }
            if !is_final {
                reporter.draft_if_due(&self.latest, || report(&self.config, &self.members, &self.latest));
            }
        }
        self.publish(has_fresh_details, is_final);
        if !is_final {
            self.end_if_hung();
        }
        self.release_those_that_may_go();
    }

    /// One task at a time, so that no ping waits behind another.
    async fn ping(&mut self) {
        let (began, first) = (Instant::now(), self.next_to_ping);
        for (number, line) in self.lines.range(first..).chain(self.lines.range(..first)) {
            if self.lines.len() == 1 || began.elapsed() > PINGS_TAKE {
                return;
            }
            line.ping().await;
            self.next_to_ping = number + 1;
        }
    }

    fn add_gaps(&mut self, snapshot: &mut Snapshot, is_final: bool) {
        let now = self.now();
        let gaps = self.members.gaps(now, is_final);
        let missing = gaps.iter().find(|gap| gap.reason == NODES_MISSING);
        // A rank cannot make a communicator before all of them have started.
        if self.members.has_had_ranks_for(now, CALLS_WITHIN) && !is_final {
            missing.filter(|_| !self.has_named_missing).into_iter().for_each(|gap| say(&gap.message));
            self.has_named_missing = missing.is_some();
        }
        if let Some(advice) = &self.config.container_advice
            && let Some(gap) = snapshot.gaps.iter_mut().find(|gap| gap.reason == CoverageGap::NO_RANKS)
        {
            gap.message += &format!(" {advice}");
            if now >= RANKS_COME_WITHIN && !std::mem::replace(&mut self.has_advised, true) {
                say(&gap.message);
            }
        }
        snapshot.gaps.splice(..0, self.config.gaps.iter().cloned().chain(gaps));
        snapshot.gaps.sort_by_key(|gap| gap.is_past);
    }

    fn publish(&mut self, has_fresh_details: bool, is_final: bool) {
        let mut state = self.latest.clone();
        if has_fresh_details {
            Arc::make_mut(&mut state.details).links.keep_slowest(MAX_LINKS);
        } else {
            state.details = self.states.borrow().details.clone();
        }
        let state = Arc::new(state);
        if std::mem::take(&mut self.is_parent_heard) || is_final {
            self.parent().order(Order::State(state.clone()));
        }
        self.states.send_replace(state);
    }

    /// Ranks that task 0's failure has left hanging are followed until `--end-hung-after` ends them.
    fn is_over(&self) -> bool {
        let may_end_them = self.config.end_hung_after.is_some() && !self.is_ending_job;
        self.members.is_over(self.now()) && !(may_end_them && self.members.are_left_hanging(self.now()))
    }

    /// A finding's own start may be that of an earlier episode, so the time counts from the last operation. Graphs
    /// finish unseen, so the finding must also have lasted.
    fn end_if_hung(&mut self) {
        let (now, is_stopped) =
            (self.now(), self.latest.open_findings().any(|finding| finding.kind.stops_job()));
        self.stopped_since = is_stopped.then(|| self.stopped_since.unwrap_or(now));
        let Some(since) = self.stopped_since else { return };
        let still = self.members.standstill(now).min(now - since + self.config.stall_after);
        if !self.is_ending_job && self.config.end_hung_after.is_some_and(|limit| still >= limit) {
            let still = time(still.as_secs() as f64);
            say(format_args!(
                "the job has hung for {still}, so --end-hung-after ends it, with status {HUNG}"
            ));
            self.is_ending_job = true;
            self.lines.values().for_each(|line| line.order(Order::EndCommand));
        }
    }

    /// A job that we end has all its tasks held, until the report is written and `--on-finding` has run.
    fn release_those_that_may_go(&self) {
        let (now, own) = (self.now(), self.config.own.number);
        let going = self.members.all.iter().filter(|(number, it)| **number != own && it.may_go(now));
        going
            .filter(|_| !self.is_ending_job)
            .for_each(|(number, _)| self.lines[number].order(Order::Release));
    }

    async fn finish(mut self) {
        summarize(&Report::of(&self.latest));
        let report = report(&self.config, &self.members, &self.latest);
        let reported = self.reporter.take().map(|reporter| reporter.finish(report, self.members.status()));
        let trace = || self.trace.to_json(&self.latest.findings, self.clock.now());
        let traced = self.config.trace.as_ref().map(|file| file.write_text(&trace()));
        [reported, traced]
            .into_iter()
            .flatten()
            .filter_map(Result::err)
            .for_each(|it| say(format_args!("{it:#}")));
        if let Some(hook) = self.hook.take() {
            hook.finish().await;
        }
        // The others find us gone, and go on alone.
        self.lines
            .retain(|number, _| !(self.members.has_ended_well() && self.members.all[number].is_working()));
        self.lines.values().for_each(|line| line.order(Order::Release));
        let deadline = Instant::now() + TASKS_HANG_UP_WITHIN;
        while self.lines.values().any(Line::is_open)
            && timeout_at(deadline, self.incoming.1.recv()).await.is_ok()
        {}
    }
}

/// All of a report but what takes a timeline.
fn report(config: &Config, members: &Members, snapshot: &Snapshot) -> Report {
    let mut report = Report { operations: members.operations(), ..Report::of(snapshot) };
    if config.tasks.count() > 1 {
        let node = &config.own.node;
        report
            .notes
            .push(format!("The charts of GPUs, CPUs, memory and interfaces are of task 0, on {node}."));
    }
    report
}

fn watched_as(job: &Job) -> String {
    let ids = job.ids.iter().filter(|id| id.name.starts_with("Slurm")).map(|id| &*id.value);
    format!("{} {}", Vec::from_iter(ids).join("."), job.name).trim().into()
}

fn summarize(report: &Report) {
    let timed = report.links.iter().filter(|link| link.bits_per_second.is_some()).count();
    say(format_args!(
        "{}: {} on {}, {} timed, {}",
        report.health(),
        count(report.ranks, "rank"),
        count(report.nodes, "node"),
        count(timed, "link"),
        count(report.findings.len(), "finding")
    ));
    if let Some(worst) = Finding::worst(&report.findings) {
        say(format_args!("the worst is {}. {}", worst.headline(), report.cost_of(worst)));
    }
    report.notes.iter().for_each(say);
}
