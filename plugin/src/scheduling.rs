//! How long the process is kept from running. A transfer that waits for that looks as if its link stood still.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

/// Sleeps, and returns the most that the process can have been stopped or frozen for meanwhile.
pub(crate) fn sleep(duration: Duration) -> Duration {
    let (began, switches) = (Instant::now(), voluntary_switches());
    thread::sleep(duration);
    // A stop wakes every thread to put it to sleep again.
    let was_stopped = voluntary_switches() - switches > 1;
    if was_stopped { began.elapsed() } else { began.elapsed().saturating_sub(duration) }
}

fn voluntary_switches() -> i64 {
    // SAFETY: all zeros is a valid rusage, and the pointer is to a live one.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw
    }
}

/// The nanoseconds that each of some threads has spent ready to run with no CPU.
#[derive(Default)]
pub(crate) struct RunDelays(BTreeMap<i32, u64>);

impl RunDelays {
    /// The most by which one has grown since the last call.
    pub(crate) fn growth(&mut self, threads: impl Iterator<Item = i32>) -> Duration {
        let before = mem::replace(&mut self.0, threads.filter_map(|id| Some((id, run_delay(id)?))).collect());
        let growths = self.0.iter().filter_map(|(id, delay)| delay.checked_sub(*before.get(id)?));
        Duration::from_nanos(growths.max().unwrap_or(0))
    }
}

fn run_delay(thread: i32) -> Option<u64> {
    fs::read_to_string(format!("/proc/self/task/{thread}/schedstat")).ok()?.split(' ').nth(1)?.parse().ok()
}
