//! What one job tells the view of the fabric. Its places are hardware alone, and so are the same in every job.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use ncclscope_model::evidence::{Confidence, Fact, Fault, Path, PathEnd, Shortfall, Suspicion};
use ncclscope_model::{Component, FABRIC, Finding, FindingKind, Location, Place, Topology};
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_FAULTS: usize = 64;
const MAX_PATHS_OF_A_FAULT: usize = 256;
/// Healthy paths that touch a suspect.
const MAX_NEAR_PATHS: usize = 1024;
/// The others only show that a fault is not everywhere.
const MAX_FAR_PATHS: usize = 32;

/// A path, and the bits a second that it has lately carried.
pub(crate) type TimedPath = (Path, f64);
/// Whether the path between two ports is asked for.
pub(crate) type PathFilter<'a> = dyn FnMut([&Place; 2]) -> bool + 'a;

/// The nodes and switches that some job's fault touches. Jobs list their healthy paths there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suspects(pub(super) BTreeSet<String>);

/// A job's network faults and healthy paths. Its size is bounded, however large the job.
#[derive(Clone, Debug, Default)]
pub struct JobEvidence {
    pub(super) is_rdma: bool,
    pub(super) ranks: usize,
    pub(super) faults: Vec<JobFault>,
    pub(super) healthy: Vec<TimedPath>,
    /// For each node of those, nearest switch first.
    pub(super) labels: BTreeMap<String, Vec<String>>,
}

/// A fault as the job locates it by itself, so that the view never hears its own verdict back.
#[derive(Clone, Debug)]
pub(super) struct JobFault {
    /// What the job calls it.
    pub key: (FindingKind, Component),
    pub finding: String,
    pub lost_seconds: Option<f64>,
    pub fault: Fault,
    pub paths: Vec<Path>,
}

impl JobEvidence {
    /// Whether the job holds anything against the network.
    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// `faults` come with their findings, and `paths` lists those of the job that a filter lets through.
    pub(crate) fn of(
        (is_rdma, ranks): (bool, usize),
        mut faults: Vec<(&Fault, &Finding)>,
        (topology, suspects): (&Topology, &Suspects),
        paths: impl FnOnce(&mut PathFilter) -> Vec<TimedPath>,
    ) -> Self {
        let mut evidence = Self { is_rdma, ranks, ..Self::default() };
        if faults.is_empty() && suspects.0.is_empty() {
            return evidence;
        }
        faults.sort_by_cached_key(|(_, finding)| finding.worst_first());
        faults.truncate(MAX_FAULTS);

        let own: FxHashSet<_> = faults.iter().flat_map(|(fault, _)| nodes_of(fault)).collect();
        let mut known = FxHashMap::<String, bool>::default();
        let mut is_near = |place: &Place| match known.get(&place.node) {
            Some(&is_near) => is_near,
            None => *known.entry(place.node.clone()).or_insert(
                own.contains(&*place.node)
                    || suspects.0.contains(&place.node)
                    || topology.groups(place).any(|group| suspects.0.contains(&group)),
            ),
        };
        let mut turns = (0..ranks.div_ceil(MAX_FAR_PATHS).max(1)).cycle();
        let paths = paths(&mut |ends| ends.into_iter().any(&mut is_near) || turns.next() == Some(0));
        let (slow, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|it| it.0.shortfall.is_some());

        let healthy =
            others.into_iter().filter(|(it, _)| it.ends.iter().any(|end| end.healthy_until.is_some()));
        let (near, far) = healthy.partition(|(path, _)| path.ends.iter().any(|end| is_near(&end.place)));
        let healthy = sample(near, MAX_NEAR_PATHS).chain(sample(far, MAX_FAR_PATHS));
        evidence.healthy = healthy.map(|(path, rate)| (evidence.bare_path(path), rate)).collect();

        let paths = paths_by_fault(&faults, slow);
        evidence.faults = faults.into_iter().zip(paths).map(|(it, paths)| evidence.bare(it, paths)).collect();

        let slow = evidence.faults.iter().flat_map(|it| &it.paths);
        let ends = slow.chain(evidence.healthy.iter().map(|(path, _)| path)).flat_map(|path| &path.ends);
        let nodes: BTreeSet<_> = ends.map(|end| &end.place.node).collect();
        evidence.labels = nodes.into_iter().map(|node| (node.clone(), labels(topology, node))).collect();
        evidence
    }

    fn bare(&self, (fault, finding): (&Fault, &Finding), paths: Vec<Path>) -> JobFault {
        let location = match &fault.location {
            Location::Job => Location::Job,
            Location::At(place) => Location::At(self.port(place)),
            Location::Link { from, to } => Location::Link { from: self.port(from), to: self.port(to) },
            Location::Shared { name, from, to } => {
                Location::Shared { name: name.clone(), from: self.port(from), to: self.port(to) }
            }
        };
        let is_of_hardware =
            |it: &&Fact| matches!(it, Fact::Damage { .. } | Fact::Congestion { .. } | Fact::OtherLinks(_));
        let (facts, items) =
            (fault.facts.iter().filter(is_of_hardware).cloned().collect(), fault.items.clone());
        JobFault {
            key: key_of(fault),
            finding: finding.id.clone(),
            lost_seconds: finding.lost_seconds,
            fault: Fault { facts, items, ..Fault::new(fault.symptom.clone(), location, fault.since) },
            paths: sample(paths, MAX_PATHS_OF_A_FAULT).map(|path| self.bare_path(path)).collect(),
        }
    }

    fn bare_path(&self, mut path: Path) -> Path {
        path.ends.iter_mut().for_each(|end| end.place = self.port(&end.place).into());
        path
    }

    /// Sockets share the node's NIC. Over RDMA, a GPU stands for a NIC whose name is not known.
    fn port(&self, Place { node, gpu, nics, .. }: &Place) -> Place {
        let gpu = gpu.clone().filter(|_| self.is_rdma && nics.is_empty());
        Place { node: node.clone(), gpu, nics: nics.clone(), ..Place::default() }
    }
}

/// What the lifecycle knows a fault by.
pub(crate) fn key_of(fault: &Fault) -> (FindingKind, Component) {
    let kind = fault.symptom.kind();
    (kind, fault.location.component(kind))
}

/// Whether the locator makes this kind from slow paths.
pub(super) fn is_of_rate(kind: FindingKind) -> bool {
    matches!(kind, FindingKind::SlowLink | FindingKind::SlowNode)
}

pub(super) fn link_of(path: &Path) -> Component {
    Component::link(Component::port(&path.ends[0].place), Component::port(&path.ends[1].place))
}

/// Nearest switch first.
pub(super) fn labels(topology: &Topology, node: &str) -> Vec<String> {
    let node = Place { node: node.into(), ..Place::default() };
    topology.groups(&node).filter(|group| group != FABRIC).collect()
}

fn nodes_of(fault: &Fault) -> impl Iterator<Item = &str> {
    let links = fault.explains.iter().filter_map(|(_, component)| match component {
        Component::Link(ends) => Some(ends.iter().filter_map(Component::node)),
        _ => None,
    });
    links.flatten().chain(fault.location.places().map(|place| &*place.node))
}

/// A slow path that no fault explains is noise, or a fault's neighbour, and is left out.
fn paths_by_fault(faults: &[(&Fault, &Finding)], slow: Vec<TimedPath>) -> Vec<Vec<Path>> {
    let (mut paths, mut owners) = (vec![Vec::new(); faults.len()], FxHashMap::default());
    for (index, (fault, _)) in faults.iter().enumerate() {
        let (kind, component) = key_of(fault);
        if is_of_rate(kind) {
            let explained = fault.explains.iter().map(|(_, component)| component.clone());
            owners.extend(explained.chain([component]).map(|component| (component, index)));
        } else if let Location::Link { from, to } = &fault.location {
            paths[index].push(faulty_path([from, to], fault.since));
        }
    }
    for (path, _) in slow {
        let [from, to] = [0, 1].map(|end| Component::Node(path.ends[end].place.node.clone()));
        if let Some(&index) = owners.get(&link_of(&path)).or(owners.get(&Component::link(from, to))) {
            paths[index].push(path);
        }
    }
    paths
}

/// A link with a fault that has no rate, in the form in which the locator can find what such links share.
fn faulty_path(ends: [&Place; 2], since: Timestamp) -> Path {
    let suspicion = Some(Suspicion { since, confidence: Confidence::Confirmed });
    let end =
        |it: &Place| PathEnd { place: it.clone().into(), suspicion, total_rate: None, healthy_until: None };
    let shortfall = Shortfall { rate: Ok(0.0), reference: None, test: None };
    Path { ends: ends.map(end).into(), shortfall: Some(shortfall.into()), suspicion, ..Path::default() }
}

/// At most so many, evenly spaced.
fn sample<T>(all: Vec<T>, most: usize) -> impl Iterator<Item = T> {
    let step = all.len().div_ceil(most).max(1);
    all.into_iter().step_by(step)
}
