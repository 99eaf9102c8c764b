//! Runs a command so that its signals and its exit are what they would be with no wrapper.
//!
//! The hard part is that a signal does not say who else was sent it. A terminal signals a process group and Slurm
//! every process, and then the command has it already. So an idle process, the witness, waits beside the command,
//! and only what the witness did not also receive is forwarded.

mod forwarding;
mod signals;
mod witness;

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, wait};

use forwarding::Forwarding;
use signals::{Inherited, SignalSet};
use witness::Witness;
pub use witness::serve_if_witness;

/// How often the witness is asked what it has received, and is moved to the command's process group.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A process that blocks every signal, and so can run a command.
pub struct Wrapper {
    inherited: Inherited,
    /// Kept until we exit, because it cleans up if we are killed.
    witness: Option<Witness>,
    command_pid: CommandPid,
}

/// The command's process, for other threads.
#[derive(Clone, Default)]
pub struct CommandPid(Arc<AtomicI32>);

impl CommandPid {
    /// `None` unless it is running.
    pub fn get(&self) -> Option<Pid> {
        Pid::from_raw(self.0.load(Relaxed))
    }
}

/// A process that a wrapper starts blocks every signal, and so would this command.
pub fn unblock_signals(command: &mut Command) {
    // SAFETY: it makes only calls that are allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            signals::unblock_all();
            Ok(())
        })
    };
}

impl Wrapper {
    /// Call it before any thread starts: a thread that blocks nothing would be ended by the command's signals.
    pub fn new() -> Self {
        Self { inherited: signals::block_all(), witness: None, command_pid: CommandPid::default() }
    }

    /// It follows the command that [`Self::run`] starts.
    pub fn command_pid(&self) -> CommandPid {
        self.command_pid.clone()
    }

    /// Runs the command to its end. If we are killed first, [`serve_if_witness`] returns `note` in the witness.
    /// It calls `on_interrupt` when we are asked to end. An error means that the command could not be started.
    pub fn run(
        &mut self,
        mut command: Command,
        note: &OsStr,
        on_interrupt: impl Fn(),
    ) -> io::Result<ExitStatus> {
        let inherited = self.inherited;
        // SAFETY: it makes only calls that are allowed between fork and exec.
        unsafe {
            command.pre_exec(move || {
                inherited.restore();
                Ok(())
            })
        };
        let child = Pid::from_child(&command.spawn()?);
        // Only now, or it could vouch for a signal that came before the command did.
        self.witness = Witness::start(&command, note).ok();
        self.command_pid.0.store(child.as_raw_pid(), Relaxed);
        let status = self.supervise(child, on_interrupt);
        self.command_pid.0.store(0, Relaxed);
        Ok(status)
    }

    fn supervise(&mut self, child: Pid, on_interrupt: impl Fn()) -> ExitStatus {
        let (mut forwarding, mut is_stopped, mut stop_signal) = (Forwarding::default(), false, None);
        loop {
            let received = signals::take(POLL_INTERVAL);
            let interrupts = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
            if interrupts.into_iter().any(|it| received.contains(it) && !self.inherited.ignores(it)) {
                on_interrupt();
            }
            // Every child: a container's first process inherits the orphans.
            let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Ok(Some((pid, status))) = wait(options) {
                let has_ended = status.exited() || status.signaled();
                if pid == child && has_ended {
                    // What is still pending was the command's to handle.
                    signals::take(Duration::ZERO);
                    return ExitStatus::from_raw(status.as_raw());
                } else if pid == child {
                    is_stopped = status.stopped();
                } else if has_ended && let Some(witness) = self.witness.take_if(|it| it.pid() == pid) {
                    witness.forget();
                }
            }

            let witnessed = self.witness.as_mut().map_or(SignalSet::EMPTY, |it| it.take_signals(child));
            for signal in forwarding.step(Instant::now(), received, witnessed).iter() {
                signals::send(child, signal);
            }

            // A shell notices Ctrl-Z by our stopping. A stop that we were not sent may be a debugger's, and
            // whoever continues the command would not continue us.
            let requested = received.iter().find(|signal| signals::TERMINAL_STOPS.contains(signal));
            stop_signal = requested.or(stop_signal.filter(|_| !received.contains(libc::SIGCONT)));
            if let Some(signal) = stop_signal.take_if(|_| is_stopped) {
                signals::raise_with_default_action(signal);
            }
        }
    }

    /// Ends as the command did. A shell stops a script only if its child died of the interrupt.
    pub fn exit_like(self, status: ExitStatus) -> ExitCode {
        drop(self.witness);
        let was_interrupted_since =
            signals::take(Duration::ZERO).contains(libc::SIGINT) && !self.inherited.ignores(libc::SIGINT);
        if let Some(signal) = status.signal().or(was_interrupted_since.then_some(libc::SIGINT)) {
            // Our core would be written over the command's.
            let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
            signals::raise_with_default_action(signal);
        }
        // A container's first process cannot signal itself, and says it as a shell would.
        ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

impl Default for Wrapper {
    fn default() -> Self {
        Self::new()
    }
}
