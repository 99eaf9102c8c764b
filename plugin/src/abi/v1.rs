//! Version 1 of NCCL's profiler interface. Before version 4 a plugin is not told its rank or the size
//! of a step, so this one asks for no events, and exists to say why nothing is recorded.

use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;

use ncclscope_journal::NoJournalReason;

use super::{FunctionTable, SUCCESS, answer, v4};
use crate::environment;
use crate::host::Platform;
use crate::recorder::Recorder;

/// `ncclProfiler_v1_t`.
#[repr(transparent)]
pub(crate) struct Profiler(FunctionTable<unsafe extern "C" fn(*mut u64, *mut c_int) -> c_int>);

impl Profiler {
    pub(crate) const TOO_OLD: Self = Self(FunctionTable::of::<Nowhere, v4::Profiler>(init));
}

struct Nowhere;

impl Platform for Nowhere {
    fn prepare(_: *const c_void, _: &dyn Fn(&str)) {}

    fn recorder() -> Option<&'static Recorder> {
        None
    }

    fn now() -> u64 {
        0
    }

    fn give_up() {}
}

unsafe extern "C" fn init(context: *mut u64, mask: *mut c_int) -> c_int {
    let _ = catch_unwind(|| environment::leave_reason(NoJournalReason::NcclTooOld));
    // SAFETY: NCCL passes its own variables.
    unsafe { answer(context, None, mask) };
    SUCCESS
}
