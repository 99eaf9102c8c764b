//! What the ranks of one node can tell each other of a collective that has no true kernel events.
//!
//! Only some of them have transfers, each on channels of its own. Alone, one with none would believe a stale
//! kernel, and one whose channels are quick would seem to have left early.

use ncclscope_journal::{Function, Operation};
use rustc_hash::FxHashMap;

use super::{Operations, Shape};

/// A collective's transfers over all the ranks of a node.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeView {
    pub(super) last_transfer: Option<i64>,
    pub(super) is_busy: bool,
}

/// By communicator, function and number.
#[derive(Default)]
pub(crate) struct NodeViews(FxHashMap<(u64, Function, u32), NodeView>);

impl NodeViews {
    /// Adds a rank's part.
    pub(crate) fn gather(&mut self, rank: &Operations) {
        let is_collective = |operation: &Operation| operation.function != Function::PointToPoint;
        for (operation, open) in
            rank.open.iter().filter(|(it, open)| is_collective(it) && open.lacks_kernel())
        {
            let view = self.0.entry(key(operation)).or_default();
            view.last_transfer = view.last_transfer.max(open.last_transfer);
            view.is_busy |=
                open.open_transfers > 0 && !open.is_abandoned && !open.may_have_ended(rank.lost_at);
        }
    }

    /// Keeps the communicators that have several ranks here, if those can be all that this node has of them.
    /// `shapes` gives a communicator's shape once for each.
    pub(crate) fn keep_whole_nodes(&mut self, shapes: impl Fn(u64) -> Vec<Shape>) {
        let is_whole = |communicator: &u64| match shapes(*communicator)[..] {
            ref here @ [Shape { ranks, nodes }, _, ..] => here.len() * nodes as usize >= ranks as usize,
            _ => false,
        };
        let mut known = FxHashMap::default();
        self.0.retain(|&(communicator, ..), _| *known.entry(communicator).or_insert_with_key(is_whole));
    }

    pub(crate) fn show(&self, rank: &mut Operations) {
        for (operation, open) in &mut rank.open {
            let view = self.0.get(&key(operation));
            // Mates that have settled the operation are no longer in the view.
            let seen =
                [view, open.node.as_ref()].into_iter().flatten().filter_map(|it| it.last_transfer).max();
            let is_busy = view.is_some_and(|view| view.is_busy);
            open.node =
                (view.is_some() || seen.is_some()).then_some(NodeView { last_transfer: seen, is_busy });
        }
    }
}

fn key(operation: &Operation) -> (u64, Function, u32) {
    (operation.member.communicator, operation.function, operation.sequence)
}
