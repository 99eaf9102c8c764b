//! Who is measured against whom, and when. Nodes are numbered, the targets first and then the partners.

use std::collections::BTreeMap;

/// Up to so many nodes, all pairs are measured.
const FEW: usize = 8;
/// Of more, each meets about so many. Two slow links of three tell a slow node from a slow link.
const PEERS: usize = 3;

/// Where a measurement ends. Over TCP a node has one, and through NCCL one for each GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub node: usize,
    pub gpu: usize,
}

/// Two ends on different nodes, the lesser first. One measurement takes in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EndPair(pub End, pub End);

impl EndPair {
    pub(super) fn of(a: End, b: End) -> Self {
        Self(a.min(b), a.max(b))
    }

    pub(super) fn has(self, end: End) -> bool {
        self.0 == end || self.1 == end
    }
}

/// Pairs that are measured at one time. No node is in two of them.
pub(super) type PairRound = Vec<EndPair>;

/// `gpus` has each node's number of ends.
pub(super) fn first_rounds(gpus: &[usize], targets: usize) -> Vec<PairRound> {
    let (nodes, partners) = (gpus.len(), gpus.len() - targets);
    let meetings: Vec<Vec<_>> = match partners {
        _ if nodes <= FEW => circle(nodes).collect(),
        0 => circle(nodes).take(PEERS + nodes % 2).collect(),
        _ => {
            // The partners' own links show what a good one carries.
            let among = circle(partners).take(PEERS + partners % 2);
            let among = among.map(|pairs| pairs.iter().map(|(a, b)| (targets + a, targets + b)).collect());
            let turn =
                |turn| (0..targets).map(|target| (target, targets + (target + turn) % partners)).collect();
            // One partner cannot tell a node from its link to it.
            let each_other = circle(targets).take(if partners < PEERS { PEERS + targets % 2 } else { 0 });
            among.chain((0..PEERS.min(partners)).map(turn)).chain(each_other).collect()
        }
    };
    // A GPU meets its namesake, which is on its rail.
    let through_each_gpu = |&(a, b): &(usize, usize)| {
        let end = move |node, gpu| End { node, gpu: gpu % gpus[node] };
        (0..gpus[a].max(gpus[b])).map(move |gpu| EndPair::of(end(a, gpu), end(b, gpu)))
    };
    pack(meetings.iter().flatten().flat_map(through_each_gpu))
}

/// A round-robin tournament: one position is fixed and the others move round it. With an odd number it is empty.
fn circle(nodes: usize) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let moving = if nodes < 2 { 0 } else { nodes + nodes % 2 - 1 };
    (0..moving).map(move |turn| {
        let across = (1..=moving / 2).map(|step| ((turn + step) % moving, (turn + moving - step) % moving));
        across.chain((moving < nodes).then_some((turn, moving))).collect()
    })
}

/// Puts each pair in the first round after those that its nodes are in.
pub(super) fn pack(pairs: impl IntoIterator<Item = EndPair>) -> Vec<PairRound> {
    let (mut rounds, mut free_from) = (Vec::<PairRound>::new(), BTreeMap::new());
    for pair in pairs {
        let nodes = [pair.0.node, pair.1.node];
        let round = nodes.iter().filter_map(|node| free_from.get(node).copied()).max().unwrap_or(0);
        free_from.extend(nodes.map(|node| (node, round + 1)));
        rounds.resize_with(rounds.len().max(round + 1), PairRound::new);
        rounds[round].push(pair);
    }
    rounds
}
