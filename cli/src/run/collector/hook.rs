//! `--on-finding`: the user's command, once for each finding and one at a time.
//!
//! A finding holds names that the job chose, so it goes on standard input and never into the shell's words.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ncclscope_model::{Finding, FindingKind};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{Sender, channel};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::say;

const MAX_QUEUED: usize = 256;
const RUNS_WITHIN: Duration = Duration::from_secs(60);
/// Once the job has ended.
const FINISHES_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Hook {
    queue: Sender<Finding>,
    running: JoinHandle<()>,
    told: HashSet<Key>,
}

/// A finding is told again if it comes back, or is traced to another node.
type Key = (String, FindingKind, u32, Option<String>);

fn key(finding: &Finding) -> Key {
    (finding.id.clone(), finding.kind, finding.episodes, finding.location.at().map(|it| it.node.clone()))
}

impl Hook {
    pub(super) fn start(command: OsString, already_told: &[Finding]) -> Self {
        let (queue, mut findings) = channel(MAX_QUEUED);
        let running = tokio::spawn(async move {
            while let Some(finding) = findings.recv().await {
                if let Err(error) = run(&command, &finding).await {
                    say(format_args!("--on-finding: {error:#}. The job is not affected"));
                }
            }
        });
        Self { queue, running, told: already_told.iter().map(key).collect() }
    }

    /// One that finds no room in the queue is tried again with the next round's.
    pub(super) fn tell(&mut self, findings: &[Finding]) {
        let is_told =
            |it: &&Finding| self.told.contains(&key(it)) || self.queue.try_send((*it).clone()).is_ok();
        self.told = findings.iter().filter(is_told).map(key).collect();
    }

    pub(super) async fn finish(self) {
        drop(self.queue);
        if timeout(FINISHES_WITHIN, self.running).await.is_err() {
            say(format_args!("--on-finding has not finished {FINISHES_WITHIN:?} after the job, and is left"));
        }
    }
}

async fn run(script: &OsStr, finding: &Finding) -> Result<()> {
    let mut command = Command::new("/bin/sh");
    // Standard output is the job's alone.
    command
        .arg("-c")
        .arg(script)
        .stdin(std::process::Stdio::piped())
        .stdout(std::io::stderr())
        .process_group(0);
    ncclscope_wrapper::unblock_signals(&mut command);
    let json = serde_json::to_string(finding)? + "\n";
    let mut child = tokio::process::Command::from(command).spawn()?;
    let (input, group) = (child.stdin.take(), child.id().and_then(|pid| Pid::from_raw(pid as i32)));
    let running = async {
        if let Some(mut input) = input {
            // It need not read.
            let _ = input.write_all(json.as_bytes()).await;
        }
        child.wait().await
    };
    let Ok(status) = timeout(RUNS_WITHIN, running).await else {
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        bail!("it was killed after {RUNS_WITHIN:?}");
    };
    let status = status?;
    ensure!(status.success(), "it failed ({status})");
    Ok(())
}
