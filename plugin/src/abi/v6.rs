//! Version 6 of NCCL's profiler interface, which is version 5 with copy-engine events.

use super::FunctionTable;
use super::descriptor::{AbiVersion, Descriptor};
use super::v5::{self, Init};
use crate::handle::Handle;
use crate::host::Platform;

/// `ncclProfiler_v6_t`.
#[repr(transparent)]
pub(crate) struct Profiler(FunctionTable<Init>);

impl Profiler {
    pub(crate) const fn of<H: Platform>() -> Self {
        Self(FunctionTable::of::<H, Self>(v5::init::<H, Self>))
    }
}

impl AbiVersion for Profiler {
    const NUMBER: u8 = 6;

    #[inline(always)]
    unsafe fn kind(descriptor: *const Descriptor) -> u64 {
        // SAFETY: the same promise.
        unsafe { v5::Profiler::kind(descriptor) }
    }

    #[inline(always)]
    unsafe fn launch_of_message(descriptor: *const Descriptor) -> Handle {
        // SAFETY: the same promise.
        unsafe { v5::Profiler::launch_of_message(descriptor) }
    }
}
