//! The use and memory of a job's GPUs, from DCGM's exporter.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Reading, Resource, TimelineBuilder};
use anyhow::Result;
use ncclscope_prometheus::{Series, any_of};

use super::reader::{Exporter, RangeReader};
use super::values_of;

/// A larger job has one series for them all.
const MAX_APART: usize = 16;
/// A larger job is first looked for by its pods, since VictoriaMetrics takes no query over 16 KiB.
const MAX_BY_UUID: usize = 128;
const MIB: u32 = 1 << 20;

#[derive(Default)]
pub(super) struct Gpus {
    pub(super) count: Option<usize>,
    pub(super) model: Option<String>,
}

pub(super) async fn read(
    reader: &RangeReader<'_>,
    timeline: &mut TimelineBuilder,
    ranks: &[Series],
    pods: &BTreeSet<&str>,
) -> Result<Gpus> {
    let uuids = values_of(ranks, "gpu_uuid");
    let Some((matchers, used, seen)) = find(reader, &uuids, pods).await? else {
        return Ok(Gpus::default());
    };
    let like = |metric| Exporter { selector: format!("{metric}{{{matchers}}}"), ..used };
    let (numbers, interval) = (numbers(ranks, &seen), reader.intervals.resources);
    let count = uuids.len().max(values_of(&seen, "UUID").len());
    let queries = |source: &Exporter, factor: u32| {
        let [mean, max] = ["avg", "max"].map(|function| {
            let each = format!("{factor} * max by (UUID) ({})", source.over(function, interval));
            if count > MAX_APART { format!("{function}({each})") } else { each }
        });
        (mean, Some(max))
    };
    let name = |series: &Series| match series.label("UUID") {
        "" => "gpu_all".into(),
        uuid => numbers.get(uuid).map_or("gpu_other".into(), |number| format!("gpu_{number}")),
    };

    let busy = |series: &Series| Reading::new(Resource::Gpu, name(series), 0.0).out_of(100.0);
    reader.note(timeline, "GPU use", queries(&like("DCGM_FI_DEV_GPU_UTIL"), 1), busy).await?;
    let free = like("DCGM_FI_DEV_FB_FREE").selector;
    let size = reader.figure(&format!("{MIB} * max({} + {free})", used.selector)).await?;
    let memory =
        |series: &Series| Reading::new(Resource::GpuMemory, name(series) + "_memory", 0.0).out_of(size);
    reader.note(timeline, "GPU memory", queries(&used, MIB), memory).await?;
    Ok(Gpus { count: Some(count), model: values_of(&seen, "modelName").first().map(|&model| model.into()) })
}

/// By the UUIDs that ranks gave, or else by the pods. DCGM's own labels for those are renamed unless it is
/// scraped with `honorLabels`.
async fn find(
    reader: &RangeReader<'_>,
    uuids: &BTreeSet<&str>,
    pods: &BTreeSet<&str>,
) -> Result<Option<(String, Exporter, Vec<Series>)>> {
    let by_uuid = (!uuids.is_empty()).then(|| format!("UUID=~{}", any_of(uuids)));
    let by_pod = ["exported_", ""]
        .into_iter()
        .filter(|_| !pods.is_empty())
        .map(|prefix| format!("{prefix}namespace={},{prefix}pod=~{}", reader.run.namespace, any_of(pods)));
    let mut choices = Vec::from_iter(by_uuid.into_iter().chain(by_pod));
    if uuids.len() > MAX_BY_UUID {
        choices.rotate_left(1);
    }
    for matchers in choices {
        if let Some((used, seen)) = reader.glance(format!("DCGM_FI_DEV_FB_USED{{{matchers}}}")).await? {
            return Ok(Some((matchers, used, seen)));
        }
    }
    Ok(None)
}

/// Each GPU's rank if those tell them apart, or else its place by host and index.
fn numbers(ranks: &[Series], seen: &[Series]) -> BTreeMap<String, usize> {
    let of_rank = |it: &Series| Some((it.labels.get("gpu_uuid")?.clone(), it.label("rank").parse().ok()?));
    let by_rank: BTreeMap<String, usize> = ranks.iter().filter_map(of_rank).collect();
    let are_distinct = BTreeSet::from_iter(by_rank.values()).len() == by_rank.len();
    if are_distinct && seen.iter().all(|it| by_rank.contains_key(it.label("UUID"))) {
        return by_rank;
    }
    let places = seen.iter().map(|it| {
        ([it.label("hostname"), it.label("Hostname")], it.label("gpu").parse::<u32>().ok(), it.label("UUID"))
    });
    BTreeSet::from_iter(places).into_iter().map(|(.., uuid)| uuid.into()).zip(0..).collect()
}
