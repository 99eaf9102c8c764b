//! The process that the plugin is loaded into: its one recorder and its clock.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use ncclscope_journal::{Clock, Gpu, Pages};

use crate::recorder::Recorder;
use crate::{environment, gpu, vitals};

/// What the callbacks need from their surroundings. Tests supply their own, to run on a virtual clock.
pub trait Platform {
    /// Prepares to record, if that is not done yet. It may be slow, and may `say` things to the user.
    /// `in_nccl` is an address within NCCL.
    fn prepare(in_nccl: *const c_void, say: &dyn Fn(&str));
    /// `None` while nothing is to be recorded.
    fn recorder() -> Option<&'static Recorder>;
    /// Ticks of the journal's clock.
    fn now() -> u64;
    /// The recorder's journal, if its clock is the cycle counter. That spares most callbacks a few steps.
    fn journal_on_cycles() -> Option<&'static Pages> {
        None
    }
    /// Starts the heartbeat, once a communicator has joined.
    fn start_heartbeats() {}
    /// Stops recording for good.
    fn give_up();
    /// The GPU of the communicator that this thread is making.
    fn gpu() -> Option<Gpu> {
        None
    }
}

pub(crate) struct ThisProcess;

/// Null, or a recorder that is never freed.
static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(ptr::null_mut());
/// Null, or that recorder's journal.
static JOURNAL_ON_CYCLES: AtomicPtr<Pages> = AtomicPtr::new(ptr::null_mut());
static COUNTS_CYCLES: AtomicBool = AtomicBool::new(false);

impl Platform for ThisProcess {
    fn prepare(in_nccl: *const c_void, say: &dyn Fn(&str)) {
        static PREPARED: OnceLock<()> = OnceLock::new();
        PREPARED.get_or_init(|| {
            let clock = Clock::cheapest();
            COUNTS_CYCLES.store(clock == Clock::Cycles, Relaxed);
            let Some(recorder) = environment::recorder(clock, in_nccl, say) else { return };
            // SAFETY: the handler only stores to an atomic, and the library is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
            let recorder: &Recorder = Box::leak(Box::new(recorder));
            recorder.journal.survive_truncation();
            vitals::record_exit_status();
            // Ranges are served on the slower path, so that the fast one need not look for them.
            if clock == Clock::Cycles && recorder.ranges.is_none() {
                JOURNAL_ON_CYCLES.store(ptr::from_ref::<Pages>(&recorder.journal).cast_mut(), Release);
            }
            RECORDER.store(ptr::from_ref(recorder).cast_mut(), Release);
        });
        if let Some(recorder) = Self::recorder() {
            recorder.kernels.note_free_shared_memory(environment::free_shared_memory());
        }
    }

    #[inline(always)]
    fn recorder() -> Option<&'static Recorder> {
        // SAFETY: see `RECORDER`.
        unsafe { RECORDER.load(Acquire).as_ref() }
    }

    #[inline(always)]
    fn now() -> u64 {
        if COUNTS_CYCLES.load(Relaxed) { Clock::Cycles.ticks() } else { Clock::Monotonic.ticks() }
    }

    #[inline(always)]
    fn journal_on_cycles() -> Option<&'static Pages> {
        // SAFETY: see `JOURNAL_ON_CYCLES`.
        unsafe { JOURNAL_ON_CYCLES.load(Acquire).as_ref() }
    }

    fn start_heartbeats() {
        vitals::start_heartbeats();
    }

    fn give_up() {
        JOURNAL_ON_CYCLES.store(ptr::null_mut(), Release);
        RECORDER.store(ptr::null_mut(), Release);
    }

    fn gpu() -> Option<Gpu> {
        gpu::current()
    }
}

/// A forked child shares the mapping, and must not write its parent's journal.
extern "C" fn forget_in_child() {
    ThisProcess::give_up();
}
