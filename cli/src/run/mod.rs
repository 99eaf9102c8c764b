//! `ncclscope run`: an agent around one command, and in the job's first task a collector for all of them.
//!
//! ```text
//! task 0:  run ─┬─ the command          task N:  run ─── the command
//!               └─ collector ←───── TLS ─────────┘
//! ```
//!
//! What the user can have got wrong is tried before the command starts. After that, nothing of ours stops it or
//! changes its exit status, unless `--end-hung-after` asks for that.

mod agent;
mod collector;
mod container;
mod files;
mod hang;
mod job;
mod journals;
mod loading;
mod monitor;
mod notices;
mod operations;
mod outputs;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use ncclscope_agent::Folder;
use ncclscope_rendezvous::{environment, host_name};
use ncclscope_wrapper::Wrapper;
use tokio::sync::watch;

use crate::{launch, log_to_stderr, plugin};
use agent::TaskAgent;
pub(crate) use collector::serve as collect;
use hang::Terminator;
use journals::Journals;
pub(crate) use journals::remove_after_death;
use monitor::Monitor;
use notices::Notices;
use outputs::Outputs;

/// The exit status of a job that `--end-hung-after` has ended. `xargs`, `timeout` and shells use those above it.
const HUNG: u8 = 122;
/// A task that can reach task 0 has done so this long after both have started.
const CALLS_WITHIN: Duration = Duration::from_secs(10);
/// In a job shorter than that, they wait so long for each other once a command has ended.
const LAST_CALL_WITHIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Write the job's report to this file: .html for the page, .json for the data. Under Slurm, %j is the job's id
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
    /// Run this shell command for each new finding, which it gets as JSON on standard input
    #[arg(long, value_name = "COMMAND")]
    on_finding: Option<OsString>,
    /// End a job that has hung for this long, and exit with status 122 [default: never]
    #[arg(long, value_name = "TIME", value_parser = ncclscope_model::units::positive_duration)]
    end_hung_after: Option<Duration>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    launch: launch::Flags,
    #[command(flatten)]
    outputs: outputs::Flags,
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        report,
        trace,
        nvtx,
        slow_for,
        stall_after,
        on_finding,
        end_hung_after,
        command,
        launch,
        outputs,
    } = arguments;
    log_to_stderr(tracing::Level::WARN);
    let launch = launch.find()?;
    let [report, trace] = files::prepare(report, trace, &launch)?;
    let plugin = plugin::path()?;
    let program = command.split_first().context("no command was given")?;
    let mut wrapper = Wrapper::new();
    let name = outputs.shared.job.clone();
    let outputs = Outputs::start(outputs, &command, launch.member.of == 1)?;
    let journals = Journals::create()?;
    let (notices, terminator) = (Notices::start(), Terminator::of(wrapper.command_pid()));

    let (mut folder, status) = (Folder::new(journals.path()), watch::Sender::default());
    folder.configure_metrics(outputs.settings.clone());
    let agent = TaskAgent {
        folder,
        notices: notices.clone(),
        outputs,
        terminator: terminator.clone(),
        status: status.subscribe(),
        renaming: (host_name(), if launch.member.of > 1 { launch.member.node.clone() } else { host_name() }),
        tasks: launch.member.of,
        keeps_spans: trace.is_some(),
        memory: agent::Memory::default(),
    };
    let config = collector::Config {
        own: launch.member,
        tasks: launch.tasks,
        secret: None,
        slow_for,
        stall_after: end_hung_after.map_or(stall_after, |limit| limit.min(stall_after)),
        end_hung_after,
        on_finding,
        report,
        trace,
        job: collector::identity::of(name, &command, environment),
        container_advice: container::advice(&command, &plugin, journals.path()),
        gaps: Vec::new(),
        earlier: Default::default(),
    };
    let monitor = Monitor::start(agent, status, config, launch.meeting)?;

    let status = match job::run(&mut wrapper, program, &plugin, journals.path(), nvtx, || notices.cancelled())
    {
        Ok(status) => status,
        Err(status) => {
            monitor.abandon();
            return Ok(status);
        }
    };

    monitor.finish(status);
    let has_hung = terminator.finish();
    drop(journals);
    Ok(if has_hung { ExitCode::from(HUNG) } else { wrapper.exit_like(status) })
}
