//! A short look at one process, which goes on running: its Python stacks, its threads, its host and its GPUs.
//!
//! The plugin starts this as a program of its own, in the job's container, and ends it at a deadline.

#![forbid(unsafe_code)]

mod cgroup;
mod gpus;
mod python;
mod threads;

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ncclscope_protocol::inspection::{Inspection, NoStacks};
use rustix::process::{Resource, Rlimit, setrlimit};

pub use self::cgroup::Cgroup;
pub use self::gpus::watch_xids;
use self::python::PythonSampler;
pub use self::python::is_refused;
use self::threads::ThreadSampler;

const SAMPLE_FOR: Duration = Duration::from_secs(2);
const SAMPLE_EVERY: Duration = Duration::from_millis(20);
/// A broken GPU can block NVML, and the stacks are then wanted all the more.
const GPUS_MAY_TAKE_LONGER_BY: Duration = Duration::from_secs(2);
/// We count against the job's memory limit.
const MAX_BYTES: u64 = 256 << 20;

/// Takes about two seconds. It limits the calling process, which should end afterwards. `ranks` share the
/// job's memory limit, and all may be inspected at once.
pub fn inspect(pid: u32, ranks: usize) -> Inspection {
    restrain_this_process();
    let cgroup = Cgroup::own();
    if cgroup.free_bytes().is_some_and(|free| free < (ranks.max(1) as u64 + 1) * MAX_BYTES) {
        let threads = threads::summary(pid);
        return Inspection { no_stacks: Some(NoStacks::LowMemory), threads, ..Inspection::default() };
    }
    let (send_gpus, gpus) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || send_gpus.send(gpus::watch(SAMPLE_FOR / 2)));

    let mut python = PythonSampler::attach(pid);
    let (began, stalls, mut threads) = (Instant::now(), cgroup.stalls(), ThreadSampler::new(pid));
    while began.elapsed() < SAMPLE_FOR {
        python.iter_mut().for_each(PythonSampler::sample);
        threads.sample();
        thread::sleep(SAMPLE_EVERY);
    }
    let host = cgroup.stalls().since(stalls, began.elapsed(), threads.load(began.elapsed()));
    let found = python.and_then(PythonSampler::finish);
    let no_stacks = found.as_ref().err().copied();
    let (stacks, is_working) = found.unwrap_or_default();
    let is_working = is_working || threads.have_children_read_or_written();
    let gpus = gpus.recv_timeout(GPUS_MAY_TAKE_LONGER_BY).unwrap_or_default();
    Inspection { stacks, no_stacks, is_working, threads: threads::summary(pid), host, gpus }
}

fn restrain_this_process() {
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let _ = rustix::process::nice(5);
    for (resource, limit) in [(Resource::Data, MAX_BYTES), (Resource::Core, 0)] {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
}

fn percent(part: f64, whole: f64) -> u8 {
    (100.0 * part / whole.max(f64::MIN_POSITIVE)).round().min(100.0) as u8
}
