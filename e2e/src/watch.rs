//! Follows a running `kubectl get --watch`, so that no state is missed however short it was.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use crate::interrupt;
use crate::wait::PATIENCE;

/// The lines that a command prints. The command is stopped when this is dropped.
#[derive(Debug)]
pub struct Watch {
    command: Child,
    lines: Receiver<(SystemTime, String)>,
}

impl Watch {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut command = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let printed = BufReader::new(command.stdout.take().context("no pipe")?);
        let (sender, lines) = channel();
        let mut printed = printed.lines().map_while(Result::ok);
        thread::spawn(move || printed.try_for_each(|line| sender.send((SystemTime::now(), line))));
        Ok(Self { command, lines })
    }

    /// Passes each line, with when it came, to `is_last` until that says true. Gives up after two minutes.
    pub fn until(&self, what: &str, mut is_last: impl FnMut(SystemTime, &str) -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let mut latest = String::new();
        loop {
            interrupt::check()?;
            ensure!(Instant::now() < deadline, "gave up waiting for {what}; the last line was: {latest}");
            match self.lines.recv_timeout(Duration::from_millis(100)) {
                Ok((at, line)) if is_last(at, &line)? => return Ok(()),
                Ok((_, line)) => latest = line,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the watch ended before {what}"),
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.command.kill().and_then(|()| self.command.wait());
    }
}
