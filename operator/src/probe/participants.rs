//! Which nodes take part in a run, and why the others do not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::pod_set::{PodSet, ReadyListener};
use super::pods::PodSlot;
use super::run::ProbeRun;
use super::status::ProbeProblem;
use crate::pod::Pod;

const MAX_TARGETS: usize = 2048;
/// Three tell a slow target from a slow partner, and more let targets be tested side by side.
const PARTNERS: (usize, usize) = (3, 8);
/// Busy nodes that a partner's pod lists. It only prefers to keep off the rest, and is not used there.
const MAX_AVOIDED: usize = 2048;
/// After so many targets' pods in a row are refused, the others would be too.
const MAX_REFUSALS: usize = 3;

/// Each with whether the spec names it.
pub(super) type Targets = BTreeMap<String, bool>;

#[derive(Default)]
pub(super) struct Participants {
    pub targets: Vec<ReadyListener>,
    pub partners: Vec<ReadyListener>,
    pub untested: BTreeMap<String, ProbeProblem>,
    pub notes: Vec<String>,
}

pub(super) fn busy() -> ProbeProblem {
    ProbeProblem::new("Busy", "a profiled job is running there: wait for it, or set spec.includeBusyNodes")
}

impl ProbeRun<'_> {
    pub(super) async fn targets(&self) -> Result<Targets, ProbeProblem> {
        let (wanted, mut targets) = (&self.spec.targets, Targets::new());
        if let Some(selector) = wanted.selector() {
            self.progress.send_replace("waiting for the list of Nodes".into());
            self.context.nodes.filled().await;
            targets.extend(self.context.nodes.selected_by(selector).into_iter().map(|node| (node, false)));
            targets.retain(|node, _| self.spec.partners.iter().all(|it| !it.node_names.contains(node)));
        }
        targets.extend(wanted.node_names.iter().map(|node| (node.clone(), true)));
        self.progress.send_replace("waiting to learn where jobs run".into());
        while !self.spec.include_busy_nodes && self.context.scrape_state.namespace_states().is_none() {
            sleep(Duration::from_millis(250)).await;
        }
        match targets.len() {
            0 => Err(ProbeProblem::new("NoTargets", "spec.targets.nodeSelector selects no node")),
            1 if self.spec.partners.is_none() => {
                let message = "one node cannot be tested alone: set spec.partners, to {} for any nodes";
                Err(ProbeProblem::new("NoPartner", message))
            }
            count if count <= MAX_TARGETS => Ok(targets),
            count => {
                let message = format!("{count} targets are more than {MAX_TARGETS}: split the probe");
                Err(ProbeProblem::new("TooManyTargets", message))
            }
        }
    }

    pub(super) fn keeps_off(&self, node: &str) -> bool {
        !self.spec.include_busy_nodes
            && self.context.probes.is_busy(node, &self.context.scrape_state) != Some(false)
    }

    pub(super) async fn participants(&self, targets: &Targets, pod_set: &PodSet<'_>) -> Participants {
        let partners = self.spec.partners.as_ref();
        let named: BTreeSet<_> = partners.iter().flat_map(|it| &it.node_names).map(String::as_str).collect();
        let named = named.into_iter().filter(|node| !targets.contains_key(*node) && !self.keeps_off(node));
        let named: Vec<_> = named.take(PARTNERS.1).collect();
        let mut busy = self.context.probes.busy_nodes(&self.context.scrape_state);
        busy.retain(|node| !self.spec.include_busy_nodes && !targets.contains_key(node));
        let others = targets.keys().chain(busy.iter().take(MAX_AVOIDED));
        let taken: Vec<_> = others.map(String::as_str).chain(named.iter().copied()).collect();
        let any =
            partners.and_then(|it| Some(PodSlot::AnyPartner { selector: it.selector()?, taken: &taken }));
        let more = targets.len().clamp(PARTNERS.0, PARTNERS.1).saturating_sub(named.len());

        // Partners first: under a tight quota it is better to test few targets than none.
        let mut pod_slots: Vec<_> = named.iter().copied().map(PodSlot::NamedPartner).collect();
        pod_slots.extend(any.into_iter().cycle().take(more));
        pod_slots.extend(targets.iter().map(|(node, &is_named)| PodSlot::Target { node, is_named }));
        let mut waits = Vec::new();
        for pod in self.create_pods(&pod_slots, pod_set).await {
            waits.push(async move { pod_set.await_listener(&pod?).await });
        }
        let mut participants = Participants::default();
        for (pod_slot, listener) in pod_slots.into_iter().zip(join_all(waits).await) {
            self.enrol(&mut participants, targets, pod_slot, listener);
        }
        participants
    }

    async fn create_pods(
        &self,
        pod_slots: &[PodSlot<'_>],
        pod_set: &PodSet<'_>,
    ) -> Vec<Result<Pod, ProbeProblem>> {
        let (mut pods, mut refusals) = (Vec::new(), Vec::<ProbeProblem>::new());
        for &pod_slot in pod_slots {
            pods.push(match pod_slot {
                PodSlot::Target { node, .. } if self.keeps_off(node) => Err(busy()),
                PodSlot::Target { .. } if refusals.len() >= MAX_REFUSALS => Err(refusals[0].clone()),
                PodSlot::Target { .. } => {
                    let pod = pod_set.create(pod_slot).await;
                    match &pod {
                        Ok(_) => refusals.clear(),
                        Err(refusal) => refusals.push(refusal.clone()),
                    }
                    pod
                }
                _ => pod_set.create(pod_slot).await,
            });
        }
        pods
    }

    fn enrol(
        &self,
        participants: &mut Participants,
        targets: &Targets,
        pod_slot: PodSlot<'_>,
        listener: Result<ReadyListener, ProbeProblem>,
    ) {
        let listener = listener.and_then(|listener| {
            let its = listener.node();
            let is_astray = match pod_slot {
                PodSlot::Target { node, .. } => its != node,
                _ => {
                    targets.contains_key(its) || participants.partners.iter().any(|other| other.node() == its)
                }
            };
            match is_astray {
                true => Err(ProbeProblem::new("Misplaced", format!("its pod was put on {its}"))),
                false if self.keeps_off(its) => Err(busy()),
                false => Ok(listener),
            }
        });
        match (pod_slot, listener) {
            (PodSlot::Target { .. }, Ok(listener)) => participants.targets.push(listener),
            (PodSlot::Target { node, .. }, Err(why)) => drop(participants.untested.insert(node.into(), why)),
            (_, Ok(listener)) => participants.partners.push(listener),
            (_, Err(why)) => participants.notes.push(format!("A partner is missing: {}", why.message)),
        }
    }
}
