//! `ncclscope run`: an agent and a collector around one command.
//!
//! All that can go wrong on our side is tried before the command starts. After that, nothing of ours
//! stops it or changes its exit status.

mod job;
mod journals;
mod loading;
mod monitor;
mod news;
mod notices;
mod outputs;
mod reporter;
mod trace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use ncclscope_diagnosis::Settings;
use ncclscope_model::Finding;
use ncclscope_report::Report;
use ncclscope_report::words::count;
use ncclscope_wrapper::Wrapper;

use crate::report::ReportFile;
use crate::{log_to_stderr, plugin, say};
use journals::Journals;
pub(crate) use journals::remove_after_death;
use monitor::Monitor;
use notices::Notices;
use outputs::Outputs;
use reporter::Reporter;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Write the job's report to this file: .html for the page, .json for the data
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write all ranks' operations to this .json file, as a timeline of at most 64 MB that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Show each operation as an NVTX range, for a command that runs under Nsight Systems
    #[arg(long)]
    nvtx: bool,
    /// How long a link must stay slow, or a rank late, to be a finding
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = ncclscope_model::units::positive_duration)]
    slow_for: Duration,
    /// How long ranks must wait with nothing moving to be a finding
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = ncclscope_model::units::positive_duration)]
    stall_after: Duration,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    outputs: outputs::Flags,
}

pub(crate) fn run(
    Arguments { report, trace, nvtx, slow_for, stall_after, command, outputs }: Arguments,
) -> Result<ExitCode> {
    log_to_stderr(tracing::Level::WARN);
    let report_file = report.map(|path| ReportFile::prepare("--report", path)).transpose()?;
    let trace_file = trace.map(|path| trace::prepare(path, report_file.as_ref())).transpose()?;
    let plugin = plugin::path()?;
    let program = command.split_first().context("no command was given")?;
    let mut wrapper = Wrapper::new();
    let name = outputs.shared.job.clone();
    let outputs = Outputs::start(outputs, &command)?;
    let journals = Journals::create()?;
    let reporter = report_file.map(|file| Reporter::start(file, name, &command)).transpose()?;
    let notices = Notices::start();
    let monitor = Monitor::start(
        (journals.path(), notices.clone()),
        Settings { slow_for, late_for: slow_for, stall_after, ..Settings::default() },
        reporter.as_ref().map(Reporter::observer),
        outputs,
        trace_file,
    )?;

    let status = match job::run(&mut wrapper, program, &plugin, journals.path(), nvtx, || notices.cancelled())
    {
        Ok(status) => status,
        Err(status) => return Ok(status),
    };

    notices.ended(status);
    if let Some(report) = monitor.finish() {
        summarize(&report);
        if let Some(Err(error)) = reporter.map(|reporter| reporter.finish(report, status)) {
            say(format_args!("{error:#}"));
        }
    } else {
        say("profiling failed, so there is no final report; the command was not affected");
    }
    drop(journals);
    Ok(wrapper.exit_like(status))
}

fn summarize(report: &Report) {
    let timed = report.links.iter().filter(|link| link.bits_per_second.is_some()).count();
    say(format_args!(
        "{}: {} on {}, {} timed, {}",
        report.health(),
        count(report.ranks, "rank"),
        count(report.nodes, "node"),
        count(timed, "link"),
        count(report.findings.len(), "finding")
    ));
    if let Some(worst) = Finding::worst(&report.findings) {
        say(format_args!("the worst is {}. {}", worst.headline(), report.cost_of(worst)));
    }
    report.notes.iter().for_each(say);
}
