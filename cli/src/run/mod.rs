//! `ncclscope run`: an agent and a collector around one command.
//!
//! All that can go wrong on our side is tried before the command starts. After that, nothing of ours
//! stops it or changes its exit status.

mod job;
mod journals;
mod monitor;
mod report_file;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ncclscope_diagnosis::Settings;
use ncclscope_report::Report;

use crate::{duration, log_to_stderr, plugin, say};
use monitor::Monitor;
use report_file::ReportFile;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Write the job's report to this .json file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// How long a link must stay slow, or a rank late, to be a finding
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration::parse)]
    slow_for: Duration,
    /// How long ranks must wait with nothing moving to be a finding
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration::parse)]
    stall_after: Duration,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(Arguments { report, slow_for, stall_after, command }: Arguments) -> Result<ExitCode> {
    log_to_stderr(tracing::Level::WARN);
    let report_file = report.map(ReportFile::prepare).transpose()?;
    let plugin = plugin::find()?;
    let journals = journals::make_folder()?;
    let monitor = Monitor::start(
        journals.path(),
        Settings { slow_for, late_for: slow_for, stall_after, ..Settings::default() },
    )?;

    let status = match job::run(&command, &plugin, journals.path())? {
        job::Outcome::Ended(status) => status,
        job::Outcome::NeverStarted(status) => return Ok(status),
    };

    let Some(report) = monitor.finish() else {
        say("profiling failed, so there is no report; the command was not affected");
        return Ok(status);
    };
    summarize(&report);
    if let Some(Err(error)) = report_file.map(|file| file.write(&report)) {
        say(format_args!("{error:#}"));
    }
    Ok(status)
}

fn summarize(report: &Report) {
    if report.ranks == 0 && report.notes.is_empty() {
        return say(
            "no process made an NCCL communicator with the plugin loaded. If the command uses NCCL, check \
             that it is 2.27.5 or later and that its ranks inherit our variables. NCCL_DEBUG=INFO makes NCCL \
             say what it loaded",
        );
    }
    let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let timed = report.links.iter().filter(|link| link.bits_per_second.is_some()).count();
    say(format_args!(
        "{} on {}, {} timed, {}",
        count(report.ranks, "rank"),
        count(report.nodes, "node"),
        count(timed, "link"),
        count(report.findings.len(), "finding")
    ));
    report.notes.iter().for_each(say);
}
