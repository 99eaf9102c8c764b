//! Probes suspect nodes, and fences those that fail until they pass again. The installer must allow each.
//!
//! ```text
//! placement's suspects -> an NcclProbe for each that is free -> verdict -> breaker -> a condition and a taint on the Node
//! ```
//!
//! A tenant's word can only start a probe. The verdict comes from pods in a namespace that no tenant can write to.
//! All state is in those NcclProbes and in the Nodes, so a new leader carries on. Only `controller` and `writes` have I/O.

mod breaker;
mod case;
mod controller;
mod node;
mod partners;
mod plan;
#[cfg(test)]
mod tests;
mod verdict;
mod writes;

use ncclscope_metrics::{Labels, Metric, MetricSet};
use parking_lot::Mutex;

pub(crate) use self::controller::keep;

const SUSPECT: Metric =
    Metric::gauge("ncclscope_node_suspect", "1 for each node that waits for a probe to settle a suspicion");
const FAULTY: Metric =
    Metric::gauge("ncclscope_node_faulty", "1 for each node that a probe has found at fault");
const BREAKER: Metric =
    Metric::gauge("ncclscope_fence_breaker_open", "1 while too many nodes look bad for any to be fenced");

/// What the metrics say.
#[derive(Debug, Default)]
struct Summary {
    suspects: Vec<String>,
    /// Each with whether it is fenced.
    faulty: Vec<(String, bool)>,
    /// `None` where nothing is fenced anyway.
    is_breaker_open: Option<bool>,
}

/// Where the leader leaves that.
#[derive(Debug, Default)]
pub(crate) struct FenceState(Mutex<Summary>);

impl FenceState {
    pub(crate) fn write_metrics(&self, page: &mut MetricSet, cluster: &Labels) {
        let summary = self.0.lock();
        for node in &summary.suspects {
            page.set(SUSPECT, &cluster.with([("node", node)]), 1.0);
        }
        for (node, is_fenced) in &summary.faulty {
            page.set(FAULTY, &cluster.with([("node", node), ("fenced", &is_fenced.to_string())]), 1.0);
        }
        page.set_some(BREAKER, cluster, summary.is_breaker_open.map(f64::from));
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        *self.0.lock() = Summary::default();
    }
}
