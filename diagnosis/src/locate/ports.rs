//! Nodes and NICs that are slow with several partners: a greedy cover of the slow paths.
//!
//! Paths between two ports come first. A run of several GPUs may or may not cross a bad port, so it only adds to that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use jiff::SignedDuration;
use ncclscope_model::evidence::{Confidence, Fault, Shortfall, Side, Symptom};
use ncclscope_model::{Component, FindingKind, Location, Place};
use rustc_hash::FxHashSet;

use super::graph::{Edge, Explained, Graph, Slow, are_alike, common_nodes, is_share, onset};
use super::thresholds::*;
use super::{LocatorContext, slots};
use crate::median;

/// Of two that explain as much, the later is chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Candidate<'a> {
    /// The GPU at one bus id, on each node where it never ran well.
    Slot(&'a str),
    Node(&'a str, Side),
    Port(&'a Component, Side),
}

/// A node or a port, and the paths that accuse it.
struct Culprit<'a> {
    candidate: Candidate<'a>,
    place: Place,
    side: Side,
    slow: Vec<Slow<'a>>,
    /// The GPUs that cannot be told apart, since they always ran together.
    among: Vec<String>,
    /// If not, its paths are held back meanwhile, so that none is blamed by itself.
    is_established: bool,
}

/// A path, and its end that a candidate is at.
type Touch<'a> = (&'a Edge<'a>, usize);

/// First what is already blamed, then what is not known to be good, then what explains most, then that whose
/// paths became slow together.
type Worth<'a> = (bool, bool, usize, Reverse<SignedDuration>, Candidate<'a>);

struct Search<'a> {
    graph: &'a Graph<'a>,
    context: &'a LocatorContext<'a>,
    touching: BTreeMap<Candidate<'a>, Vec<Touch<'a>>>,
    culprits: Vec<Culprit<'a>>,
}

pub(super) fn locate(graph: &Graph, context: &LocatorContext, explained: &mut Explained) -> Vec<Fault> {
    let slow = graph.edges.iter().filter(|edge| edge.slow().is_some() && !explained.has(edge));
    let suspects: FxHashSet<_> = slow.flat_map(|edge| edge.nodes.iter().copied()).collect();
    let mut touching = BTreeMap::<_, Vec<Touch>>::new();
    for edge in &graph.edges {
        for (end, port) in edge.ports.iter().enumerate() {
            let node = edge.place(end).node.as_str();
            let direction = [Side::Sending, Side::Receiving].get(end).filter(|_| !edge.path.is_both_ways);
            for &side in direction.into_iter().chain([&Side::Either]).filter(|_| suspects.contains(node)) {
                let own = (!matches!(**port, Component::Node(_))).then_some(Candidate::Port(port, side));
                let slot = slots::of(port).filter(|_| edge.is_exact()).map(Candidate::Slot);
                for candidate in [Some(Candidate::Node(node, side)), own, slot].into_iter().flatten() {
                    let touches = touching.entry(candidate).or_default();
                    if touches.last().is_none_or(|it| it.0.index != edge.index) {
                        touches.push((edge, end));
                    }
                }
            }
        }
    }
    let mut search = Search { graph, context, touching, culprits: Vec::new() };
    search.cover(true, explained);
    search.cover(false, explained);
    let named =
        search.culprits.iter().filter(|it| it.is_established && it.slow.iter().any(Slow::is_confirmed));
    named.map(|culprit| search.fault(culprit)).collect()
}

impl<'a> Search<'a> {
    /// A candidate's worth seldom grows as others are chosen, so only the best is looked at again.
    fn cover(&mut self, is_exact: bool, explained: &mut Explained) {
        let mut left: BTreeSet<_> = self.touching.keys().copied().collect();
        loop {
            let worth = |&candidate: &_| self.worth(candidate, &self.accuse(candidate, is_exact, explained));
            let mut best_first: BinaryHeap<_> = left.iter().filter_map(worth).collect();
            if best_first.is_empty() {
                return;
            }
            while let Some(before @ (.., candidate)) = best_first.pop() {
                let culprits = self.accuse(candidate, is_exact, explained);
                match self.worth(candidate, &culprits) {
                    Some(now) if now == before => {
                        left.remove(&candidate);
                        culprits.into_iter().for_each(|culprit| self.choose(culprit, explained));
                    }
                    now => best_first.extend(now),
                }
            }
        }
    }

    fn worth(&self, candidate: Candidate<'a>, culprits: &[Culprit]) -> Option<Worth<'a>> {
        let is_open =
            self.context.findings.is_open(FindingKind::SlowNode, &Component::port(&culprits.first()?.place));
        let is_target = culprits.iter().any(|culprit| !self.context.known_good.contains(&culprit.place.node));
        let slow: Vec<_> = culprits.iter().flat_map(|culprit| culprit.slow.iter().copied()).collect();
        // A test finds a path slow when its turn comes, which says nothing of the cause.
        let (onset, in_traffic) = (onset(&slow), slow.iter().filter(|it| it.edge.path.test.is_none()));
        let apart = in_traffic.map(|it| it.suspicion.since.duration_since(onset).abs()).sum();
        Some((is_open, is_target, slow.len(), Reverse(apart), candidate))
    }

    fn choose(&mut self, culprit: Culprit<'a>, explained: &mut Explained) {
        for &(edge, end) in self.touching.get(&culprit.candidate).into_iter().flatten() {
            let (kind, link) = edge.link();
            let stays_a_link = !culprit.is_established && self.context.findings.is_open(kind, &link);
            if edge.slow_at(end).is_some() && !stays_a_link {
                explained.add(edge);
            }
        }
        self.culprits.push(culprit);
    }

    fn accuse(&self, candidate: Candidate<'a>, is_exact: bool, explained: &Explained) -> Vec<Culprit<'a>> {
        let touches = self.touching[&candidate].iter().copied();
        let touches: Vec<_> =
            touches.filter(|(edge, _)| edge.is_exact() == is_exact && !explained.has(edge)).collect();
        let Some(place) = touches.first().map(|&(edge, end)| edge.place(end)) else { return Vec::new() };
        let (place, side) = match candidate {
            Candidate::Slot(slot) => {
                let culprit = |(port, place, slow): (_, &Place, _)| {
                    Culprit::new(Candidate::Port(port, Side::Either), place.clone(), Side::Either, slow)
                };
                let edges = touches.iter().map(|&(edge, _)| edge);
                return slots::accuse(slot, edges, self.graph, explained).into_iter().map(culprit).collect();
            }
            Candidate::Port(port, _) if !is_exact && self.graph.healthy_ports.contains(port) => {
                return Vec::new();
            }
            Candidate::Port(_, side) => (place.clone(), side),
            Candidate::Node(_, side) => (place.whole_node(), side),
        };
        let slow_of = |touches: &[Touch<'a>]| -> Vec<_> {
            let slow = touches.iter().filter_map(|&(edge, end)| edge.slow_at(end));
            slow.filter(|it| !explained.has_as_neighbour(it)).collect()
        };
        let (findings, component) = (self.context.findings, Component::port(&place));
        let is_recent = findings.is_recent(FindingKind::SlowNode, &component);

        // Test by test, since one test may cross a bad cable that another does not.
        let (mut slow, mut agreeing) = (Vec::new(), Vec::new());
        for test in touches.chunk_by(|a, b| a.0.path.test == b.0.path.test) {
            let of_test = slow_of(test);
            let alike = at_one_rate(&of_test);
            let is_test = test[0].0.path.test.is_some();
            let min_share = if is_test { MIN_SLOW_SHARE_IN_A_TEST } else { MIN_SLOW_SHARE_IN_TRAFFIC };
            if is_share(alike.len(), min_share, of_test.len() + healthy(test, &of_test)) {
                slow.extend(of_test);
                agreeing.extend(alike);
            }
        }
        if slow.is_empty() || !(is_recent || self.singles_out(candidate, &agreeing)) {
            slow = slow_of(&touches);
            let is_recovering =
                findings.is_open(FindingKind::SlowNode, &component) && !is_one_link(&touches, &slow);
            if slow.is_empty() || !is_recovering {
                return Vec::new();
            }
        }
        let likely =
            Vec::from_iter(slow.iter().copied().filter(|it| it.suspicion.confidence >= Confidence::Likely));
        let is_established = is_recent || self.singles_out(candidate, &likely);
        let culprit = Culprit { is_established, ..Culprit::new(candidate, place, side, slow) };
        vec![if is_exact { culprit } else { self.narrow_down(culprit) }]
    }

    /// Whether no partner is as much in all of these paths as the candidate is.
    fn singles_out(&self, candidate: Candidate, slow: &[Slow]) -> bool {
        let Some(first) = slow.first().map(|first| first.edge) else { return false };
        let is_only_port = matches!(candidate, Candidate::Port(..))
            && first.is_exact()
            && first.ports.iter().any(|port| slow.iter().any(|it| !it.edge.ports.contains(port)))
            && self.graph.has_healthy_link(&first.nodes);
        is_only_port || common_nodes(slow).len() == 1
    }

    /// Of GPUs that ran together, names one only if the others are cleared or are in too few of the slow runs.
    fn narrow_down(&self, culprit: Culprit<'a>) -> Culprit<'a> {
        let Candidate::Port(..) = culprit.candidate else { return culprit };
        let mut runs_of = BTreeMap::<&Component, (&Place, usize)>::new();
        for Slow { edge, .. } in &culprit.slow {
            for (end, port) in
                edge.ports.iter().enumerate().filter(|(_, it)| it.node() == Some(&culprit.place.node))
            {
                runs_of.entry(port).or_insert((edge.place(end), 0)).1 += 1;
            }
        }
        runs_of.retain(|&port, &mut (_, runs)| {
            !self.graph.healthy_ports.contains(port)
                && is_share(runs, MIN_SLOW_SHARE_IN_A_TEST, culprit.slow.len())
        });
        let recurs = |place: &Place| self.recurrences(place) >= MIN_SLOT_RECURRENCES;
        if runs_of.values().any(|(place, _)| recurs(place)) {
            runs_of.retain(|_, (place, _)| recurs(place));
        }
        let among = runs_of.values().filter_map(|(place, _)| place.gpu.clone()).collect();
        let (candidate, place) = match (runs_of.first_key_value(), runs_of.len()) {
            (Some((&port, &(place, _))), 1) => (Candidate::Port(port, culprit.side), place.clone()),
            _ => {
                let node = culprit.slow[0].edge.nodes.iter().find(|&&node| node == culprit.place.node);
                (Candidate::Node(node.expect("its paths touch it"), culprit.side), culprit.place.whole_node())
            }
        };
        Culprit { candidate, place, among, ..culprit }
    }

    /// The nodes on which the GPU at this place's bus id is blamed.
    fn recurrences(&self, place: &Place) -> usize {
        let is_same = |it: &&Culprit| it.is_established && place.gpu.is_some() && it.place.gpu == place.gpu;
        self.culprits.iter().filter(is_same).count()
    }

    fn fault(&self, Culprit { place, side, slow, among, .. }: &Culprit) -> Fault {
        let mut worst_first = slow.clone();
        worst_first.sort_by(|a, b| a.shortfall.share().total_cmp(&b.shortfall.share()));
        let typical = worst_first[slow.len() / 2].shortfall.clone();
        // The lower of two, since what a shared NIC received is known only at most.
        let total_rate = median(slow.iter().filter_map(|it| Some(-it.total_rate?))).map(|rate| -rate);
        let symptom = Symptom::SlowPort {
            shortfall: Shortfall { rate: total_rate.map_or(typical.rate, Ok), ..typical },
            side: *side,
            partners: slow.iter().flat_map(|it| &it.edge.nodes).collect::<BTreeSet<_>>().len() - 1,
            among: among.clone(),
            recurrences: self.recurrences(place),
        };
        let explains = slow.iter().map(|it| it.edge.link()).collect();
        Fault { explains, ..Fault::new(symptom, Location::At(place.clone()), onset(slow)) }
    }
}

impl<'a> Culprit<'a> {
    fn new(candidate: Candidate<'a>, place: Place, side: Side, slow: Vec<Slow<'a>>) -> Self {
        Self { candidate, place, side, slow, among: Vec::new(), is_established: true }
    }
}

/// One slow NIC holds all its paths to one total. Where paths share the NIC, or go through others as well,
/// that total is too rough to compare.
fn at_one_rate<'a>(slow: &[Slow<'a>]) -> Vec<Slow<'a>> {
    let has_several_nics = |it: &Slow| it.edge.path.ends.iter().any(|end| end.place.nics.len() > 1);
    let is_shared =
        slow.iter().any(|it| it.shared_its_port(MAX_RATIO_OF_ALIKE_RATES) || has_several_nics(it));
    let typical = median(slow.iter().filter_map(|it| it.total_rate)).filter(|_| !is_shared);
    let is_typical = |it: &Slow| it.total_rate.zip(typical).is_none_or(|(a, b)| are_alike(a, b));
    slow.iter().copied().filter(is_typical).collect()
}

/// How many paths have shown the candidate to be well since these became slow.
fn healthy(touches: &[Touch], slow: &[Slow]) -> usize {
    let since = onset(slow);
    touches.iter().filter(|&&(edge, end)| edge.clears(end, since)).count()
}

/// Whether what was taken for a slow port has turned out to be one link: only that stayed slow, and others run well.
fn is_one_link(touches: &[Touch], slow: &[Slow]) -> bool {
    let is_slow = |edge: &Edge| slow.iter().any(|it| it.edge.index == edge.index);
    let last_slow_at = |of_slow| {
        let those = touches.iter().filter(|(edge, _)| is_slow(edge) == of_slow);
        those.filter_map(|(edge, _)| edge.path.last_slow_at).max()
    };
    let has_outlasted = match (last_slow_at(true), last_slow_at(false)) {
        (Some(own), Some(others)) => own.duration_since(others) > MAX_RECOVERY_SPREAD,
        (own, _) => own.is_some(),
    };
    let ports: BTreeSet<_> = slow.iter().flat_map(|it| &it.edge.ports).collect();
    ports.len() == 2 && has_outlasted && healthy(touches, slow) > 0
}
