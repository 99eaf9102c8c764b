//! One job's rounds: ask every agent, take in the answers, conclude. A round waits for no agent: one that
//! is slow is heard in a later round, and is not asked again until then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ncclscope_diagnosis::{AgentIdentity, Diagnosis, JobEvidence, NodeFacts, Notice, Settings, Suspects};
use ncclscope_model::{Details, Goodput, Snapshot};
use ncclscope_protocol::{Reply, Request};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::connection::{Answer, Connection, Dropped, Outdated};
use crate::{AgentState, COUNTERS, Checkpoint, CollectorContext};

/// Keeps a large job's requests from all queueing at once, which would blur what they tell of clocks.
const MAX_EXCHANGES: usize = 64;
/// An agent is away for a moment when it starts, and ends a moment before its pod is seen to.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(5);
/// A job whose last conclusion took longer, or that has more ranks, has its next made on a thread of its own.
const SHORT_WORK: Duration = Duration::from_millis(1);
const FEW_RANKS: usize = 128;

/// A job's diagnosis, and the agents that feed it. It needs a runtime with several threads.
pub struct Rounds<C> {
    context: Arc<CollectorContext>,
    diagnosis: Diagnosis,
    earlier_goodput: Goodput,
    /// Whether the next conclusion is likely to take long.
    is_long: bool,
    /// By id.
    peers: BTreeMap<String, Peer<C>>,
    exchanges: JoinSet<(String, C, anyhow::Result<Answer>)>,
    turns: Arc<Semaphore>,
    max_links: usize,
    details: Arc<Details>,
    /// When they were made, and how many ranks and open findings there were.
    detailed: (Instant, (usize, usize)),
}

struct Peer<C> {
    identity: AgentIdentity,
    /// `None` while an exchange has it.
    connection: Option<C>,
    /// When it was last heard, or else first known.
    heard: Instant,
    state: Option<AgentState>,
}

impl<C: Connection> Rounds<C> {
    /// Its snapshots list the slowest `max_links`, or with [`usize::MAX`] all links in their usual order.
    pub fn new(
        context: Arc<CollectorContext>,
        settings: Settings,
        Checkpoint { findings, baselines, goodput }: Checkpoint,
        max_links: usize,
    ) -> Self {
        Self {
            context,
            diagnosis: Diagnosis::resume(settings, findings, baselines),
            earlier_goodput: goodput,
            is_long: false,
            peers: BTreeMap::new(),
            exchanges: JoinSet::new(),
            turns: Arc::new(Semaphore::new(MAX_EXCHANGES)),
            max_links,
            details: Arc::default(),
            detailed: (Instant::now(), (0, 0)),
        }
    }

    /// Asks this agent too from now on, unless one of its id is asked already.
    pub fn add(&mut self, identity: AgentIdentity, connection: C) {
        let peer = Peer { identity, connection: Some(connection), heard: Instant::now(), state: None };
        self.peers.entry(peer.identity.id.clone()).or_insert(peer);
    }

    /// Returns whether the agent is gone. An answer that is on its way holds its last seconds, so it is waited for.
    pub fn retire(&mut self, id: &str) -> bool {
        if self.connection(id).is_some()
            && let Some(peer) = self.peers.remove(id)
        {
            self.diagnosis.retire(&peer.identity);
        }
        !self.peers.contains_key(id)
    }

    /// See [`Diagnosis::describe_node`].
    pub fn describe_node(&mut self, node: &str, facts: NodeFacts) {
        self.diagnosis.describe_node(node, facts);
    }

    /// See [`Diagnosis::absorb_notice`].
    pub fn absorb_notice(&mut self, notice: &Notice) {
        self.diagnosis.absorb_notice(notice);
    }

    pub(crate) fn configure(&mut self, settings: Settings) {
        self.diagnosis.configure(settings);
    }

    /// `None` while an exchange has it.
    pub(crate) fn connection(&mut self, id: &str) -> Option<&mut C> {
        self.peers.get_mut(id)?.connection.as_mut()
    }

    pub(crate) fn states(&self) -> BTreeMap<String, AgentState> {
        self.peers.iter().filter_map(|(id, peer)| Some((id.clone(), peer.state?))).collect()
    }

    /// Asks the agents, and takes in their answers until all have come or the deadline has.
    pub async fn ask(&mut self, is_off: Option<bool>, deadline: Instant) {
        for (id, peer) in &mut self.peers {
            let Some(mut connection) = peer.connection.take() else { continue };
            let request = Request { is_off, ..self.diagnosis.request(&peer.identity) }.encode();
            let (id, context, turns) = (id.clone(), self.context.clone(), self.turns.clone());
            self.exchanges.spawn(async move {
                let answer = connection.exchange(&request, &context, &turns).await;
                (id, connection, answer)
            });
        }
        let context = self.context.clone();
        while let Ok(Some(exchange)) = timeout_at(deadline, self.exchanges.join_next()).await {
            let (id, connection, answer) = exchange.expect("an exchange does not panic");
            let is_long = answer.as_ref().is_ok_and(|answer| answer.room.is_some());
            context.limits.diagnose(is_long, || self.hear(&id, connection, answer)).await;
        }
    }

    fn hear(&mut self, id: &str, connection: C, answer: anyhow::Result<Answer>) {
        let peer = self.peers.get_mut(id).expect("a peer stays while it is asked");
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

    /// Ends a round. The snapshot's details may be `details_every` old.
    pub async fn conclude(&mut self, details_every: Duration) -> Snapshot {
        self.context.clone().limits.diagnose(self.is_long, || self.snapshot(details_every)).await
    }

    pub(crate) async fn fabric_evidence(&mut self, suspects: &Suspects) -> JobEvidence {
        let (diagnosis, limits) = (&mut self.diagnosis, &self.context.limits);
        limits.diagnose(self.is_long, move || diagnosis.fabric_evidence(suspects)).await
    }

    fn snapshot(&mut self, details_every: Duration) -> Snapshot {
        let began = Instant::now();
        self.diagnosis.conclude(self.context.clock.now());
        let mut snapshot = self.diagnosis.snapshot_with(self.details.clone());
        // News has the status written at once, and the details beside it should be as fresh.
        let news = (snapshot.ranks, snapshot.open_findings().count());
        if self.detailed.0.elapsed() >= details_every || self.detailed.1 != news {
            snapshot = self.diagnosis.snapshot();
            if self.max_links < usize::MAX {
                Arc::make_mut(&mut snapshot.details).links.keep_slowest(self.max_links);
            }
            (self.details, self.detailed) = (snapshot.details.clone(), (Instant::now(), news));
        }
        snapshot.goodput = snapshot.goodput + self.earlier_goodput;
        self.is_long = snapshot.ranks > FEW_RANKS || began.elapsed() > SHORT_WORK;
        snapshot
    }
}
