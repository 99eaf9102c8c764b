//! The report's table of operations: what each task sends for it, and how the collector joins those.
//!
//! Ranks' times in one operation can differ by design, as in a broadcast, so a median of tasks' medians would be wrong.

use std::collections::BTreeMap;

use ncclscope_agent::OperationSummary;
use ncclscope_rendezvous::messages::OperationTimes;
use ncclscope_report::Operation;

/// Of kinds and sizes: from all tasks together, at least from each, and in the report. Uneven all-to-alls make many.
const MAX_SENT: usize = 65_536;
const MIN_FROM_EACH: usize = 16;
const MAX_LISTED: usize = 2048;

/// What one of so many tasks sends.
pub(super) fn of_task(summaries: Vec<OperationSummary>, tasks: u32) -> Vec<OperationTimes> {
    let times = |summary: OperationSummary| OperationTimes {
        operation: Operation {
            name: summary.function.to_string(),
            bytes: summary.bytes,
            count: summary.count,
            median_seconds: summary.median_seconds,
            mean_seconds: None,
            algorithm: summary.algorithm.map(Into::into),
            protocol: summary.protocol.map(Into::into),
            algorithm_bytes_per_second: summary.algorithm_bytes_per_second(),
            bus_bytes_per_second: summary.bus_bytes_per_second(),
        },
        order: summary.function as u8,
        bus_factor: summary.bus_factor,
        quantiles: summary.quantiles,
    };
    let mut all = Vec::from_iter(summaries.into_iter().map(times));
    keep_costliest(&mut all, (MAX_SENT / tasks as usize).max(MIN_FROM_EACH), |it| &it.operation);
    all
}

/// By kind and size.
pub(super) fn join<'a>(all: impl Iterator<Item = &'a OperationTimes>) -> Vec<Operation> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    all.for_each(|times| alike.entry((times.order, times.operation.bytes)).or_default().push(times));
    let mut joined = Vec::from_iter(alike.values().map(|parts| pooled(parts)));
    keep_costliest(&mut joined, MAX_LISTED, |it| it);
    joined
}

fn pooled(parts: &[&OperationTimes]) -> Operation {
    if let [only] = parts {
        return only.operation.clone();
    }
    let commonest = parts.iter().max_by_key(|it| it.operation.count).unwrap_or(&parts[0]);
    let count: u64 = parts.iter().map(|it| it.operation.count).sum();
    let bus_factor =
        parts.iter().map(|it| it.bus_factor * it.operation.count as f64).sum::<f64>() / count as f64;
    let median_seconds = median(parts);
    let rate = |factor: f64| {
        median_seconds.map(|it| (commonest.operation.bytes as f64 * factor / it).round() as u64)
    };
    Operation {
        count,
        median_seconds,
        algorithm_bytes_per_second: rate(1.0),
        bus_bytes_per_second: rate(bus_factor),
        ..commonest.operation.clone()
    }
}

/// Each of a task's quantiles stands for an equal share of its count.
fn median(parts: &[&OperationTimes]) -> Option<f64> {
    let weighed = parts.iter().flat_map(|it| {
        it.quantiles
            .iter()
            .map(|&seconds| (f64::from(seconds), it.operation.count as f64 / it.quantiles.len() as f64))
    });
    let mut samples = Vec::from_iter(weighed);
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    let half = samples.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let reaching = |wanted: f64| {
        let mut passed = 0.0;
        let found = samples.iter().find(|(_, weight)| {
            passed += weight;
            passed >= wanted
        });
        found.map(|(seconds, _)| *seconds)
    };
    // Where the halves meet exactly, the median lies between them.
    let middle = reaching(half * (1.0 - 1e-9))?.midpoint(reaching(half * (1.0 + 1e-9))?);
    Some((middle * 1e9).round() / 1e9)
}

/// Those that took most time, in the order that they had.
fn keep_costliest<T>(all: &mut Vec<T>, most: usize, operation: impl Fn(&T) -> &Operation) {
    let cost = |it: &T| operation(it).median_seconds.unwrap_or(0.0) * operation(it).count as f64;
    let mut order = Vec::from_iter(0..all.len());
    order.sort_by(|&a, &b| cost(&all[b]).total_cmp(&cost(&all[a])));
    let mut is_kept = vec![false; all.len()];
    order.into_iter().take(most).for_each(|index| is_kept[index] = true);
    let mut is_kept = is_kept.into_iter();
    all.retain(|_| is_kept.next() == Some(true));
}

#[cfg(test)]
mod tests {
    use ncclscope_protocol::Function;

    use super::*;

    fn summary(bytes: u64, count: u64, quantiles: &[f32]) -> OperationSummary {
        OperationSummary {
            function: Function::Broadcast,
            bytes,
            count,
            median_seconds: quantiles.get(quantiles.len() / 2).map(|&seconds| seconds.into()),
            quantiles: quantiles.into(),
            algorithm: None,
            protocol: None,
            bus_factor: 2.0,
        }
    }

    fn joined(tasks: &[(u64, &[f32])]) -> (u64, Option<f64>, Option<u64>) {
        let all = Vec::from_iter(
            tasks.iter().flat_map(|&(count, times)| of_task(vec![summary(12, count, times)], 2)),
        );
        let [only] = &join(all.iter())[..] else { panic!() };
        (only.count, only.median_seconds, only.bus_bytes_per_second)
    }

    #[test]
    fn the_median_is_that_of_all_tasks_times_together() {
        assert_eq!(joined(&[(2, &[1.0, 2.0]), (2, &[6.0, 9.0])]), (4, Some(4.0), Some(6)));
        assert_eq!(joined(&[(3, &[1.0, 1.0, 3.0]), (2, &[6.0, 9.0])]).1, Some(3.0));
        assert_eq!(joined(&[(2, &[1.0, 2.0]), (200, &[6.0, 9.0])]).1, Some(6.0));
        assert_eq!(joined(&[(2, &[]), (1, &[])]), (3, None, None));
    }

    #[test]
    fn a_task_of_a_huge_job_sends_only_the_sizes_that_took_most_time() {
        let sent = of_task((0..100).map(|bytes| summary(bytes, 1 + bytes, &[1.0])).collect(), 100_000);
        assert_eq!(Vec::from_iter(sent.iter().map(|it| it.operation.bytes)), Vec::from_iter(84..100));
    }
}
