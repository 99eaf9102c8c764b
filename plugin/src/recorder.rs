//! What each event leaves in the journal. The clock is passed in, since reading it is most of our cost.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64};

use ncclscope_journal::{Context, OperationId, Route, Writer};

use crate::event::{self, Event, state};
use crate::handle::{Handle, kind};

/// One process's journal, and the events that go into it.
pub struct Recorder {
    pub(crate) journal: Writer,
    events: AtomicU64,
    /// Where NCCL looks for the events that we want, once it has told us.
    pub(crate) nccls_mask: AtomicPtr<AtomicI32>,
}

impl Recorder {
    /// Records everything: operations, kernels and the steps that time links.
    pub fn new(journal: Writer) -> Self {
        Self { journal, events: event::kind::USED.into(), nccls_mask: AtomicPtr::default() }
    }

    /// The kinds of event to ask NCCL for.
    pub(crate) fn events(&self) -> u64 {
        self.events.load(Relaxed)
    }

    /// Stops asking for some kinds, and says whether that is a change.
    pub(crate) fn leave_out(&self, kinds: u64) -> bool {
        self.events.fetch_and(!kinds, Relaxed) & kinds != 0
    }

    #[inline(always)]
    pub(crate) fn start(&self, context: Context, event: Event, now: impl FnOnce() -> u64) -> Handle {
        let of_operation =
            |operation: Option<_>| operation.map_or(Handle::NONE, |id| Handle::new(kind::OPERATION, id));
        match event {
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

    /// Whether another offer of this send would add nothing.
    #[inline(always)]
    pub(crate) fn knows_is_held(&self, step: Handle) -> bool {
        self.journal.step_is_held(step.connection())
    }

    /// `argument` is read only for states that have one.
    #[inline(always)]
    pub(crate) fn state(
        &self,
        handle: Handle,
        state: i32,
        argument: impl FnOnce() -> u64,
        now: impl FnOnce() -> u64,
    ) {
        let (journal, slot, step) = (&self.journal, handle.connection(), handle.step_number());
        match (state, handle.kind()) {
            (state::SEND_OFFERED, kind::SEND_STEP) => {
                let is_first_offer = journal.step_offered(slot);
                if is_first_offer && handle.is_first_step() && handle.operation() != OperationId::NONE {
                    journal.sending(handle.operation(), now);
                }
            }
            (state::SEND_TAKEN, kind::SEND_STEP) => journal.step_began(slot, step, argument(), now()),
            (state::RECEIVE_POSTED, kind::RECEIVE_STEP) => journal.step_began(slot, step, 0, now()),
            (state::RECEIVE_ARRIVED, kind::RECEIVE_STEP) => journal.step_ended(slot, step, argument(), now()),
            (state::KERNEL_STOPPED, kind::KERNEL) => {
                journal.kernel_stopped(handle.operation(), now(), argument())
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub(crate) fn stop(&self, handle: Handle, now: impl FnOnce() -> u64) {
        match handle.kind() {
            kind::SEND_STEP => self.journal.step_ended(handle.connection(), handle.step_number(), 0, now()),
            kind::SENDING | kind::RECEIVING | kind::UNTRACKED if handle.operation() != OperationId::NONE => {
                // A transfer ends with its last step, whose time we already have.
                let last_step = handle.is_transfer().then(|| self.journal.last_step_end(handle.connection()));
                let at = last_step.flatten().unwrap_or_else(now);
                self.journal.transfer_closed(handle.operation(), at, handle.kind() == kind::SENDING);
            }
            _ => {}
        }
    }
}
