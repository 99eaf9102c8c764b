//! The user's command, run as if we were not there: its streams, its signals and its exit status.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind};

use crate::{say, single_thread_runtime};

const PLUGIN_VARIABLE: &str = "NCCL_PROFILER_PLUGIN";
/// Schedulers send the last two to ask for a checkpoint.
const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];

pub(super) enum Outcome {
    Ended(ExitStatus),
    /// With the status that a shell would give.
    NeverStarted(ExitCode),
}

pub(super) fn run(command: &[OsString], plugin: &Path, journals: &Path, nvtx: bool) -> Result<Outcome> {
    let (program, arguments) = command.split_first().context("no command was given")?;
    if let Some(other) =
        std::env::var_os(PLUGIN_VARIABLE).filter(|other| !other.is_empty() && other != plugin)
    {
        say(format_args!("NCCL loads one profiler, so ours replaces {PLUGIN_VARIABLE}={}", other.display()));
    }
    single_thread_runtime()?.block_on(async {
        // Before the command starts, or an early signal would end us and leave it running.
        let (ignored, heeded): (Vec<_>, Vec<_>) = PASSED_ON.into_iter().partition(|&which| is_ignored(which));
        let caught: Vec<_> = heeded.into_iter().filter_map(catch).collect();
        let mut command = Command::new(program);
        let mut child = match command
            .args(arguments)
            .env(PLUGIN_VARIABLE, plugin)
            .env("NCCL_SCOPE_DIR", journals)
            .envs(nvtx.then_some(("NCCL_SCOPE_NVTX", "1")))
            .spawn()
        {
            Ok(child) => child,
            Err(error) => {
                say(format_args!("cannot run {}: {error}", program.display()));
                let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                return Ok(Outcome::NeverStarted(ExitCode::from(status)));
            }
        };
        // These only now, so that the command inherits what we were told to ignore, as under nohup.
        let caught = caught.into_iter().chain(ignored.into_iter().filter_map(catch));
        if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            caught.for_each(|(which, signals)| pass_on(which, signals, pid));
        }
        Ok(Outcome::Ended(child.wait().await.context("cannot wait for the command")?))
    })
}

/// As a shell gives it.
pub(super) fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

fn is_ignored(which: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| mask & (1 << (which.as_raw() - 1)) != 0)
}

fn catch(which: Signal) -> Option<(Signal, unix::Signal)> {
    Some((which, unix::signal(SignalKind::from_raw(which.as_raw())).ok()?))
}

fn pass_on(which: Signal, mut signals: unix::Signal, child: Pid) {
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            // The terminal sends these to the command too, and a second Ctrl-C often means "do not clean up".
            let came_from_keyboard = matches!(which, Signal::INT | Signal::QUIT) && is_in_foreground();
            if !came_from_keyboard {
                let _ = kill_process(child, which);
            }
        }
    });
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}
