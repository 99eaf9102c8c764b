//! `ncclscope probe`: measures links, listens for a measurement, or judges what other tools measured.

mod allocation;
mod import;
mod listen;
mod measure;
mod tables;
mod target;

use std::env::{self, VarError};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use ncclscope_probe::{Prober, Rules, SECRET_VARIABLE, Secret};
use ncclscope_probe_report::{Invocation, Results};

use crate::report::ReportFile;
use crate::say;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    measure: measure::Arguments,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Be the other end of a probe, for a while
    Listen(listen::Arguments),
    /// Diagnose the results of nccl-tests, perftest or NetPIPE
    Import(import::Arguments),
    /// Make one measurement's calls of NCCL
    #[command(hide = true)]
    Worker,
}

#[derive(clap::Args)]
struct Threshold {
    /// A link is slow below this share of the rate that it should have
    #[arg(long, value_name = "PERCENT", default_value_t = Rules::default().slow_below_percent)]
    #[arg(value_parser = ncclscope_model::units::percent)]
    slow_below: u8,
}

impl Threshold {
    fn rules(&self) -> Rules {
        Rules { slow_below_percent: self.slow_below, ..Rules::default() }
    }
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    let outcome = match arguments.command {
        None => measure::run(arguments.measure),
        Some(Command::Listen(arguments)) => listen::run(arguments).map(|()| ExitCode::SUCCESS),
        Some(Command::Import(arguments)) => import::run(arguments).map(|()| ExitCode::SUCCESS),
        Some(Command::Worker) => Err(anyhow!(ncclscope_probe::work()).context("only a probe starts this")),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// From the environment, since anybody on a host can read a command line.
fn secret() -> Result<Option<Secret>> {
    match env::var(SECRET_VARIABLE) {
        Err(VarError::NotPresent) => Ok(None),
        text => Secret::new(&text.context(SECRET_VARIABLE)?).map(Some).context(SECRET_VARIABLE),
    }
}

fn prober(secret: Secret, interface: Option<String>) -> Result<Prober> {
    let program = env::current_exe().context("cannot find this program's own file")?;
    let interface = interface.map(|name| name.trim().to_owned());
    Ok(Prober { secret, interface, worker: vec![program.into(), "probe".into(), "worker".into()] })
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print the result"),
        _ => Ok(()),
    }
}

fn write(file: &ReportFile, results: &Results) -> Result<()> {
    if !file.is_page() {
        return file.write_text(&results.to_json());
    }
    let arguments = Vec::from_iter(env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()));
    let command = shlex::try_join(["ncclscope"].into_iter().chain(arguments.iter().map(String::as_str)))?;
    file.write_text(&results.to_html(&Invocation { command, at: Timestamp::now() }))
}
