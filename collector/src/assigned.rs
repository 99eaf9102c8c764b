//! Follows a job whose agents listen at addresses that the caller assigns.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, NodeFacts, Notice};
use ncclscope_metrics::{MAX_LINKS, Messages};
use ncclscope_model::Finding;
use ncclscope_model::evidence::PodEnding;
use rustc_hash::FxBuildHasher;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::connection::AgentConnection;
use crate::rounds::Rounds;
use crate::{Assignment, Checkpoint, CollectorContext, JobState};

/// Rounds. Evidence for the view of the fabric takes a pass over all links.
const FABRIC_EVERY: usize = 4;

/// Publishes the job's state after each round, until its assignment says that it is over.
pub async fn collect(
    context: Arc<CollectorContext>,
    checkpoint: Checkpoint,
    mut assigned: watch::Receiver<Assignment>,
    publish: watch::Sender<Option<Arc<JobState>>>,
) {
    let mut assignment = assigned.borrow_and_update().clone();
    let mut rounds = Rounds::new(context.clone(), assignment.settings.clone(), checkpoint, MAX_LINKS);
    let (mut told, mut messages) = (BTreeMap::new(), Messages::default());
    // A new leader starts all jobs at one instant. Their later rounds are spread out.
    let seed = assignment.agents.keys().next().map_or(0, |id| FxBuildHasher.hash_one(id));
    let mut next = Instant::now() + COLLECT_EVERY + COLLECT_EVERY.mul_f64((seed % 100) as f64 / 100.0);
    let mut fabric = Arc::default();
    for turn in (0..FABRIC_EVERY).cycle() {
        assign(&mut rounds, &mut told, &assignment);
        rounds.ask(Some(assignment.is_off), next).await;
        let snapshot = rounds.conclude(assignment.details_every).await;
        messages.update(context.clock.now(), &snapshot.findings);
        // A job that has ended leaves what it last saw while it ran.
        if turn == 0 && !assignment.agents.is_empty() {
            fabric = Arc::new(rounds.fabric_evidence(&assignment.fabric.suspects).await);
        }
        let state = JobState {
            snapshot,
            messages: messages.clone(),
            agents: rounds.states(),
            fabric: fabric.clone(),
        };
        log_news(publish.borrow().as_deref(), &state);
        publish.send_replace(Some(Arc::new(state)));
        if assignment.is_over && told.is_empty() {
            return;
        }
        sleep_until(next).await;
        next = Instant::now() + COLLECT_EVERY;
        if assigned.has_changed().unwrap_or(false) {
            assignment = assigned.borrow_and_update().clone();
        }
    }
}

/// The log has every finding, where a status and its Events are capped.
fn log_news(before: Option<&JobState>, now: &JobState) {
    for finding in &now.snapshot.findings {
        let earlier =
            before.and_then(|before| before.snapshot.findings.iter().find(|old| old.id == finding.id));
        let (id, kind) = (&finding.id, finding.kind);
        match (earlier.is_some_and(Finding::is_open), finding.is_open()) {
            (false, true) => tracing::info!(id, %kind, finding = finding.text(), "a finding is open"),
            (true, false) => tracing::info!(id, %kind, "a finding has closed"),
            _ => {}
        }
    }
}

/// What diagnosis was last told of an agent.
struct Told {
    identity: AgentIdentity,
    node_facts: Option<NodeFacts>,
    ending: Option<(u32, PodEnding)>,
}

fn assign(rounds: &mut Rounds<AgentConnection>, told: &mut BTreeMap<String, Told>, assignment: &Assignment) {
    rounds.configure(assignment.settings.clone());
    rounds.absorb_notice(&Notice::Verdicts(assignment.fabric.verdicts.clone()));
    for (id, ending) in &assignment.endings {
        if let Some(told) = told.get_mut(id).filter(|told| told.ending.as_ref() != Some(ending)) {
            told.ending = Some(ending.clone());
            rounds.absorb_notice(&Notice::Ended(told.identity.clone(), ending.1.clone()));
        }
    }
    told.retain(|id, _| assignment.agents.contains_key(id) || !rounds.retire(id));
    for (id, agent) in &assignment.agents {
        let told = told.entry(id.clone()).or_insert_with(|| {
            let identity =
                AgentIdentity { id: id.clone(), pod: agent.pod.clone(), node: Some(agent.node.clone()) };
            rounds.add(identity.clone(), AgentConnection::to(id, agent.address));
            Told { identity, node_facts: None, ending: None }
        });
        if told.node_facts.as_ref() != Some(&agent.node_facts) {
            told.node_facts = Some(agent.node_facts.clone());
            rounds.describe_node(&agent.node, agent.node_facts.clone());
        }
        // A pod whose sandbox is made again gets a new address.
        if let Some(connection) = rounds.connection(id).filter(|it| it.address != agent.address) {
            *connection = AgentConnection::to(id, agent.address);
        }
    }
}
