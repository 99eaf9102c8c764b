//! The one binary: `ncclscope`.

#![forbid(unsafe_code)]

mod agent;
mod doctor;
mod inject;
mod input;
mod kubeconfig;
mod launch;
mod operator;
mod outputs;
mod plugin;
mod probe;
mod report;
mod run;
#[cfg(test)]
mod surface;
mod watch;

use std::io::{ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};

/// Profiles NCCL across GPU jobs, and names the link, node or rank that slows one.
#[derive(Parser)]
#[command(name = "ncclscope", version)]
enum Command {
    /// Run a command with the profiler loaded, and show what slows it
    Run(Box<run::Arguments>),
    /// Make a job's page or a bundle for a ticket, from its cluster, its JSON or Prometheus, or compare two runs
    Report(Box<report::Arguments>),
    /// Measure the links to other hosts, over TCP or through NCCL, or diagnose nccl-tests' logs
    Probe(Box<probe::Arguments>),
    /// Show a cluster's jobs, or one under Slurm, and their findings as they change
    Watch(watch::Arguments),
    /// Check a cluster or one pod, from the webhook to the dashboard, and name the first broken check
    Doctor(doctor::Arguments),
    /// Print what the operator's webhook would make of a manifest
    Inject(inject::Arguments),
    /// What the operator adds to a job's pods
    #[command(subcommand)]
    Agent(agent::Command),
    /// Run the Kubernetes operator, as the Helm chart does
    Operator(Box<operator::Arguments>),
    /// Diagnose the job of the `run` that starts this
    #[command(hide = true)]
    Collector,
    /// Print the script with which a shell completes these commands
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// As `env` and `timeout` do, so that our own failure is not taken for the job's.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    if let Some(journals) = ncclscope_wrapper::serve_if_witness() {
        run::remove_after_death(journals.as_ref());
        return ExitCode::SUCCESS;
    }
    let outcome = match Command::parse_from(watch::as_kubectl_plugin(std::env::args_os())) {
        Command::Run(arguments) => run::run(*arguments),
        Command::Report(arguments) => Ok(report::run(*arguments)),
        Command::Probe(arguments) => Ok(probe::run(*arguments)),
        Command::Watch(arguments) => Ok(watch::run(arguments)),
        Command::Doctor(arguments) => Ok(doctor::run(arguments)),
        Command::Inject(arguments) => Ok(inject::run(arguments)),
        Command::Agent(command) => agent::run(command).map(|()| ExitCode::SUCCESS),
        Command::Operator(arguments) => operator::run(*arguments).map(|()| ExitCode::SUCCESS),
        Command::Collector => run::collect().map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => print(&completions(shell)).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::from(OWN_FAILURE)
    })
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ncclscope", &mut script);
    script
}

/// A reader that has had enough, such as `head`, is no failure.
fn print(output: &[u8]) -> anyhow::Result<()> {
    match std::io::stdout().write_all(output) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print the result"),
        _ => Ok(()),
    }
}

/// One line on standard error. If that is closed, nobody is listening, and it is no reason to stop.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("ncclscope: {message}\n").as_bytes());
}

fn log_to_stderr(level: tracing::Level) {
    let format =
        tracing_subscriber::fmt().with_max_level(level).with_target(false).log_internal_errors(false);
    // On a terminal the default stands, which heeds NO_COLOR.
    let format = if std::io::stderr().is_terminal() { format } else { format.with_ansi(false) };
    format.with_writer(std::io::stderr).init();
}

fn single_thread_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
