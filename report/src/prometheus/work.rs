//! What the ranks did in NCCL: their operations, their pipeline, and their time.

use std::collections::BTreeMap;

use crate::{Operation, Reading, TimelineBuilder};
use anyhow::Result;
use ncclscope_model::{Pipeline, Stage};
use ncclscope_prometheus::Series;

use super::last_seen;
use super::reader::RangeReader;

/// No job is larger, so a longer run of ranks in a label is a mistake.
const MAX_RANKS: usize = 1 << 18;

pub(super) async fn over_time(reader: &RangeReader<'_>, timeline: &mut TimelineBuilder) -> Result<()> {
    let (fine, step) = (reader.intervals.operations, reader.intervals.resources);
    let finished = format!("sum({})", reader.own("ncclscope_operations_total").rate(fine));
    for (_, samples) in reader.pairs("when operations finished", (finished, None), fine).await? {
        samples.into_iter().for_each(|(span, rate, _)| timeline.note_operations(&span, rate));
    }

    let [all, waiting] = ["ncclscope_communication_seconds_total", "ncclscope_wait_seconds_total"]
        .map(|metric| format!("avg({})", reader.own(metric).rate(step)));
    let waiting = format!("{waiting} or vector(0)");
    for (_, samples) in reader.pairs("time in NCCL", (all, Some(waiting)), step).await? {
        samples.into_iter().for_each(|(span, all, waiting)| timeline.note_time_in_nccl(&span, all, waiting));
    }

    let steps = reader.own("ncclscope_step_seconds");
    let [mean, max] = ["avg", "max"].map(|function| format!("quantile(0.5, {})", steps.over(function, step)));
    reader.note(timeline, "training steps", (mean, Some(max)), |_| Reading::step(0.0)).await?;
    let sent = format!("8 * sum({})", reader.own("ncclscope_network_sent_bytes_total").rate(step));
    reader.note(timeline, "NCCL's traffic", (sent, None), |_| Reading::sent_by_nccl(0.0)).await
}

/// Prometheus has sizes by their class, and total times, so these have means.
pub(super) async fn operations(reader: &RangeReader<'_>) -> Result<Vec<Operation>> {
    let mut totals = BTreeMap::<_, [f64; 3]>::new();
    for (index, metric) in ["operations", "operation_seconds", "operation_bus_bytes"].into_iter().enumerate()
    {
        let source = format!("ncclscope_sized_{metric}_total");
        for series in reader.counted("operations", &source, "operation, size, algorithm").await? {
            let Ok(bytes) = series.label("size").parse::<u64>() else { continue };
            let key = (series.label("operation").to_owned(), bytes, series.label("algorithm").to_owned());
            totals.entry(key).or_default()[index] = series.samples.iter().map(|&(_, more)| more).sum();
        }
    }
    let operation = |((name, bytes, algorithm), [count, seconds, bus_bytes]): ((_, _, String), [f64; 3])| {
        (count > 0.0 && seconds > 0.0).then(|| Operation {
            name,
            bytes,
            count: count as u64,
            mean_seconds: Some(seconds / count),
            algorithm: Some(algorithm).filter(|it| !["none", "other", ""].contains(&it.as_str())),
            bus_bytes_per_second: Some((bus_bytes / seconds).round() as u64),
            ..Operation::default()
        })
    };
    Ok(totals.into_iter().filter_map(operation).collect())
}

pub(super) async fn pipeline(reader: &RangeReader<'_>) -> Result<Option<Pipeline>> {
    // A stage's list of ranks is a label, and grows while the job starts.
    let latest = async |metric: &str, key: &str| {
        let mut all = reader.latest("the pipeline", metric).await?;
        all.sort_by_key(|it| (last_seen(it), it.value() as u64));
        let keyed = all.into_iter().filter_map(|it| Some((it.label(key).parse::<u32>().ok()?, it)));
        anyhow::Ok(BTreeMap::from_iter(keyed))
    };
    let groups = latest("ncclscope_data_parallel_group_ranks", "group").await?;
    let mut pipeline =
        Pipeline { data_parallel_groups: groups.values().map(ranks).collect(), ..Pipeline::default() };
    let stages = latest("ncclscope_pipeline_stage_ranks", "stage").await?;
    if !stages.is_empty() {
        let sent = latest("ncclscope_pipeline_stage_sent_bytes", "stage").await?;
        let waiting = latest("ncclscope_pipeline_stage_wait_ratio", "stage").await?;
        let bubble = latest("ncclscope_pipeline_stage_bubble_ratio", "stage").await?;
        pipeline.stages.extend(stages.iter().map(|(&index, series)| {
            let [sent, waiting_share, bubble_share] =
                [&sent, &waiting, &bubble].map(|of| of.get(&index).map_or(0.0, Series::value));
            Stage { index, ranks: ranks(series), sent_bytes: sent as u64, waiting_share, bubble_share }
        }));
    }
    Ok(Some(pipeline).filter(|pipeline| *pipeline != Pipeline::default()))
}

/// From a label such as `0-3,8`.
fn ranks(series: &Series) -> Vec<u32> {
    let run = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    series.label("ranks").split(',').filter_map(run).flatten().take(MAX_RANKS).collect()
}
