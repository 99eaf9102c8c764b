//! One job's rounds: ask every agent, take in the answers, conclude. A round waits for no agent: one that
//! is slow is heard in a later round, and is not asked again until then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_diagnosis::{COLLECT_EVERY, Diagnosis, NodeFacts, Settings, Source};
use ncclscope_model::Reply;
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::exchange::{Answer, Line};
use super::{Assignment, Claims, Contact, Figures, Outlook};
use crate::clock::Clock;

/// Bounds the memory that one job's replies take while they are read.
const MOST_EXCHANGES: usize = 64;
/// An agent is away for a moment when it starts, and ends a moment before its pod is seen to.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(5);

pub(super) async fn run(
    clock: Clock,
    claims: Claims,
    assigned: watch::Receiver<Assignment>,
    publish: watch::Sender<Option<Arc<Outlook>>>,
) {
    let mut rounds = Rounds::new(clock, claims, assigned.borrow().settings.clone());
    loop {
        let next = Instant::now() + COLLECT_EVERY;
        let assignment = assigned.borrow().clone();
        rounds.assign(&assignment);
        rounds.ask();
        while let Ok(Some(exchange)) = timeout_at(next, rounds.exchanges.join_next()).await {
            let (uid, line, answer) = exchange.expect("an exchange does not panic");
            // Diagnosis can take a while, and the webhook shares our threads.
            block_in_place(|| rounds.hear(&uid, line, answer));
        }
        publish.send_replace(Some(Arc::new(block_in_place(|| rounds.conclude(assignment.figures_every)))));
        if assignment.is_over && rounds.peers.is_empty() {
            return;
        }
        sleep_until(next).await;
    }
}

struct Rounds {
    clock: Clock,
    claims: Claims,
    began_at: Timestamp,
    diagnosis: Diagnosis,
    /// By pod UID.
    peers: BTreeMap<String, Peer>,
    exchanges: JoinSet<(String, Line, anyhow::Result<Answer>)>,
    turns: Arc<Semaphore>,
    figures: Arc<Figures>,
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
    fn new(clock: Clock, claims: Claims, settings: Settings) -> Self {
        Self {
            clock,
            claims,
            began_at: clock.now(),
            diagnosis: Diagnosis::new(settings),
            peers: BTreeMap::new(),
            exchanges: JoinSet::new(),
            turns: Arc::new(Semaphore::new(MOST_EXCHANGES)),
            figures: Arc::default(),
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
                line: Some(Line::to(self.claims.claim(agent.address))),
                heard: Instant::now(),
                contact: None,
            });
            if peer.node_facts.as_ref() != Some(&agent.node_facts) {
                peer.node_facts = Some(agent.node_facts.clone());
                self.diagnosis.describe_node(&agent.node, agent.node_facts.clone());
            }
            // A pod whose sandbox is made again gets a new address.
            if let Some(line) = peer.line.as_mut().filter(|line| line.address() != agent.address) {
                *line = Line::to(self.claims.claim(agent.address));
            }
        }
    }

    fn ask(&mut self) {
        for (uid, peer) in &mut self.peers {
            let Some(mut line) = peer.line.take() else { continue };
            let request = self.diagnosis.request(&peer.source).encode();
            let (uid, clock, turns) = (uid.clone(), self.clock, self.turns.clone());
            self.exchanges.spawn(async move {
                let answer = line.exchange(request, clock, &turns).await;
                (uid, line, answer)
            });
        }
    }

    fn hear(&mut self, uid: &str, line: Line, answer: anyhow::Result<Answer>) {
        let peer = self.peers.get_mut(uid).expect("a peer stays while it is asked");
        peer.line = Some(line);
        match answer.and_then(|answer| Ok((Reply::decode(&answer.body)?, answer))) {
            Ok((reply, answer)) => {
                self.diagnosis.absorb(&peer.source, answer.asked_at, answer.answered_at, reply);
                let is_reporting = self.diagnosis.is_reporting(&peer.source);
                peer.contact = Some(if is_reporting { Contact::Reporting } else { Contact::Idle });
                peer.heard = Instant::now();
            }
            Err(error) if peer.heard.elapsed() >= UNREACHABLE_AFTER => {
                if peer.contact.replace(Contact::Unreachable) != Some(Contact::Unreachable) {
                    tracing::warn!(pod = peer.source.pod, "cannot read the agent: {error:#}");
                }
            }
            Err(_) => {}
        }
    }

    fn conclude(&mut self, figures_every: Duration) -> Outlook {
        self.diagnosis.conclude(self.clock.now());
        let (ranks, findings) = (self.diagnosis.ranks(), self.diagnosis.findings());
        // News has the status written at once, and the figures beside it should be as fresh.
        let news = (ranks, findings.iter().filter(|finding| finding.is_open()).count());
        if self.figured.0.elapsed() >= figures_every || self.figured.1 != news {
            self.figures = Arc::new(Figures::new(self.diagnosis.links(), &self.diagnosis.notes()));
            self.figured = (Instant::now(), news);
        }
        Outlook {
            began_at: self.began_at,
            ranks,
            nodes: self.diagnosis.nodes(),
            findings,
            figures: self.figures.clone(),
            contacts: self
                .peers
                .iter()
                .filter_map(|(uid, peer)| Some((uid.clone(), peer.contact?)))
                .collect(),
        }
    }
}
