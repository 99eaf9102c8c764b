//! Where each port ran only once, no one pair says which end is at fault. A GPU slot that recurs across nodes does.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::{Component, Place};

use super::graph::{Edge, Explained, Graph, Slow};
use super::thresholds::*;

pub(super) fn of(port: &Component) -> Option<&str> {
    if let Component::Gpu { bus_id, .. } = port { Some(bus_id) } else { None }
}

/// The GPUs in this slot to blame, each with its slow paths. `edges` are those that have one, between two ports.
pub(super) fn accuse<'a>(
    slot: &str,
    edges: impl Iterator<Item = &'a Edge<'a>>,
    graph: &Graph,
    explained: &Explained,
) -> Vec<(&'a Component, &'a Place, Vec<Slow<'a>>)> {
    let mut by_port = BTreeMap::<_, Vec<_>>::new();
    for slow in edges.filter_map(Edge::slow).filter(Slow::is_confirmed) {
        let ports = slow.edge.ports.iter().enumerate();
        let mut ends =
            ports.filter(|(_, port)| of(port) == Some(slot) && !graph.healthy_ports.contains(*port));
        if let (Some((end, port)), None) = (ends.next(), ends.next()) {
            by_port.entry((&**port, slow.edge.place(end))).or_default().push(slow);
        }
    }
    if by_port.len() < MIN_SLOT_RECURRENCES {
        return Vec::new();
    }
    let all = || graph.edges.iter().filter(|edge| edge.is_exact());
    let has_slot = |edge: &&Edge| edge.ports.iter().any(|port| of(port) == Some(slot));
    let elsewhere = all().filter(|edge| !has_slot(edge) && edge.slow().is_some() && !explained.has(edge));
    let misses = elsewhere.map(|edge| &edge.nodes).collect::<BTreeSet<_>>().len();
    let slots = all().flat_map(|edge| &edge.ports).filter_map(|port| of(port)).collect::<BTreeSet<_>>().len();
    let usage = all().filter(has_slot).count() as f64 / all().count() as f64;
    if at_least(by_port.len(), by_port.len() + misses, usage) * slots as f64 > MAX_CHANCE {
        return Vec::new();
    }
    by_port.into_iter().map(|((port, place), slow)| (port, place, slow)).collect()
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
