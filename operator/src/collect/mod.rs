//! Follows each running job in a task of its own, which asks the job's agents and feeds its diagnosis.

mod assignment;
mod claims;
mod exchange;
mod outlook;
mod rounds;
mod share;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use tracing::Instrument;

pub(crate) use claims::Claims;
pub(crate) use outlook::{Contact, Figures, Legacy, Outlook, Outlooks};

use self::assignment::Assignment;
use self::share::Share;
use crate::clock::Clock;
use crate::keys::Keyring;
use crate::ledger::Ledger;
use crate::nodes::Nodes;
use crate::profile::Run;
use crate::reach::Reach;
use crate::survey::Survey;
use crate::task::Task;

/// One namespace's tasks.
pub(crate) struct Collectors {
    namespace: String,
    means: Arc<Means>,
    reach: Reach,
    running: BTreeMap<Run, Collector>,
}

/// What one namespace's tasks work with.
pub(crate) struct Means {
    clock: Clock,
    claims: Claims,
    keys: Keyring,
    share: Share,
}

impl Means {
    pub(crate) fn new(clock: Clock, claims: Claims, keys: Keyring) -> Self {
        Self { clock, claims, keys, share: Share::default() }
    }
}

struct Collector {
    assignment: watch::Sender<Assignment>,
    outlook: watch::Receiver<Option<Arc<Outlook>>>,
    task: Task,
}

impl Collector {
    fn assign(&self, assignment: Assignment) {
        if *self.assignment.borrow() != assignment {
            self.assignment.send_replace(assignment);
        }
    }
}

impl Collectors {
    pub(crate) fn new(namespace: &str, means: Means, reach: Reach) -> Self {
        Self { namespace: namespace.into(), means: means.into(), reach, running: BTreeMap::new() }
    }

    /// Starts, updates and ends tasks to match the survey, and returns what each last concluded. A task's
    /// final outlook is returned before the task is forgotten.
    pub(crate) fn follow(&mut self, survey: &Survey<'_>, nodes: &Nodes, ledger: &Ledger) -> Outlooks {
        for (run, job) in &survey.jobs {
            let assignment = Assignment::of(job, nodes, &self.reach);
            if let Some(collector) = self.running.get(run) {
                collector.assign(assignment);
            } else if !assignment.agents.is_empty() {
                self.running.insert(run.clone(), self.start(run, assignment, ledger.legacy(run)));
            }
        }
        let mut outlooks = Outlooks::new();
        self.running.retain(|run, collector| {
            if !survey.jobs.contains_key(run) {
                let last = collector.assignment.borrow().clone();
                collector.assign(Assignment { agents: BTreeMap::new(), is_over: true, ..last });
            }
            let has_ended = collector.task.has_ended();
            outlooks.extend(collector.outlook.borrow().clone().map(|outlook| (run.clone(), outlook)));
            !has_ended
        });
        outlooks
    }

    /// Whether each task has concluded at least once.
    pub(crate) fn have_all_reported(&self) -> bool {
        self.running.values().all(|collector| collector.outlook.borrow().is_some())
    }

    fn start(&self, run: &Run, assignment: Assignment, legacy: Legacy) -> Collector {
        let (assignment, assigned) = watch::channel(assignment);
        let (publish, outlook) = watch::channel(None);
        let span = tracing::info_span!("job", namespace = self.namespace, kind = run.kind, name = run.name);
        let task = Task::spawn(rounds::run(self.means.clone(), legacy, assigned, publish).instrument(span));
        Collector { assignment, outlook, task }
    }
}
