//! Version 5 of NCCL's profiler interface. Contexts and handles are pointers to NCCL and integers to us.

use std::ffi::{c_char, c_int, c_void};

use ncclscope_journal::Context;

use super::{Communicator, Logger, SUCCESS, finalize, guarded, record_state, stop_event, text};
use crate::event::{Event, kind};
use crate::handle::Handle;
use crate::host::Host;
use crate::names;

/// `ncclProfiler_v5_t`.
#[repr(C)]
pub struct Profiler {
    name: &'static u8,
    init:
        unsafe extern "C" fn(*mut u64, u64, *mut c_int, *const c_char, c_int, c_int, c_int, Logger) -> c_int,
    start_event: unsafe extern "C" fn(u64, *mut Handle, *const Descriptor) -> c_int,
    stop_event: extern "C" fn(Handle) -> c_int,
    record_state: unsafe extern "C" fn(Handle, c_int, *const u64) -> c_int,
    finalize: extern "C" fn(u64) -> c_int,
}

impl Profiler {
    /// The callbacks, recording for `H`.
    pub const fn of<H: Host>() -> Self {
        Self {
            name: &c"ncclscope".to_bytes_with_nul()[0],
            init: init::<H>,
            start_event: start_event::<H>,
            stop_event: stop_event::<H>,
            record_state: record_state::<H>,
            finalize: finalize::<H>,
        }
    }
}

/// `ncclProfilerEventDescr_v5_t`. NCCL fills in only the fields of its type, so it is read field by field.
#[repr(C)]
struct Descriptor {
    kind: u64,
    parent: Handle,
    rank: c_int,
    of: Details,
}

#[repr(C)]
union Details {
    coll: Coll,
    p2p: P2p,
    proxy_op: ProxyOp,
    proxy_step: c_int,
    kernel_ch: KernelCh,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Coll {
    sequence: u64,
    function: *const c_char,
    send_buffer: *const c_void,
    receive_buffer: *const c_void,
    count: usize,
    root: c_int,
    datatype: *const c_char,
    channels: u8,
    warps: u8,
    algorithm: *const c_char,
    protocol: *const c_char,
    group: Handle,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct P2p {
    function: *const c_char,
    buffer: *const c_void,
    datatype: *const c_char,
    count: usize,
    peer: c_int,
    channels: u8,
    group: Handle,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ProxyOp {
    pid: c_int,
    channel: u8,
    peer: c_int,
    steps: c_int,
    chunk_size: c_int,
    is_send: c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct KernelCh {
    channel: u8,
    gpu_nanos: u64,
}

unsafe extern "C" fn init<H: Host>(
    context: *mut u64,
    id: u64,
    mask: *mut c_int,
    name: *const c_char,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
    logger: Logger,
) -> c_int {
    // SAFETY: NCCL passes its own variables, and the name that the application gave it.
    unsafe { super::init::<H>(context, mask, Communicator { id, name, nodes, ranks, rank }, logger) }
}

unsafe extern "C" fn start_event<H: Host>(
    context: u64,
    handle: *mut Handle,
    descriptor: *const Descriptor,
) -> c_int {
    if handle.is_null() {
        return SUCCESS;
    }
    // SAFETY: NCCL passes a descriptor of the type it names, and a slot that it will read whatever we do.
    unsafe {
        if descriptor.is_null() {
            handle.write(Handle::NONE);
        } else if (*descriptor).kind == kind::PROXY_STEP {
            // Most events are steps, and starting one is plain arithmetic.
            handle.write((*descriptor).parent.step((*descriptor).of.proxy_step as u32));
        } else {
            return start_other::<H>(context, handle, descriptor);
        }
    }
    SUCCESS
}

/// Apart from `start_event`, so that a step does not pay for saving the registers that this needs.
#[inline(never)]
unsafe extern "C" fn start_other<H: Host>(
    context: u64,
    handle: *mut Handle,
    descriptor: *const Descriptor,
) -> c_int {
    let started = guarded::<H, _>(Handle::NONE, |recorder| {
        // SAFETY: as in `start_event`, which has ruled out null.
        let event = unsafe { event(descriptor) };
        event.map_or(Handle::NONE, |event| recorder.start(Context(context), event, H::now))
    });
    // SAFETY: likewise.
    unsafe { handle.write(started) };
    SUCCESS
}

/// # Safety
/// The fields of the descriptor's own type are set.
#[inline(always)]
unsafe fn event(d: *const Descriptor) -> Option<Event> {
    // SAFETY: the caller's promise; each arm reads only its type's fields.
    unsafe {
        Some(match (*d).kind {
            kind::GROUP => Event::Launch,
            kind::COLL => Event::Collective {
                function: names::function(text((*d).of.coll.function)),
                sequence: (*d).of.coll.sequence,
                bytes: names::bytes((*d).of.coll.count, text((*d).of.coll.datatype)),
                algorithm: names::algorithm(text((*d).of.coll.algorithm)),
                protocol: names::protocol(text((*d).of.coll.protocol)),
            },
            kind::P2P => Event::Message {
                launch: (*d).of.p2p.group,
                bytes: names::bytes((*d).of.p2p.count, text((*d).of.p2p.datatype)),
                peer: (*d).of.p2p.peer as u32,
                sends: text((*d).of.p2p.function) == b"Send",
            },
            kind::PROXY_OP => Event::Transfer {
                operation: (*d).parent,
                peer: (*d).of.proxy_op.peer as u32,
                channel: (*d).of.proxy_op.channel,
                sends: (*d).of.proxy_op.is_send != 0,
            },
            kind::KERNEL_CH => {
                Event::Kernel { operation: (*d).parent, gpu_nanos: (*d).of.kernel_ch.gpu_nanos }
            }
            _ => return None,
        })
    }
}
