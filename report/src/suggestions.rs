//! What a segment's statistics suggest. These are no findings: each may be by design, and none changes the health.

use itertools::Itertools;

use crate::{Report, Resource, Segment, SegmentKind, Series, Statistics, words};

/// A mean over less time is a few samples.
const MIN_SECONDS: f64 = 5.0;
/// Of the time. A GPU counts as busy while any kernel runs, even one that waits in NCCL, so training is far above it.
const GPU_UNDERUSED_BELOW: f64 = 0.5;
/// Of the busiest GPU's use.
const GPU_IDLES_BELOW: f64 = 0.5;
/// Of the capacity.
const FULL_FROM: f64 = 0.9;
/// vLLM reserves 90% by default.
const GPU_MEMORY_FULL_FROM: f64 = 0.95;
const MAX_NAMES: usize = 8;

/// A series' figure, as a share of its capacity.
struct Usage<'a> {
    name: &'a str,
    share: f64,
    capacity: f64,
}

impl Report {
    /// What the statistics of the whole job suggest.
    pub fn suggestions(&self) -> Vec<String> {
        let whole = self.segments.iter().find(|it| it.kind == SegmentKind::Whole);
        whole.map(|whole| self.suggestions_for(whole)).unwrap_or_default()
    }

    pub(crate) fn suggestions_for(&self, segment: &Segment) -> Vec<String> {
        let working = self.working_parts(segment);
        let means = |resource| self.usages(resource, |series| mean_in(&working, series));
        let peaks = |resource| self.usages(resource, |series| Some(row(segment, series)?.max.0));
        let gpus = means(Resource::Gpu);
        let all = [
            idle_gpus(&gpus),
            // A fault leaves them waiting, and its finding says why.
            underused_gpus(&gpus).filter(|_| segment.kind != SegmentKind::Finding),
            full_gpu_memory(&peaks(Resource::GpuMemory)),
            full_memory(&peaks(Resource::Memory)),
            busy_cpus(&means(Resource::Cpu)),
            busy_network(&means(Resource::Network)),
        ];
        all.into_iter().flatten().collect()
    }

    /// Those in which the hardware should be at work. It is expected to idle in start-up and in pauses.
    fn working_parts<'a>(&'a self, segment: &'a Segment) -> Vec<&'a Segment> {
        let steady = self.segments.iter().filter(|it| it.kind == SegmentKind::Steady).collect_vec();
        match segment.kind {
            SegmentKind::Whole if !steady.is_empty() => steady,
            SegmentKind::Whole | SegmentKind::Steady | SegmentKind::Named | SegmentKind::Finding => {
                vec![segment]
            }
            _ => Vec::new(),
        }
    }

    fn usages(&self, resource: Resource, figure: impl Fn(&Series) -> Option<f64>) -> Vec<Usage<'_>> {
        let all = self.timeline.iter().flat_map(|it| &it.series).filter(|it| it.resource == resource);
        all.filter_map(|series| {
            let capacity = series.capacity.filter(|it| it.0 > 0.0)?.0;
            Some(Usage { name: &series.name, share: figure(series)? / capacity, capacity })
        })
        .collect()
    }
}

fn row<'a>(segment: &'a Segment, series: &Series) -> Option<&'a Statistics> {
    segment.statistics.iter().find(|it| it.series == series.name)
}

fn mean_in(segments: &[&Segment], series: &Series) -> Option<f64> {
    let (mut sum, mut seconds) = (0.0, 0.0);
    for (segment, row) in segments.iter().filter_map(|segment| Some((segment, row(segment, series)?))) {
        let length = segment.until.duration_since(segment.since).as_secs_f64();
        (sum, seconds) = (sum + row.mean.0 * length, seconds + length);
    }
    (seconds >= MIN_SECONDS).then(|| sum / seconds)
}

fn highest<'a>(usages: impl IntoIterator<Item = &'a Usage<'a>>) -> Option<&'a Usage<'a>> {
    usages.into_iter().max_by(|a, b| a.share.total_cmp(&b.share))
}

fn names(usages: &[&Usage]) -> String {
    let listed = usages.iter().take(MAX_NAMES).map(|it| it.name).join(", ");
    match usages.len().saturating_sub(MAX_NAMES) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

fn idle_gpus(gpus: &[Usage]) -> Option<String> {
    let busiest = highest(gpus).filter(|it| it.share >= GPU_UNDERUSED_BELOW)?.share;
    let idle = gpus.iter().filter(|it| it.share < GPU_IDLES_BELOW * busiest).collect_vec();
    let least_idle = highest(idle.iter().copied())?.share;
    Some(format!(
        "{} idled {}{} of the time, and the busiest GPU {}. Check that each rank has a GPU of its own, and gets its \
         data in time.",
        names(&idle),
        if idle.len() > 1 { "at least " } else { "" },
        words::percent(1.0 - least_idle),
        words::percent(1.0 - busiest),
    ))
}

fn underused_gpus(gpus: &[Usage]) -> Option<String> {
    highest(gpus).filter(|it| it.share < GPU_UNDERUSED_BELOW)?;
    let busy = gpus.iter().map(|it| it.share).sum::<f64>() / gpus.len() as f64;
    Some(format!(
        "The GPUs idled {} of the time. If the job had work for them, something held it up, such as loading data.",
        words::percent(1.0 - busy)
    ))
}

fn full_gpu_memory(memories: &[Usage]) -> Option<String> {
    let full = memories.iter().filter(|it| it.share >= GPU_MEMORY_FULL_FROM).collect_vec();
    let fullest = highest(full.iter().copied())?;
    Some(format!(
        "GPU memory was nearly full: {} reached {}{} of {}. Unless the framework reserved it in advance, a larger \
         batch or a longer sequence may not fit.",
        names(&full),
        if full.len() > 1 { "up to " } else { "" },
        words::percent(fullest.share),
        words::bytes(fullest.capacity),
    ))
}

fn full_memory(memories: &[Usage]) -> Option<String> {
    let memory = highest(memories).filter(|it| it.share >= FULL_FROM)?;
    Some(format!(
        "Memory was nearly full: the job reached {} of {}. At the limit, the kernel kills a process.",
        words::percent(memory.share),
        words::bytes(memory.capacity),
    ))
}

fn busy_cpus(cpus: &[Usage]) -> Option<String> {
    let cpus = highest(cpus).filter(|it| it.share >= FULL_FROM)?;
    Some(format!(
        "The job kept its CPUs {} busy. Data loading and NCCL's own threads may be waiting for a core.",
        words::percent(cpus.share.min(1.0)),
    ))
}

fn busy_network(directions: &[Usage]) -> Option<String> {
    let busiest = highest(directions).filter(|it| it.share >= FULL_FROM)?;
    Some(format!(
        "{} averaged {} of the interfaces' {}, so the network may set the pace.",
        busiest.name,
        words::percent(busiest.share),
        words::rate(busiest.capacity),
    ))
}
