//! Version 5 of NCCL's profiler interface.

use std::ffi::{c_char, c_int};

use super::descriptor::{AbiVersion, Descriptor};
use super::{Communicator, FunctionTable, Logger};
use crate::handle::Handle;
use crate::host::Platform;

pub(super) type Init =
    unsafe extern "C" fn(*mut u64, u64, *mut c_int, *const c_char, c_int, c_int, c_int, Logger) -> c_int;

/// `ncclProfiler_v5_t`.
#[repr(transparent)]
pub struct Profiler(FunctionTable<Init>);

impl Profiler {
    /// The callbacks, recording for `H`.
    pub const fn of<H: Platform>() -> Self {
        Self(FunctionTable::of::<H, Self>(init::<H, Self>))
    }
}

impl AbiVersion for Profiler {
    const NUMBER: u8 = 5;

    #[inline(always)]
    unsafe fn kind(descriptor: *const Descriptor) -> u64 {
        // SAFETY: every descriptor has one.
        unsafe { (*descriptor).kind }
    }

    #[inline(always)]
    unsafe fn launch_of_message(descriptor: *const Descriptor) -> Handle {
        // SAFETY: it describes a send or a receive.
        unsafe { (*Self::details(descriptor)).p2p.group }
    }
}

pub(super) unsafe extern "C" fn init<H: Platform, V: AbiVersion>(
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
    unsafe { super::init::<H, V>(context, mask, Communicator { id, name, nodes, ranks, rank }, logger) }
}
