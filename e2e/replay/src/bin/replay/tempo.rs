//! Keeps a rank to the recording's time. The plugin reads the real clock, so a late call looks like a slow link.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

/// A sleep and a wake-up take about this long, so a call that is due sooner is made at once.
const MIN_SLEEP: Duration = Duration::from_micros(20);

pub(crate) struct Tempo {
    start: Instant,
}

impl Tempo {
    /// Also asks the kernel to wake this thread promptly from now on.
    pub(crate) fn starting_at(start: SystemTime) -> Self {
        ask_for_prompt_wakeups();
        // One paired reading moves the start onto the clock that never steps.
        let (wall, steady) = (SystemTime::now(), Instant::now());
        let start =
            start.duration_since(wall).map_or_else(|past| steady - past.duration(), |ahead| steady + ahead);
        Self { start }
    }

    pub(crate) fn time_since(&self, time: Duration) -> Duration {
        (self.start + time).elapsed()
    }

    pub(crate) fn wait_until(&self, time: Duration) {
        let left = (self.start + time).saturating_duration_since(Instant::now());
        if left > MIN_SLEEP {
            sleep(left);
        }
    }
}

/// Takes what it is allowed. With `CAP_SYS_NICE` that is the lowest real-time priority, which is safe for a
/// thread that mostly sleeps. Anyone may ask for a short time slice, which from Linux 6.12 runs a waking thread
/// ahead of those with longer ones.
fn ask_for_prompt_wakeups() {
    // SAFETY: a plain system call, with no pointer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
    if !schedule(libc::SCHED_FIFO, 1, Duration::ZERO) {
        schedule(libc::SCHED_OTHER, 0, Duration::from_micros(100));
    }
}

fn schedule(policy: libc::c_int, priority: u32, slice: Duration) -> bool {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: policy.cast_unsigned(),
        sched_flags: 0,
        sched_nice: 0,
        sched_priority: priority,
        sched_runtime: slice.subsec_nanos().into(),
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the attributes state their own size, and outlive the call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) == 0 }
}
