//! Finds the fewest nodes and GPUs that explain the bad paths, and that healthy paths do not contradict.
//!
//! Paths between two ports come first. Runs of several GPUs may or may not cross a bad port, so they only add to that.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use ncclscope_model::Place;

use super::Rules;
use super::paths::{Grade, Path, Port, common_nodes};

/// Of its paths, a culprit spoils at least this share.
const LEAST_SPOILED: f64 = 0.75;
/// A GPU slot is blamed across nodes if it recurs on this many, and chance would do that less often than `CHANCE`.
const FEWEST_RECURRENCES: usize = 3;
const CHANCE: f64 = 0.05;

/// Which of a port's traffic is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Sending,
    Receiving,
    Either,
}

/// A node or one of its GPUs, and the paths that accuse it.
pub(super) struct Culprit<'a> {
    pub(super) port: Port<'a>,
    pub(super) side: Side,
    pub(super) witnesses: Vec<usize>,
    /// The GPUs that cannot be told apart, since they ran together.
    pub(super) among: Vec<&'a str>,
}

#[derive(Default)]
pub(super) struct Located<'a> {
    pub(super) culprits: Vec<Culprit<'a>>,
    /// Bad paths that nothing healthy can be set against.
    pub(super) fabric: Vec<usize>,
    /// Bad paths that stand for themselves.
    pub(super) unplaced: Vec<usize>,
    blamed: BTreeSet<(Port<'a>, Side)>,
}

impl<'a> Located<'a> {
    pub(super) fn blames(&self, place: &'a Place) -> bool {
        [Side::Sending, Side::Receiving, Side::Either]
            .into_iter()
            .any(|side| self.covers(Port::of(place), side))
    }

    fn covers(&self, port: Port<'a>, side: Side) -> bool {
        [port, Port { gpu: None, ..port }].into_iter().any(|port| self.blamed.contains(&(port, side)))
    }

    fn explains(&self, path: &Path<'a>) -> bool {
        sides(path).any(|(port, side)| self.covers(port, side))
    }

    /// The nodes on which a GPU of this bus id is blamed.
    pub(super) fn recurrences(&self, gpu: &str) -> usize {
        self.culprits.iter().filter(|culprit| culprit.port.gpu == Some(gpu)).count()
    }
}

/// Of two that explain as much, the later is chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Candidate<'a> {
    /// The GPU at one bus id, on each node where it never ran well.
    Slot(&'a str),
    Node(&'a str, Side),
    Gpu(Port<'a>, Side),
}

pub(super) fn locate<'a>(paths: &[Path<'a>], rules: &Rules) -> Located<'a> {
    let mut located = Located::default();
    let network = || (0..paths.len()).filter(|&index| paths[index].nodes.len() > 1);
    let bad: Vec<_> = network().filter(|&index| paths[index].grade == Grade::Bad).collect();
    let fine = || network().map(|index| &paths[index]).filter(|path| path.is_fine());
    if fine().next().is_none() && common_nodes(bad.iter().map(|&index| &paths[index])).is_empty() {
        located.fabric = bad;
    } else {
        let exact = || fine().filter(|path| path.is_exact());
        let cleared = exact().flat_map(|path| path.ports.iter().copied()).collect();
        let fine_pairs = exact().map(|path| &path.nodes).collect();
        for is_exact in [true, false] {
            let tier = network().filter(|&index| paths[index].is_exact() == is_exact).collect();
            Search::new(paths, tier, &cleared, &fine_pairs, rules).run(&mut located);
        }
    }
    let in_fabric = |index: &usize| located.fabric.binary_search(index).is_ok();
    let is_open =
        |path: &Path<'a>| path.grade == Grade::Bad && (path.nodes.len() == 1 || !located.explains(path));
    located.unplaced =
        (0..paths.len()).filter(|index| is_open(&paths[*index]) && !in_fabric(index)).collect();
    located
}

fn sides<'a>(path: &Path<'a>) -> impl Iterator<Item = (Port<'a>, Side)> {
    let directed = path.ports.iter().copied().zip([Side::Sending, Side::Receiving]);
    path.ports.iter().map(|&port| (port, Side::Either)).chain(directed.filter(|_| !path.trial.is_both_ways))
}

/// A greedy cover of one tier of paths.
struct Search<'s, 'a> {
    paths: &'s [Path<'a>],
    tier: Vec<usize>,
    touching: BTreeMap<Candidate<'a>, Vec<usize>>,
    /// Ports that ran well by themselves.
    cleared: &'s BTreeSet<Port<'a>>,
    /// Pairs of nodes between which some two ports did.
    fine_pairs: &'s BTreeSet<&'s BTreeSet<&'a str>>,
    rules: &'s Rules,
}

impl<'s, 'a> Search<'s, 'a> {
    fn new(
        paths: &'s [Path<'a>],
        tier: Vec<usize>,
        cleared: &'s BTreeSet<Port<'a>>,
        fine_pairs: &'s BTreeSet<&'s BTreeSet<&'a str>>,
        rules: &'s Rules,
    ) -> Self {
        let mut touching = BTreeMap::<_, Vec<_>>::new();
        for &index in &tier {
            let path = &paths[index];
            for (port, side) in sides(path) {
                let gpu = port.gpu.filter(|_| path.is_exact() || !cleared.contains(&port));
                let slot = gpu.filter(|_| path.is_exact()).map(Candidate::Slot);
                let own =
                    [Some(Candidate::Node(port.node, side)), gpu.map(|_| Candidate::Gpu(port, side)), slot];
                for candidate in own.into_iter().flatten() {
                    let touched = touching.entry(candidate).or_default();
                    touched.extend((touched.last() != Some(&index)).then_some(index));
                }
            }
        }
        Self { paths, tier, touching, cleared, fine_pairs, rules }
    }

    fn run(&self, located: &mut Located<'a>) {
        // A candidate's worth seldom grows as others are chosen, so only the best is looked at again.
        loop {
            let worth = |candidate: Candidate<'a>, culprits: &[Culprit]| {
                let is_target =
                    culprits.iter().any(|culprit| !self.rules.known_good.contains(culprit.port.node));
                let explained: usize = culprits.iter().map(|culprit| culprit.witnesses.len()).sum();
                (explained > 0).then_some((is_target, explained, candidate))
            };
            let all = self
                .touching
                .keys()
                .filter_map(|&candidate| worth(candidate, &self.accuse(candidate, located)));
            let mut best_first: BinaryHeap<_> = all.collect();
            if best_first.is_empty() {
                return;
            }
            while let Some(before @ (_, _, candidate)) = best_first.pop() {
                let culprits = self.accuse(candidate, located);
                match worth(candidate, &culprits) {
                    Some(now) if now == before => {
                        located.blamed.extend(culprits.iter().map(|culprit| (culprit.port, culprit.side)));
                        located.culprits.extend(culprits);
                    }
                    now => best_first.extend(now),
                }
            }
        }
    }

    fn is_open(&self, index: usize, located: &Located<'a>) -> bool {
        self.paths[index].grade == Grade::Bad && !located.explains(&self.paths[index])
    }

    fn accuse(&self, candidate: Candidate<'a>, located: &Located<'a>) -> Vec<Culprit<'a>> {
        let touched = &self.touching[&candidate];
        let (port, side) = match candidate {
            Candidate::Slot(gpu) => return self.accuse_slot(gpu, touched, located),
            Candidate::Node(node, side) => (Port { node, gpu: None }, side),
            Candidate::Gpu(port, side) => (port, side),
        };
        // Group by group, since some tests cross a bad path and others do not.
        let groups =
            touched.chunk_by(|&one, &other| self.paths[one].trial.group == self.paths[other].trial.group);
        let spoiled = groups.flat_map(|group| {
            let bad: Vec<_> = group.iter().copied().filter(|&index| self.is_open(index, located)).collect();
            let fine = group.iter().filter(|&&index| self.paths[index].is_fine()).count();
            if bad.len() as f64 >= LEAST_SPOILED * (bad.len() + fine) as f64 { bad } else { Vec::new() }
        });
        let culprit = Culprit { port, side, witnesses: spoiled.collect(), among: Vec::new() };
        self.single_out(culprit, located).into_iter().collect()
    }

    /// Nothing, if another node is as much in all of its witnesses.
    fn single_out(&self, culprit: Culprit<'a>, located: &Located<'a>) -> Option<Culprit<'a>> {
        let witnesses = || culprit.witnesses.iter().map(|&index| &self.paths[index]);
        let first = witnesses().next()?;
        let is_only_node = common_nodes(witnesses()).len() == 1;
        if culprit.port.gpu.is_none() {
            return is_only_node.then_some(culprit);
        }
        let share = |port: &Port| {
            witnesses().filter(|path| path.ports.contains(port)).count() as f64 / witnesses().len() as f64
        };
        if first.is_exact() {
            let is_only_port =
                first.ports.iter().any(|port| share(port) < 1.0) && self.fine_pairs.contains(&first.nodes);
            return (is_only_node || is_only_port).then_some(culprit);
        }
        // A witness or two may be slow for its other node's sake, so the GPU at fault need not be in all of them.
        let own = witnesses().flat_map(|path| &path.ports).filter(|port| port.node == culprit.port.node);
        let likely = own
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter(|port| !self.cleared.contains(port) && share(port) >= LEAST_SPOILED);
        let mut among: Vec<_> = likely.filter_map(|port| port.gpu).collect();
        if among.iter().any(|gpu| located.recurrences(gpu) >= FEWEST_RECURRENCES) {
            among.retain(|gpu| located.recurrences(gpu) >= FEWEST_RECURRENCES);
        }
        let gpu = if let [gpu] = among[..] { Some(gpu) } else { None };
        is_only_node.then_some(Culprit { port: Port { gpu, ..culprit.port }, among, ..culprit })
    }

    /// Where each port ran only once, no one pair says which end is at fault, but a slot that recurs does.
    fn accuse_slot(&self, gpu: &str, touched: &[usize], located: &Located<'a>) -> Vec<Culprit<'a>> {
        let mut by_port = BTreeMap::<_, Vec<_>>::new();
        for &index in touched.iter().filter(|&&index| self.is_open(index, located)) {
            let mut ends = self.paths[index]
                .ports
                .iter()
                .filter(|port| port.gpu == Some(gpu) && !self.cleared.contains(port));
            if let (Some(&port), None) = (ends.next(), ends.next()) {
                by_port.entry(port).or_default().push(index);
            }
        }
        if by_port.len() < FEWEST_RECURRENCES {
            return Vec::new();
        }
        let open = self.tier.iter().filter(|&&index| self.is_open(index, located));
        let elsewhere = open.filter(|index| touched.binary_search(index).is_err());
        let misses = elsewhere.map(|&index| &self.paths[index].nodes).collect::<BTreeSet<_>>().len();
        let slots =
            self.touching.keys().take_while(|candidate| matches!(candidate, Candidate::Slot(_))).count();
        let usage = touched.len() as f64 / self.tier.len() as f64;
        if at_least(by_port.len(), by_port.len() + misses, usage) * slots as f64 > CHANCE {
            return Vec::new();
        }
        let culprit = |(port, witnesses)| Culprit { port, side: Side::Either, witnesses, among: Vec::new() };
        by_port.into_iter().map(culprit).collect()
    }
}

/// The chance of that many hits or more in that many draws.
fn at_least(hits: usize, draws: usize, chance: f64) -> f64 {
    if chance >= 1.0 {
        return 1.0;
    }
    let (mut logarithm, mut sum) = (draws as f64 * chance.ln(), 0.0);
    for count in (hits..=draws).rev() {
        sum += logarithm.exp();
        logarithm += (count as f64 / (draws - count + 1) as f64 * (1.0 - chance) / chance).ln();
    }
    sum
}
