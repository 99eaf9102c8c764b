//! `libnccl-profiler-scope.so`: NCCL's callbacks become records in a journal.
//!
//! Callbacks run on the thread that moves the job's data. So they take no lock, allocate nothing,
//! make no system call, never fail, and never follow a context or handle that NCCL hands back.
//! NVTX ranges, for those who ask for them, are one exception: see `nvtx`. The other is `abi::call_mask`.

mod abi;
mod environment;
mod event;
mod gpu;
mod handle;
mod host;
mod inspection;
mod io;
mod kernels;
mod library;
mod mask;
mod names;
mod nvtx;
mod progress;
mod rdma;
mod recorder;
mod scheduling;
mod settings;
mod setup;
mod vitals;

use abi::{v1, v4, v6};
use host::ThisProcess;
#[doc(hidden)]
pub use {abi::v5, host::Platform, recorder::Recorder};

/// What NCCL 2.23 to 2.26 fall back to. It only tells the agent that they are too old.
#[unsafe(export_name = "ncclProfiler_v1")]
static V1: v1::Profiler = v1::Profiler::TOO_OLD;

/// What NCCL 2.27 looks for.
#[unsafe(export_name = "ncclProfiler_v4")]
static V4: v4::Profiler = v4::Profiler::of::<ThisProcess>();

/// What NCCL 2.28 looks for.
#[unsafe(export_name = "ncclProfiler_v5")]
static V5: v5::Profiler = v5::Profiler::of::<ThisProcess>();

/// What NCCL 2.29 and 2.30 look for.
#[unsafe(export_name = "ncclProfiler_v6")]
static V6: v6::Profiler<6> = v6::Profiler::of::<ThisProcess>();

/// What NCCL 2.31 looks for.
#[unsafe(export_name = "ncclProfiler_v7")]
static V7: v6::Profiler<7> = v6::Profiler::of::<ThisProcess>();

/// What NCCL 2.32 looks for.
#[unsafe(export_name = "ncclProfiler_v8")]
static V8: v6::Profiler<8> = v6::Profiler::of::<ThisProcess>();
