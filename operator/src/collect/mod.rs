//! Follows each running job in a task of its own, which asks the job's agents and feeds its diagnosis.

mod claims;
mod exchange;
mod rounds;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_model::{Finding, Link};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

pub(crate) use claims::Claims;

use crate::profile::{Detection, Phase, Run};
use crate::survey::{Job, Survey};
use crate::task::Task;

/// The time of day, by a clock that never steps: diagnosis measures agents' clocks against it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    started_at: Timestamp,
    started: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { started_at: Timestamp::now(), started: Instant::now() }
    }

    pub(crate) fn now(self) -> Timestamp {
        self.started_at + self.started.elapsed()
    }
}

/// What a job's diagnosis last concluded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlook {
    /// When this diagnosis began.
    pub began_at: Timestamp,
    pub ranks: usize,
    pub nodes: usize,
    pub findings: Vec<Finding>,
    pub links: Vec<Link>,
    /// By pod UID. A pod that has only just been tried has none.
    pub contacts: BTreeMap<String, Contact>,
}

pub(crate) type Outlooks = BTreeMap<Run, Arc<Outlook>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contact {
    Reporting,
    /// The agent answers, but has seen no process load the plugin.
    Idle,
    Unreachable,
}

impl Outlook {
    pub(crate) fn has_data(&self) -> bool {
        self.contacts.values().any(|contact| *contact == Contact::Reporting)
    }
}

/// What a job's task is to do.
#[derive(Clone, Debug, Default, PartialEq)]
struct Assignment {
    detection: Detection,
    /// By pod UID.
    agents: BTreeMap<String, Agent>,
    /// Draw the last conclusions, and end.
    is_over: bool,
}

/// Who an agent is, according to the API server and never to itself.
#[derive(Clone, Debug, PartialEq)]
struct Agent {
    pod: String,
    node: Option<String>,
    address: SocketAddr,
}

impl Assignment {
    fn of(job: &Job<'_>) -> Self {
        let agents = job.pods().filter_map(|pod| {
            let agent = Agent {
                pod: pod.name().into(),
                node: pod.spec.node_name.clone(),
                address: pod.agent_address()?,
            };
            Some((pod.uid().into(), agent))
        });
        Self {
            detection: job.policy.spec.detection,
            agents: agents.collect(),
            is_over: job.phase() == Phase::Finished,
        }
    }
}

/// One namespace's tasks.
pub(crate) struct Collectors {
    namespace: String,
    clock: Clock,
    claims: Claims,
    running: BTreeMap<Run, Collector>,
}

struct Collector {
    assignment: watch::Sender<Assignment>,
    outlook: watch::Receiver<Option<Arc<Outlook>>>,
    task: Task,
}

impl Collectors {
    pub(crate) fn new(namespace: &str, clock: Clock, claims: Claims) -> Self {
        Self { namespace: namespace.into(), clock, claims, running: BTreeMap::new() }
    }

    /// Starts, updates and ends tasks to match the survey, and returns what each last concluded. A task's
    /// final outlook is returned before the task is forgotten.
    pub(crate) fn follow(&mut self, survey: &Survey<'_>) -> Outlooks {
        for (run, job) in &survey.jobs {
            let assignment = Assignment::of(job);
            if let Some(collector) = self.running.get(run) {
                collector.assignment.send_replace(assignment);
            } else if !assignment.agents.is_empty() {
                self.running.insert(run.clone(), self.start(run, assignment));
            }
        }
        let mut outlooks = Outlooks::new();
        self.running.retain(|run, collector| {
            if !survey.jobs.contains_key(run) {
                collector.assignment.send_modify(|assignment| {
                    assignment.agents.clear();
                    assignment.is_over = true;
                });
            }
            let has_ended = collector.task.has_ended();
            outlooks.extend(collector.outlook.borrow().clone().map(|outlook| (run.clone(), outlook)));
            !has_ended
        });
        outlooks
    }

    fn start(&self, run: &Run, assignment: Assignment) -> Collector {
        let (assignment, assigned) = watch::channel(assignment);
        let (publish, outlook) = watch::channel(None);
        let span = tracing::info_span!("job", namespace = self.namespace, kind = run.kind, name = run.name);
        let task =
            Task::spawn(rounds::run(self.clock, self.claims.clone(), assigned, publish).instrument(span));
        Collector { assignment, outlook, task }
    }
}
