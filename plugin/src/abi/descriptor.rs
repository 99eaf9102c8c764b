//! NCCL's description of an event. It fills in only the fields of the event's type, so a descriptor
//! is read field by field through a pointer, and never borrowed whole.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use ncclscope_journal::Function;

use super::text;
use crate::event::{Event, kind};
use crate::handle::Handle;
use crate::names;

/// What differs between versions. Each function needs a descriptor from NCCL.
pub(crate) trait AbiVersion {
    const NUMBER: u8;
    /// What comes before the union of a descriptor, and of a state's arguments.
    const TIMESTAMP_BYTES: usize = 0;
    /// See [`super::call_mask`].
    const API_HANDLE_BYTES: usize = 8;

    #[inline(always)]
    fn details(descriptor: *const Descriptor) -> *const Details {
        descriptor.wrapping_byte_add(offset_of!(Descriptor, of) + Self::TIMESTAMP_BYTES).cast()
    }

    unsafe fn kind(descriptor: *const Descriptor) -> u64;
    unsafe fn launch_of_message(descriptor: *const Descriptor) -> Handle;
}

/// `ncclProfilerEventDescr_v5_t`, as far as later versions share it. In version 4, `kind` is one byte and there are no `group` fields.
#[repr(C)]
pub(crate) struct Descriptor {
    pub(super) kind: u64,
    pub(super) parent: Handle,
    rank: c_int,
    of: Details,
}

#[repr(C)]
pub(crate) union Details {
    coll: Coll,
    pub(super) p2p: P2p,
    proxy_op: ProxyOp,
    pub(super) proxy_step: c_int,
    kernel_ch: KernelCh,
    is_captured: u8,
    call: Call,
}

/// What the events of a collective's call and of a send's or a receive's begin with.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    function: *const c_char,
    count: usize,
    datatype: *const c_char,
}

/// A copy-engine collective has the same fields as far as `datatype`.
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
pub(super) struct P2p {
    function: *const c_char,
    buffer: *const c_void,
    datatype: *const c_char,
    count: usize,
    peer: c_int,
    channels: u8,
    pub(super) group: Handle,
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

/// # Safety
/// The fields of the descriptor's own type are set.
#[inline(always)]
pub(super) unsafe fn event<V: AbiVersion>(d: *const Descriptor) -> Option<Event> {
    let of = V::details(d);
    // SAFETY: the caller's promise; each arm reads only its type's fields.
    unsafe {
        Some(match V::kind(d) {
            kind::GROUP => Event::Launch,
            kind::COLL => Event::Collective {
                function: names::function(text((*of).coll.function)),
                sequence: (*of).coll.sequence,
                bytes: names::bytes((*of).coll.count, text((*of).coll.datatype)),
                algorithm: names::algorithm(text((*of).coll.algorithm)),
                protocol: names::protocol(text((*of).coll.protocol)),
            },
            kind::P2P => Event::Message {
                launch: V::launch_of_message(d),
                bytes: names::bytes((*of).p2p.count, text((*of).p2p.datatype)),
                peer: (*of).p2p.peer as u32,
                sends: text((*of).p2p.function) == b"Send",
            },
            kind::PROXY_OP => Event::Transfer {
                operation: (*d).parent,
                peer: (*of).proxy_op.peer as u32,
                channel: (*of).proxy_op.channel,
                sends: (*of).proxy_op.is_send != 0,
                chunks: (*of).proxy_op.steps as u32,
            },
            kind::KERNEL_CH => Event::Kernel { operation: (*d).parent, gpu_nanos: (*of).kernel_ch.gpu_nanos },
            kind::GROUP_API => Event::Group { is_captured: (*of).is_captured != 0 },
            api @ (kind::COLL_API | kind::P2P_API) => {
                let name = text((*of).call.function);
                Event::Call {
                    group: (*d).parent,
                    function: if api == kind::P2P_API {
                        Function::PointToPoint
                    } else {
                        names::function(name)
                    },
                    bytes: names::bytes((*of).call.count, text((*of).call.datatype)),
                    sends: name == b"Send",
                }
            }
            kind::CE_COLL if V::NUMBER >= 6 => Event::Copies {
                function: names::copy_function(text((*of).coll.function)),
                bytes: names::bytes((*of).coll.count, text((*of).coll.datatype)),
            },
            _ => return None,
        })
    }
}
