//! Which communicators get kernel events. They alone time an operation inside a node, and they alone are costly.
//!
//! A communicator has them until it is captured in a graph, goes over its `budget`, or does something that makes NCCL
//! miscount its kernels. It never gets them back, since NCCL's count does not survive a pause. Each call is decided
//! in [NCCL's own copy of the mask](crate::abi::call_mask). Where there is none, the process's mask decides for all.

mod budget;
mod last_all_reduce;
mod member;

use std::hint::cold_path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};

use ncclscope_journal::{Context, Function, Omission, Pages};

use crate::mask::{KERNELS, Mask};
use budget::{Room, SMALL_BYTES};
pub(crate) use member::Member;

/// Kernels in a row that NCCL 2.27 gives one start, though they were launched apart.
const REPEATS_THAT_PROVE_STALENESS: u32 = 16;

/// What the process and its settings say.
#[derive(Clone, Copy, Default)]
pub(crate) struct Policy {
    /// Whether they are wanted whatever they cost.
    pub(crate) is_forced: bool,
    /// Whether the process looks like part of a training job, and like no server.
    pub(crate) may_be_training: bool,
    /// Whether NCCL may run a Broadcast in a way of its own, which it does not count.
    pub(crate) fuses_broadcasts: bool,
}

/// Where the decision for a call is written.
mod control {
    pub(super) const UNKNOWN: u8 = 0;
    pub(super) const PER_CALL: u8 = 1;
    pub(super) const PER_PROCESS: u8 = 2;
}

pub(crate) struct Kernels {
    pub(crate) mask: Mask,
    policy: Policy,
    /// Whether the settings allow them at all.
    are_allowed: bool,
    control: AtomicU8,
    /// Why the process's mask lost them, as an [`Omission`].
    process_omission: AtomicU64,
    room: Room,
    /// The most that any communicator has had on this node.
    local_ranks: AtomicU32,
    members: Box<[Member; Context::SLOTS]>,
}

/// One call into NCCL, before NCCL has enqueued it.
pub(crate) struct Call {
    pub(crate) function: Function,
    pub(crate) bytes: u64,
    pub(crate) is_captured: bool,
    /// Whether it is its communicator's first in its group.
    pub(crate) is_first: bool,
}

impl Kernels {
    pub(crate) fn new(events: u64, policy: Policy) -> Self {
        let members = Vec::from_iter((0..Context::SLOTS).map(|_| Member::default()));
        Self {
            mask: Mask::new(events),
            policy,
            are_allowed: events as i32 & KERNELS != 0,
            control: control::UNKNOWN.into(),
            process_omission: 0.into(),
            room: Room::unlimited(),
            local_ranks: 1.into(),
            members: members.try_into().unwrap_or_else(|_| unreachable!("one for each slot")),
        }
    }

    #[inline(always)]
    pub(crate) fn member(&self, context: Context) -> &Member {
        &self.members[context.slot()]
    }

    pub(crate) fn note_free_shared_memory(&self, bytes: u64) {
        self.room.note_free(bytes);
    }

    /// `version` is that of NCCL's interface, here and below.
    pub(crate) fn join(&self, journal: &Pages, version: u8, context: Context, (ranks, nodes): (u32, u32)) {
        let member = self.member(context);
        for word in [&member.group, &member.pending, &member.omissions, &member.last_gpu_start] {
            word.store(0, Relaxed);
        }
        member.excess_calls.store(0, Relaxed);
        member.last_all_reduce.forget();
        member.is_used.store(false, Relaxed);
        member.is_requested.store(self.are_allowed, Relaxed);
        member.is_believed.store(self.are_allowed, Relaxed);
        member.shares_a_node.store(ranks > nodes, Relaxed);
        member.spans_nodes.store(nodes > 1, Relaxed);
        member.context.store(context.0, Relaxed);
        self.local_ranks.fetch_max(ranks.div_ceil(nodes.max(1)), Relaxed);
        if !self.are_allowed || self.control.load(Relaxed) == control::PER_CALL {
            return;
        }
        if version == 4 {
            return self.join_unaware_of_graphs(journal, member);
        }
        // NCCL reads the process's mask before it tells of a call, so that must be right for any of them in advance.
        let unused = self.live().filter(|it| !it.is_used.load(Relaxed)).map(|it| self.share_of_node(it));
        if takes_shared_memory(version) && !self.room.fits(unused.sum()) {
            self.give_up_in_process(Omission::KernelsForRoom as u64);
        }
        if self.control.load(Relaxed) == control::PER_PROCESS {
            self.follow_process(journal);
        }
    }

    /// NCCL 2.27 does not tell of captures, so the first choice has to stand.
    fn join_unaware_of_graphs(&self, journal: &Pages, member: &Member) {
        let Policy { is_forced, may_be_training, .. } = self.policy;
        let has_room =
            if is_forced { self.room.fits(self.share_of_node(member)) } else { self.room.is_ample() };
        if !is_forced && !may_be_training {
            self.give_up_in_process(Omission::KernelsForVersion as u64);
        } else if !has_room {
            // Whoever insists on them in a small /dev/shm is better served by a risk of that hang than by a sure crash.
            if is_forced {
                self.mask.unpin();
            }
            self.give_up_in_process(Omission::KernelsForRoom as u64 | Omission::KernelsForVersion as u64);
        }
        self.mask.pin();
        self.follow_process(journal);
    }

    pub(crate) fn leave(&self, context: Context) {
        let member = self.member(context);
        if member.context.compare_exchange(context.0, 0, Relaxed, Relaxed).is_ok() {
            self.room.release(member.claimed.swap(0, Relaxed));
        }
    }

    /// Decides whether the call gets kernel events. `find_copy` looks for NCCL's copy of the mask for this call.
    /// That is returned if no event will time the call.
    #[inline(always)]
    pub(crate) fn call<'a>(
        &self,
        journal: &Pages,
        version: u8,
        member: &Member,
        call: Call,
        find_copy: impl FnOnce(bool) -> Option<&'a AtomicI32>,
    ) -> Option<&'a AtomicI32> {
        let control = self.control.load(Relaxed);
        let copy =
            (control != control::PER_PROCESS).then(|| find_copy(control == control::PER_CALL)).flatten();
        let is_a_copy = |copy: &&AtomicI32| {
            self.mask.actual().is_some_and(|it| (it ^ copy.load(Relaxed)) & !KERNELS == 0)
        };
        let copy = copy.filter(is_a_copy);
        if control == control::UNKNOWN {
            self.choose_control(journal, copy.is_some());
        }
        if call.is_first {
            member.has_broadcast_in_group.store(false, Relaxed);
            if call.bytes < SMALL_BYTES && call.function != Function::Broadcast {
                member.small_calls.store(member.small_calls.load(Relaxed).wrapping_add(1), Relaxed);
            }
            let is_due = member.pending.load(Relaxed) != 0 && member.has_new_launch.load(Relaxed);
            if call.is_captured || is_due || !member.is_used.load(Relaxed) {
                self.reconsider(journal, version, member, &call);
            }
        }
        member.has_new_launch.store(false, Relaxed);
        if call.function == Function::Broadcast {
            self.note_broadcast(journal, version, member);
        }
        match copy {
            Some(copy) => {
                let kernels = if member.is_requested.load(Relaxed) { KERNELS } else { 0 };
                copy.store(copy.load(Relaxed) & !KERNELS | kernels, Relaxed);
            }
            None if control == control::PER_CALL => {
                cold_path();
                self.give_up(journal, member, Omission::StaleKernels as u64);
            }
            None => {}
        }
        copy.filter(|_| !member.is_requested.load(Relaxed) && !member.spans_nodes())
    }

    /// Per call they are added and not taken away, so that a call which we miss has none.
    #[cold]
    fn choose_control(&self, journal: &Pages, has_copy: bool) {
        self.control.store(if has_copy { control::PER_CALL } else { control::PER_PROCESS }, Relaxed);
        if has_copy {
            self.mask.remove(KERNELS);
        } else {
            self.follow_process(journal);
        }
    }

    #[cold]
    fn reconsider(&self, journal: &Pages, version: u8, member: &Member, call: &Call) {
        let is_per_call = self.control.load(Relaxed) == control::PER_CALL;
        // From 2.31 on, NCCL times a graph's kernels rightly.
        let keeps_graphs = self.policy.is_forced && version >= 7;
        let mut omission = member.pending.swap(0, Relaxed);
        if call.is_captured && !(keeps_graphs && member.is_requested.load(Relaxed)) {
            omission |= Omission::KernelsInGraphs as u64;
            if !is_per_call && version <= 6 {
                self.mask.pin();
            }
        }
        let is_new = !member.is_used.swap(true, Relaxed);
        if is_new && omission == 0 && takes_shared_memory(version) && member.is_requested.load(Relaxed) {
            let ranks = self.share_of_node(member);
            if self.room.claim(ranks) {
                member.claimed.store(ranks, Relaxed);
            } else {
                omission = Omission::KernelsForRoom as u64;
            }
        }
        if omission == 0 {
            return;
        }
        self.give_up(journal, member, omission);
        if !is_per_call && call.function == Function::PointToPoint && version <= 6 {
            // This call has read the process's mask, and the rest of its group must read the same.
            member.pending.store(omission, Relaxed);
        } else if !is_per_call {
            self.give_up_in_process(omission);
            self.follow_process(journal);
        }
    }

    /// NCCL 2.31 counts no Broadcast, and 2.29 and 2.30 do not count several that are fused.
    #[cold]
    fn note_broadcast(&self, journal: &Pages, version: u8, member: &Member) {
        let is_another = member.has_broadcast_in_group.swap(true, Relaxed);
        if self.policy.fuses_broadcasts && (version == 7 || (version == 6 && is_another)) {
            self.stop_believing(journal, member);
        }
    }

    /// Up to 2.30, NCCL does not count a send to oneself. Across nodes, the agent tells by the transfers.
    #[inline(always)]
    pub(crate) fn note_message(&self, journal: &Pages, version: u8, context: Context, peer: u32) {
        let member = self.member(context);
        if version <= 6 && peer == context.member().rank && member.has_kernels() && !member.spans_nodes() {
            self.stop_believing(journal, member);
        }
    }

    /// For NCCL 2.27, which gives a graph's kernels the times of an earlier one once an eager call has followed it.
    #[inline(always)]
    pub(crate) fn note_start(&self, journal: &Pages, member: &Member, gpu_nanos: u64) {
        if member.last_gpu_start.load(Relaxed) != gpu_nanos {
            member.last_gpu_start.store(gpu_nanos, Relaxed);
            member.repeats.store(0, Relaxed);
        } else if member.has_new_launch.swap(false, Relaxed)
            && member.repeats.fetch_add(1, Relaxed) >= REPEATS_THAT_PROVE_STALENESS
        {
            self.give_up(journal, member, Omission::KernelsInGraphs as u64);
        }
    }

    /// Holds each communicator to its budget. Call it once a second.
    pub(crate) fn review(&self) {
        for member in self.live().filter(|it| it.is_requested.load(Relaxed) && !self.policy.is_forced) {
            let total = member.small_calls.load(Relaxed);
            let calls = total.wrapping_sub(member.small_calls_counted.swap(total, Relaxed));
            match budget::excess_after(member.excess_calls.load(Relaxed), calls) {
                Some(excess) => member.excess_calls.store(excess, Relaxed),
                None => _ = member.pending.fetch_or(Omission::KernelsForCost as u64, Relaxed),
            }
        }
    }

    #[cold]
    fn stop_believing(&self, journal: &Pages, member: &Member) {
        if member.is_believed.swap(false, Relaxed) {
            member.pending.fetch_or(Omission::StaleKernels as u64, Relaxed);
            member.tell(journal, Omission::StaleKernels as u64);
        }
    }

    #[cold]
    fn give_up(&self, journal: &Pages, member: &Member, omissions: u64) {
        member.is_requested.store(false, Relaxed);
        member.is_believed.store(false, Relaxed);
        member.tell(journal, omissions);
    }

    fn give_up_in_process(&self, omissions: u64) {
        if self.mask.remove(KERNELS) & KERNELS == 0 {
            let _ = self.process_omission.compare_exchange(0, omissions, Relaxed, Relaxed);
        }
    }

    /// What the process's mask has lost, every communicator has.
    fn follow_process(&self, journal: &Pages) {
        if let omissions @ 1.. = self.process_omission.load(Relaxed) {
            self.live().for_each(|member| self.give_up(journal, member, omissions));
        }
    }

    /// How many of the node's ranks a member answers for: all, unless this process drives several.
    fn share_of_node(&self, member: &Member) -> u32 {
        let communicator = |it: &Member| Context(it.context.load(Relaxed)).member().communicator;
        let here = self.live().filter(|other| communicator(other) == communicator(member)).count();
        self.local_ranks.load(Relaxed).div_ceil(here.max(1) as u32)
    }

    fn live(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_live())
    }
}

fn takes_shared_memory(version: u8) -> bool {
    version <= 6
}
