//! The flags and variables by which `run` and the agent are told what metrics to export, whose they are, and where to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ncclscope_agent::{Exporter, MetricSettings, OtlpEndpoint, Regression};
use ncclscope_metrics::{JobName, Labels};

const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// After this, Prometheus takes a pushed series for gone.
const MAX_INTERVAL: Duration = Duration::from_secs(300);
const MOSAIC: &str = "NCCL_PROFILER_OTEL_";
const REGRESSION_MODE: &str = "NCCL_PROFILER_LINEAR_REGRESSION_MODE";

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Metrics")]
pub(crate) struct Flags {
    /// Keep a file of metrics in this folder, for node_exporter's textfile collector
    #[arg(long, value_name = "DIR")]
    textfile: Option<PathBuf>,
    /// Push metrics to this OTLP/HTTP collector, such as http://collector:4318 [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// How often to write and to push [default: 15s]
    #[arg(long, value_name = "TIME", env = "NCCLSCOPE_INTERVAL", value_parser = interval)]
    interval: Option<Duration>,
    /// Other profilers whose metrics to export too, with commas between [default: inspector]
    #[arg(
        long,
        value_name = "NAMES",
        env = "NCCLSCOPE_COMPATIBILITY",
        value_delimiter = ',',
        ignore_case = true
    )]
    compatibility: Option<Vec<Compatibility>>,
    /// The job's name in metrics and in its report, the same on all its nodes [default: Slurm's job id]
    #[arg(long, value_name = "NAME", env = "NCCLSCOPE_JOB_NAME")]
    pub job: Option<String>,
    /// The cluster's name in metrics [default: Slurm's]
    #[arg(long, value_name = "NAME", env = "NCCLSCOPE_CLUSTER")]
    cluster: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Compatibility {
    Inspector,
    Mosaic,
    None,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = ncclscope_model::units::positive_duration(text)?;
    let fits = (MIN_INTERVAL..=MAX_INTERVAL).contains(&interval);
    fits.then_some(interval).ok_or("it must be from 500ms to 5m".into())
}

/// What the flags and variables come to.
pub(crate) struct OutputPlan {
    pub settings: MetricSettings,
    /// Those of each series that is written or pushed.
    pub labels: Labels,
    /// Whether someone has named the job, and no scraper of a cluster will do so.
    pub is_on_its_own: bool,
    /// Settings that could not be used. The job may have them for its own ends, so they do not stop it.
    pub warnings: Vec<String>,
    textfile: Option<PathBuf>,
    collector: Result<Option<OtlpEndpoint>>,
    /// Whether a flag named the collector, so that it is an error if that cannot be used.
    was_collector_asked_for: bool,
}

type OutputVariables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl OutputPlan {
    /// `fallback_name` is the job's if nothing else names it. `is_scraped` says whether there is that other way out.
    pub(crate) fn new(flags: Flags, fallback_name: &str, is_scraped: bool) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        // The variable may have come from the machine that the job was submitted on.
        let variable =
            |name: &str| if name == "HOSTNAME" { Some(host.clone()) } else { std::env::var(name).ok() };
        Self::with_variables(flags, fallback_name, is_scraped, &|name| given(variable(name)))
    }

    fn with_variables(
        flags: Flags,
        fallback_name: &str,
        is_scraped: bool,
        variable: OutputVariables<'_>,
    ) -> Self {
        let mut warnings = Vec::new();
        let mosaic = MosaicSettings::read(variable, &mut warnings);
        let has = |profiler| flags.compatibility.as_ref().map(|list| list.contains(&profiler));
        let interval = flags.interval.or(mosaic.interval).or(time(
            variable,
            "OTEL_METRIC_EXPORT_INTERVAL",
            1,
            &mut warnings,
        ));
        let interval = interval.or(mosaic.is_set_up.then_some(Duration::from_secs(5)));

        let (slurm_job, pod) = (variable("SLURM_JOB_ID"), variable("NCCLSCOPE_POD_NAME"));
        // In a pod it is not typed, and must stay the same as on the operator's series.
        let name = if pod.is_some() { flags.job } else { given(flags.job) }.or(slurm_job.clone());
        let job = JobName {
            cluster: given(flags.cluster).or(variable("SLURM_CLUSTER_NAME")).unwrap_or_default(),
            namespace: variable("NCCLSCOPE_NAMESPACE")
                .or(variable("SLURM_JOB_PARTITION"))
                .unwrap_or("default".into()),
            kind: variable("NCCLSCOPE_JOB_KIND")
                .unwrap_or(if slurm_job.is_some() { "Slurm" } else { "Command" }.into()),
            name: name.clone().unwrap_or(fallback_name.into()),
        };
        let node = variable("NCCLSCOPE_NODE_NAME");
        let labels = job.labels().with([
            ("node", node.clone().or(variable("NCCL_HOSTID")).or(variable("HOSTNAME")).unwrap_or_default()),
            ("pod", pod.clone().unwrap_or_default()),
            // Slurm may start one of us for each GPU, and their series must differ.
            ("task", variable("SLURM_LOCALID").filter(|task| task != "0").unwrap_or_default()),
        ]);
        let defaults = MetricSettings::default();
        let settings = MetricSettings {
            interval: interval.unwrap_or(defaults.interval).clamp(MIN_INTERVAL, MAX_INTERVAL),
            inspector: has(Compatibility::Inspector).unwrap_or(defaults.inspector),
            mosaic: has(Compatibility::Mosaic).unwrap_or(mosaic.is_set_up).then_some(mosaic.regression),
            job_id: Some(match pod {
                Some(_) => format!("{}/{}/{}", job.namespace, job.kind, job.name),
                None => slurm_job.unwrap_or(job.name),
            }),
            cluster: given(Some(job.cluster)),
            node,
        };

        let mut collector =
            match OtlpEndpoint::find(flags.otlp.as_deref().or(mosaic.endpoint.as_deref()), variable) {
                // Where Mosaic pushes if it is not told.
                Ok(None) if mosaic.is_set_up && flags.textfile.is_none() && !is_scraped => {
                    OtlpEndpoint::find(Some("http://localhost:4318"), variable)
                }
                found => found,
            };
        let was_collector_asked_for = flags.otlp.is_some();
        collector.iter_mut().flatten().for_each(|it| it.timeout = mosaic.timeout.unwrap_or(it.timeout));
        let (is_on_its_own, textfile) = (name.is_some() && pod.is_none(), flags.textfile);
        Self { settings, labels, is_on_its_own, warnings, textfile, collector, was_collector_asked_for }
    }

    /// Starts the outputs that it can, and fails if one that a flag asked for is not among them.
    pub(crate) fn start(&mut self, exporter: &mut Exporter) -> Result<()> {
        let writing = self.textfile.as_ref().map_or(Ok(()), |folder| exporter.write_to(folder));
        let collector = std::mem::replace(&mut self.collector, Ok(None));
        match collector.and_then(|collector| collector.map_or(Ok(()), |it| exporter.push_to(it))) {
            Err(error) if self.was_collector_asked_for => return Err(error.context("--otlp")),
            Err(error) => self.warnings.push(format!("no metrics are pushed: {error:#}")),
            Ok(()) => {}
        }
        writing.context("--textfile")
    }
}

/// As OpenTelemetry has it, an empty value is none.
fn given(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn time(
    variable: OutputVariables<'_>,
    name: &str,
    unit_millis: u64,
    warnings: &mut Vec<String>,
) -> Option<Duration> {
    let number = variable(name)?.parse::<u32>().ok().filter(|&number| number > 0);
    warnings
        .extend(number.is_none().then(|| format!("{name} is ignored: it must be a whole number above 0")));
    number.map(|number| Duration::from_millis(unit_millis * u64::from(number)))
}

/// What a job that was set up for Mosaic's plugin asks of it.
struct MosaicSettings {
    is_set_up: bool,
    endpoint: Option<String>,
    interval: Option<Duration>,
    timeout: Option<Duration>,
    regression: Regression,
}

impl MosaicSettings {
    fn read(variable: OutputVariables<'_>, warnings: &mut Vec<String>) -> Self {
        let switches = ["ENABLE", "TELEMETRY_ENABLE"].map(|name| variable(&format!("{MOSAIC}{name}")));
        let is_off =
            switches.iter().flatten().any(|value| value == "0" || value.eq_ignore_ascii_case("false"));
        let variable = &|name: &str| variable(name).filter(|_| !is_off);
        let endpoint = variable(&format!("{MOSAIC}TELEMETRY_ENDPOINT"));
        let interval = time(variable, &format!("{MOSAIC}TELEMETRY_INTERVAL_SEC"), 1000, warnings);
        let timeout = time(variable, &format!("{MOSAIC}TELEMETRY_BATCH_TIMEOUT_MS"), 1, warnings);
        let mode = variable(REGRESSION_MODE).map(|mode| mode.to_uppercase());
        if mode.as_ref().is_some_and(|mode| mode != "MIN" && mode != "AVG") {
            warnings.push(format!("{REGRESSION_MODE} is ignored: it must be MIN or AVG"));
        }
        if variable(&format!("{MOSAIC}SCALEUP_NETWORK_PCT")).is_some() {
            warnings.push(format!(
                "{MOSAIC}SCALEUP_NETWORK_PCT is ignored: we estimate no transfers inside a node"
            ));
        }
        let is_named =
            variable("NCCL_PROFILER_PLUGIN").is_some_and(|it| it == "otel" || it.contains("profiler-otel"));
        let are_set = [&endpoint, &mode].into_iter().chain(&switches).any(Option::is_some);
        let is_set_up = !is_off && (is_named || are_set || interval.or(timeout).is_some());
        let regression = if mode.as_deref() == Some("AVG") { Regression::All } else { Regression::Fastest };
        Self { is_set_up, endpoint, interval, timeout, regression }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names that start with `_` stand for `NCCL_PROFILER_OTEL_` and the rest.
    fn plan(flags: Flags, variables: &[(&str, &str)]) -> OutputPlan {
        let variable = |wanted: &str| {
            let wanted = wanted.trim_start_matches("NCCL_PROFILER_OTEL");
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).into())
        };
        OutputPlan::with_variables(flags, "train-7", false, &variable)
    }

    #[test]
    fn a_job_is_named_by_slurm_or_by_its_pod() {
        let slurm = [
            ("SLURM_JOB_ID", "42"),
            ("SLURM_CLUSTER_NAME", "eos"),
            ("SLURM_LOCALID", "0"),
            ("HOSTNAME", "n1"),
        ];
        let OutputPlan { labels, settings, .. } = plan(Flags::default(), &slurm);
        let expected = [
            ("cluster", "eos"),
            ("namespace", "default"),
            ("job_kind", "Slurm"),
            ("job_name", "42"),
            ("node", "n1"),
        ];
        assert_eq!((labels.pairs(), settings.job_id.as_deref()), (expected.into(), Some("42")));

        let pod =
            [("NCCLSCOPE_POD_NAME", "p"), ("NCCLSCOPE_NAMESPACE", "team"), ("NCCLSCOPE_JOB_KIND", "Job")];
        let OutputPlan { settings, is_on_its_own, .. } =
            plan(Flags { job: Some("llama ".into()), ..Flags::default() }, &pod);
        assert_eq!((settings.job_id.as_deref(), is_on_its_own), (Some("team/Job/llama "), false));
    }

    #[test]
    fn mosaics_variables_bring_its_metrics_where_and_as_often_as_it_would_push_them() {
        let gist = |variables: &[_]| {
            let OutputPlan { settings, collector, .. } = plan(Flags::default(), variables);
            (
                settings.mosaic,
                settings.interval.as_secs(),
                collector.unwrap().map(|it| (it.address(), it.timeout.as_secs())),
            )
        };
        assert_eq!(gist(&[]), (None, 15, None));
        let by_default = Some(("http://localhost:4318/v1/metrics".into(), 10));
        assert_eq!(gist(&[("NCCL_PROFILER_PLUGIN", "otel")]), (Some(Regression::Fastest), 5, by_default));
        let all = [
            ("_TELEMETRY_ENDPOINT", "http://c:1"),
            ("_TELEMETRY_INTERVAL_SEC", "2"),
            ("_TELEMETRY_BATCH_TIMEOUT_MS", "3000"),
            (REGRESSION_MODE, "avg"),
            ("_TELEMETRY_ENABLE", "0"),
        ];
        assert_eq!(gist(&all[..4]), (Some(Regression::All), 2, Some(("http://c:1/v1/metrics".into(), 3))));
        assert_eq!(gist(&all), (None, 15, None));
    }

    #[test]
    fn variables_that_the_job_has_for_itself_never_stop_it() {
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://c:4317"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "soon"),
        ];
        let mut plan = plan(Flags::default(), &variables);
        plan.start(&mut Exporter::new(Labels::default(), Duration::ZERO)).unwrap();
        assert_eq!(plan.warnings.len(), 2, "{:?}", plan.warnings);
    }
}
