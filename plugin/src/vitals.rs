//! The plugin's one thread, which sleeps, writes vitals, keeps the budget and starts inspections; and its note of how the process exits.
//!
//! The thread runs only while the process has a communicator, as NCCL's own do, so it never keeps a process alive.
//! It takes no lock but the allocator's, so the job never waits for it and may fork at any time.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::time::Duration;
use std::{mem, ptr, thread};

use ncclscope_journal::Omission;

use crate::abi;
use crate::environment::free_shared_memory;
use crate::host::{Platform, ThisProcess};
use crate::inspection::Inspection;
use crate::io::IoCounter;
use crate::scheduling::{self, RunDelays};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

static IS_RUNNING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// glibc's `atexit` that is told the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub(crate) fn record_exit_status() {
    extern "C" fn record(status: c_int, _: *mut c_void) {
        // A forked child has no recorder.
        if let Some(recorder) = ThisProcess::recorder() {
            recorder.journal.write_exit_status(status as u8);
        }
    }
    // SAFETY: the handler only stores to an atomic, and the library is never unloaded.
    unsafe { on_exit(record, ptr::null_mut()) };
}

/// Call it after a communicator has joined. If no thread can be started, the agent does without.
pub(crate) fn start_heartbeats() {
    if claim() && with_signals_blocked(|| thread::Builder::new().name("ncclscope".into()).spawn(run)).is_err()
    {
        IS_RUNNING.store(false, SeqCst);
    }
}

fn run() {
    let (mut io, mut inspection) = (IoCounter::default(), None::<Inspection>);
    let mut answered = ThisProcess::recorder().map_or(0, |recorder| recorder.journal.inspection_request());
    let (mut was_overridden, mut run_delays) = (false, RunDelays::default());
    while let Some(recorder) = ThisProcess::recorder() {
        if recorder.journal.has_members() || inspection.is_some() {
            recorder.journal.write_heartbeat();
            recorder.kernels.note_free_shared_memory(free_shared_memory());
            recorder.kernels.review();
            // NCCL's RAS service can replace the mask, and then the two ends of a connection may count differently.
            // One look could fall between a communicator's end and the next one's start.
            let is_overridden = recorder.is_mask_static && recorder.kernels.mask.is_overridden();
            if mem::replace(&mut was_overridden, is_overridden) && is_overridden {
                recorder.journal.write_omission(Omission::MaskOverridden);
                abi::stop_recording::<ThisProcess>(recorder);
            }
            if io.has_grown() {
                recorder.journal.write_io();
            }
            if inspection.take_if(|it| it.has_ended()).is_some() {
                // What a child has read counts as its parent's once it is reaped.
                io.has_grown();
            }
            let request = recorder.journal.inspection_request();
            if inspection.is_none() && mem::replace(&mut answered, request) != request {
                inspection = recorder.helper.as_ref().and_then(|it| it.start());
            }
            let stopped_for = scheduling::sleep(HEARTBEAT_INTERVAL);
            let held_up = stopped_for.max(run_delays.growth(recorder.journal.proxy_threads()));
            recorder.journal.write_hold_up(held_up.as_nanos() as u64);
            continue;
        }
        recorder.journal.end_heartbeats();
        IS_RUNNING.store(false, SeqCst);
        fence(SeqCst);
        // A communicator may have joined while this thread still seemed to be running.
        if !recorder.journal.has_members() || !claim() {
            return;
        }
    }
    while inspection.as_mut().is_some_and(|it| !it.has_ended()) {
        thread::sleep(HEARTBEAT_INTERVAL);
    }
}

fn claim() -> bool {
    !IS_RUNNING.swap(true, SeqCst)
}

/// A new thread inherits the mask, and so takes none of the job's signals.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid set, and each pointer is null or to a live one.
    unsafe {
        let (mut blocked, mut before): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigfillset(&mut blocked);
        // A fault in a truncated journal would kill the process if it could not be handled.
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started
    }
}
