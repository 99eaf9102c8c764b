//! Slow paths that share a switch, a rail or the whole fabric.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::evidence::{Fault, Symptom};
use ncclscope_model::{Component, FABRIC, FindingKind, Location};
use rustc_hash::FxHashMap;

use super::LocatorContext;
use super::graph::{Edge, Explained, Graph, Slow, are_alike, common_nodes, is_share, onset};
use super::thresholds::*;
use crate::median;

pub(super) fn locate(graph: &Graph, context: &LocatorContext, explained: &mut Explained) -> Vec<Fault> {
    let has_open = context.findings.open().any(|finding| finding.location.shared().is_some());
    if graph.edges.iter().filter_map(Edge::slow).count() < 2 && !has_open {
        return Vec::new();
    }
    let mut groups_of = FxHashMap::<&Component, Vec<String>>::default();
    for edge in &graph.edges {
        for (end, port) in edge.ports.iter().enumerate() {
            let place = edge.place(end);
            // Where NICs have no names, the GPUs in one slot stand for a rail. A test pairs GPUs across rails.
            let slot = place.gpu.as_ref().filter(|_| place.nics.is_empty() && edge.path.test.is_none());
            let groups =
                || context.topology.groups(place).chain(slot.map(|slot| format!("rail of GPU {slot}")));
            groups_of.entry(port).or_insert_with(|| groups().collect());
        }
    }
    // The paths within a group and those that leave it cross different cables.
    let mut sets = BTreeMap::<(&str, bool), Vec<&Edge>>::new();
    for edge in &graph.edges {
        let ends: Vec<_> = edge.ports.iter().map(|port| &groups_of[&**port]).collect();
        for name in ends.iter().copied().flatten().collect::<BTreeSet<_>>() {
            sets.entry((name, ends.iter().all(|groups| groups.contains(name)))).or_default().push(edge);
        }
    }
    let mut sets = Vec::from_iter(sets);
    // Of switches that hold the same paths, the nearest is named.
    let tier = |name: &str, edge: &Edge| {
        edge.ports.iter().find_map(|port| groups_of[&**port].iter().position(|group| group == name))
    };
    sets.sort_by_key(|((name, _), edges)| (Reverse(edges.len()), *name != FABRIC, tier(name, edges[0])));

    let mut faults = Vec::new();
    for ((name, _), edges) in sets {
        let slow: Vec<_> = edges.iter().filter(|it| !explained.has(it)).filter_map(|it| it.slow()).collect();
        let is_open = context.findings.is_open(FindingKind::SlowLink, &Component::Group(name.into()));
        // A port that is already blamed gives way to paths that are confirmed, and not to a moment's doubt.
        let is_blamed = |port: &Component| context.findings.is_open(FindingKind::SlowNode, port);
        let has_culprit = slow.iter().flat_map(|it| &it.edge.ports).any(|port| is_blamed(port));
        let telling = Vec::from_iter(slow.iter().copied().filter(|it| !has_culprit || it.is_confirmed()));
        if is_open || is_slow_as_a_whole(&edges, &telling, 2 * edges.len() < graph.edges.len()) {
            slow.iter().for_each(|it| explained.add(it.edge));
            faults.extend(fault(name, &slow).filter(|_| slow.iter().any(Slow::is_confirmed)));
        }
    }
    faults
}

/// `is_a_part` says that the job has many paths besides these.
fn is_slow_as_a_whole(edges: &[&Edge], slow: &[Slow], is_a_part: bool) -> bool {
    let since = onset(slow);
    let healthy = edges.iter().filter(|edge| edge.clears(0, since) || edge.clears(1, since)).count();
    let common_nodes = common_nodes(slow).len();
    // A test measures each path alone, so its readings need no allowance for noise.
    if edges.iter().all(|edge| edge.path.test.is_some()) {
        return healthy == 0 && common_nodes == 0;
    }
    let mut slow_paths_of: FxHashMap<_, usize> =
        edges.iter().flat_map(|it| &it.ports).map(|it| (it, 0)).collect();
    slow.iter().flat_map(|it| &it.edge.ports).for_each(|port| *slow_paths_of.entry(port).or_default() += 1);
    let affected_ports = slow_paths_of.values().filter(|&&paths| paths > 0).count();
    let most_in_one_port = slow_paths_of.values().copied().max().unwrap_or(0);

    // One cause holds them to one rate: each link's own, or where links share NICs, each NIC's.
    let agreeing = |share: fn(&Slow) -> Option<f64>| {
        let shares = || slow.iter().filter_map(share);
        median(shares()).map_or(0, |typical| shares().filter(|&it| are_alike(it, typical)).count())
    };
    let agreeing = agreeing(|it| Some(it.shortfall.share()))
        .max(agreeing(|it| Some(it.shortfall.share_of(it.total_rate?))));
    // A ring enters a switch once and leaves it once.
    let is_every_path = is_a_part && slow.len() == edges.len() && agreeing == slow.len() && slow.len() > 1;
    let are_enough = is_every_path
        || slow.len() >= MIN_GROUP_LINKS_AT_ANY_RATE
        || (slow.len() >= MIN_GROUP_LINKS && is_share(agreeing, MIN_AGREEING_SHARE, slow.len()));
    // That port would leave a link to explain, as slow as its own.
    let is_hub_too_little = is_every_path && most_in_one_port < slow.len();
    let is_spread = common_nodes != 1
        && (most_in_one_port as f64 <= slow.len() as f64 * MAX_SHARE_IN_ONE_PORT || is_hub_too_little)
        && is_share(affected_ports, MIN_AFFECTED_PORTS_SHARE, slow_paths_of.len());
    is_spread && are_enough && healthy as f64 <= slow.len() as f64 * MAX_HEALTHY_PER_SLOW
}

fn fault(name: &str, slow: &[Slow]) -> Option<Fault> {
    let worst = slow.iter().min_by(|a, b| a.shortfall.share().total_cmp(&b.shortfall.share()))?;
    let [from, to] = worst.edge.ends();
    let symptom = Symptom::SlowGroup { shortfall: worst.shortfall.clone(), links: slow.len() };
    let ports =
        slow.iter().flat_map(|it| &it.edge.ports).map(|port| (FindingKind::SlowNode, (**port).clone()));
    let explains = slow.iter().map(|it| it.edge.link()).chain(ports).collect();
    let location = Location::Shared { name: name.into(), from, to };
    Some(Fault { explains, ..Fault::new(symptom, location, worst.suspicion.since) })
}
