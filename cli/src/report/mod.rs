//! `ncclscope report`: a job's page from its JSON or from Prometheus, and what changed between two runs.

mod file;
mod server;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use ncclscope_prometheus::{Access, Address, Client};
use ncclscope_report::Report;
use ncclscope_report::words::plain;

use crate::input::{self, STANDARD_INPUT, name_of};
use crate::{print, say, single_thread_runtime};
pub(crate) use file::ReportFile;
use ncclscope_report::prometheus::{self, ProgressLine, Wanted, parse_time};

const MAX_MIB: usize = 64;
/// For each query. It is Prometheus's own limit.
const PATIENCE: Duration = Duration::from_secs(120);
const FROM_PROMETHEUS: &str = "From Prometheus";
const NOT_ONE_JOB: [&str; 2] = ["file", "listen"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["file", "prometheus"]))]
pub(crate) struct Arguments {
    /// A report's JSON, or - for standard input
    file: Option<PathBuf>,
    /// Where to write: .html for the page, .json for the data [default: the page, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Say what got slower since the run that this JSON is of
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Read the job from this Prometheus, Mimir, Thanos or VictoriaMetrics
    #[arg(long, value_name = "URL", help_heading = FROM_PROMETHEUS)]
    prometheus: Option<String>,
    /// The job's namespace
    #[arg(short, long, default_value = "default", conflicts_with_all = NOT_ONE_JOB, help_heading = FROM_PROMETHEUS)]
    namespace: String,
    /// The job's name
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_ONE_JOB, help_heading = FROM_PROMETHEUS)]
    #[arg(required_unless_present_any = NOT_ONE_JOB)]
    job: Option<String>,
    /// Its kind, such as PyTorchJob, if the name is not enough
    #[arg(long, conflicts_with_all = NOT_ONE_JOB, help_heading = FROM_PROMETHEUS)]
    kind: Option<String>,
    /// Its cluster, if the name is not enough
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_ONE_JOB, help_heading = FROM_PROMETHEUS)]
    cluster: Option<String>,
    /// Read from this time, or from so long ago [default: the start of its last run in 30 days]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(conflicts_with_all = NOT_ONE_JOB, help_heading = FROM_PROMETHEUS)]
    since: Option<Timestamp>,
    /// Read until this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(conflicts_with_all = NOT_ONE_JOB, help_heading = FROM_PROMETHEUS)]
    until: Option<Timestamp>,
    /// Serve the report of any job there. With only a port, on loopback [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8080")]
    #[arg(value_parser = server::parse_address, help_heading = FROM_PROMETHEUS)]
    #[arg(conflicts_with_all = ["file", "output", "against"])]
    listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = FROM_PROMETHEUS)]
    access: Access,
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    report(arguments).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        say(plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn report(arguments: Arguments) -> Result<()> {
    let Arguments { file, output, against, prometheus, listen, access, .. } = &arguments;
    // Parsed here, since clap would repeat a faulty URL with its password.
    let connect = || {
        let address = prometheus.as_deref().unwrap_or_default().parse::<Address>();
        let address = address.map_err(|advice| anyhow!("--prometheus: {advice}"))?;
        anyhow::Ok(Client::new(&address, access, PATIENCE)?)
    };
    if let Some(address) = *listen {
        return single_thread_runtime()?.block_on(server::serve(connect()?, address));
    }
    let output = output.clone().or_else(|| against.is_none().then(|| arguments.default_output()));
    let output = output.map(|path| ReportFile::prepare("--output", path)).transpose()?;
    if let Some((output, against)) = output.as_ref().zip(against.as_ref()) {
        ensure!(!output.is(against), "--output would replace {}: give it another name", against.display());
    }
    let earlier =
        against.as_deref().map(|path| read(path).map(|report| (report, name_of(path)))).transpose()?;
    let mut report = match file {
        Some(file) => read(file)?,
        None => {
            let (wanted, progress) = (arguments.wanted(), ProgressLine::shown(|line| say(line)));
            single_thread_runtime()?.block_on(prometheus::report(&connect()?, &wanted, &progress))?
        }
    };
    report.health = Some(report.health());
    if let Some((earlier, name)) = earlier {
        report.comparison = Some(report.against(&earlier, &name));
    }
    if let Some(output) = output {
        output.write(&report)?;
        say(format_args!("wrote {}", plain(&output.path().display().to_string())));
    }
    let comparison = report.comparison.as_ref().filter(|_| against.is_some());
    let lines = || [report.verdict()].into_iter().chain(report.suggestions()).map(|line| plain(&line) + "\n");
    print(comparison.map_or_else(|| lines().collect(), ToString::to_string).as_bytes())
}

impl Arguments {
    fn wanted(&self) -> Wanted {
        let trimmed = |name: &String| name.trim().to_owned();
        Wanted {
            namespace: trimmed(&self.namespace),
            job: self.job.as_ref().map(trimmed).unwrap_or_default(),
            kind: self.kind.as_ref().map(trimmed),
            cluster: self.cluster.as_ref().map(trimmed),
            since: self.since,
            until: self.until,
        }
    }

    fn default_output(&self) -> PathBuf {
        let job = self.wanted().job.replace(|mark: char| !mark.is_alphanumeric() && mark != '-', "_");
        let stem = self.file.as_deref().map_or(Some(job.as_ref()), Path::file_stem);
        let stem = stem.filter(|&stem| stem != STANDARD_INPUT && !stem.is_empty());
        Path::new(stem.unwrap_or("report".as_ref())).with_added_extension("html")
    }
}

fn read(path: &Path) -> Result<Report> {
    input::parse(path, MAX_MIB << 20, |bytes| {
        ensure!(bytes.len() <= MAX_MIB << 20, "it is over {MAX_MIB} MiB, the most that a report may be");
        Ok(Report::from_json(bytes)?)
    })
}
