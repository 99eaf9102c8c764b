//! The jobs that the demo shows through `ncclscope run`, which prints their findings itself.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ncclscope_e2e::{Run, built, in_checkout, interrupt, scenario};

use crate::narrator::Narrator;

/// What `--end-hung-after` exits with.
const HUNG: i32 = 122;

pub(crate) fn slow_link(narrator: &Narrator, page: &Path) -> Result<()> {
    narrator
        .step("A slow link, under `ncclscope run` instead. It slows 12 s into the replay, which takes 33 s");
    replay(narrator, "--slow-for 3s", scenario::RECORDING, page)
}

pub(crate) fn hang(narrator: &Narrator, page: &Path) -> Result<()> {
    if Command::new("python3").arg("--version").run().is_err() {
        interrupt::check()?;
        narrator.step(
            "A hang: rank 1 of a replayed job stops for 12 s. With python3, the demo shows a stack too",
        );
        return replay(narrator, "--stall-after 5s", "ddp-stall", page);
    }
    narrator.step("A hang: in a made-up Python job, one rank gets stuck after 5 s");
    let (flags, script) = ("--stall-after 3s --end-hung-after 10s", "e2e/demo/hung_job.py");
    narrator.say(&format!("$ ncclscope run {flags} --report {} -- python3 {script}", page.display()));
    run(flags, page, &["python3".as_ref(), "-B".as_ref(), &in_checkout(script)], HUNG)
}

fn replay(narrator: &Narrator, flags: &str, recording: &str, page: &Path) -> Result<()> {
    let recording = format!("e2e/recordings/{recording}");
    narrator.say(&format!("$ ncclscope run {flags} --report {} -- replay {recording}", page.display()));
    run(flags, page, &[&built("replay")?, &in_checkout(&recording)], 0)
}

fn run(flags: &str, page: &Path, job: &[&Path], expected: i32) -> Result<()> {
    let mut command = Command::new(built("ncclscope")?);
    command.arg("run").args(flags.split(' ')).arg("--report").arg(page).arg("--").args(job);
    let status = command.stdout(Stdio::null()).status()?;
    interrupt::check()?;
    ensure!(status.code() == Some(expected), "ncclscope run failed ({status})");
    Ok(())
}
