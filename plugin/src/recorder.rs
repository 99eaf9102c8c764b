//! What the start of each event leaves in the journal. The clock is passed in, since reading it is most of our cost.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ncclscope_journal::{Context, Function, OperationId, Route, Writer};

use crate::event::{self, Event};
use crate::handle::{Handle, kind};
use crate::inspection::Helper;
use crate::kernels::{Call, Kernels, Member, Policy};
use crate::mask::KERNELS;
use crate::nvtx::Ranges;

/// One process's journal, and the events that go into it.
pub struct Recorder {
    pub(crate) journal: Writer,
    pub(crate) kernels: Kernels,
    pub(crate) ranges: Option<Ranges>,
    pub(crate) helper: Option<Helper>,
    /// Whether NCCL's mask lies in a library that stays loaded, so that it can be read at any time.
    pub(crate) is_mask_static: bool,
    /// Whether that library is NCCL by its own word.
    pub(crate) is_in_nccl: bool,
}

impl Recorder {
    /// Records everything: operations, kernels and the chunks that time links.
    pub fn new(journal: Writer) -> Self {
        Self::of(journal, event::kind::USED, Policy::default())
    }

    pub(crate) fn of(journal: Writer, events: u64, policy: Policy) -> Self {
        let kernels = Kernels::new(events, policy);
        Self { journal, kernels, ranges: None, helper: None, is_mask_static: false, is_in_nccl: false }
    }

    /// `version` is that of NCCL's interface. For `find_copy`, see [`crate::abi::call_mask::find`].
    #[inline(always)]
    pub(crate) fn start<'a>(
        &self,
        (version, context): (u8, Context),
        event: Event,
        now: impl FnOnce() -> u64,
        find_copy: impl FnOnce((Handle, bool), bool) -> Option<&'a AtomicI32>,
    ) -> Handle {
        let Self { journal, kernels, .. } = self;
        let member = kernels.member(context);
        let handle =
            |kind, id: Option<_>, flag| id.map_or(Handle::NONE, |id| Handle::new(kind, id).with_flag(flag));
        match event {
            Event::Group { is_captured } => handle(kind::GROUP, journal.group_began(context), is_captured),
            Event::Call { group, function, bytes, sends }
                if group.kind() == kind::GROUP && journal.owns(context) =>
            {
                let (is_captured, is_first) = (group.has_flag(), member.enter(group));
                if !is_captured {
                    if is_first {
                        journal.group_entered(context);
                    }
                    journal.call_began(context, group.operation(), function, bytes, sends);
                }
                let call = Call { function, bytes, is_captured, is_first };
                let of_call = (group, function != Function::PointToPoint);
                let untimed_mask = kernels.call(journal, version, member, call, |is_proven| {
                    find_copy(of_call, is_proven || self.is_in_nccl)
                });
                if function == Function::AllReduce && !is_captured {
                    match untimed_mask {
                        Some(mask) if self.record_repeat(context, member, bytes) => mask.store(0, Relaxed),
                        _ => member.last_all_reduce.expect(is_first),
                    }
                }
                Handle::NONE
            }
            Event::Call { .. } => Handle::NONE,
            Event::Copies { function, bytes } => {
                journal.copies(context, function, bytes);
                Handle::NONE
            }
            Event::Launch => {
                member.note_launch();
                handle(kind::OPERATION, journal.launch(context), false)
            }
            Event::Collective { function, sequence, bytes, algorithm, protocol } => {
                let is_timed = journal.owns(context)
                    && self.is_timed(version, context, (function, bytes, false), !algorithm.is_in_switches());
                if function == Function::AllReduce && !member.spans_nodes() {
                    member.last_all_reduce.note(bytes, algorithm, protocol);
                }
                let id =
                    journal.collective(context, (function, sequence), bytes, (algorithm, protocol), is_timed);
                handle(kind::OPERATION, id, member.has_kernels())
            }
            Event::Message { launch, bytes, peer, sends } => {
                let launch = self.own(context, launch).inspect(|&launch| {
                    kernels.note_message(journal, version, context, peer);
                    let is_timed =
                        self.is_timed(version, context, (Function::PointToPoint, bytes, sends), true);
                    journal.message(launch, bytes, peer, sends, is_timed);
                });
                handle(kind::OPERATION, launch, member.has_kernels())
            }
            Event::Kernel { operation, gpu_nanos } => {
                let id = self.own(context, operation).filter(|_| operation.has_flag()).inspect(|&id| {
                    if version == 4 {
                        kernels.note_start(journal, member, gpu_nanos);
                    }
                    journal.kernel_started(id, now(), gpu_nanos);
                });
                handle(kind::KERNEL, id, false)
            }
            Event::Transfer { operation, peer, channel, sends, chunks } => {
                let route =
                    Route { peer, channel, sends, point_to_point: operation.operation().is_point_to_point() };
                self.start_transfer(context, operation, route, chunks)
            }
        }
    }

    /// Records an untimed all-reduce from its call alone, if it can. Ranges and switching off need the later events.
    #[inline(always)]
    fn record_repeat(&self, context: Context, member: &Member, bytes: u64) -> bool {
        let method = member.last_all_reduce.method_if_repeated(bytes);
        let method = method.filter(|_| self.ranges.is_none() && !self.journal.is_switched_off());
        method
            .and_then(|it| self.journal.collective(context, (Function::AllReduce, 0), bytes, it, false))
            .is_some()
    }

    /// Says whether the end of an operation that is being enqueued will be seen, and notes that for its call.
    #[inline(always)]
    fn is_timed(
        &self,
        version: u8,
        context: Context,
        (function, bytes, sends): (Function, u64, bool),
        do_transfers_end: bool,
    ) -> bool {
        let member = self.kernels.member(context);
        let is_timed = member.has_kernels() || (member.spans_nodes() && do_transfers_end);
        if is_timed {
            self.journal.call_is_timed(context);
        } else if member.spans_nodes() {
            member.tell_anyway(&self.journal);
        } else if version == 4 && self.kernels.mask.wanted() & KERNELS == 0 {
            // NCCL 2.27 tells of no calls, but with neither kernel events nor transfers it tells of no replays either.
            self.journal.group_entered(context);
            self.journal.call_began(context, OperationId::NONE, function, bytes, sends);
        }
        is_timed
    }

    #[inline(always)]
    fn start_transfer(&self, context: Context, parent: Handle, route: Route, chunks: u32) -> Handle {
        // With no parent there is no telling which connection it is.
        if parent.kind() != kind::OPERATION {
            return Handle::NONE;
        }
        let to_send = if route.sends { chunks } else { 0 };
        let own = self.own(context, parent).inspect(|&it| self.journal.transfer_opened(it, to_send));
        let operation = own.unwrap_or(OperationId::NONE);
        match self.journal.connection(context, route) {
            Some(slot) if own.is_none() && route.sends && !route.point_to_point => {
                Handle::new(kind::SENDING, parent.operation()).on(slot).carried()
            }
            Some(slot) => {
                Handle::new(if route.sends { kind::SENDING } else { kind::RECEIVING }, operation).on(slot)
            }
            None => Handle::new(kind::UNTRACKED, operation),
        }
    }

    /// The operation behind a handle, unless PXN brought it from another process.
    #[inline(always)]
    fn own(&self, context: Context, handle: Handle) -> Option<OperationId> {
        (handle.kind() == kind::OPERATION && self.journal.owns(context)).then(|| handle.operation())
    }
}
