//! Versions 6 to 8 of NCCL's profiler interface. 6 is 5 with copy-engine events, and 7 only adds fields that we do
//! not read. 8 puts two timestamps before each union, and gives `init` and `stop_event` one more argument, which a C
//! function may ignore. The version also tells how that NCCL counts its kernels.

use super::FunctionTable;
use super::descriptor::{AbiVersion, Descriptor};
use super::v5::{self, Init};
use crate::handle::Handle;
use crate::host::Platform;

/// `ncclProfiler_v6_t`, or a later one.
#[repr(transparent)]
pub(crate) struct Profiler<const NUMBER: u8>(FunctionTable<Init>);

impl<const NUMBER: u8> Profiler<NUMBER> {
    pub(crate) const fn of<H: Platform>() -> Self {
        Self(FunctionTable::of::<H, Self>(v5::init::<H, Self>))
    }
}

impl<const NUMBER: u8> AbiVersion for Profiler<NUMBER> {
    const NUMBER: u8 = NUMBER;
    const TIMESTAMP_BYTES: usize = if NUMBER >= 8 { 16 } else { 0 };
    /// NCCL 2.32 has room for two plugins' handles.
    const API_HANDLE_BYTES: usize = if NUMBER >= 8 { 16 } else { 8 };

    #[inline(always)]
    unsafe fn kind(descriptor: *const Descriptor) -> u64 {
        // SAFETY: the same promise.
        unsafe { v5::Profiler::kind(descriptor) }
    }

    #[inline(always)]
    unsafe fn launch_of_message(descriptor: *const Descriptor) -> Handle {
        // SAFETY: it describes a send or a receive.
        unsafe { (*Self::details(descriptor)).p2p.group }
    }
}
