//! Keeps a collector for each running job of a namespace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use ncclscope_collector::{
    AgentTarget, Assignment, Checkpoint, CollectorContext, FabricAdvice, JobState, collect,
};
use ncclscope_diagnosis::Settings;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use crate::allowed_networks::AllowedNetworks;
use crate::context::Context;
use crate::fabric::FabricSnapshot;
use crate::job_index::{Job, JobIndex};
use crate::job_records::{JobRecords, JobStates};
use crate::keys::Keyring;
use crate::nodes::Nodes;
use crate::pod::Pod;
use crate::profile::{FIGURES_EVERY, Mode, Phase, Run, Spec};
use crate::task::{Task, spawn};

/// A crash ends its job, and so would otherwise be gone before Prometheus came.
const CRASH_IS_EXPORTED_FOR: Duration = Duration::from_secs(120);

pub(crate) struct Collectors {
    namespace: String,
    context: Arc<CollectorContext>,
    allowed_networks: AllowedNetworks,
    running: BTreeMap<Run, Collector>,
    /// With when each one's collector ended.
    crashed: BTreeMap<Run, (Instant, Arc<JobState>)>,
}

struct Collector {
    assignment: watch::Sender<Assignment>,
    job_state: watch::Receiver<Option<Arc<JobState>>>,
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
    pub(crate) fn new(context: &Context, keys: Keyring, namespace: &str) -> Self {
        let prove = move |pod_uid: &str, challenge: &str| {
            let keys = keys.borrow().clone().context("the operator's Secret has not been read")?;
            keys.prove(pod_uid, challenge)
        };
        Self {
            namespace: namespace.into(),
            context: CollectorContext::new(context.clock, prove).into(),
            allowed_networks: AllowedNetworks::of(&context.config),
            running: BTreeMap::new(),
            crashed: BTreeMap::new(),
        }
    }

    /// Starts, updates and ends tasks to match the job index, and returns what each last concluded. A task's
    /// final state is returned before the task is forgotten.
    pub(crate) fn follow(
        &mut self,
        job_index: &JobIndex,
        nodes: &Nodes,
        fabric: &FabricSnapshot,
        records: &JobRecords,
    ) -> JobStates {
        for (run, job) in &job_index.jobs {
            let assignment =
                assignment(job, nodes, fabric.advice(&self.namespace, run), &self.allowed_networks);
            if let Some(collector) = self.running.get(run) {
                collector.assign(assignment);
            } else if !assignment.agents.is_empty() {
                self.running.insert(run.clone(), self.start(run, assignment, records.checkpoint(run)));
            }
        }
        let mut job_states = JobStates::new();
        self.running.retain(|run, collector| {
            if !job_index.jobs.contains_key(run) {
                let last = collector.assignment.borrow().clone();
                collector.assign(Assignment { agents: BTreeMap::new(), is_over: true, ..last });
            }
            let has_ended = collector.task.is_finished();
            job_states.extend(collector.job_state.borrow().clone().map(|job_state| (run.clone(), job_state)));
            if let Some(last) = job_states.get(run).filter(|it| has_ended && it.has_crashed()) {
                self.crashed.insert(run.clone(), (Instant::now(), last.clone()));
            }
            !has_ended
        });
        self.crashed
            .retain(|run, (at, _)| at.elapsed() < CRASH_IS_EXPORTED_FOR && !self.running.contains_key(run));
        job_states
    }

    /// The last states of the jobs that a crash has lately ended.
    pub(crate) fn crashed(&self) -> JobStates {
        self.crashed.iter().map(|(run, (_, state))| (run.clone(), state.clone())).collect()
    }

    /// Whether each task has concluded at least once.
    pub(crate) fn have_all_reported(&self) -> bool {
        self.running.values().all(|collector| collector.job_state.borrow().is_some())
    }

    fn start(&self, run: &Run, assignment: Assignment, checkpoint: Checkpoint) -> Collector {
        let (assignment, assigned) = watch::channel(assignment);
        let (publish, job_state) = watch::channel(None);
        let span = tracing::info_span!("job", namespace = self.namespace, kind = run.kind, name = run.name);
        let task = spawn(collect(self.context.clone(), checkpoint, assigned, publish).instrument(span));
        Collector { assignment, job_state, task }
    }
}

fn assignment(
    job: &Job<'_>,
    nodes: &Nodes,
    fabric: FabricAdvice,
    allowed_networks: &AllowedNetworks,
) -> Assignment {
    let Spec { detection, prometheus, .. } = job.policy.spec;
    let agents = job.pods().filter_map(|pod| {
        let (address, node) = (allowed_networks.agent_of(pod)?, pod.spec.node_name.clone()?);
        let node_facts = nodes.facts(&node, &detection.links.expected);
        Some((pod.uid().into(), AgentTarget { pod: Some(pod.name().into()), node, node_facts, address }))
    });
    let scraped_every = if prometheus.enabled { prometheus.interval.duration() } else { Duration::MAX };
    let runs_to_completion = job.pods().all(Pod::runs_to_completion);
    Assignment {
        settings: Settings { runs_to_completion, ..detection.settings() },
        // As often as anyone looks: the status, or Prometheus.
        details_every: scraped_every.min(FIGURES_EVERY),
        agents: agents.collect(),
        endings: job.pods().filter_map(|pod| Some((pod.uid().into(), pod.ending()?))).collect(),
        fabric,
        is_off: job.policy.mode() == Mode::Off,
        is_over: job.phase() == Phase::Finished,
    }
}
