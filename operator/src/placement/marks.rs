//! Which nodes should carry the mark.

use std::collections::BTreeMap;

use itertools::Itertools;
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
/// Where either end of a link may be at fault, both are marked or neither is.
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
    let blamed = free.filter_map(|node| Some((&*node.name, (node, *blame.get(&*node.name)?))));
    // A new machine may have been given an old one's name.
    let blamed =
        BTreeMap::from_iter(blamed.filter(|(_, (node, fault))| node.created_at <= fault.last_seen_at));
    let suspects = |fault: &'a RememberedFault| fault.suspects().filter_map(|node| blamed.get(node));
    let urgent_first = blamed.values().map(|&(_, fault)| fault).sorted_by_cached_key(|fault| {
        let is_new = suspects(fault).any(|(node, _)| node.mark == Mark::None);
        (fault.is_ambiguous(), is_new, fault.finding.percent_left())
    });
    let mut chosen = BTreeMap::new();
    for fault in urgent_first {
        let more = BTreeMap::from_iter(suspects(fault).map(|&(node, its)| (node.name.as_str(), its)));
        if chosen.len() + more.keys().filter(|&&node| !chosen.contains_key(node)).count() <= room {
            chosen.extend(more);
        }
    }
    chosen
}
