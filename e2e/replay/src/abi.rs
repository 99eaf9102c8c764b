//! The C layout of NCCL's profiler interface, version 5.

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::call::{Event, Id};

/// A context or a handle. It is the plugin's, and means nothing here.
pub(crate) type Opaque = *mut c_void;
type Text = *const c_char;
/// Really variadic, which stable Rust cannot define. A callee may ignore the extra arguments.
pub(crate) type Logger = extern "C" fn(c_int, c_ulong, Text, c_int, Text);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Table {
    name: Text,
    pub init: unsafe extern "C" fn(*mut Opaque, u64, *mut c_int, Text, c_int, c_int, c_int, Logger) -> c_int,
    pub start_event: unsafe extern "C" fn(Opaque, *mut Opaque, *mut Descriptor) -> c_int,
    pub stop_event: unsafe extern "C" fn(Opaque) -> c_int,
    pub record_event_state: unsafe extern "C" fn(Opaque, c_int, *mut u64) -> c_int,
    pub finalize: unsafe extern "C" fn(Opaque) -> c_int,
}

/// The event types, which are also the bits of the mask.
pub(crate) mod kind {
    pub(crate) const GROUP: u64 = 1;
    pub(crate) const COLL: u64 = 1 << 1;
    pub(crate) const P2P: u64 = 1 << 2;
    pub(crate) const PROXY_OP: u64 = 1 << 3;
    pub(crate) const PROXY_STEP: u64 = 1 << 4;
    pub(crate) const KERNEL_CH: u64 = 1 << 6;
    pub(crate) const NET_PLUGIN: u64 = 1 << 7;
    pub(crate) const GROUP_API: u64 = 1 << 8;
    pub(crate) const COLL_API: u64 = 1 << 9;
    pub(crate) const P2P_API: u64 = 1 << 10;
    pub(crate) const KERNEL_LAUNCH: u64 = 1 << 11;
}

/// The descriptor as bytes, written at the offsets that C gives its fields on 64-bit Linux.
#[repr(C, align(8))]
pub(crate) struct Descriptor([MaybeUninit<u8>; 112]);

impl Descriptor {
    /// Describes `event`. `handle_of` finds the handles that it refers to.
    pub(crate) fn new(
        event: &Event,
        parent: Option<Id>,
        rank: i32,
        pid: u32,
        handle_of: impl Fn(Id) -> Opaque,
    ) -> Self {
        let handle = |id: Option<Id>| id.map_or(null_mut(), &handle_of);
        let head =
            Self([MaybeUninit::new(0); 112]).with(0, kind_of(event)).with(8, handle(parent)).with(16, rank);
        match *event {
            Event::Group | Event::KernelLaunch => head,
            Event::GroupApi { graph_captured, depth } => head.with(24, graph_captured).with(28, depth),
            Event::CollApi { func, count, datatype, root, graph_captured } => head
                .with(24, func.as_ptr())
                .with(32, count)
                .with(40, datatype.as_ptr())
                .with(48, root)
                .with(64, graph_captured),
            Event::P2pApi { func, count, datatype, graph_captured } => head
                .with(24, func.as_ptr())
                .with(32, count)
                .with(40, datatype.as_ptr())
                .with(56, graph_captured),
            Event::Coll {
                sequence,
                func,
                count,
                root,
                datatype,
                channels,
                warps,
                algorithm,
                protocol,
                group,
            } => head
                .with(24, sequence)
                .with(32, func.as_ptr())
                .with(56, count)
                .with(64, root)
                .with(72, datatype.as_ptr())
                .with(80, channels)
                .with(81, warps)
                .with(88, algorithm.as_ptr())
                .with(96, protocol.as_ptr())
                .with(104, handle(group)),
            Event::P2p { func, datatype, count, peer, channels, group } => head
                .with(24, func.as_ptr())
                .with(40, datatype.as_ptr())
                .with(48, count)
                .with(56, peer)
                .with(60, channels)
                .with(64, handle(group)),
            Event::ProxyOp { channel, peer, steps, chunk_size, is_send } => head
                .with(24, pid)
                .with(28, channel)
                .with(32, peer)
                .with(36, steps)
                .with(40, chunk_size)
                .with(44, c_int::from(is_send)),
            Event::ProxyStep { step } => head.with(24, step),
            Event::KernelCh { channel, timer } => head.with(24, channel).with(32, timer),
        }
    }

    fn with<T: Copy>(mut self, offset: usize, value: T) -> Self {
        let field = &mut self.0[offset..offset + size_of::<T>()];
        // SAFETY: `field` is as long as a `T`, and may hold any bytes.
        unsafe { field.as_mut_ptr().cast::<T>().write_unaligned(value) };
        self
    }
}

pub(crate) fn kind_of(event: &Event) -> u64 {
    match event {
        Event::GroupApi { .. } => kind::GROUP_API,
        Event::CollApi { .. } => kind::COLL_API,
        Event::P2pApi { .. } => kind::P2P_API,
        Event::KernelLaunch => kind::KERNEL_LAUNCH,
        Event::Group => kind::GROUP,
        Event::Coll { .. } => kind::COLL,
        Event::P2p { .. } => kind::P2P,
        Event::ProxyOp { .. } => kind::PROXY_OP,
        Event::ProxyStep { .. } => kind::PROXY_STEP,
        Event::KernelCh { .. } => kind::KERNEL_CH,
    }
}

/// The event types that NCCL starts under `mask`: each bit brings its ancestors.
pub(crate) fn with_ancestors(mask: u64) -> u64 {
    use kind::*;
    const BRINGS: [(u64, u64); 6] = [
        (NET_PLUGIN, PROXY_STEP),
        (PROXY_STEP, PROXY_OP),
        (PROXY_OP | KERNEL_CH, COLL | P2P),
        (COLL, GROUP | COLL_API),
        (P2P, GROUP | P2P_API),
        (COLL_API | P2P_API | KERNEL_LAUNCH, GROUP_API),
    ];
    BRINGS
        .iter()
        .fold(mask, |mask, (children, parents)| if mask & children == 0 { mask } else { mask | parents })
}
