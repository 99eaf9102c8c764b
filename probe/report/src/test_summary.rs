//! The figures of each group of comparable runs.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::run::{Run, State};

/// Runs that can be compared, and those of their test that failed.
#[derive(Clone, Debug, PartialEq)]
pub struct TestSummary<'a> {
    /// The test, how many took part, and its sizes.
    pub title: &'a str,
    /// The title without the sizes.
    pub family: &'a str,
    /// What its rates are called.
    pub measure: &'static str,
    /// With those that failed.
    pub runs: usize,
    /// How many were judged to be slow.
    pub slow: usize,
    /// How many have no rate.
    pub failed: usize,
    /// The lowest, the median and the highest, in bits per second.
    pub rates: Option<[u64; 3]>,
    /// The median.
    pub latency_seconds: Option<f64>,
}

pub(crate) fn of(runs: &[Run]) -> Vec<TestSummary<'_>> {
    let groups = BTreeMap::from_iter(runs.iter().into_group_map_by(|&run| &*run.group));
    let summaries = groups.into_iter().map(|(title, runs)| {
        let rates = runs.iter().filter_map(|run| run.rate).sorted().collect_vec();
        let latencies =
            runs.iter().filter_map(|run| run.latency_seconds).sorted_by(f64::total_cmp).collect_vec();
        TestSummary {
            title,
            family: &runs[0].family,
            measure: runs[0].measure.0,
            runs: runs.len(),
            slow: runs.iter().filter(|run| run.state == State::Slow).count(),
            failed: runs.len() - rates.len(),
            rates: rates.last().map(|&highest| [rates[0], rates[rates.len() / 2], highest]),
            latency_seconds: latencies.get(latencies.len() / 2).copied(),
        }
    });
    summaries.collect()
}
