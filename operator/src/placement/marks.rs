//! Which nodes should carry the mark.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::fault::RememberedFault;
use super::memory::Memory;

/// What bears on a Node's mark.
#[derive(Clone, Debug)]
pub(super) struct NodeCandidate {
    pub name: String,
    pub created_at: Timestamp,
    /// Whether the installer's selector matches it.
    pub is_markable: bool,
    pub mark: Mark,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mark {
    None,
    /// With the reason that we gave.
    Ours(String),
    /// Ours, but an admin has taken the label off.
    Lifted,
    /// An admin's or another release's. It counts toward the share, and is left alone.
    Others,
}

/// The nodes that should have our mark, each with its fault: faulty nodes before the ends of links, and the worst first.
/// A node that is marked keeps its place against one of the same sort, so that marks do not move with every figure.
pub(super) fn choose<'a>(
    memory: &'a Memory,
    nodes: &'a [NodeCandidate],
    max_percent: u8,
) -> BTreeMap<&'a str, &'a RememberedFault> {
    let markable = || nodes.iter().filter(|node| node.is_markable);
    let others = markable().filter(|node| node.mark == Mark::Others).count();
    let room = (markable().count() * usize::from(max_percent) / 100).saturating_sub(others);

    let blame = memory.blame();
    let free = markable().filter(|node| matches!(node.mark, Mark::None | Mark::Ours(_)));
    let mut blamed: Vec<_> = free.filter_map(|node| Some((node, *blame.get(&*node.name)?))).collect();
    // A new machine may have been given an old one's name.
    blamed.retain(|(node, fault)| node.created_at <= fault.last_seen_at);
    blamed.sort_by_key(|(node, fault)| {
        (!fault.is_of_a_node(), node.mark == Mark::None, fault.finding.percent_left())
    });
    blamed.into_iter().take(room).map(|(node, fault)| (node.name.as_str(), fault)).collect()
}
