//! What is known of the kernel events of one rank of one communicator.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ncclscope_journal::Pages;

use super::last_all_reduce::LastAllReduce;
use crate::handle::Handle;

/// Aligned to cache lines, since threads drive different ones.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Member {
    /// 0 while the slot is free.
    pub(super) context: AtomicU64,
    /// The latest group of calls that it was in.
    pub(super) group: AtomicU64,
    /// Omissions that take effect at its first call after a launch. The sends and receives of one launch must be
    /// treated alike, or NCCL waits for an event that the GPU never writes. Nested groups are told of as several.
    pub(super) pending: AtomicU64,
    /// Why it has no kernel events.
    pub(super) omissions: AtomicU64,
    pub(super) last_gpu_start: AtomicU64,
    pub(crate) last_all_reduce: LastAllReduce,
    pub(super) small_calls: AtomicU32,
    pub(super) small_calls_counted: AtomicU32,
    pub(super) excess_calls: AtomicU32,
    /// For so many ranks it has claimed room.
    pub(super) claimed: AtomicU32,
    pub(super) repeats: AtomicU32,
    pub(super) is_used: AtomicBool,
    pub(super) is_requested: AtomicBool,
    pub(super) is_believed: AtomicBool,
    pub(super) shares_a_node: AtomicBool,
    pub(super) spans_nodes: AtomicBool,
    pub(super) has_new_launch: AtomicBool,
    pub(super) has_broadcast_in_group: AtomicBool,
}

impl Member {
    /// Whether kernel events of an operation that is enqueued now will be its own.
    #[inline(always)]
    pub(crate) fn has_kernels(&self) -> bool {
        self.is_believed.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn spans_nodes(&self) -> bool {
        self.spans_nodes.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn note_launch(&self) {
        self.has_new_launch.store(true, Relaxed);
    }

    /// Says whether the group is new to it.
    #[inline(always)]
    pub(crate) fn enter(&self, group: Handle) -> bool {
        let is_new = self.group.load(Relaxed) != group.bits();
        self.group.store(group.bits(), Relaxed);
        is_new
    }

    pub(super) fn is_live(&self) -> bool {
        self.context.load(Relaxed) != 0
    }

    /// With one rank on each node, transfers show all that kernels would.
    pub(super) fn tell(&self, journal: &Pages, omissions: u64) {
        self.omissions.fetch_or(omissions, Relaxed);
        if self.shares_a_node.load(Relaxed) {
            self.tell_anyway(journal);
        }
    }

    /// For an operation whose transfers show nothing.
    #[cold]
    pub(crate) fn tell_anyway(&self, journal: &Pages) {
        journal.write_omissions(self.omissions.load(Relaxed));
    }
}
