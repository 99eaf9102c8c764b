//! What the start of each event leaves in the journal. The clock is passed in, since reading it is most of our cost.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};

use ncclscope_journal::{Context, OperationId, Route, Writer};

use crate::event::{self, Event};
use crate::handle::{Handle, kind};
use crate::inspection::Helper;
use crate::nvtx::Ranges;

/// One process's journal, and the events that go into it.
pub struct Recorder {
    pub(crate) journal: Writer,
    events: AtomicU64,
    may_have_graphs: AtomicBool,
    /// Where NCCL looks for the events that we want, once it has told us.
    pub(crate) nccls_mask: AtomicPtr<AtomicI32>,
    pub(crate) ranges: Option<Ranges>,
    pub(crate) helper: Option<Helper>,
}

impl Recorder {
    /// Records everything: operations, kernels and the chunks that time links.
    pub fn new(journal: Writer) -> Self {
        Self {
            journal,
            events: event::kind::USED.into(),
            may_have_graphs: false.into(),
            nccls_mask: AtomicPtr::default(),
            ranges: None,
            helper: None,
        }
    }

    /// The kinds of event to ask NCCL for.
    pub(crate) fn events(&self) -> u64 {
        self.events.load(Relaxed)
    }

    /// Stops asking for some kinds, and says whether that is a change.
    pub(crate) fn leave_out(&self, kinds: u64) -> bool {
        self.events.fetch_and(!kinds, Relaxed) & kinds != 0
    }

    pub(crate) fn expect_graphs(&self) {
        self.may_have_graphs.store(true, Relaxed);
    }

    /// What NCCL must go on reporting when we stop listening. Once a graph has been captured with kernel
    /// events, one without them puts NCCL's count of kernels out of sync with the GPU's. It can then wait for
    /// ever for the first graph's events, and never destroy the communicator.
    pub(crate) fn lasting_events(&self) -> u64 {
        if self.may_have_graphs.load(Relaxed) { self.events() & event::kind::KERNEL_CH } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn start(&self, context: Context, event: Event, now: impl FnOnce() -> u64) -> Handle {
        let of_operation =
            |operation: Option<_>| operation.map_or(Handle::NONE, |id| Handle::new(kind::OPERATION, id));
        match event {
            Event::Capture => {
                self.expect_graphs();
                Handle::NONE
            }
            Event::Group => {
                self.journal.group_began(context).map_or(Handle::NONE, |id| Handle::new(kind::GROUP, id))
            }
            Event::Call { group, function, bytes, sends } => {
                if group.kind() == kind::GROUP {
                    self.journal.call_began(context, group.operation(), function, bytes, sends);
                }
                Handle::NONE
            }
            Event::Copies { function, bytes } => {
                self.journal.copies(context, function, bytes);
                Handle::NONE
            }
            Event::Launch => of_operation(self.journal.launch(context)),
            Event::Collective { function, sequence, bytes, algorithm, protocol } => of_operation(
                self.journal.collective(context, (function, sequence), bytes, (algorithm, protocol)),
            ),
            Event::Message { launch, bytes, peer, sends } => of_operation(
                self.own(context, launch).inspect(|&launch| self.journal.message(launch, bytes, peer, sends)),
            ),
            Event::Kernel { operation, gpu_nanos } => {
                self.own(context, operation).map_or(Handle::NONE, |operation| {
                    self.journal.kernel_started(operation, now(), gpu_nanos);
                    Handle::new(kind::KERNEL, operation)
                })
            }
            Event::Transfer { operation, peer, channel, sends } => {
                let route =
                    Route { peer, channel, sends, point_to_point: operation.operation().is_point_to_point() };
                self.start_transfer(context, operation, route)
            }
        }
    }

    #[inline(always)]
    fn start_transfer(&self, context: Context, parent: Handle, route: Route) -> Handle {
        // With no parent there is no telling which connection it is.
        if parent.kind() != kind::OPERATION {
            return Handle::NONE;
        }
        let own = self.own(context, parent).inspect(|&operation| self.journal.transfer_opened(operation));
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
