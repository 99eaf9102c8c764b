//! A NIC that says itself that it is slow explains the slow paths through it.

use ncclscope_model::evidence::{Fault, Symptom};
use ncclscope_model::{Component, FindingKind, Place};

use super::graph::{Explained, Graph};

pub(super) fn explain(fault: &mut Fault, graph: &Graph, explained: &mut Explained) {
    let (&Symptom::DegradedNic { is_used, .. }, Some(at)) = (&fault.symptom, fault.location.at()) else {
        return;
    };
    // The GPU of one that NCCL has passed over crowds its neighbours' NICs.
    let is_held_back = |port: &Place| {
        port.node == at.node
            && (!is_used || port.nics.is_empty() || port.nics.iter().any(|it| at.nics.contains(it)))
    };
    for edge in graph.edges.iter().filter(|edge| edge.slow().is_some()) {
        if let Some(end) = edge.path.ends.iter().find(|end| is_held_back(&end.place)) {
            explained.add(edge);
            fault.explains.extend([edge.link(), (FindingKind::SlowNode, Component::port(&end.place))]);
        }
    }
}
