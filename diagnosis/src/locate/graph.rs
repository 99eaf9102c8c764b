//! The paths of the evidence, with the components that they connect.

use std::rc::Rc;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::evidence::{Confidence, Evidence, Path, Shortfall, Suspicion};
use ncclscope_model::{Component, FindingKind, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use super::thresholds::*;

pub(super) struct Graph<'a> {
    /// Those of one test are together.
    pub edges: Vec<Edge<'a>>,
    /// The ports that have run well on a path between two ports.
    pub healthy_ports: FxHashSet<Rc<Component>>,
    /// By port and by end, the latest time at which a job's traffic has shown that port to send well, or to receive well.
    healthy_until: FxHashMap<(Rc<Component>, usize), Timestamp>,
    /// The sets of nodes among which some path has run well, and whether it was between two ports.
    healthy_nodes: FxHashMap<Vec<&'a str>, bool>,
}

/// A path between nodes.
pub(super) struct Edge<'a> {
    /// In the evidence.
    pub index: usize,
    pub path: &'a Path,
    /// One for each of the path's ends.
    pub ports: Vec<Rc<Component>>,
    /// In order, each once.
    pub nodes: Vec<&'a str>,
}

/// A path that looks slow, as evidence against one suspect.
#[derive(Clone, Copy)]
pub(super) struct Slow<'a> {
    pub edge: &'a Edge<'a>,
    pub shortfall: &'a Shortfall,
    pub suspicion: Suspicion,
    /// What the suspect port carried in all, or else the busier of the two.
    pub total_rate: Option<f64>,
}

/// What the causes that were found so far account for.
#[derive(Default)]
pub(super) struct Explained {
    edges: FxHashSet<usize>,
    /// The ends of those paths.
    ports: FxHashSet<Rc<Component>>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(evidence: &'a [Evidence]) -> Self {
        let mut known = FxHashMap::<&Place, Rc<Component>>::default();
        let mut edges = Vec::new();
        for (index, evidence) in evidence.iter().enumerate() {
            let Evidence::Path(path) = evidence else { continue };
            let places = || path.ends.iter().map(|end| &*end.place);
            let port = |place| known.entry(place).or_insert_with(|| Component::port(place).into()).clone();
            let nodes = places().map(|place| place.node.as_str()).sorted_unstable().dedup().collect_vec();
            if nodes.len() > 1 {
                edges.push(Edge { index, path, ports: places().map(port).collect(), nodes });
            }
        }
        edges.sort_by_key(|edge| &edge.path.test);

        // Only the surroundings of slow paths are ever asked about, and a job can have very many others.
        let near: FxHashSet<_> =
            edges.iter().filter(|it| it.slow().is_some()).flat_map(|it| &it.nodes).collect();
        let (mut healthy_ports, mut healthy_nodes) = (FxHashSet::default(), FxHashMap::default());
        let mut healthy_until = FxHashMap::default();
        for edge in edges.iter().filter(|edge| edge.nodes.iter().any(|node| near.contains(node))) {
            for (end, port) in edge.ports.iter().enumerate() {
                let Some(until) = edge.path.ends[end].healthy_until else { continue };
                if edge.path.test.is_none() {
                    let latest = healthy_until.entry((port.clone(), end)).or_insert(until);
                    *latest = until.max(*latest);
                }
                healthy_ports.extend(edge.is_exact().then(|| port.clone()));
                *healthy_nodes.entry(edge.nodes.clone()).or_default() |= edge.is_exact();
            }
        }
        Self { edges, healthy_ports, healthy_until, healthy_nodes }
    }

    /// Whether the port at that end has since done the same well for another partner. A NIC can be slow one way only.
    pub(super) fn is_cleared_by_others(&self, edge: &Edge, end: usize, since: Timestamp) -> bool {
        self.healthy_until.get(&(edge.ports[end].clone(), end)).is_some_and(|&until| until > since)
    }

    pub(super) fn has_healthy_path(&self, nodes: &[&'a str]) -> bool {
        self.healthy_nodes.contains_key(nodes)
    }

    pub(super) fn has_healthy_link(&self, nodes: &[&'a str]) -> bool {
        self.healthy_nodes.get(nodes) == Some(&true)
    }
}

impl<'a> Edge<'a> {
    /// Whether it is between two ports, so that all its traffic passed both.
    pub(super) fn is_exact(&self) -> bool {
        self.ports.len() == 2
    }

    pub(super) fn place(&self, end: usize) -> &'a Place {
        &self.path.ends[end].place
    }

    /// Its sender and its receiver, or their nodes if more ports took part.
    pub(super) fn ends(&self) -> [Place; 2] {
        [0, 1].map(|end| if self.is_exact() { self.place(end).clone() } else { self.place(end).whole_node() })
    }

    pub(super) fn link(&self) -> (FindingKind, Component) {
        (FindingKind::SlowLink, Component::link((*self.ports[0]).clone(), (*self.ports[1]).clone()))
    }

    /// Whether it shows that the port at this end has no fault that began at `since`.
    pub(super) fn clears(&self, end: usize, since: Timestamp) -> bool {
        self.path.ends[end].healthy_until.is_some_and(|until| until > since)
    }

    /// As evidence against anything on it.
    pub(super) fn slow(&'a self) -> Option<Slow<'a>> {
        let of_ends = self.path.ends.iter().filter_map(|end| end.suspicion);
        self.slow_by(of_ends.chain(self.path.suspicion).reduce(Suspicion::merge))
    }

    /// As evidence against the link itself.
    pub(super) fn slow_itself(&'a self) -> Option<Slow<'a>> {
        self.slow_by(self.path.suspicion)
    }

    /// As evidence against the port at one end.
    pub(super) fn slow_at(&'a self, end: usize) -> Option<Slow<'a>> {
        let end = &self.path.ends[end];
        Some(Slow { total_rate: end.total_rate, ..self.slow_by(end.suspicion)? })
    }

    fn slow_by(&'a self, suspicion: Option<Suspicion>) -> Option<Slow<'a>> {
        let (suspicion, shortfall) = (suspicion?, self.path.shortfall.as_deref()?);
        let total_rate = self.path.ends.iter().filter_map(|end| end.total_rate).reduce(f64::max);
        Some(Slow { edge: self, shortfall, suspicion, total_rate })
    }
}

impl Slow<'_> {
    pub(super) fn is_confirmed(&self) -> bool {
        self.suspicion.confidence == Confidence::Confirmed
    }

    /// Whether the port carried more than this path, by that ratio.
    pub(super) fn shared_its_port(&self, ratio: f64) -> bool {
        self.total_rate.zip(self.shortfall.rate.as_ref().ok()).is_some_and(|(total, own)| total > own * ratio)
    }
}

impl Explained {
    pub(super) fn add(&mut self, edge: &Edge) {
        self.edges.insert(edge.index);
        self.ports.extend(edge.ports.iter().cloned());
    }

    pub(super) fn has(&self, edge: &Edge) -> bool {
        self.edges.contains(&edge.index)
    }

    pub(super) fn touches(&self, port: &Component) -> bool {
        self.ports.contains(port)
    }

    /// Whether it only reads low because it shares a NIC with a path that has been explained.
    pub(super) fn has_as_neighbour(&self, slow: &Slow) -> bool {
        slow.shared_its_port(MIN_RATIO_OF_A_SHARED_NIC)
            && slow.total_rate.is_some_and(|rate| slow.shortfall.share_of(rate) > MIN_SHARE_OF_A_NEIGHBOUR)
            && slow.edge.ports.iter().any(|port| self.touches(port))
    }
}

/// The nodes that all of these paths touch.
pub(super) fn common_nodes<'a>(slow: &[Slow<'a>]) -> Vec<&'a str> {
    let first = slow.first().into_iter().flat_map(|first| &first.edge.nodes);
    first.filter(|node| slow.iter().all(|it| it.edge.nodes.contains(node))).copied().collect()
}

/// When they typically became slow.
pub(super) fn onset(slow: &[Slow]) -> Timestamp {
    slow.iter().map(|it| it.suspicion.since).sorted_unstable().nth(slow.len() / 2).unwrap_or(Timestamp::MAX)
}

pub(super) fn are_alike(a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * MAX_RATIO_OF_ALIKE_RATES
}

/// Whether `part` is at least that share of `whole`.
pub(super) fn is_share(part: usize, share: f64, whole: usize) -> bool {
    part as f64 >= share * whole as f64
}
