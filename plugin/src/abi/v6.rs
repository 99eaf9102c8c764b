//! Version 6 of NCCL's profiler interface, which is version 5 with copy-engine events.

use super::Table;
use super::descriptor::{Descriptor, Version};
use super::v5::{self, Init};
use crate::handle::Handle;
use crate::host::Host;

/// `ncclProfiler_v6_t`.
#[repr(transparent)]
pub(crate) struct Profiler(Table<Init>);

impl Profiler {
    pub(crate) const fn of<H: Host>() -> Self {
        Self(Table::of::<H, Self>(v5::init::<H, Self>))
    }
}

impl Version for Profiler {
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
