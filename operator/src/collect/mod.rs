//! Follows each running job in a task of its own, which asks the job's agents and feeds its diagnosis.

mod assignment;
mod claims;
mod exchange;
mod outlook;
mod rounds;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tracing::Instrument;

pub(crate) use claims::Claims;
pub(crate) use outlook::{Contact, Figures, Outlook, Outlooks};

use self::assignment::Assignment;
use crate::clock::Clock;
use crate::nodes::Nodes;
use crate::profile::Run;
use crate::survey::Survey;
use crate::task::Task;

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
    pub(crate) fn follow(&mut self, survey: &Survey<'_>, nodes: &Nodes) -> Outlooks {
        for (run, job) in &survey.jobs {
            let assignment = Assignment::of(job, nodes);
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
