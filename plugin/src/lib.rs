//! `libnccl-profiler-scope.so`: NCCL's callbacks become records in a journal.
//!
//! Callbacks run on the thread that moves the job's data. So they take no lock, allocate nothing,
//! make no system call, never fail, and never follow a context or handle that NCCL hands back.

mod abi;
mod environment;
mod event;
mod handle;
mod host;
mod names;
mod recorder;

#[doc(hidden)]
pub use {abi::v5, host::Host, recorder::Recorder};

/// What NCCL 2.28 and later look for.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static ncclProfiler_v5: v5::Profiler = v5::Profiler::of::<host::ThisProcess>();
