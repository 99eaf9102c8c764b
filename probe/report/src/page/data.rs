//! What the page's scripts are given. Where there is too much, the best runs are left out, and the page says so.

use std::collections::HashSet;

use serde::Serialize;

use crate::Results;
use crate::run::{Run, State};

/// All pairs of 300 nodes, in about 12 MB.
const MAX_RUNS: usize = 50_000;
/// About 5 MB.
const MAX_POINTS: usize = 300_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data<'a> {
    measures: Vec<String>,
    groups: Vec<Group<'a>>,
    /// The worst first.
    runs: Vec<RunRow<'a>>,
    all_runs: usize,
}

#[derive(Serialize)]
struct Group<'a> {
    title: &'a str,
    family: &'a str,
    measure: &'a str,
    runs: usize,
    slow: usize,
    failed: usize,
    rates: Option<[u64; 3]>,
    latency: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunRow<'a> {
    /// Its place among the groups.
    group: usize,
    nodes: &'a [String],
    name: &'a str,
    is_one_way: bool,
    state: State,
    rate: Option<u64>,
    reference: Option<f32>,
    latency: Option<f32>,
    file: Option<&'a str>,
    remark: Option<&'a str>,
    /// Bits per second and then seconds, by size. `None` if there was no room.
    curves: Option<[Vec<(u64, f32)>; 2]>,
}

pub(super) fn of(results: &Results) -> Data<'_> {
    let tests = results.tests();
    let (mut runs, mut points, mut medians) = (Vec::new(), 0, HashSet::new());
    for run in &results.runs {
        let group = tests.partition_point(|test| test.title < &*run.group);
        // Each chart needs its median run, to show what is usual.
        let is_median = tests[group].rates.is_some_and(|[_, median, _]| run.rate == Some(median))
            && medians.insert(group);
        points += run.rates.len() + run.times.len();
        if runs.len() < MAX_RUNS || is_median {
            runs.push(row(run, group, points <= MAX_POINTS || is_median));
        }
    }
    let groups = tests.into_iter().map(|test| Group {
        title: test.title,
        family: test.family,
        measure: test.measure,
        runs: test.runs,
        slow: test.slow,
        failed: test.failed,
        rates: test.rates,
        latency: test.latency_seconds,
    });
    Data { measures: results.measures(), groups: groups.collect(), runs, all_runs: results.runs.len() }
}

fn row(run: &Run, group: usize, has_room: bool) -> RunRow<'_> {
    let curve =
        |points: &Vec<(u64, f64)>| points.iter().map(|&(bytes, value)| (bytes, value as f32)).collect();
    RunRow {
        group,
        nodes: &run.nodes,
        name: &run.name,
        is_one_way: run.is_one_way,
        state: run.state,
        rate: run.rate,
        reference: run.reference.map(|rate| rate as f32),
        latency: run.latency_seconds.map(|seconds| seconds as f32),
        file: run.file.as_deref(),
        remark: run.remark.as_deref(),
        curves: has_room.then(|| [&run.rates, &run.times].map(curve)),
    }
}
