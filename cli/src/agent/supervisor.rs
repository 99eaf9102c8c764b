//! The sidecar's first process, which runs the agent as its child and starts it again whenever it ends.
//!
//! Controllers count a sidecar's restarts as the job's own, so this must outlive every agent. That is why it has no
//! threads and no runtime, and reads nothing that the job wrote.

use std::env;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, wait};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use tracing::warn;

/// Holds the supervisor's pid, and so tells a process that it is the agent.
pub(super) const VARIABLE: &str = "NCCLSCOPE_SUPERVISOR_PID";

const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// An agent that lived this long was not in a crash loop.
const STEADY_AFTER: Duration = Duration::from_secs(60);

/// Runs this same command line as a child, again and again, until SIGTERM or SIGINT.
pub(super) fn supervise() -> Result<()> {
    let mut signals = Signals::catch().context("cannot catch signals")?;
    let program =
        env::current_exe().unwrap_or_else(|_| PathBuf::from(env::args_os().next().unwrap_or_default()));
    let mut pause = Duration::ZERO;
    while !signals.say_stop() {
        let began = Instant::now();
        let outcome = run_agent(&program, &mut signals);
        if signals.say_stop() {
            break;
        }
        pause = next_pause(pause, began.elapsed());
        match outcome {
            Ok(status) => warn!("the agent ended ({status}), and starts again in {pause:?}"),
            Err(error) => warn!("cannot start the agent: {error}. Trying again in {pause:?}"),
        }
        rest(pause, &mut signals);
    }
    Ok(())
}

/// For the agent, which must not keep the port and the journals from its successor.
pub(super) fn die_with(supervisor: u32) -> Result<()> {
    if let Err(error) = set_parent_process_death_signal(Some(Signal::KILL)) {
        warn!("the agent could outlive its supervisor: {error}");
    }
    ensure!(std::os::unix::process::parent_id() == supervisor, "the agent's supervisor has ended");
    Ok(())
}

fn run_agent(program: &Path, signals: &mut Signals) -> std::io::Result<ExitStatus> {
    let mut command = Command::new(program);
    command.args(env::args_os().skip(1)).env(VARIABLE, process::id().to_string());
    let agent = Pid::from_child(&command.spawn()?);
    let mut was_told_to_stop = false;
    loop {
        if let Some((_, status)) = reap().find(|&(pid, _)| pid == agent) {
            return Ok(status);
        }
        if signals.say_stop() && !was_told_to_stop {
            was_told_to_stop = kill_process(agent, Signal::TERM).is_ok();
        }
        signals.wait(None);
    }
}

fn rest(pause: Duration, signals: &mut Signals) {
    let began = Instant::now();
    while let Some(left) = pause.checked_sub(began.elapsed()).filter(|_| !signals.say_stop()) {
        reap().for_each(drop);
        signals.wait(Some(left));
    }
}

/// Every child that has ended. A container's first process inherits its orphans too.
fn reap() -> impl Iterator<Item = (Pid, ExitStatus)> {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten())
        .map(|(pid, status)| (pid, ExitStatus::from_raw(status.as_raw())))
}

fn next_pause(last: Duration, lived: Duration) -> Duration {
    if lived >= STEADY_AFTER { MIN_PAUSE } else { (last * 2).clamp(MIN_PAUSE, MAX_PAUSE) }
}

/// Each signal leaves a byte in a socket, so none is missed between a look and a wait.
struct Signals {
    bytes: UnixStream,
    stop: Arc<AtomicBool>,
}

impl Signals {
    fn catch() -> std::io::Result<Self> {
        let ((bytes, writer), stop) = (UnixStream::pair()?, Arc::<AtomicBool>::default());
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, stop.clone())?;
        }
        for signal in [SIGTERM, SIGINT, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self { bytes, stop })
    }

    fn say_stop(&self) -> bool {
        self.stop.load(SeqCst)
    }

    /// It may return early: callers look again at what they wait for.
    fn wait(&mut self, at_most: Option<Duration>) {
        let _ = self.bytes.set_read_timeout(at_most).and_then(|()| self.bytes.read(&mut [0; 64]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_in_a_crash_loop_and_start_over_after_a_steady_run() {
        let in_a_loop = |last: &Duration| Some(next_pause(*last, Duration::from_secs(1)));
        let pauses = std::iter::successors(Some(Duration::ZERO), in_a_loop).skip(1).take(11);
        let millis: Vec<_> = pauses.map(|pause| pause.as_millis()).collect();
        assert_eq!(millis, [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000]);
        assert_eq!(next_pause(MAX_PAUSE, STEADY_AFTER), MIN_PAUSE);
    }
}
