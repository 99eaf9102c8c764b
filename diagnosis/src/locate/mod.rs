//! The one locator: finds the fewest components that explain the slow paths, and that no healthy path contradicts.
//!
//! A NIC that says itself that it is slow takes its paths first (`nics`). Then come the widest causes: `groups`, then
//! nodes and NICs (`ports`). A slow path that none explains is a slow link (`links`). An open finding keeps its paths
//! while they recover, so that one fault does not turn into several as it ends. All numbers are in `thresholds`.

mod graph;
mod groups;
mod links;
mod nics;
mod ports;
mod slots;
mod stalls;
#[cfg(test)]
mod tests;
mod thresholds;

use std::collections::BTreeSet;

use ncclscope_model::evidence::{Evidence, Fault};
use ncclscope_model::{Component, FindingKind, Topology};

use self::graph::{Explained, Graph};
use crate::lifecycle::Lifecycle;

pub(crate) struct LocatorContext<'a> {
    pub topology: &'a Topology,
    /// As the last round left them.
    pub findings: &'a Lifecycle,
    /// Nodes that are blamed only for what no other node explains.
    pub known_good: &'a BTreeSet<String>,
}

pub(crate) struct Located {
    pub faults: Vec<Fault>,
    /// The NICs and nodes that are blamed for their links.
    pub blamed: Vec<Component>,
    /// The indexes in the evidence of the slow paths that no group, node or NIC explains.
    pub unexplained: Vec<usize>,
}

pub(crate) fn locate(evidence: &[Evidence], context: &LocatorContext) -> Located {
    let graph = Graph::new(evidence);
    let mut explained = Explained::default();
    let mut placed = Vec::from_iter(evidence.iter().filter_map(|evidence| match evidence {
        Evidence::Fault(fault) => Some(Fault::clone(fault)),
        _ => None,
    }));
    placed.iter_mut().for_each(|fault| nics::explain(fault, &graph, &mut explained));
    let mut faults = groups::locate(&graph, context, &mut explained);
    let of_ports = ports::locate(&graph, context, &mut explained);
    let blamed = of_ports.iter().map(|fault| fault.location.component(fault.symptom.kind())).collect();
    faults.extend(of_ports);
    faults.extend(links::locate(&graph, context, &explained));
    faults.extend(placed);
    stalls::add_to(&mut faults, evidence);
    explain_late_nodes(&mut faults);
    // A slowdown is the symptom of any fault that slows the job.
    let is_slowdown = |fault: &Fault| fault.symptom.kind() == FindingKind::Slowdown;
    if let Some(cause) = faults.iter_mut().find(|it| !is_slowdown(it) && !it.symptom.kind().stops_job()) {
        cause.explains.push((FindingKind::Slowdown, Component::Job));
        faults.retain(|it| !is_slowdown(it));
    }
    let unexplained = graph.edges.iter().filter(|edge| edge.slow().is_some() && !explained.has(edge));
    Located { faults, blamed, unexplained: unexplained.map(|edge| edge.index).collect() }
}

/// Ranks that share a slow path finish apart, and then wait for each other inside their node. Where that is not timed,
/// the node seems late.
fn explain_late_nodes(faults: &mut Vec<Fault>) {
    let is_late_node = |it: &mut Fault| {
        it.symptom.kind() == FindingKind::Straggler && it.location.at().is_some_and(|at| at.rank.is_none())
    };
    for late in Vec::from_iter(faults.extract_if(.., is_late_node)) {
        let is_cause = |it: &&mut Fault| {
            it.symptom.shortfall().is_some()
                && it.location.places().any(|end| late.location.places().any(|at| at.node == end.node))
                && late.since.duration_since(it.since) >= -thresholds::MAX_ONSET_SPREAD
        };
        match faults.iter_mut().find(is_cause) {
            Some(cause) => {
                cause.explains.push((FindingKind::Straggler, late.location.component(FindingKind::Straggler)))
            }
            None => faults.push(late),
        }
    }
}
