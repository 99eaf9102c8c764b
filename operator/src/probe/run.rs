//! One run: has the listeners measure what the test plan asks for.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use ncclscope_model::{Link, Place};
use ncclscope_probe::{Failure, Judgement, Measurement, Order, Plan, Secret, Trial, describe, measure};
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::pairing::EndPair;
use super::participants::{Participants, busy};
use super::pod_set::{ANSWERS_WITHIN, PodSet, ReadyListener};
use super::pods::PodTemplate;
use super::spec::{Spec, Transport};
use super::status::ProbeProblem;
use super::test_plan::TestPlan;
use super::{Probe, ProbeContext};
use crate::placement::{Fabric, ProbeResult};

/// One TCP stream is bound by a CPU on a fast link.
const STREAMS: u16 = 4;
const MAX_WARNINGS: usize = 8;

/// What a run that got to its end has seen.
pub(super) struct RunOutcome {
    pub began_at: Timestamp,
    pub targets: BTreeSet<String>,
    pub partners: usize,
    pub untested: BTreeMap<String, ProbeProblem>,
    pub judgement: Judgement,
    pub paths: Paths,
    pub notes: Vec<String>,
}

/// By sender and receiver.
pub(super) type Paths = BTreeMap<(Place, Place), PathFacts>;

/// What a measurement tells beside its rates.
#[derive(Clone, Copy)]
pub(super) struct PathFacts {
    pub latency_seconds: f64,
    pub fabric: Fabric,
}

impl RunOutcome {
    pub(super) fn path(&self, link: &Link) -> Option<PathFacts> {
        self.paths.get(&(link.from.clone(), link.to.clone())).copied()
    }

    /// RDMA if any pair used it, and `None` if nothing ran.
    pub(super) fn fabric(&self) -> Option<Fabric> {
        self.paths.values().map(|path| path.fabric).max_by_key(|&fabric| fabric == Fabric::Rdma)
    }

    /// Where NCCL fell back on sockets for some pairs, those say nothing of the RDMA that the others used.
    pub(super) fn probe_result(&self, probe: &Probe, spec: &Spec) -> ProbeResult {
        // If nothing ran, TCP must not clear what may be RDMA's.
        let likely = if spec.transport == Transport::Nccl { Fabric::Rdma } else { Fabric::Tcp };
        let fabric = self.fabric().unwrap_or(likely);
        let is_of_fabric = |link: &&Link| self.path(link).is_some_and(|path| path.fabric == fabric);
        ProbeResult {
            namespace: probe.home().into(),
            source: format!("NcclProbe {}", probe.name()),
            fabric,
            findings: self.judgement.findings.clone(),
            links: self.judgement.links.iter().filter(is_of_fabric).cloned().collect(),
            began_at: self.began_at,
        }
    }
}

pub(super) struct ProbeRun<'a> {
    pub context: &'a ProbeContext,
    pub probe: &'a Probe,
    pub spec: &'a Spec,
    pub pod_template: &'a PodTemplate,
    pub secret: Secret,
    /// Completes "it is".
    pub progress: &'a watch::Sender<String>,
}

impl ProbeRun<'_> {
    pub(super) async fn make(&self) -> Result<RunOutcome, ProbeProblem> {
        let targets = self.targets().await?;
        self.progress.send_replace("starting its pods".into());
        let participants = self.participants(&targets, &PodSet::start(self).await).await;
        let Participants { targets: mut listeners, partners, mut untested, mut notes } = participants;
        let present = listeners.len();
        listeners.extend(partners);

        let began_at = self.context.clock.now();
        let mut test_plan =
            TestPlan::new(listeners.iter().map(|it| it.places.clone()).collect(), present, self.spec);
        let (paths, warnings) = self.sit(&mut test_plan, &listeners).await;
        notes.extend(warnings);
        for (node, last) in test_plan.untested() {
            let problem = match last.and_then(|trial| trial.outcome.as_ref().err()) {
                Some(failure) => ProbeProblem::new("MeasurementFailed", failure.to_string()),
                None if self.keeps_off(node) => busy(),
                None => ProbeProblem::new("NoPartner", "no other node was there to measure it with"),
            };
            untested.entry(node.into()).or_insert(problem);
        }
        Ok(RunOutcome {
            began_at,
            targets: targets.into_keys().collect(),
            partners: listeners.len() - present,
            untested,
            judgement: block_in_place(|| test_plan.judgement()),
            paths,
            notes,
        })
    }

    /// Also returns the listeners' warnings.
    async fn sit(&self, test_plan: &mut TestPlan, listeners: &[ReadyListener]) -> (Paths, BTreeSet<String>) {
        let (mut paths, mut warnings, mut stage) = (Paths::new(), BTreeSet::new(), "round");
        loop {
            // Judging thousands of links takes a while, and the webhook shares our threads.
            let rounds = block_in_place(|| test_plan.next_rounds());
            if rounds.is_empty() {
                return (paths, warnings);
            }
            for (index, round) in rounds.iter().enumerate() {
                self.progress.send_replace(format!("measuring {stage} {} of {}", index + 1, rounds.len()));
                let results = join_all(round.iter().map(|&pair| self.measure(pair, listeners))).await;
                for (pair, result) in round.iter().zip(results).filter_map(|(pair, it)| Some((pair, it?))) {
                    let (a, b) = (test_plan.place(pair.0).clone(), test_plan.place(pair.1).clone());
                    test_plan.record(Trial::of_pair(&a, &b, &result, self.context.clock.now()));
                    let Ok(measured) = result else { continue };
                    let is_rdma = self.spec.transport == Transport::Nccl && measured.uses_rdma;
                    let fabric = if is_rdma { Fabric::Rdma } else { Fabric::Tcp };
                    let path = PathFacts { latency_seconds: measured.latency_seconds, fabric };
                    paths.extend([((a.clone(), b.clone()), path), ((b, a), path)]);
                    let room = MAX_WARNINGS.saturating_sub(warnings.len());
                    warnings.extend(measured.warnings.into_iter().take(room));
                }
            }
            stage = "retest";
        }
    }

    /// `None` if a job has come to one of the nodes, before or meanwhile.
    async fn measure(&self, pair: EndPair, all: &[ReadyListener]) -> Option<Result<Measurement, Failure>> {
        let (near, far) = (&all[pair.0.node], &all[pair.1.node]);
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
