//! One rate or one failure, whichever tool gave it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::Place;
use ncclscope_probe::import::{Import, ImportedRun};
use ncclscope_probe::words::list;
use ncclscope_probe::{Grades, Judgement, PathGrade, Transport, Trial};
use serde::Serialize;

use crate::{MeasuredPair, Source};

const PROBE: &str = "ncclscope probe";
const STREAM: (&str, &str) =
    ("Stream bandwidth", "that of one direction by itself. The curves are a ping-pong's");

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum State {
    Slow,
    Failed,
    /// Slow, but that blames nobody.
    Doubtful,
    Unjudged,
    Healthy,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// The test and who ran it, whatever its sizes.
    pub(crate) family: String,
    /// The runs that it is compared with.
    pub(crate) group: String,
    /// The name of its rate, and what that means.
    pub(crate) measure: (&'static str, &'static str),
    /// Each once, with a sender first. There are none if nothing names them.
    pub(crate) nodes: Vec<String>,
    /// As in "node1 (mlx5_0) → node2 (mlx5_0)".
    pub(crate) name: String,
    pub(crate) is_one_way: bool,
    pub(crate) state: State,
    pub(crate) rate: Option<u64>,
    /// The rate that it was compared with.
    pub(crate) reference: Option<f64>,
    pub(crate) latency_seconds: Option<f64>,
    pub(crate) file: Option<String>,
    /// Why it failed or was not judged, or how it ran.
    pub(crate) remark: Option<String>,
    /// Bits per second by size.
    pub(crate) rates: Vec<(u64, f64)>,
    /// Seconds by size.
    pub(crate) times: Vec<(u64, f64)>,
}

/// The worst first.
pub(crate) fn all(judgement: &Judgement, source: &Source) -> Vec<Run> {
    let mut runs = match source {
        Source::Import(import) => of_import(import, &judgement.grades),
        Source::Probe { pairs, .. } => {
            let measured = pairs.iter().flat_map(|pair| of_pair(pair, &judgement.grades));
            measured.chain(judgement.failed.iter().map(|trial| of_trial(trial, &judgement.grades))).collect()
        }
    };
    let share = |run: &Run| run.rate.unwrap_or(0) as f64 / run.reference.unwrap_or(1.0).max(1.0);
    runs.sort_by(|one, other| one.state.cmp(&other.state).then(share(one).total_cmp(&share(other))));
    runs
}

impl Run {
    /// Its two nodes, in order of name.
    pub(crate) fn pair(&self) -> Option<[&str; 2]> {
        let [one, other] = &self.nodes[..] else { return None };
        Some([one.min(other), one.max(other)])
    }
}

fn of_import(import: &Import, grades: &Grades) -> Vec<Run> {
    let kinds = import.kinds();
    // A run that failed is counted with the most common sizes of its test.
    let smallest_first = kinds.iter().sorted_by_key(|kind| kind.runs.len());
    let usual: BTreeMap<_, _> = smallest_first.map(|kind| (kind.runs[0].family(), &*kind.title)).collect();
    let failed = import.runs.iter().filter(|run| run.failure.is_some());
    let failed = failed.map(|run| (run, usual.get(run.family()).copied().unwrap_or(run.family())));
    let finished = kinds.iter().flat_map(|kind| kind.runs.iter().map(|&run| (run, &*kind.title)));
    finished.chain(failed).map(|(run, group)| of_imported(run, group, grades)).collect()
}

fn of_imported(run: &ImportedRun, group: &str, grades: &Grades) -> Run {
    let graded = run.trial(group.to_owned(), Timestamp::UNIX_EPOCH).and_then(|trial| grades.of(&trial));
    let ranks = if run.has_unnamed_hosts { &[][..] } else { &run.ranks };
    let sockets = run.sockets.as_ref().map(|_| "NCCL used TCP sockets".to_owned());
    Run {
        family: run.family().to_owned(),
        group: group.to_owned(),
        measure: run.tool.measure(),
        nodes: nodes(ranks),
        name: if ranks.is_empty() { "Unknown nodes".to_owned() } else { name(ranks, run.is_one_way) },
        is_one_way: run.is_one_way,
        state: state(run.bits_per_second, graded),
        rate: run.bits_per_second,
        reference: graded.and_then(|(_, reference)| reference),
        latency_seconds: run.latency_seconds(),
        file: Some(run.file.clone()),
        remark: run.failure.clone().or(run.unjudged.clone()).or(sockets),
        rates: run.rates.clone(),
        times: run.points.iter().map(|point| (point.bytes, point.seconds)).collect(),
    }
}

/// Each direction. They share one ping-pong.
fn of_pair(MeasuredPair { ends: [near, far], measurement }: &MeasuredPair, grades: &Grades) -> [Run; 2] {
    let how = match measurement.transport {
        Transport::Tcp => "over TCP",
        Transport::Nccl if measurement.uses_rdma => "through NCCL, with RDMA",
        Transport::Nccl => "through NCCL, without RDMA",
    };
    let points = || measurement.points.iter();
    let directions =
        [(near, far, measurement.forward_bits_per_second), (far, near, measurement.backward_bits_per_second)];
    directions.map(|(from, to, rate)| Run {
        latency_seconds: Some(measurement.latency_seconds),
        remark: Some(how.to_owned()),
        rates: points().map(|point| (point.bytes, point.bits_per_second())).collect(),
        times: points().map(|point| (point.bytes, point.seconds)).collect(),
        ..of_trial(&Trial::new(from.clone(), to.clone(), Ok(rate), Timestamp::UNIX_EPOCH), grades)
    })
}

fn of_trial(trial: &Trial, grades: &Grades) -> Run {
    let (ends, rate) = ([trial.from.clone(), trial.to.clone()], trial.outcome.as_ref().ok().copied());
    let graded = grades.of(trial);
    Run {
        family: PROBE.to_owned(),
        group: PROBE.to_owned(),
        measure: STREAM,
        nodes: nodes(&ends),
        name: name(&ends, true),
        is_one_way: true,
        state: state(rate, graded),
        rate,
        reference: graded.and_then(|(_, reference)| reference),
        latency_seconds: None,
        file: None,
        remark: trial.outcome.as_ref().err().map(ToString::to_string),
        rates: Vec::new(),
        times: Vec::new(),
    }
}

fn state(rate: Option<u64>, graded: Option<(PathGrade, Option<f64>)>) -> State {
    match graded.map(|(grade, _)| grade) {
        _ if rate.is_none() => State::Failed,
        Some(PathGrade::Bad) => State::Slow,
        Some(PathGrade::Doubtful) => State::Doubtful,
        Some(PathGrade::Healthy) => State::Healthy,
        Some(PathGrade::Unconfirmed | PathGrade::NotRun) | None => State::Unjudged,
    }
}

fn nodes(ranks: &[Place]) -> Vec<String> {
    ranks.iter().map(|rank| &rank.node).unique().cloned().collect()
}

fn name(ranks: &[Place], is_one_way: bool) -> String {
    match (ranks, &nodes(ranks)[..]) {
        ([from, to], _) => {
            format!("{} {} {}", from.port_name(), if is_one_way { "→" } else { "↔" }, to.port_name())
        }
        (_, [one, other]) => format!("{one} ↔ {other}"),
        (_, nodes) => list(BTreeSet::from_iter(nodes)),
    }
}
