//! The nodes that the memory gives a reason to probe.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::fault::Fabric;
use super::memory::Memory;

/// Why a node may be at fault. A tenant can forge all of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Suspicion {
    /// It names no job or namespace.
    pub reason: String,
    /// `None` if it is not of the network.
    pub fabric: Option<Fabric>,
    /// Of its link.
    pub other_end: Option<String>,
    /// Whether that end is as likely to be at fault.
    pub is_ambiguous: bool,
    pub last_seen_at: Timestamp,
}

impl Memory {
    /// By node, of which the cluster has `nodes`.
    pub(crate) fn suspects(&self, nodes: usize) -> BTreeMap<&str, Suspicion> {
        let mut suspects = BTreeMap::new();
        for (node, fault) in self.blame() {
            let suspicion = Suspicion {
                reason: fault.reason(),
                fabric: Some(fault.fabric),
                other_end: fault.nodes().find(|&end| end != node).map(Into::into),
                is_ambiguous: fault.is_ambiguous(),
                last_seen_at: fault.last_seen_at,
            };
            suspects.insert(node, suspicion);
        }
        for (node, (jobs, last_seen_at)) in self.incidents().outliers(nodes) {
            let reason = format!("{jobs} different jobs have crashed or straggled there within a day");
            let new = Suspicion { reason, fabric: None, other_end: None, is_ambiguous: false, last_seen_at };
            let suspicion = suspects.entry(node).or_insert(new);
            suspicion.last_seen_at = suspicion.last_seen_at.max(last_seen_at);
        }
        // The fault that weighs most need not be the latest.
        for fault in self.faults() {
            for node in fault.suspects() {
                suspects
                    .entry(node)
                    .and_modify(|it| it.last_seen_at = it.last_seen_at.max(fault.last_seen_at));
            }
        }
        suspects
    }

    /// Whether a namespace has found the node itself at fault, and nothing has since reached the rate that it should.
    pub(crate) fn holds_against(&self, node: &str, namespace: &str) -> bool {
        let mut faults = self.faults().iter().filter(|it| it.namespace == namespace && it.is_of_a_node());
        faults.any(|fault| fault.nodes().eq([node]))
    }
}
