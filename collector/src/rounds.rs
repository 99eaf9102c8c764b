//! One job's rounds: ask every agent, take in the answers, conclude. A round waits for no agent: one that
//! is slow is heard in a later round, and is not asked again until then.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, Diagnosis, NodeFacts, Notice, Settings};
use ncclscope_metrics::{MAX_LINKS, Messages};
use ncclscope_model::evidence::PodEnding;
use ncclscope_model::{Details, Finding, Goodput};
use ncclscope_protocol::{Reply, Request};
use rustc_hash::FxBuildHasher;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::connection::{AgentConnection, Answer, Dropped, Outdated};
use crate::{AgentState, Assignment, COUNTERS, Checkpoint, CollectorContext, JobState};

/// Keeps a large job's requests from all queueing at once, which would blur what they tell of clocks.
const MAX_EXCHANGES: usize = 64;
/// An agent is away for a moment when it starts, and ends a moment before its pod is seen to.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(5);
/// A job whose last conclusion took longer, or that has more ranks, has its next made on a thread of its own.
const SHORT_WORK: Duration = Duration::from_millis(1);
const FEW_RANKS: usize = 128;

/// Publishes the job's state after each round, until its assignment says that it is over.
pub async fn collect(
    context: Arc<CollectorContext>,
    checkpoint: Checkpoint,
    mut assigned: watch::Receiver<Assignment>,
    publish: watch::Sender<Option<Arc<JobState>>>,
) {
    let mut assignment = assigned.borrow_and_update().clone();
    let mut rounds = Rounds::new(context.clone(), assignment.settings.clone(), checkpoint);
    // A new leader starts all jobs at one instant. Their later rounds are spread out.
    let seed = assignment.agents.keys().next().map_or(0, |id| FxBuildHasher.hash_one(id));
    let mut next = Instant::now() + COLLECT_EVERY + COLLECT_EVERY.mul_f64((seed % 100) as f64 / 100.0);
    loop {
        rounds.assign(&assignment);
        rounds.ask(assignment.is_off);
        while let Ok(Some(exchange)) = timeout_at(next, rounds.exchanges.join_next()).await {
            let (connection, answer) = exchange.expect("an exchange does not panic");
            let is_long = answer.as_ref().is_ok_and(|answer| answer.room.is_some());
            context.limits.diagnose(is_long, || rounds.hear(connection, answer)).await;
        }
        let state =
            context.limits.diagnose(rounds.is_long, || rounds.conclude(assignment.details_every)).await;
        log_news(publish.borrow().as_deref(), &state);
        publish.send_replace(Some(Arc::new(state)));
        if assignment.is_over && rounds.peers.is_empty() {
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

struct Rounds {
    context: Arc<CollectorContext>,
    diagnosis: Diagnosis,
    earlier_goodput: Goodput,
    /// Whether the next conclusion is likely to take long.
    is_long: bool,
    /// By id.
    peers: BTreeMap<String, Peer>,
    exchanges: JoinSet<(AgentConnection, anyhow::Result<Answer>)>,
    turns: Arc<Semaphore>,
    messages: Messages,
    details: Arc<Details>,
    /// When they were made, and how many ranks and open findings there were.
    detailed: (Instant, (usize, usize)),
}

struct Peer {
    identity: AgentIdentity,
    /// What diagnosis was last told of its node.
    node_facts: Option<NodeFacts>,
    /// And of its end.
    ending: Option<(u32, PodEnding)>,
    /// `None` while an exchange has it.
    connection: Option<AgentConnection>,
    /// When it was last heard, or else first known.
    heard: Instant,
    state: Option<AgentState>,
}

impl Rounds {
    fn new(
        context: Arc<CollectorContext>,
        settings: Settings,
        Checkpoint { findings, baselines, goodput }: Checkpoint,
    ) -> Self {
        Self {
            context,
            diagnosis: Diagnosis::resume(settings, findings, baselines),
            earlier_goodput: goodput,
            is_long: false,
            peers: BTreeMap::new(),
            exchanges: JoinSet::new(),
            turns: Arc::new(Semaphore::new(MAX_EXCHANGES)),
            messages: Messages::default(),
            details: Arc::default(),
            detailed: (Instant::now(), (0, 0)),
        }
    }

    fn assign(&mut self, assignment: &Assignment) {
        self.diagnosis.configure(assignment.settings.clone());
        for (id, ending) in &assignment.endings {
            if let Some(peer) = self.peers.get_mut(id).filter(|peer| peer.ending.as_ref() != Some(ending)) {
                peer.ending = Some(ending.clone());
                self.diagnosis.absorb_notice(&Notice::Ended(peer.identity.clone(), ending.1.clone()));
            }
        }
        // An answer that is on its way holds the pod's last seconds, so it is waited for.
        let is_gone =
            |id: &String, peer: &mut Peer| peer.connection.is_some() && !assignment.agents.contains_key(id);
        for (_, peer) in self.peers.extract_if(.., is_gone) {
            self.diagnosis.retire(&peer.identity);
        }
        for (id, agent) in &assignment.agents {
            let peer = self.peers.entry(id.clone()).or_insert_with(|| Peer {
                identity: AgentIdentity {
                    id: id.clone(),
                    pod: agent.pod.clone(),
                    node: Some(agent.node.clone()),
                },
                node_facts: None,
                ending: None,
                connection: Some(AgentConnection::to(id, agent.address)),
                heard: Instant::now(),
                state: None,
            });
            if peer.node_facts.as_ref() != Some(&agent.node_facts) {
                peer.node_facts = Some(agent.node_facts.clone());
                self.diagnosis.describe_node(&agent.node, agent.node_facts.clone());
            }
            // A pod whose sandbox is made again gets a new address.
            if let Some(connection) =
                peer.connection.as_mut().filter(|connection| connection.address != agent.address)
            {
                *connection = AgentConnection::to(id, agent.address);
            }
        }
    }

    fn ask(&mut self, is_off: bool) {
        for peer in self.peers.values_mut() {
            let Some(mut connection) = peer.connection.take() else { continue };
            let request = Request { is_off: Some(is_off), ..self.diagnosis.request(&peer.identity) }.encode();
            let (context, turns) = (self.context.clone(), self.turns.clone());
            self.exchanges.spawn(async move {
                let answer = connection.exchange(&request, &context, &turns).await;
                (connection, answer)
            });
        }
    }

    fn hear(&mut self, connection: AgentConnection, answer: anyhow::Result<Answer>) {
        let peer = self.peers.get_mut(&connection.id).expect("a peer stays while it is asked");
        peer.connection = Some(connection);
        let answer = answer.and_then(|answer| Ok((Reply::decode(&answer.body)?, answer)));
        if answer.is_ok() { &COUNTERS.answers } else { &COUNTERS.missed_answers }.fetch_add(1, Relaxed);
        match answer {
            Ok((reply, answer)) => {
                let blind_spot = reply.blind_spots.iter().find(|reason| !reason.is_chosen());
                self.diagnosis.absorb(&peer.identity, answer.asked_at, answer.answered_at, reply);
                peer.state = Some(match (blind_spot, self.diagnosis.is_reporting(&peer.identity)) {
                    (Some(reason), has_ranks) => AgentState::Blind { reason, has_ranks },
                    (None, true) => AgentState::Reporting,
                    (None, false) => AgentState::Idle,
                });
                peer.heard = Instant::now();
            }
            Err(error) if peer.heard.elapsed() >= UNREACHABLE_AFTER => {
                let state = match error {
                    _ if error.is::<Dropped>() => AgentState::Blocked,
                    _ if error.is::<Outdated>() => AgentState::Outdated,
                    _ => AgentState::Unreachable,
                };
                if peer.state.replace(state) != Some(state) {
                    tracing::warn!(pod = peer.identity.pod, "cannot read the agent: {error:#}");
                }
            }
            Err(_) => {}
        }
    }

    fn conclude(&mut self, details_every: Duration) -> JobState {
        let (began, now) = (Instant::now(), self.context.clock.now());
        self.diagnosis.conclude(now);
        let mut snapshot = self.diagnosis.snapshot_with(self.details.clone());
        // News has the status written at once, and the details beside it should be as fresh.
        let news = (snapshot.ranks, snapshot.open_findings().count());
        if self.detailed.0.elapsed() >= details_every || self.detailed.1 != news {
            snapshot = self.diagnosis.snapshot();
            Arc::make_mut(&mut snapshot.details).links.keep_slowest(MAX_LINKS);
            (self.details, self.detailed) = (snapshot.details.clone(), (Instant::now(), news));
        }
        snapshot.goodput = snapshot.goodput + self.earlier_goodput;
        self.messages.update(now, &snapshot.findings);
        self.is_long = snapshot.ranks > FEW_RANKS || began.elapsed() > SHORT_WORK;
        let agents = self.peers.iter().filter_map(|(id, peer)| Some((id.clone(), peer.state?)));
        JobState { snapshot, messages: self.messages.clone(), agents: agents.collect() }
    }
}
