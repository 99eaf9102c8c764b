//! `ncclscope report`: a job's page or bundle, from its cluster, its JSON or Prometheus, and what changed between two runs.

mod bundle;
mod file;
mod redact;
mod server;
mod subject;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use ncclscope_operator::job_report::{self, JobReports};
use ncclscope_prometheus::{Access, Address, Client};
use ncclscope_report::Report;
use ncclscope_report::words::plain;

use self::subject::Subject;
use crate::input::{self, STANDARD_INPUT, name_of};
use crate::{kubeconfig, print, say, single_thread_runtime};
pub(crate) use file::ReportFile;
use ncclscope_report::prometheus::{self, ProgressLine, Wanted, parse_time};

const MAX_MIB: usize = 64;
/// For each query. It is Prometheus's own limit.
const PATIENCE: Duration = Duration::from_secs(120);
const FROM_THE_CLUSTER: &str = "From the cluster";
const FROM_PROMETHEUS: &str = "From Prometheus";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("wanted").required(true).args(["subject", "job", "listen"]))]
pub(crate) struct Arguments {
    /// A job, as NAME or KIND/NAME. Or a report's JSON, or - for standard input
    #[arg(value_name = "JOB|FILE")]
    subject: Option<PathBuf>,
    /// Where to write: .html for the page, .json for the data [default: the page, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a .tar.gz for a vendor's ticket instead, with secrets left out. --output can name it
    #[arg(long, conflicts_with = "against")]
    bundle: bool,
    /// Say what got slower since the run that this JSON is of
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// The job's namespace [default: the context's, or with --prometheus `default`]
    #[arg(short, long, conflicts_with = "listen")]
    namespace: Option<String>,
    /// The job's name, which is then never taken for a file's
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Its kind, such as PyTorchJob, if the name is not enough
    #[arg(long, conflicts_with = "listen")]
    kind: Option<String>,
    /// Its UID, or the start of that, if several jobs have had the name [default: the latest]
    #[arg(long, conflicts_with = "prometheus", help_heading = FROM_THE_CLUSTER)]
    uid: Option<String>,
    /// Show only this attempt [default: the latest, with the findings of earlier ones]
    #[arg(long, value_name = "NUMBER", conflicts_with = "prometheus", help_heading = FROM_THE_CLUSTER)]
    attempt: Option<u32>,
    #[command(flatten, next_help_heading = FROM_THE_CLUSTER)]
    kube: kubeconfig::Flags,
    /// Read the job from this Prometheus, Mimir, Thanos or VictoriaMetrics
    #[arg(long, value_name = "URL", help_heading = FROM_PROMETHEUS)]
    #[arg(conflicts_with_all = ["context", "kubeconfig"])]
    prometheus: Option<String>,
    /// The job's cluster, if its name is not enough
    #[arg(long, value_name = "NAME", requires = "prometheus", conflicts_with = "listen", help_heading = FROM_PROMETHEUS)]
    cluster: Option<String>,
    /// Read from this time, or from so long ago [default: the start of its last run in 30 days]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(requires = "prometheus", conflicts_with = "listen", help_heading = FROM_PROMETHEUS)]
    since: Option<Timestamp>,
    /// Read until this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(requires = "prometheus", conflicts_with = "listen", help_heading = FROM_PROMETHEUS)]
    until: Option<Timestamp>,
    /// Serve the report of any job there. With only a port, on loopback [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8080")]
    #[arg(value_parser = server::parse_address, help_heading = FROM_PROMETHEUS)]
    #[arg(requires = "prometheus", conflicts_with_all = ["output", "bundle", "against"])]
    listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = FROM_PROMETHEUS)]
    access: Access,
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    report(&arguments).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        say(plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn report(arguments @ Arguments { output, against, listen, .. }: &Arguments) -> Result<()> {
    if let Some(address) = *listen {
        return single_thread_runtime()?.block_on(server::serve(arguments.connect()?, address));
    }
    let subject = arguments.subject();
    let is_bundle = arguments.bundle || output.as_deref().is_some_and(file::is_bundle);
    let output = output.clone().or_else(|| against.is_none().then(|| default_output(&subject, is_bundle)));
    let prepare = if is_bundle { ReportFile::prepare_bundle } else { ReportFile::prepare };
    let output = output.map(|path| prepare("--output", path)).transpose()?;
    if let Some((output, against)) = output.as_ref().zip(against.as_ref()) {
        ensure!(!output.is(against), "--output would replace {}: give it another name", against.display());
    }
    let other_run =
        against.as_deref().map(|path| read(path).map(|report| (report, name_of(path)))).transpose()?;
    let JobReports { mut report, earlier } = single_thread_runtime()?.block_on(arguments.read(subject))?;
    report.health = Some(report.health());
    if let Some((other_run, name)) = other_run {
        report.comparison = Some(report.against(&other_run, &name));
    }
    if let Some(output) = output {
        match is_bundle {
            true => output.write_bytes(&bundle::of(&report, &earlier, Timestamp::now())?)?,
            false => output.write(&report)?,
        }
        say(format_args!("wrote {}", plain(&output.path().display().to_string())));
    }
    let comparison = report.comparison.as_ref().filter(|_| against.is_some());
    let lines = || [report.verdict()].into_iter().chain(report.suggestions()).map(|line| plain(&line) + "\n");
    print(comparison.map_or_else(|| lines().collect(), ToString::to_string).as_bytes())
}

impl Arguments {
    fn is_job_meant(&self) -> bool {
        [&self.namespace, &self.kind, &self.uid, &self.prometheus].iter().any(|flag| flag.is_some())
            || self.attempt.is_some()
            || self.kube.are_given()
    }

    fn subject(&self) -> Subject {
        match &self.subject {
            Some(word) => Subject::of(word, self.is_job_meant()),
            None => Subject::Job { kind: None, name: trimmed(self.job.as_ref()).unwrap_or_default() },
        }
    }

    async fn read(&self, subject: Subject) -> Result<JobReports> {
        let alone = |report| JobReports { report, earlier: Vec::new() };
        match subject {
            Subject::File(path) => {
                ensure!(
                    !self.is_job_meant(),
                    "{} is taken for a file, and the flags are for a job: name one with --job",
                    path.display()
                );
                read(&path).map(alone)
            }
            Subject::Job { kind, name } => {
                let kind = trimmed(self.kind.as_ref()).or(kind);
                if self.prometheus.is_some() {
                    return self.read_prometheus(kind, name).await.map(alone);
                }
                let could_be_a_file = self.subject.as_ref().filter(|_| !self.is_job_meant());
                self.read_cluster(kind, name).await.map_err(|error| match could_be_a_file {
                    Some(path) => {
                        error.context(format!("{} is no file, and was looked for as a job", path.display()))
                    }
                    None => error,
                })
            }
        }
    }

    async fn read_cluster(&self, kind: Option<String>, name: String) -> Result<JobReports> {
        let config = kubeconfig::configuration(&self.kube).await?;
        let namespace = kubeconfig::namespace(self.namespace.as_ref().unwrap_or(&config.default_namespace))?;
        let client = kube::Client::try_from(config).context("cannot use the kubeconfig")?;
        let wanted = job_report::Wanted {
            namespace,
            name,
            kind,
            uid: trimmed(self.uid.as_ref()),
            attempt: self.attempt,
        };
        job_report::read(&client, &wanted, Timestamp::now()).await
    }

    async fn read_prometheus(&self, kind: Option<String>, job: String) -> Result<Report> {
        let namespace = trimmed(self.namespace.as_ref()).unwrap_or("default".into());
        let cluster = trimmed(self.cluster.as_ref());
        let wanted = Wanted { namespace, job, kind, cluster, since: self.since, until: self.until };
        prometheus::report(&self.connect()?, &wanted, &ProgressLine::shown(|line| say(line))).await
    }

    /// The address is parsed here, since clap would repeat a faulty URL with its password.
    fn connect(&self) -> Result<Client> {
        let address = self.prometheus.as_deref().unwrap_or_default().parse::<Address>();
        let address = address.map_err(|advice| anyhow!("--prometheus: {advice}"))?;
        Ok(Client::new(&address, &self.access, PATIENCE)?)
    }
}

fn trimmed(text: Option<&String>) -> Option<String> {
    text.map(|text| text.trim().into())
}

fn default_output(subject: &Subject, is_bundle: bool) -> PathBuf {
    let stem = match subject {
        Subject::File(path) => path.file_stem().unwrap_or_default().to_owned(),
        Subject::Job { name, .. } => {
            name.replace(|mark: char| !mark.is_alphanumeric() && mark != '-', "_").into()
        }
    };
    let stem = if stem == STANDARD_INPUT || stem.is_empty() { "report".into() } else { stem };
    Path::new(&stem).with_added_extension(if is_bundle { "tar.gz" } else { "html" })
}

fn read(path: &Path) -> Result<Report> {
    input::parse(path, MAX_MIB << 20, |bytes| {
        ensure!(bytes.len() <= MAX_MIB << 20, "it is over {MAX_MIB} MiB, the most that a report may be");
        Ok(Report::from_json(bytes)?)
    })
}
