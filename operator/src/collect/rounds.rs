//! One job's rounds: ask every agent, take in the answers, conclude. A round waits for no agent: one that
//! is slow is heard in a later round, and is not asked again until then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_diagnosis::{Baselines, COLLECT_EVERY, Diagnosis, NodeFacts, Settings, Source};
use ncclscope_metrics::Tally;
use ncclscope_model::{Finding, Reply, Request};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::exchange::{Answer, Dropped, Line};
use super::{Assignment, Contact, Figures, Legacy, Means, Outlook};
use crate::metrics::OWN;
use crate::names::hash;

/// Keeps a large job's requests from all queueing at once, which would blur what they tell of clocks.
const MOST_EXCHANGES: usize = 64;
/// An agent is away for a moment when it starts, and ends a moment before its pod is seen to.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(5);
/// A job whose last conclusion took longer, or that has more ranks, has its next made on a thread of its own.
const SHORT_WORK: Duration = Duration::from_millis(1);
const FEW_RANKS: usize = 128;

pub(super) async fn run(
    means: Arc<Means>,
    legacy: Legacy,
    mut assigned: watch::Receiver<Assignment>,
    publish: watch::Sender<Option<Arc<Outlook>>>,
) {
    let mut assignment = assigned.borrow_and_update().clone();
    let mut rounds = Rounds::new(means.clone(), assignment.settings.clone(), legacy);
    // A new leader starts all jobs at one instant. Their later rounds are spread out.
    let seed = assignment.agents.keys().next().map_or(0, |uid| hash(&[uid]));
    let mut next = Instant::now() + COLLECT_EVERY + COLLECT_EVERY.mul_f64((seed % 100) as f64 / 100.0);
    loop {
        rounds.assign(&assignment);
        rounds.ask(assignment.is_off);
        while let Ok(Some(exchange)) = timeout_at(next, rounds.exchanges.join_next()).await {
            let (line, answer) = exchange.expect("an exchange does not panic");
            let is_long = answer.as_ref().is_ok_and(|answer| answer.room.is_some());
            means.share.diagnose(is_long, || rounds.hear(line, answer)).await;
        }
        let outlook =
            means.share.diagnose(rounds.is_long, || rounds.conclude(assignment.figures_every)).await;
        log_news(publish.borrow().as_deref(), &outlook);
        publish.send_replace(Some(Arc::new(outlook)));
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
fn log_news(before: Option<&Outlook>, now: &Outlook) {
    for finding in &now.findings {
        let earlier = before.and_then(|before| before.findings.iter().find(|old| old.id == finding.id));
        let (id, kind) = (&finding.id, finding.kind);
        match (earlier.is_some_and(Finding::is_open), finding.is_open()) {
            (false, true) => tracing::info!(id, %kind, finding = finding.message, "a finding is open"),
            (true, false) => tracing::info!(id, %kind, "a finding has closed"),
            _ => {}
        }
    }
}

struct Rounds {
    means: Arc<Means>,
    began_at: Timestamp,
    diagnosis: Diagnosis,
    /// Whether the next conclusion is likely to take long.
    is_long: bool,
    uses_rdma: bool,
    /// By pod UID.
    peers: BTreeMap<String, Peer>,
    exchanges: JoinSet<(Line, anyhow::Result<Answer>)>,
    turns: Arc<Semaphore>,
    figures: Arc<Figures>,
    tally: Tally,
    baselines: Option<Arc<Baselines>>,
    /// When they were made, and how many ranks and open findings there were.
    figured: (Instant, (usize, usize)),
}

struct Peer {
    source: Source,
    /// What diagnosis was last told of its node.
    node_facts: Option<NodeFacts>,
    /// `None` while an exchange has it.
    line: Option<Line>,
    /// When it was last heard, or else first known.
    heard: Instant,
    contact: Option<Contact>,
}

impl Rounds {
    fn new(means: Arc<Means>, settings: Settings, Legacy { findings, baselines }: Legacy) -> Self {
        let mut diagnosis = Diagnosis::new(settings);
        diagnosis.resume(findings, baselines.as_deref().cloned().unwrap_or_default());
        Self {
            began_at: means.clock.now(),
            means,
            is_long: false,
            uses_rdma: false,
            diagnosis,
            baselines,
            peers: BTreeMap::new(),
            exchanges: JoinSet::new(),
            turns: Arc::new(Semaphore::new(MOST_EXCHANGES)),
            figures: Arc::default(),
            tally: Tally::default(),
            figured: (Instant::now(), (0, 0)),
        }
    }

    fn assign(&mut self, assignment: &Assignment) {
        self.diagnosis.configure(assignment.settings.clone());
        // An answer that is on its way holds the pod's last seconds, so it is waited for.
        let is_gone =
            |uid: &String, peer: &mut Peer| peer.line.is_some() && !assignment.agents.contains_key(uid);
        for (_, peer) in self.peers.extract_if(.., is_gone) {
            self.diagnosis.retire(&peer.source);
        }
        for (uid, agent) in &assignment.agents {
            let peer = self.peers.entry(uid.clone()).or_insert_with(|| Peer {
                source: Source {
                    id: uid.clone(),
                    pod: Some(agent.pod.clone()),
                    node: Some(agent.node.clone()),
                },
                node_facts: None,
                line: Some(Line::to(uid, self.means.claims.claim(agent.address))),
                heard: Instant::now(),
                contact: None,
            });
            if peer.node_facts.as_ref() != Some(&agent.node_facts) {
                peer.node_facts = Some(agent.node_facts.clone());
                self.diagnosis.describe_node(&agent.node, agent.node_facts.clone());
            }
            // A pod whose sandbox is made again gets a new address.
            if let Some(line) = peer.line.as_mut().filter(|line| line.address() != agent.address) {
                *line = Line::to(uid, self.means.claims.claim(agent.address));
            }
        }
    }

    fn ask(&mut self, is_off: bool) {
        for peer in self.peers.values_mut() {
            let Some(mut line) = peer.line.take() else { continue };
            let request = Request { is_off: Some(is_off), ..self.diagnosis.request(&peer.source) }.encode();
            let (means, turns) = (self.means.clone(), self.turns.clone());
            self.exchanges.spawn(async move {
                let answer = line.exchange(&request, &means, &turns).await;
                (line, answer)
            });
        }
    }

    fn hear(&mut self, line: Line, answer: anyhow::Result<Answer>) {
        let peer = self.peers.get_mut(line.pod_uid()).expect("a peer stays while it is asked");
        peer.line = Some(line);
        let answer = answer.and_then(|answer| Ok((Reply::decode(&answer.body)?, answer)));
        if answer.is_ok() { &OWN.answered } else { &OWN.unanswered }.inc();
        match answer {
            Ok((reply, answer)) => {
                let blind_spot = reply.blind_spots.unwrap_or_default().iter().next();
                self.diagnosis.absorb(&peer.source, answer.asked_at, answer.answered_at, reply);
                peer.contact = Some(match (blind_spot, self.diagnosis.is_reporting(&peer.source)) {
                    (Some(reason), has_ranks) => Contact::Blind { reason, has_ranks },
                    (None, true) => Contact::Reporting,
                    (None, false) => Contact::Idle,
                });
                peer.heard = Instant::now();
            }
            Err(error) if peer.heard.elapsed() >= UNREACHABLE_AFTER => {
                let contact = if error.is::<Dropped>() { Contact::Blocked } else { Contact::Unreachable };
                if peer.contact.replace(contact) != Some(contact) {
                    tracing::warn!(pod = peer.source.pod, "cannot read the agent: {error:#}");
                }
            }
            Err(_) => {}
        }
    }

    fn conclude(&mut self, figures_every: Duration) -> Outlook {
        let began = Instant::now();
        self.diagnosis.conclude(self.means.clock.now());
        let (ranks, findings) = (self.diagnosis.ranks(), self.diagnosis.findings());
        self.tally.count(self.means.clock.now(), ranks, &findings, |it| self.diagnosis.lost_share(it));
        // News has the status written at once, and the figures beside it should be as fresh.
        let news = (ranks, findings.iter().filter(|finding| finding.is_open()).count());
        if self.figured.0.elapsed() >= figures_every || self.figured.1 != news {
            let figures = Figures::new(self.diagnosis.links(), &self.diagnosis.notes());
            self.figures = Arc::new(Figures { pipeline: self.diagnosis.pipeline(), ..figures });
            self.baselines =
                Some(self.diagnosis.baselines()).filter(|it| *it != Baselines::default()).map(Arc::new);
            self.figured = (Instant::now(), news);
        }
        self.uses_rdma = self.uses_rdma || self.diagnosis.uses_rdma();
        self.is_long = ranks > FEW_RANKS || began.elapsed() > SHORT_WORK;
        Outlook {
            began_at: self.began_at,
            ranks,
            nodes: self.diagnosis.nodes(),
            uses_rdma: self.uses_rdma,
            findings,
            whereabouts: self.diagnosis.whereabouts(),
            baselines: self.baselines.clone(),
            figures: self.figures.clone(),
            tally: self.tally.clone(),
            contacts: self
                .peers
                .iter()
                .filter_map(|(uid, peer)| Some((uid.clone(), peer.contact?)))
                .collect(),
        }
    }
}
