//! One run: has the listeners measure what the exam asks for.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use ncclscope_model::{Link, Place};
use ncclscope_probe::{Failure, Judgement, Measurement, Order, Plan, Secret, Trial, describe, measure};
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::Probe;
use super::crew::{Crew, busy};
use super::exam::Exam;
use super::muster::{ANSWERS_WITHIN, Listener, Muster};
use super::pairing::Pair;
use super::pods::Blueprint;
use super::spec::{Spec, Transport};
use super::status::Hindrance;
use crate::operator::Context;
use crate::placement::{Fabric, Testimony};

/// One TCP stream is bound by a CPU on a fast link.
const STREAMS: u16 = 4;
const MOST_WARNINGS: usize = 8;

/// What a run that got to its end has seen.
pub(super) struct Outcome {
    pub began_at: Timestamp,
    pub targets: BTreeSet<String>,
    pub partners: usize,
    pub untested: BTreeMap<String, Hindrance>,
    pub judgement: Judgement,
    pub paths: Paths,
    pub notes: Vec<String>,
}

/// By sender and receiver.
pub(super) type Paths = BTreeMap<(Place, Place), Path>;

/// What a measurement tells beside its rates.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub latency_seconds: f64,
    pub fabric: Fabric,
}

impl Outcome {
    pub(super) fn path(&self, link: &Link) -> Option<Path> {
        self.paths.get(&(link.from.clone(), link.to.clone())).copied()
    }

    /// Where NCCL fell back on sockets for some pairs, those say nothing of the RDMA that the others used.
    pub(super) fn testimony(&self, probe: &Probe, spec: &Spec) -> Testimony {
        let has_rdma = self.paths.values().any(|path| path.fabric == Fabric::Rdma);
        // If nothing ran it is unknown, and TCP must not clear what may be RDMA's.
        let may_have = self.paths.is_empty() && spec.transport == Transport::Nccl;
        let fabric = if has_rdma || may_have { Fabric::Rdma } else { Fabric::Tcp };
        let is_of_fabric = |link: &&Link| self.path(link).is_some_and(|path| path.fabric == fabric);
        Testimony {
            namespace: probe.home().into(),
            source: format!("NcclProbe {}", probe.name()),
            fabric,
            findings: self.judgement.findings.clone(),
            links: self.judgement.links.iter().filter(is_of_fabric).cloned().collect(),
            began_at: self.began_at,
        }
    }
}

pub(super) struct Run<'a> {
    pub context: &'a Context,
    pub probe: &'a Probe,
    pub spec: &'a Spec,
    pub blueprint: &'a Blueprint,
    pub secret: Secret,
    /// Completes "it is".
    pub progress: &'a watch::Sender<String>,
}

impl Run<'_> {
    pub(super) async fn make(&self) -> Result<Outcome, Hindrance> {
        let targets = self.targets().await?;
        self.progress.send_replace("starting its pods".into());
        let crew = self.crew(&targets, &Muster::start(self).await).await;
        let Crew { targets: mut listeners, partners, mut untested, mut notes } = crew;
        let present = listeners.len();
        listeners.extend(partners);

        let began_at = self.context.clock.now();
        let mut exam = Exam::new(listeners.iter().map(|it| it.places.clone()).collect(), present, self.spec);
        let (paths, warnings) = self.sit(&mut exam, &listeners).await;
        notes.extend(warnings);
        for (node, last) in exam.untested() {
            let hindrance = match last.and_then(|trial| trial.outcome.as_ref().err()) {
                Some(failure) => Hindrance::new("MeasurementFailed", failure.to_string()),
                None if self.keeps_off(node) => busy(),
                None => Hindrance::new("NoPartner", "no other node was there to measure it with"),
            };
            untested.entry(node.into()).or_insert(hindrance);
        }
        Ok(Outcome {
            began_at,
            targets: targets.into_keys().collect(),
            partners: listeners.len() - present,
            untested,
            judgement: block_in_place(|| exam.judgement()),
            paths,
            notes,
        })
    }

    /// Also returns the listeners' warnings.
    async fn sit(&self, exam: &mut Exam, listeners: &[Listener]) -> (Paths, BTreeSet<String>) {
        let (mut paths, mut warnings, mut stage) = (Paths::new(), BTreeSet::new(), "round");
        loop {
            // Judging thousands of links takes a while, and the webhook shares our threads.
            let rounds = block_in_place(|| exam.next_rounds());
            if rounds.is_empty() {
                return (paths, warnings);
            }
            for (index, round) in rounds.iter().enumerate() {
                self.progress.send_replace(format!("measuring {stage} {} of {}", index + 1, rounds.len()));
                let results = join_all(round.iter().map(|&pair| self.measure(pair, listeners))).await;
                for (pair, result) in round.iter().zip(results).filter_map(|(pair, it)| Some((pair, it?))) {
                    let (a, b) = (exam.place(pair.0).clone(), exam.place(pair.1).clone());
                    exam.record(Trial::of_pair(&a, &b, &result, self.context.clock.now()));
                    let Ok(measured) = result else { continue };
                    let is_rdma = self.spec.transport == Transport::Nccl && measured.uses_rdma;
                    let fabric = if is_rdma { Fabric::Rdma } else { Fabric::Tcp };
                    let path = Path { latency_seconds: measured.latency_seconds, fabric };
                    paths.extend([((a.clone(), b.clone()), path), ((b, a), path)]);
                    let room = MOST_WARNINGS.saturating_sub(warnings.len());
                    warnings.extend(measured.warnings.into_iter().take(room));
                }
            }
            stage = "retest";
        }
    }

    /// `None` if a job has come to one of the nodes, before or meanwhile.
    async fn measure(&self, pair: Pair, listeners: &[Listener]) -> Option<Result<Measurement, Failure>> {
        let (near, far) = (&listeners[pair.0.node], &listeners[pair.1.node]);
        let plan = match self.spec.transport {
            Transport::Tcp => Plan { streams: STREAMS, ..Plan::quick(ncclscope_probe::Transport::Tcp) },
            Transport::Nccl => Plan::quick(ncclscope_probe::Transport::Nccl),
        };
        let plan = Plan { gpu: pair.0.gpu as u32, peer_gpu: pair.1.gpu as u32, ..plan };
        let _call = self.context.probes.turn_to_call(self.probe.home()).await;
        let _nodes = self.context.probes.turn_at(near.node(), far.node()).await;
        let are_idle = || !self.keeps_off(near.node()) && !self.keeps_off(far.node());
        if !are_idle() {
            return None;
        }
        let mut result = measure(near.address, &self.secret, &Order { peer: far.for_peers, plan }).await;
        // To its peer, a pod that has gone looks like a link that is cut.
        if result.as_ref().is_err_and(|failure| failure.cause.blames_path()) {
            result = describe(far.address, &self.secret, ANSWERS_WITHIN).await.and(result);
        }
        are_idle().then_some(result)
    }
}
