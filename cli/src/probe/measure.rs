//! `ncclscope probe HOST...`, and with no host the nodes of a job

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use ncclscope_model::Place;
use ncclscope_probe::{
    End, Failure, Leg, Measurement, Order, Plan, Prober, SECRET_VARIABLE, Transport, Trial, Verdict, judge,
};
use ncclscope_probe_report::{MeasuredPair, Results, Source};
use ncclscope_rendezvous::{environment, slurm};

use super::allocation::Allocation;
use super::target::ListenerAddress;
use super::{Threshold, print, tables, write};
use crate::report::ReportFile;
use crate::say;

/// One TCP stream is bound by a CPU on a fast link.
const STREAMS_AMONG_NODES: u16 = 4;
const MAX_WARNINGS: usize = 8;

#[derive(clap::Args)]
#[group(id = "measure")]
pub(super) struct Arguments {
    /// Hosts that run `ncclscope probe listen`, to measure against in turn [default: under srun or mpirun, all the nodes against each other]
    #[arg(value_name = "HOST[:PORT]", conflicts_with = "launch", value_parser = ListenerAddress::parse)]
    targets: Vec<ListenerAddress>,
    /// What carries the bytes
    #[arg(long, value_enum, default_value = "tcp", ignore_case = true)]
    transport: Carrier,
    /// This host's GPU, for NCCL [default: 0]
    #[arg(long, value_name = "INDEX")]
    gpu: Option<u32>,
    /// The other host's GPU [default: the same as --gpu]
    #[arg(long, value_name = "INDEX")]
    peer_gpu: Option<u32>,
    /// TCP connections that stream at once [default: 1, or 4 among a job's nodes]
    #[arg(long, value_name = "COUNT")]
    streams: Option<u16>,
    /// The interface to use
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The first size
    #[arg(long, value_name = "SIZE", default_value = "1", value_parser = ncclscope_model::units::size)]
    min_size: u64,
    /// The last size [default: 8M, or 64M through NCCL, and less on a slow link]
    #[arg(long, value_name = "SIZE", value_parser = ncclscope_model::units::size)]
    max_size: Option<u64>,
    /// How long each direction streams [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = ncclscope_model::units::positive_duration)]
    stream_for: Option<Duration>,
    /// Four sizes, and streams of 1s
    #[arg(long)]
    quick: bool,
    /// When to give up on a host [default: 30s, or 90s through NCCL, and more for longer streams]
    #[arg(long, value_name = "TIME", value_parser = ncclscope_model::units::positive_duration)]
    deadline: Option<Duration>,
    /// The links' nominal rate, such as 400G. The exit status is then 1 unless they are shown to be up to it
    #[arg(long, value_name = "RATE", value_parser = ncclscope_model::units::rate)]
    expect: Option<u64>,
    #[command(flatten)]
    threshold: Threshold,
    /// What to print
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Format,
    /// Also write FILE.json, or FILE.html with the map and the curves
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    launch: crate::launch::Flags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Carrier {
    /// Sockets, between the hosts' memories
    Tcp,
    /// NCCL, between two GPUs
    Nccl,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For people
    Table,
    /// Everything
    Json,
    /// NetPIPE 5's columns: bytes, mean, lowest and highest Gbit/s, microseconds
    Netpipe,
    /// NetPIPE 3's columns: bytes, Mbit/s, seconds
    Netpipe3,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    if arguments.targets.is_empty() {
        return test_allocation(arguments);
    }
    let plan = arguments.plan()?;
    let report = arguments.report.clone().map(|path| ReportFile::prepare("--report", path)).transpose()?;
    let secret = super::secret()?.with_context(|| {
        format!("{SECRET_VARIABLE} is not set. Run `ncclscope probe listen` on the other host: it prints what to run here")
    })?;
    let prober = super::prober(secret, arguments.interface.clone())?;
    let (mut measurements, mut failures) = (Vec::new(), Vec::new());
    for target in &arguments.targets {
        match measure(&prober, target, &plan) {
            Ok(found) => {
                print(&arguments.format.of(&found))?;
                found.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
                measurements.push(found);
            }
            Err(failure) => {
                say(&failure);
                failures.push(failure);
            }
        }
    }
    let results = arguments.judged(measurements, failures);
    arguments.show(&results, report)?;
    Ok(arguments.status(&results))
}

fn test_allocation(arguments: Arguments) -> Result<ExitCode> {
    let launch = arguments.launch.find()?;
    let Some(meeting) = launch.meeting.as_ref().filter(|_| launch.member.of > 1) else {
        say(
            "give a HOST that runs `ncclscope probe listen`, or start this on two nodes or more with srun or mpirun",
        );
        return Ok(ExitCode::from(2));
    };
    ensure!(
        arguments.gpu.or(arguments.peer_gpu).is_none(),
        "among a job's nodes every GPU is tested: name none"
    );
    let streams = arguments.streams.or((arguments.transport == Carrier::Tcp).then_some(STREAMS_AMONG_NODES));
    let arguments = Arguments { quick: true, streams, ..arguments };
    let report = arguments.report.as_ref().filter(|_| launch.member.number == 0);
    let report = report
        .map(|path| ReportFile::prepare("--report", slurm::file_name(path, &environment)))
        .transpose()?;
    let allocation = Allocation {
        launch: &launch,
        meeting,
        interface: arguments.interface.clone(),
        plan: arguments.plan()?,
        slow_below_percent: arguments.threshold.slow_below,
        expected: arguments.expect,
    };
    let Some(results) = allocation.test()? else { return Ok(ExitCode::SUCCESS) };
    if let Source::Probe { pairs, failures } = &results.source {
        let warnings = BTreeSet::from_iter(pairs.iter().flat_map(|pair| &pair.measurement.warnings));
        warnings.into_iter().take(MAX_WARNINGS).for_each(|warning| say(format_args!("warning: {warning}")));
        failures.iter().for_each(say);
    }
    if arguments.format == Format::Table {
        print(&tables::links(&results.links, results.verdict))?;
    }
    arguments.show(&results, report)?;
    Ok(if results.verdict == Verdict::Failed { ExitCode::FAILURE } else { arguments.status(&results) })
}

impl Arguments {
    fn show(&self, results: &Results, report: Option<ReportFile>) -> Result<()> {
        match self.format {
            Format::Json => print(&results.to_json())?,
            Format::Table => print(&tables::findings(results))?,
            _ => results.findings.iter().for_each(|finding| say(finding.text())),
        }
        report.map_or(Ok(()), |report| write(&report, results))
    }

    fn status(&self, results: &Results) -> ExitCode {
        let is_whole = matches!(&results.source, Source::Probe { failures, .. } if failures.is_empty());
        let is_good = is_whole && (self.expect.is_none() || results.verdict == Verdict::Passed);
        if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn plan(&self) -> Result<Plan> {
        let transport = if self.transport == Carrier::Nccl { Transport::Nccl } else { Transport::Tcp };
        let is_tcp = transport == Transport::Tcp;
        ensure!(!is_tcp || self.gpu.or(self.peer_gpu).is_none(), "a GPU is used only with --transport nccl");
        ensure!(is_tcp || self.streams.is_none(), "--streams is for TCP: NCCL chooses its own");
        let has_one_curve = self.targets.len() == 1 || matches!(self.format, Format::Table | Format::Json);
        ensure!(has_one_curve, "NetPIPE's columns hold one pair: give one host");
        let usual = if self.quick { Plan::quick(transport) } else { Plan::full(transport) };
        let stream_for = self.stream_for.unwrap_or(usual.stream_for);
        let longer = stream_for.saturating_sub(usual.stream_for).saturating_mul(3);
        let plan = Plan {
            gpu: self.gpu.unwrap_or(0),
            peer_gpu: self.peer_gpu.or(self.gpu).unwrap_or(0),
            streams: self.streams.unwrap_or(usual.streams),
            min_bytes: self.min_size,
            max_bytes: self.max_size.unwrap_or(usual.max_bytes.max(self.min_size)),
            longest_trip: usual.longest_trip.filter(|_| self.max_size.is_none()),
            stream_for,
            deadline: self.deadline.unwrap_or(usual.deadline.saturating_add(longer)),
            ..usual
        };
        // A short deadline shortens the streams, unless their length was given too.
        let fitting = self.stream_for.unwrap_or(stream_for.min(plan.deadline / 5));
        let plan = Plan { stream_for: fitting, ..plan };
        Ok(plan.check().map(|()| plan)?)
    }

    fn judged(&self, measurements: Vec<Measurement>, failures: Vec<Failure>) -> Results {
        let now = Timestamp::now();
        let place = |end: &End, other: &End| Place {
            node: end.label(other),
            gpu: end.gpu.as_ref().map(|gpu| gpu.bus_id.clone()),
            gpu_uuid: end.gpu.as_ref().map(|gpu| gpu.uuid.clone()),
            ..Place::default()
        };
        let placed = |measurement: Measurement| {
            let Measurement { near, far, .. } = &measurement;
            MeasuredPair { ends: [place(near, far), place(far, near)], measurement }
        };
        let pairs = Vec::from_iter(measurements.into_iter().map(placed));
        let over_links =
            pairs.iter().filter(|it| !it.measurement.near.shares_network_with(&it.measurement.far));
        let trials = over_links.flat_map(|MeasuredPair { ends: [near, far], measurement }| {
            Trial::of_pair(near, far, &Ok(measurement.clone()), now)
        });
        let trials: Vec<_> =
            trials.map(|trial| Trial { expected_bits_per_second: self.expect, ..trial }).collect();
        let mut judgement = judge(&trials, &self.threshold.rules());
        judgement.verdict = match judgement.verdict {
            _ if failures.iter().any(|failure| failure.cause.blames_path()) => Verdict::Failed,
            Verdict::Passed if pairs.iter().any(|pair| pair.measurement.same_host) => Verdict::Inconclusive,
            verdict => verdict,
        };
        Results::new(judgement, Source::Probe { pairs, failures })
    }
}

impl Format {
    fn of(self, found: &Measurement) -> String {
        match self {
            Self::Table => tables::measurement(found),
            Self::Json => String::new(),
            Self::Netpipe => tables::netpipe_5(&found.points),
            Self::Netpipe3 => tables::netpipe_3(&found.points),
        }
    }
}

/// Progress shows only on a terminal.
fn measure(prober: &Prober, target: &ListenerAddress, plan: &Plan) -> Result<Measurement, Failure> {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {msg}").expect("the template is valid");
    let sizes = plan.sizes().len() as u64;
    // A stream takes as long as all the sizes do.
    let bar = ProgressBar::new(3 * sizes)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear);
    bar.set_prefix(target.to_string());
    let peer = target.resolve(plan.deadline.min(Duration::from_secs(10)))?;
    let plan = Plan { deadline: plan.deadline.saturating_sub(bar.elapsed()), ..plan.clone() };
    prober.measure(&Order { peer, plan }, |leg| {
        match leg {
            Leg::Start => {}
            Leg::PingPong(_) => bar.inc(1),
            Leg::Stream { backward } => bar.set_position(sizes * (1 + u64::from(backward))),
        }
        bar.set_message(leg.to_string());
    })
}
