//! An NVTX range for each operation in flight: from its kernel's start, or else its first data, until its
//! kernel and all its transfers have ended.
//!
//! Alone in the plugin, this locks and allocates in callbacks. It exists only if asked for, and a profiler listens.

mod tool;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ncclscope_journal::{Context, Function};

use crate::event::{Event, state};
use crate::handle::{Handle, kind};
use tool::Tool;

/// NCCL never reports the end of some operations. Beyond this many, all are given up.
const MAX_FLIGHTS: usize = 1 << 14;
const MAX_NAME_BYTES: usize = 64;
/// Told apart by most eyes, on a light timeline or a dark one.
const COLOURS: [u32; 12] = [
    0x2f7ed8, 0xf28e2b, 0x3ca35a, 0xd9474f, 0x9267c9, 0x1fb5b0, 0xe36fb4, 0xc9b422, 0x9a6644, 0x74b9f0,
    0x8fc93a, 0x7d8796,
];

pub(crate) struct Ranges {
    tool: Tool,
    state: Mutex<NvtxState>,
}

#[derive(Default)]
struct NvtxState {
    /// Each context's name and colour.
    communicators: BTreeMap<u64, (String, u32)>,
    /// By operation.
    flights: BTreeMap<u64, Flight>,
}

/// An operation that was enqueued and has not ended.
struct Flight {
    context: u64,
    call: RangeName,
    bytes: u64,
    /// Its kernel's channels and its transfers that have started and not ended.
    parts: i32,
    range: Option<u64>,
}

enum RangeName {
    Collective(Function),
    Messages { sends: bool, receives: bool },
}

impl Ranges {
    pub(crate) fn attach() -> Result<Self, String> {
        Tool::attach().map(|tool| Self { tool, state: Mutex::default() })
    }

    pub(crate) fn join(&self, context: Context, id: u64, name: &[u8], (ranks, nodes): (u32, u32)) {
        let shown = name.iter().take(MAX_NAME_BYTES).map(|&byte| match byte {
            b' '..=b'~' => char::from(byte),
            _ => '?',
        });
        let shown = if name.is_empty() { format!("{id:#x}") } else { shown.collect() };
        self.state().communicators.insert(context.0, (shown, colour(name, ranks, nodes)));
    }

    /// Ends the ranges of one communicator, or of all.
    pub(crate) fn leave(&self, context: Option<Context>) {
        let is_leaving = |other: u64| context.is_none_or(|context| context.0 == other);
        let state = &mut *self.state();
        state.communicators.retain(|&other, _| !is_leaving(other));
        state
            .flights
            .extract_if(.., |_, flight| is_leaving(flight.context))
            .for_each(|(_, it)| self.end(&it));
    }

    /// `handle` is what the recorder made of the event.
    pub(crate) fn started(&self, Context(context): Context, event: &Event, handle: Handle) {
        let (call, added) = match *event {
            Event::Kernel { .. } => return self.advance(handle, 1, true),
            Event::Transfer { .. } => return self.advance(handle, 1, false),
            Event::Collective { function, bytes, .. } => (RangeName::Collective(function), bytes),
            Event::Message { bytes, .. } => (RangeName::Messages { sends: false, receives: false }, bytes),
            Event::Group { .. } | Event::Call { .. } | Event::Launch | Event::Copies { .. } => {
                return;
            }
        };
        if handle == Handle::NONE {
            return;
        }
        let flights = &mut self.state().flights;
        if flights.len() >= MAX_FLIGHTS {
            std::mem::take(flights).values().for_each(|flight| self.end(flight));
        }
        let new = Flight { context, call, bytes: 0, parts: 0, range: None };
        let flight = flights.entry(handle.operation().bits()).or_insert(new);
        flight.bytes = flight.bytes.saturating_add(added);
        if let (RangeName::Messages { sends, receives }, &Event::Message { sends: is_send, .. }) =
            (&mut flight.call, event)
        {
            *if is_send { sends } else { receives } = true;
        }
    }

    pub(crate) fn progressed(&self, handle: Handle, state: i32) {
        match state {
            state::SEND_OFFERED | state::RECEIVE_ARRIVED if handle.is_first_chunk() => {
                self.advance(handle, 0, true)
            }
            state::KERNEL_STOPPED if handle.kind() == kind::KERNEL => self.advance(handle, -1, false),
            state::TRANSFER_ENDED => self.advance(handle, -1, false),
            _ => {}
        }
    }

    fn advance(&self, handle: Handle, parts: i32, is_running: bool) {
        let NvtxState { communicators, flights } = &mut *self.state();
        let operation = handle.operation().bits();
        let Some(flight) = flights.get_mut(&operation) else { return };
        flight.parts = flight.parts.saturating_add(parts);
        if let Some((communicator, colour)) = communicators.get(&flight.context)
            && is_running
            && flight.range.is_none()
        {
            let name = format!("{communicator} {} #{}", flight.call, handle.operation().sequence());
            let name = CString::new(name).unwrap_or_default();
            flight.range = Some(self.tool.start(&name, *colour, flight.bytes));
        }
        if parts < 0 && flight.parts <= 0 {
            flights.remove(&operation).into_iter().for_each(|flight| self.end(&flight));
        }
    }

    fn end(&self, flight: &Flight) {
        flight.range.into_iter().for_each(|range| self.tool.end(range));
    }

    fn state(&self) -> MutexGuard<'_, NvtxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for RangeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Collective(function) => fmt::Debug::fmt(&function, f),
            Self::Messages { sends: true, receives: true } => f.write_str("SendRecv"),
            Self::Messages { sends, .. } => f.write_str(if sends { "Send" } else { "Recv" }),
        }
    }
}

/// A communicator's id is drawn anew in each run. Its name and its size are the same in all, and on every rank.
fn colour(name: &[u8], ranks: u32, nodes: u32) -> u32 {
    const OPAQUE: u32 = 0xff << 24;
    let bytes = name.iter().copied().chain(ranks.to_le_bytes()).chain(nodes.to_le_bytes());
    // FNV-1a, whose high bits are the well mixed ones.
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    OPAQUE | COLOURS[(hash >> 8) as usize % COLOURS.len()]
}
