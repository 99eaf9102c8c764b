//! The user's command, run as if we were not there: its streams, its signals and its exit status.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::{say, single_thread_runtime};

const PLUGIN_VARIABLE: &str = "NCCL_PROFILER_PLUGIN";
/// Schedulers send the last two to ask for a checkpoint.
const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];

pub(super) fn run(command: &[OsString], plugin: &Path, journals: &Path) -> Result<ExitCode> {
    let (program, arguments) = command.split_first().context("no command was given")?;
    if let Some(other) =
        std::env::var_os(PLUGIN_VARIABLE).filter(|other| !other.is_empty() && other != plugin)
    {
        say(format_args!("NCCL loads one profiler, so ours replaces {PLUGIN_VARIABLE}={}", other.display()));
    }
    single_thread_runtime()?.block_on(async {
        let mut command = Command::new(program);
        let mut child = match command
            .args(arguments)
            .env(PLUGIN_VARIABLE, plugin)
            .env("NCCL_SCOPE_DIR", journals)
            .spawn()
        {
            Ok(child) => child,
            Err(error) => {
                say(format_args!("cannot run {}: {error}", program.display()));
                return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        };
        // Only now, so that the command inherits what we were told to ignore, as under nohup.
        if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            PASSED_ON.into_iter().for_each(|which| pass_on(which, pid));
        }
        let status = child.wait().await.context("cannot wait for the command")?;
        Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    })
}

fn pass_on(which: Signal, child: Pid) {
    let Ok(mut signals) = signal(SignalKind::from_raw(which.as_raw())) else { return };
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
