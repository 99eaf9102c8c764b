//! `--end-hung-after`: ends the command and all that it started, as Slurm would.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ncclscope_wrapper::CommandPid;
use rustix::process::{Pid, Signal, kill_process};

use super::collector::ProcessTree;

const KILLED_AFTER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Terminator {
    command: CommandPid,
    thread: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Terminator {
    pub(super) fn of(command: CommandPid) -> Self {
        Self { command, thread: Arc::default() }
    }

    pub(super) fn start(&self) {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.is_none() {
            // A command that has already ended leaves nothing to do, but its status is still that of the job.
            let command = self.command.get();
            *thread = thread::Builder::new().spawn(move || command.into_iter().for_each(terminate)).ok();
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.thread.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    /// Waits until nothing is left, and returns whether there was a hang to end.
    pub(super) fn finish(&self) -> bool {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread.map(JoinHandle::join).is_some()
    }
}

fn terminate(command: Pid) {
    let (mut tree, began) = (ProcessTree::with(command.as_raw_pid() as u32, Path::new("/")), Instant::now());
    let send = |processes: &[u32], signal| {
        let processes = processes.iter().filter_map(|&pid| Pid::from_raw(pid as i32));
        processes.for_each(|pid| _ = kill_process(pid, signal));
    };
    let processes = tree.living();
    // A rank that was stopped could not act on it.
    [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| send(&processes, signal));
    while began.elapsed() < KILLED_AFTER && !tree.living().is_empty() {
        thread::sleep(LOOK_EVERY);
    }
    send(&tree.living(), Signal::KILL);
}
