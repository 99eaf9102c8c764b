//! Takes any job's records through real agents and the real diagnosis, on a virtual clock.

mod pod;
mod troubles;

use std::collections::BTreeMap;
use std::time::Duration;

use cpu_time::ThreadTime;
use jiff::{SignedDuration, Timestamp};
use ncclscope_agent::{READ_EVERY, Scan};
use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, Diagnosis, Settings};
use ncclscope_journal::{ConnectionState, Process, Record, Vitals};
use ncclscope_model::Finding;
use ncclscope_protocol::Reply;
use ncclscope_protocol::Totals;

use self::pod::Pod;
pub use self::troubles::Troubles;
use crate::dice::Dice;
use crate::{MICROSECOND, MILLISECOND, Nanos, nanos};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A source of timed records. All its times are on one true clock that starts at 0.
pub trait Job {
    /// Each has an agent.
    fn pods(&self) -> Vec<AgentIdentity>;
    /// Adds all that happened since the last call, up to `time`.
    fn run_until(&mut self, time: Nanos, entries: &mut Vec<Entry>);
    /// A process's table of connections, as it is now.
    fn connections(&mut self, pod: usize, process: usize) -> Vec<ConnectionState>;
    /// What a process says of itself.
    fn vitals(&self, _pod: usize, _process: usize) -> Vitals {
        Vitals::default()
    }
    /// Lets a pod's agent read its node's sysfs.
    fn scan(&self, _pod: usize, _scan: &mut Scan) {}
}

/// Something that an agent finds on reading a journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// An index into [`Job::pods`].
    pub pod: usize,
    /// A small number, unique within the pod.
    pub process: usize,
    /// What happened.
    pub event: Event,
}

/// What a process did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Event {
    Started(Process),
    Wrote(Record),
    Exited,
}

/// What the product has cost so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// CPU time, with encoding and decoding.
    pub collector: Duration,
    /// CPU time of all agents together, without the reading of files.
    pub agents: Duration,
    /// The size of all replies.
    pub reply_bytes: u64,
}

/// A job, its agents and its collector.
pub struct Collector<J> {
    /// What is watched.
    pub job: J,
    /// What watches it.
    pub diagnosis: Diagnosis,
    /// Counted only once this is set, since reading the CPU's clock is slow.
    pub costs: Option<Costs>,
    pods: Vec<Pod>,
    troubles: Troubles,
    dice: Dice,
    now: Nanos,
    entries: Vec<Entry>,
    in_the_post: Vec<PendingReply>,
    seen: BTreeMap<String, Finding>,
}

#[derive(Clone)]
struct PendingReply {
    pod: usize,
    asked_at: Nanos,
    comes_at: Nanos,
    body: Vec<u8>,
}

/// The collector's name for a time on the true clock.
pub fn timestamp(time: Nanos) -> Timestamp {
    START + SignedDuration::from_nanos(time)
}

/// The reverse of [`timestamp`].
pub fn true_time(timestamp: Timestamp) -> Nanos {
    timestamp.duration_since(START).as_nanos() as Nanos
}

impl<J: Job> Collector<J> {
    /// `seed` decides round trips, and whom the troubles befall.
    pub fn new(job: J, settings: Settings, troubles: Troubles, seed: u64) -> Self {
        let mut dice = Dice::new(seed, "collector");
        let sources = job.pods();
        let (stepped, restarted) = (dice.below(sources.len()), dice.below(sources.len()));
        let pod = |(index, source)| {
            let restarts_at = troubles.agent_restarts_at.filter(|_| index == restarted);
            Pod::new(index, source, troubles.clock(index == stepped, &mut dice), restarts_at)
        };
        Self {
            pods: sources.into_iter().enumerate().map(pod).collect(),
            diagnosis: Diagnosis::new(settings),
            costs: None,
            now: 0,
            entries: Vec::new(),
            in_the_post: Vec::new(),
            seen: BTreeMap::new(),
            job,
            troubles,
            dice,
        }
    }

    /// The true time.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Every finding that was ever shown, as it last stood, the earliest first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.seen.values().cloned().collect();
        findings.sort_by_key(|finding| finding.detected_at);
        findings
    }

    /// What each agent has counted.
    pub fn totals(&self) -> Vec<Totals> {
        self.pods.iter().map(|pod| pod.agent.totals()).collect()
    }

    /// The most series that any agent has now.
    pub fn max_series(&self) -> usize {
        let pages = self.pods.iter().map(|pod| pod.agent.page(&Default::default()).to_string());
        pages.map(|page| page.lines().filter(|line| !line.starts_with('#')).count()).max().unwrap_or(0)
    }

    /// Drops the agents, so that a benchmark can see what memory they held.
    pub fn stop_agents(&mut self) {
        self.pods = Vec::new();
    }

    /// Makes rounds until this time has come.
    pub fn run_until(&mut self, time: Nanos) {
        while self.now < time {
            self.round();
        }
    }

    /// Lets the job run until the next round is due, and makes it.
    pub fn round(&mut self) {
        let due = self.now + nanos(COLLECT_EVERY);
        while self.now < due {
            self.now = due.min(self.now + nanos(READ_EVERY));
            self.job.run_until(self.now, &mut self.entries);
            self.metered(|costs| &mut costs.agents, Self::read);
        }
        let requests = self.metered(|costs| &mut costs.collector, Self::ask);
        self.metered(|costs| &mut costs.agents, |this| this.answer(&requests));
        self.metered(|costs| &mut costs.collector, Self::conclude);
    }

    fn read(&mut self) {
        self.pods.iter_mut().for_each(|pod| pod.advance(self.now, &mut self.job));
        for Entry { pod, process, event } in self.entries.drain(..) {
            self.pods[pod].take(process, event, &mut self.job);
        }
    }

    fn ask(&mut self) -> Vec<Vec<u8>> {
        self.pods.iter().map(|pod| self.diagnosis.request(&pod.source).encode()).collect()
    }

    /// Every agent answers at the same true instant. The ways there and back differ.
    fn answer(&mut self, requests: &[Vec<u8>]) {
        for (pod, request) in requests.iter().enumerate() {
            let Some(body) = self.pods[pod].answer(request, self.now, &mut self.job) else { continue };
            self.costs.iter_mut().for_each(|costs| costs.reply_bytes += body.len() as u64);
            let (asked_at, comes_at) = (self.now - self.one_way(), self.now + self.one_way());
            for delay in self.troubles.deliveries(&mut self.dice) {
                self.in_the_post.push(PendingReply {
                    pod,
                    asked_at,
                    comes_at: comes_at + delay,
                    body: body.clone(),
                });
            }
        }
    }

    fn one_way(&mut self) -> Nanos {
        let queueing = if self.dice.chance(0.05) { 2 * MILLISECOND } else { 80 * MICROSECOND };
        60 * MICROSECOND + self.dice.wait(queueing)
    }

    fn conclude(&mut self) {
        let (mut concluded_at, deadline) = (self.now, self.now + nanos(READ_EVERY));
        self.in_the_post.sort_by_key(|letter| letter.comes_at);
        for letter in self.in_the_post.extract_if(.., |letter| letter.comes_at <= deadline) {
            let reply = Reply::decode(&letter.body).expect("a collector takes what an agent sends");
            let source = &self.pods[letter.pod].source;
            self.diagnosis.absorb(source, timestamp(letter.asked_at), timestamp(letter.comes_at), reply);
            concluded_at = concluded_at.max(letter.comes_at);
        }
        self.diagnosis.conclude(timestamp(concluded_at));
        self.seen.extend(self.diagnosis.findings().into_iter().map(|finding| (finding.id.clone(), finding)));
    }

    fn metered<T>(
        &mut self,
        account: fn(&mut Costs) -> &mut Duration,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let began = self.costs.map(|_| ThreadTime::now());
        let outcome = work(self);
        if let Some((costs, began)) = self.costs.as_mut().zip(began) {
            *account(costs) += began.elapsed();
        }
        outcome
    }
}
