//! Stands in for NCCL in one process: keeps the plugin's contexts and handles, and obeys its mask.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_ulong};
use std::ptr::{self, null, null_mut};
use std::sync::atomic::{AtomicI32, Ordering};

use crate::abi::{Descriptor, Opaque, Table, kind_of, with_ancestors};
use crate::call::{Action, Call, Communicator, Event, Id, Name};
use crate::profiler::Profiler;

/// Performs one rank's calls on a plugin, all from the calling thread.
#[derive(Debug)]
pub struct Player {
    plugin: Table,
    pid: u32,
    /// Leaked, because the plugin may keep its address and store to it at any time.
    mask: &'static AtomicI32,
    contexts: HashMap<Id, Opaque>,
    /// Stopped events stay: children name a parent long after it has stopped.
    events: HashMap<Id, Started>,
}

#[derive(Clone, Copy, Debug)]
struct Started {
    /// Null if the mask left the event out, or the plugin declined it.
    handle: Opaque,
    /// The event types that were on when its operation was enqueued.
    kinds: u64,
}

impl Player {
    /// A process that has just loaded `profiler`.
    pub fn new(profiler: Profiler) -> Self {
        Self {
            plugin: profiler.0,
            pid: std::process::id(),
            mask: Box::leak(Box::default()),
            contexts: HashMap::new(),
            events: HashMap::new(),
        }
    }

    /// Makes room for `calls` now, so that no call is held up by the player's own bookkeeping.
    pub fn prepare_for(&mut self, calls: &[Call]) {
        self.events.reserve(calls.iter().filter(|call| matches!(call.action, Action::Start { .. })).count());
    }

    /// The mask, as the plugin last set it.
    pub fn mask(&self) -> i32 {
        self.mask.load(Ordering::Relaxed)
    }

    /// Performs `call` at once, unless NCCL would not have made it. Returns whether the plugin was called.
    pub fn perform(&mut self, call: &Call) -> bool {
        self.try_perform(&call.action).is_some()
    }

    /// Returns the plugin's result, which NCCL carries on regardless of.
    fn try_perform(&mut self, action: &Action) -> Option<c_int> {
        match *action {
            Action::Init { context, ref communicator } => Some(self.init(context, communicator)),
            Action::Start { context, id, parent, rank, ref event } => {
                self.start(context, id, parent, rank, event)
            }
            Action::State { id, state, mut argument } => {
                let argument = argument.as_mut().map_or(null_mut(), ptr::from_mut);
                // SAFETY: the handle is the plugin's own, and the argument is null or eight bytes.
                Some(unsafe { (self.plugin.record_event_state)(self.handle(id)?, state, argument) })
            }
            // SAFETY: the handle is the plugin's own.
            Action::Stop { id } => Some(unsafe { (self.plugin.stop_event)(self.handle(id)?) }),
            Action::Finalize { context } => {
                let context = self.contexts.remove(&context).filter(|context| !context.is_null())?;
                // SAFETY: the context is the plugin's own, and is finalized once.
                Some(unsafe { (self.plugin.finalize)(context) })
            }
        }
    }

    fn init(&mut self, context: Id, communicator: &Communicator) -> c_int {
        let Communicator { id, name, nodes, ranks, rank } = *communicator;
        let name = name.map_or(null(), Name::as_ptr);
        let slot = self.contexts.entry(context).or_insert(null_mut());
        // SAFETY: the slot outlives the call, and the mask and the name live for ever.
        unsafe { (self.plugin.init)(slot, id, self.mask.as_ptr(), name, nodes, ranks, rank, discard_log) }
    }

    fn start(&mut self, context: Id, id: Id, parent: Option<Id>, rank: i32, event: &Event) -> Option<c_int> {
        let context = *self.contexts.get(&context)?;
        let mut started = Started { handle: null_mut(), kinds: self.kinds_for(event, parent) };
        let result = (started.kinds & kind_of(event) != 0).then(|| {
            let handle_of = |id| self.handle(id).unwrap_or(null_mut());
            let mut descriptor = Descriptor::new(event, parent, rank, self.pid, handle_of);
            // SAFETY: the context is the plugin's own, and the slot and the descriptor outlive the call.
            unsafe { (self.plugin.start_event)(context, &raw mut started.handle, &raw mut descriptor) }
        });
        self.events.insert(id, started);
        result
    }

    /// NCCL samples the mask as it enqueues an operation, and the work that follows goes by that sample.
    fn kinds_for(&self, event: &Event, parent: Option<Id>) -> u64 {
        let follows =
            matches!(event, Event::ProxyOp { .. } | Event::ProxyStep { .. } | Event::KernelCh { .. });
        match parent.and_then(|parent| self.events.get(&parent)) {
            Some(parent) if follows => parent.kinds,
            _ => with_ancestors(self.mask().cast_unsigned().into()),
        }
    }

    fn handle(&self, id: Id) -> Option<Opaque> {
        self.events.get(&id).map(|started| started.handle).filter(|handle| !handle.is_null())
    }
}

extern "C" fn discard_log(
    _level: c_int,
    _flags: c_ulong,
    _file: *const c_char,
    _line: c_int,
    _: *const c_char,
) {
}
