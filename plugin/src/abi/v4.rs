//! Version 4 of NCCL's profiler interface.

use std::ffi::{c_char, c_int};

use super::descriptor::{AbiVersion, Descriptor};
use super::{Communicator, FunctionTable, Logger};
use crate::handle::Handle;
use crate::host::Platform;

type Init =
    unsafe extern "C" fn(*mut u64, *mut c_int, *const c_char, u64, c_int, c_int, c_int, Logger) -> c_int;

/// `ncclProfiler_v4_t`.
#[repr(transparent)]
pub(crate) struct Profiler(FunctionTable<Init>);

impl Profiler {
    pub(crate) const fn of<H: Platform>() -> Self {
        Self(FunctionTable::of::<H, Self>(init::<H>))
    }
}

impl AbiVersion for Profiler {
    const NUMBER: u8 = 4;

    #[inline(always)]
    unsafe fn kind(descriptor: *const Descriptor) -> u64 {
        // SAFETY: every descriptor starts with this byte. The seven after it are not set.
        unsafe { descriptor.cast::<u8>().read().into() }
    }

    #[inline(always)]
    unsafe fn launch_of_message(descriptor: *const Descriptor) -> Handle {
        // SAFETY: every descriptor has a parent.
        unsafe { (*descriptor).parent }
    }
}

unsafe extern "C" fn init<H: Platform>(
    context: *mut u64,
    mask: *mut c_int,
    name: *const c_char,
    id: u64,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
    logger: Logger,
) -> c_int {
    // SAFETY: NCCL passes its own variables, and the name that the application gave it.
    unsafe {
        super::init::<H, Profiler>(context, mask, Communicator { id, name, nodes, ranks, rank }, logger)
    }
}
