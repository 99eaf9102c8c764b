//! Slow paths that stand for themselves: one fault for each cable.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::evidence::{Direction, Fact, Fault, LinkDoubt, Symptom};
use ncclscope_model::{Component, FindingKind, Location, SuspectEnd};

use super::LocatorContext;
use super::graph::{Edge, Explained, Graph, Slow};
use super::thresholds::*;
use crate::lifecycle::Lifecycle;

pub(super) fn locate(graph: &Graph, context: &LocatorContext, explained: &Explained) -> Vec<Fault> {
    // Both directions share a cable, and so may all GPUs of two nodes where none of them runs well.
    let mut cables = BTreeMap::<_, Vec<_>>::new();
    let edges = graph.edges.iter().filter(|edge| edge.nodes.len() == 2 && !explained.has(edge));
    for slow @ Slow { edge, .. } in edges.filter_map(Edge::slow_itself) {
        let ports = edge.ports.iter().filter(|_| edge.is_exact() && graph.has_healthy_path(&edge.nodes));
        cables.entry((&edge.nodes, ports.collect::<BTreeSet<_>>())).or_default().push(slow);
    }
    cables.into_values().filter_map(|slow| fault(slow, graph, context.findings, explained)).collect()
}

fn fault(mut slow: Vec<Slow>, graph: &Graph, findings: &Lifecycle, explained: &Explained) -> Option<Fault> {
    // A slow direction delays the other's acknowledgements, and a bad cable slows both, so the slower is named.
    let share = |it: &Slow| {
        let is_turned = it.edge.place(0).node != it.edge.nodes[0];
        it.shortfall.share() * if is_turned { MIN_RATIO_TO_TURN_A_LINK } else { 1.0 }
    };
    slow.sort_by(|a, b| share(a).total_cmp(&share(b)));
    let confirmed = || slow.iter().filter(|it| it.is_confirmed() && !explained.has_as_neighbour(it));
    let Slow { edge, shortfall, suspicion, .. } = *confirmed().next()?;
    let (kind, link) = edge.link();
    if slow[0].edge.index != edge.index && !findings.is_open(kind, &link) {
        return None;
    }
    let is_one_pair = confirmed().all(|it| it.edge.ports.iter().all(|port| edge.ports.contains(port)));
    let [from, to] = edge.ends().map(|end| if is_one_pair { end } else { end.whole_node() });

    let back = slow.iter().find(|it| !it.edge.path.is_both_ways && it.edge.place(0).node == to.node);
    let direction = match back.map(|back| &back.shortfall.rate) {
        Some(Ok(rate)) => Direction::Both(*rate),
        _ if edge.path.is_both_ways => Direction::Unknown,
        _ => Direction::One,
    };
    // A job's port may have run well before, which only a test's evidence would still show.
    let untried = [&from, &to].into_iter().filter(|end| !graph.healthy_ports.contains(&Component::port(end)));
    let doubt = match Vec::from_iter(untried)[..] {
        _ if !edge.is_exact() => Some(LinkDoubt::SeveralGpus),
        [end] if is_one_pair && edge.path.test.is_some() => Some(LinkDoubt::Untried(end.clone())),
        _ => None,
    };
    // What was taken for a slow port has turned out to be this link alone.
    let ends = edge.ports.iter().filter(|port| !explained.touches(port));
    let explains = ends.map(|port| (FindingKind::SlowNode, (**port).clone())).collect();
    let symptom = Symptom::SlowLink { shortfall: shortfall.clone(), direction, doubt };
    let suspect =
        match [0, 1].map(|end| is_one_pair && graph.is_cleared_by_others(edge, end, suspicion.since)) {
            [true, true] => Some(SuspectEnd::Neither),
            [true, false] => Some(SuspectEnd::To),
            [false, true] => Some(SuspectEnd::From),
            [false, false] => None,
        };
    let facts = Vec::from_iter(suspect.map(Fact::OtherLinks));
    Some(Fault { explains, facts, ..Fault::new(symptom, Location::Link { from, to }, suspicion.since) })
}
