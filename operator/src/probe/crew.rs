//! Which nodes take part in a run, and why the others do not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::muster::{Listener, Muster};
use super::pods::Seat;
use super::run::Run;
use super::status::Hindrance;
use crate::pod::Pod;

const MOST_TARGETS: usize = 2048;
/// Three tell a slow target from a slow partner, and more let targets be tested side by side.
const PARTNERS: (usize, usize) = (3, 8);
/// Busy nodes that a partner's pod lists. It only prefers to keep off the rest, and is not used there.
const MOST_AVOIDED: usize = 2048;
/// After so many targets' pods in a row are refused, the others would be too.
const MOST_REFUSALS: usize = 3;

/// Each with whether the spec names it.
pub(super) type Targets = BTreeMap<String, bool>;

#[derive(Default)]
pub(super) struct Crew {
    pub targets: Vec<Listener>,
    pub partners: Vec<Listener>,
    pub untested: BTreeMap<String, Hindrance>,
    pub notes: Vec<String>,
}

pub(super) fn busy() -> Hindrance {
    Hindrance::new("Busy", "a profiled job is running there: wait for it, or set spec.includeBusyNodes")
}

impl Run<'_> {
    pub(super) async fn targets(&self) -> Result<Targets, Hindrance> {
        let (wanted, mut targets) = (&self.spec.targets, Targets::new());
        if let Some(selector) = wanted.selector() {
            self.progress.send_replace("waiting for the list of Nodes".into());
            self.context.nodes.filled().await;
            targets.extend(self.context.nodes.selected_by(selector).into_iter().map(|node| (node, false)));
            targets.retain(|node, _| self.spec.partners.iter().all(|it| !it.node_names.contains(node)));
        }
        targets.extend(wanted.node_names.iter().map(|node| (node.clone(), true)));
        self.progress.send_replace("waiting to learn where jobs run".into());
        while !self.spec.include_busy_nodes && self.context.board.postings().is_none() {
            sleep(Duration::from_millis(250)).await;
        }
        match targets.len() {
            0 => Err(Hindrance::new("NoTargets", "spec.targets.nodeSelector selects no node")),
            1 if self.spec.partners.is_none() => {
                let message = "one node cannot be tested alone: set spec.partners, to {} for any nodes";
                Err(Hindrance::new("NoPartner", message))
            }
            count if count <= MOST_TARGETS => Ok(targets),
            count => {
                let message = format!("{count} targets are more than {MOST_TARGETS}: split the probe");
                Err(Hindrance::new("TooManyTargets", message))
            }
        }
    }

    pub(super) fn keeps_off(&self, node: &str) -> bool {
        !self.spec.include_busy_nodes && self.context.probes.is_busy(node, &self.context.board) != Some(false)
    }

    pub(super) async fn crew(&self, targets: &Targets, muster: &Muster<'_>) -> Crew {
        let partners = self.spec.partners.as_ref();
        let named: BTreeSet<_> = partners.iter().flat_map(|it| &it.node_names).map(String::as_str).collect();
        let named = named.into_iter().filter(|node| !targets.contains_key(*node) && !self.keeps_off(node));
        let named: Vec<_> = named.take(PARTNERS.1).collect();
        let mut busy = self.context.probes.busy_nodes(&self.context.board);
        busy.retain(|node| !self.spec.include_busy_nodes && !targets.contains_key(node));
        let others = targets.keys().chain(busy.iter().take(MOST_AVOIDED));
        let taken: Vec<_> = others.map(String::as_str).chain(named.iter().copied()).collect();
        let any = partners.and_then(|it| Some(Seat::AnyPartner { selector: it.selector()?, taken: &taken }));
        let more = targets.len().clamp(PARTNERS.0, PARTNERS.1).saturating_sub(named.len());

        // Partners first: under a tight quota it is better to test few targets than none.
        let mut seats: Vec<_> = named.iter().copied().map(Seat::NamedPartner).collect();
        seats.extend(any.into_iter().cycle().take(more));
        seats.extend(targets.iter().map(|(node, &is_named)| Seat::Target { node, is_named }));
        let mut waits = Vec::new();
        for pod in self.create_pods(&seats, muster).await {
            waits.push(async move { muster.await_listener(&pod?).await });
        }
        let mut crew = Crew::default();
        for (seat, listener) in seats.into_iter().zip(join_all(waits).await) {
            self.enrol(&mut crew, targets, seat, listener);
        }
        crew
    }

    async fn create_pods(&self, seats: &[Seat<'_>], muster: &Muster<'_>) -> Vec<Result<Pod, Hindrance>> {
        let (mut pods, mut refusals) = (Vec::new(), Vec::<Hindrance>::new());
        for &seat in seats {
            pods.push(match seat {
                Seat::Target { node, .. } if self.keeps_off(node) => Err(busy()),
                Seat::Target { .. } if refusals.len() >= MOST_REFUSALS => Err(refusals[0].clone()),
                Seat::Target { .. } => {
                    let pod = muster.create(seat).await;
                    match &pod {
                        Ok(_) => refusals.clear(),
                        Err(refusal) => refusals.push(refusal.clone()),
                    }
                    pod
                }
                _ => muster.create(seat).await,
            });
        }
        pods
    }

    fn enrol(
        &self,
        crew: &mut Crew,
        targets: &Targets,
        seat: Seat<'_>,
        listener: Result<Listener, Hindrance>,
    ) {
        let listener = listener.and_then(|listener| {
            let its = listener.node();
            let is_astray = match seat {
                Seat::Target { node, .. } => its != node,
                _ => targets.contains_key(its) || crew.partners.iter().any(|other| other.node() == its),
            };
            match is_astray {
                true => Err(Hindrance::new("Misplaced", format!("its pod was put on {its}"))),
                false if self.keeps_off(its) => Err(busy()),
                false => Ok(listener),
            }
        });
        match (seat, listener) {
            (Seat::Target { .. }, Ok(listener)) => crew.targets.push(listener),
            (Seat::Target { node, .. }, Err(why)) => drop(crew.untested.insert(node.into(), why)),
            (_, Ok(listener)) => crew.partners.push(listener),
            (_, Err(why)) => crew.notes.push(format!("A partner is missing: {}", why.message)),
        }
    }
}
