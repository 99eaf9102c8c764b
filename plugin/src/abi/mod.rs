//! The C boundary: the callbacks that all versions of NCCL's interface share. Each goes through
//! [`guarded`] and reports success, so that a fault of ours costs telemetry and never the job.

pub mod v5;

use std::ffi::{CStr, CString, c_char, c_int, c_ulong};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI32, Ordering};

use ncclscope_journal::Context;

use crate::handle::Handle;
use crate::host::Host;
use crate::recorder::Recorder;

const SUCCESS: c_int = 0;

/// NCCL's logger: level, subsystems, file, line, and a format with its arguments.
type Logger = Option<unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...)>;

/// What `init` is told of a communicator.
struct Communicator {
    id: u64,
    name: *const c_char,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
}

/// Runs `work` if we are recording. A panic is counted, and ends recording.
#[inline(always)]
fn guarded<H: Host, T>(otherwise: T, work: impl FnOnce(&Recorder) -> T) -> T {
    let Some(recorder) = H::recorder() else { return otherwise };
    catch_unwind(AssertUnwindSafe(|| work(recorder))).unwrap_or_else(|_| {
        recorder.journal.count_panic();
        H::give_up();
        otherwise
    })
}

/// # Safety
/// Each pointer is null or valid, and the name is a C string.
unsafe fn init<H: Host>(
    context: *mut u64,
    mask: *mut c_int,
    communicator: Communicator,
    logger: Logger,
) -> c_int {
    let _ = catch_unwind(|| H::prepare(&|message| log(logger, message)));
    let Communicator { id, name, nodes, ranks, rank } = communicator;
    let (joined, events) = guarded::<H, _>((Context::INERT, 0), |recorder| {
        // SAFETY: the caller's promise.
        let name = unsafe { text(name) };
        (recorder.journal.join(id, name, (rank as u32, ranks as u32), nodes as u32, None), recorder.mask)
    });
    // SAFETY: the caller's promise. Other threads read the mask, atomically.
    unsafe {
        if !context.is_null() {
            context.write(joined.0);
        }
        if !mask.is_null() {
            AtomicI32::from_ptr(mask).store(events as c_int, Ordering::Relaxed);
        }
    }
    SUCCESS
}

/// # Safety
/// `argument` is null or points to eight readable bytes.
unsafe extern "C" fn record_state<H: Host>(handle: Handle, state: c_int, argument: *const u64) -> c_int {
    // SAFETY: the caller's promise.
    let argument = || unsafe { argument.as_ref() }.copied().unwrap_or(0);
    guarded::<H, _>((), |recorder| recorder.state(handle, state, argument, H::now));
    SUCCESS
}

extern "C" fn stop_event<H: Host>(handle: Handle) -> c_int {
    guarded::<H, _>((), |recorder| recorder.stop(handle, H::now));
    SUCCESS
}

extern "C" fn finalize<H: Host>(context: u64) -> c_int {
    guarded::<H, _>((), |recorder| recorder.journal.leave(Context(context)));
    SUCCESS
}

/// Shown with `NCCL_DEBUG=INFO`.
fn log(logger: Logger, message: &str) {
    const INFO: c_int = 3;
    const INIT_AND_PROFILE: c_ulong = 0x1 | 0x4000;
    if let (Some(logger), Ok(message)) = (logger, CString::new(message)) {
        // SAFETY: the format takes one C string, and gets one.
        unsafe {
            logger(
                INFO,
                INIT_AND_PROFILE,
                c"ncclscope".as_ptr(),
                0,
                c"ncclscope: %s".as_ptr(),
                message.as_ptr(),
            )
        };
    }
}

/// # Safety
/// `pointer` is null, or a C string that outlives the result.
#[inline(always)]
unsafe fn text<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if pointer.is_null() { b"" } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}
