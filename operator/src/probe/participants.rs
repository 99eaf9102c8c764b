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
        let namespaces = || self.context.scrape_state.namespace_states();
        // A new leader has not yet seen every namespace's jobs.
        !self.spec.include_busy_nodes
            && namespaces().is_none_or(|all| all.iter().any(|it| it.busy_nodes.contains(node)))
    }

    pub(super) async fn participants(&self, targets: &Targets, pod_set: &PodSet<'_>) -> Participants {
        let partners = self.spec.partners.as_ref();
        let named: BTreeSet<_> = partners.iter().flat_map(|it| &it.node_names).map(String::as_str).collect();
        let named = named.into_iter().filter(|node| !targets.contains_key(*node) && !self.keeps_off(node));
        let named: Vec<_> = named.take(PARTNERS.1).collect();
        let namespaces = self.context.scrape_state.namespace_states().unwrap_or_default();
        let mut with_jobs: BTreeSet<_> = namespaces.iter().flat_map(|it| &it.busy_nodes).collect();
        with_jobs.retain(|&node| !self.spec.include_busy_nodes && !targets.contains_key(node));
        let others = targets.keys().chain(with_jobs.into_iter().take(MAX_AVOIDED));
        let taken: Vec<_> = others.map(String::as_str).chain(named.iter().copied()).collect();
        let any =
            partners.and_then(|it| Some(PodSlot::AnyPartner { selector: it.selector()?, taken: &taken }));
        let more = targets.len().clamp(PARTNERS.0, PARTNERS.1).saturating_sub(named.len());

        // Partners first: under a tight quota it is better to test few targets than none.
        let mut slots: Vec<_> = named.iter().copied().map(PodSlot::NamedPartner).collect();
        slots.extend(any.into_iter().cycle().take(more));
        slots.extend(targets.iter().map(|(node, &is_named)| PodSlot::Target { node, is_named }));
        let pods = self.create(&slots, pod_set).await.into_iter();
        let waits = pods.map(|pod| async move { pod_set.await_listener(&pod?).await });
        let mut joined = Participants::default();
        for (slot, listener) in slots.into_iter().zip(join_all(waits).await) {
            let listener = listener.and_then(|listener| {
                let its = listener.node();
                let is_astray = match slot {
                    PodSlot::Target { node, .. } => its != node,
                    _ => targets.contains_key(its) || joined.partners.iter().any(|it| it.node() == its),
                };
                match is_astray {
                    true => Err(ProbeProblem::new("Misplaced", format!("its pod was put on {its}"))),
                    false if self.keeps_off(its) => Err(busy()),
                    false => Ok(listener),
                }
            });
            match (slot, listener) {
                (PodSlot::Target { .. }, Ok(listener)) => joined.targets.push(listener),
                (PodSlot::Target { node, .. }, Err(why)) => drop(joined.untested.insert(node.into(), why)),
                (_, Ok(listener)) => joined.partners.push(listener),
                (_, Err(why)) => joined.notes.push(format!("A partner is missing: {}", why.message)),
            }
        }
        joined
    }

    async fn create(&self, slots: &[PodSlot<'_>], pod_set: &PodSet<'_>) -> Vec<Result<Pod, ProbeProblem>> {
        let (mut pods, mut refusals) = (Vec::new(), Vec::<ProbeProblem>::new());
        for &slot in slots {
            pods.push(match slot {
                PodSlot::Target { node, .. } if self.keeps_off(node) => Err(busy()),
                PodSlot::Target { .. } if refusals.len() >= MAX_REFUSALS => Err(refusals[0].clone()),
                PodSlot::Target { .. } => {
                    let pod = pod_set.create(slot).await;
                    match &pod {
                        Ok(_) => refusals.clear(),
                        Err(refusal) => refusals.push(refusal.clone()),
                    }
                    pod
                }
                _ => pod_set.create(slot).await,
            });
        }
        pods
    }
}
