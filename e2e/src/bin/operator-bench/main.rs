//! Measures what the operator takes, on a real API server. It needs no root.

mod fleet;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ncclscope_e2e::{ApiServer, Kube, Release, Replica, Run, wait_for};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fleet::{Fleet, PODS_PER_JOB};

/// Linux gives processes' times in these.
const TICKS_PER_SECOND: f64 = 100.0;
const SCRAPE_EVERY: Duration = Duration::from_secs(5);
/// Figures that merely moved while the pods started are written up to 30 s later.
const FIGURES_ARE_WRITTEN_WITHIN: Duration = Duration::from_secs(35);

/// Measures the operator's memory, processor time and writes: idle among unrelated pods, and following many jobs.
/// It runs the ncclscope that was built beside it. Exits with 1 if a figure is over its limit.
#[derive(Parser)]
struct Arguments {
    /// Profiled pods, in jobs of ten
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(1..))]
    pods: u16,
    /// Pods that no profile matches
    #[arg(long, default_value_t = 10_000)]
    unrelated: u32,
    /// Namespaces that the pods are spread over, each with a profile
    #[arg(long, default_value = "10")]
    namespaces: NonZeroU32,
    /// How long to measure while nothing changes
    #[arg(long, default_value_t = 60)]
    seconds: u32,
}

#[derive(Default)]
struct Report {
    has_failed: bool,
}

impl Report {
    fn note(&self, what: &str, figure: f64) {
        println!("{what:<64} {figure:>9.2}");
    }

    fn check(&mut self, what: &str, figure: f64, limit: f64) {
        self.has_failed |= figure > limit;
        println!("{what:<64} {figure:>9.2}  {} {limit}", if figure > limit { "OVER" } else { "limit" });
    }
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let most = getrlimit(Resource::Nofile).maximum;
    let needed = u64::from(arguments.pods) + 100;
    ensure!(most.is_none_or(|most| most >= needed), "raise the hard limit on open files to {needed}");
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

    let server = ApiServer::start()?;
    let (kube, mut report) = (server.kube(), Report::default());
    let release = Release::install(kube, "ncclscope", &[])?;
    let fleet = Fleet::new(kube, arguments.namespaces.get())?;
    let operator = release.serve()?;
    settle(kube, 0)?;
    report.check("idle, no pods: most MB", megabytes(&operator)?, 30.0);
    fleet.add_unrelated_pods(arguments.unrelated)?;
    let among = format!("idle, {} unrelated pods", arguments.unrelated);
    report.check(&format!("{among} as they come: most MB"), megabytes(&operator)?, 30.0);
    stop(kube, operator)?;
    let operator = release.serve()?;
    settle(kube, 0)?;
    report.check(&format!("{among} listed at its start: most MB"), megabytes(&operator)?, 30.0);

    let pods = u32::from(arguments.pods);
    fleet.add_profiled_pods(pods)?;
    settle(kube, pods)?;
    sleep(FIGURES_ARE_WRITTEN_WITHIN);
    measure_quiet(kube, &operator, &arguments, &mut report)?;
    report.check(&format!("{pods} profiled pods: most MB"), megabytes(&operator)?, 256.0);

    stop(kube, operator)?;
    let began = Instant::now();
    let operator = release.serve()?;
    wait_for("every status", || all_report(kube, pods))?;
    report.note("a restart: seconds until all are reporting", began.elapsed().as_secs_f64());
    report.check("a restart: most MB", megabytes(&operator)?, 256.0);
    Ok(if report.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Meanwhile it is asked for its targets and metrics, as Prometheus would ask.
fn measure_quiet(kube: &Kube, operator: &Replica, arguments: &Arguments, report: &mut Report) -> Result<()> {
    let counters = || {
        let own = |name| operator.metric(&format!("ncclscope_operator_{name}_total"));
        anyhow::Ok([own("answers")?, own("missed_answers")?, processor_seconds(operator)?])
    };
    let (earlier_writes, before, began) = (writes(kube)?, counters()?, Instant::now());
    while began.elapsed().as_secs() < arguments.seconds.into() {
        operator.http("/v1/targets").and(operator.http("/metrics"))?;
        sleep(SCRAPE_EVERY);
    }
    let (after, seconds) = (counters()?, began.elapsed().as_secs_f64());
    let [answers, missed, processor] = std::array::from_fn(|index| after[index] - before[index]);
    let what = |figure| format!("{} profiled pods: {figure}", arguments.pods);
    // An operator that fell behind would seem to need less.
    report.check(
        &what("seconds between an agent's answers"),
        seconds * f64::from(arguments.pods) / answers,
        0.55,
    );
    report.check(&what("missed answers"), missed, 0.0);
    report.check(&what("cores"), processor / seconds, 1.0);
    let mut writes = writes(kube)?;
    writes.iter_mut().for_each(|(kind, count)| *count -= earlier_writes.get(kind).unwrap_or(&0.0));
    writes.retain(|_, count| *count > 0.0);
    report.check(
        &what("writes, other than of the Lease"),
        writes.values().fold(0.0, |sum, it| sum + it),
        0.0,
    );
    writes.iter().for_each(|(kind, count)| report.note(kind, *count));
    Ok(())
}

/// Clears the statuses, so that the next process is seen to have caught up.
fn stop(kube: &Kube, operator: Replica) -> Result<()> {
    operator.signal("INT").and_then(|()| operator.ended())?;
    let clear = r#"--patch={"status": {"pods": null}}"#;
    for profile in kube.list(&["ncclprofiles", "--all-namespaces"])? {
        let namespace = profile["metadata"]["namespace"].as_str().unwrap_or_default();
        kube.kubectl(&[
            "patch",
            "ncclprofile/all",
            "--subresource=status",
            "--type=merge",
            clear,
            "-n",
            namespace,
        ])
        .run()?;
    }
    Ok(())
}

fn all_report(kube: &Kube, pods: u32) -> Result<()> {
    let profiles = kube.list(&["ncclprofiles", "--all-namespaces"])?;
    let reporting: Option<u64> =
        profiles.iter().map(|profile| profile["status"]["pods"]["reporting"].as_u64()).sum();
    ensure!(reporting == Some(pods.into()), "{reporting:?} pods are reporting");
    Ok(())
}

/// Waits until every pod reports, every job has its dashboard, and the last write is made.
fn settle(kube: &Kube, pods: u32) -> Result<()> {
    wait_for("the operator to catch up", || {
        let before = writes(kube)?;
        sleep(Duration::from_secs(2));
        all_report(kube, pods)?;
        let dashboards =
            kube.kubectl(&["get", "configmaps", "-A", "-l=ncclscope.dev/job-id", "--no-headers"]).run()?;
        ensure!(dashboards.lines().count() == pods.div_ceil(PODS_PER_JOB) as usize, "dashboards are missing");
        ensure!(writes(kube)? == before, "it is still writing");
        Ok(())
    })
}

/// By the API server's own count, for each kind of request.
fn writes(kube: &Kube) -> Result<BTreeMap<String, f64>> {
    let is_write = |line: &&str| {
        let has = |label: &str, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!("{label}=\"{value}\"")))
        };
        line.starts_with("apiserver_request_total{")
            && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"])
            && !has("resource", &["leases"])
    };
    let metrics = kube.kubectl(&["get", "--raw=/metrics"]).run()?;
    let counts = metrics.lines().filter(is_write).filter_map(|line| line.rsplit_once(' '));
    counts.map(|(kind, count)| Ok((kind.into(), count.parse()?))).collect()
}

/// The most that it has had resident.
fn megabytes(operator: &Replica) -> Result<f64> {
    let status = operator.proc("status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kibibytes.context("no VmHWM")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

/// In the program and in the kernel.
fn processor_seconds(operator: &Replica) -> Result<f64> {
    let stat = operator.proc("stat")?;
    let after_name = stat.rsplit_once(')').context("no name")?.1.split_whitespace();
    Ok(after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
