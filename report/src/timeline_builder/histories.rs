//! Links' rates over time. However many links there are, they share one budget of samples.

use ncclscope_model::Place;

use crate::samples::{Bucket, Samples, merged};
use crate::verdict::Blame;
use crate::{Figure, LinkHistory, Report};

const MAX_SAMPLES: usize = 100_000;
/// So many of the links that findings blame keep every sample.
const MAX_IN_FULL: usize = 32;

pub(super) fn of(links: &Samples<(Place, Place)>, report: &Report) -> Vec<LinkHistory> {
    let all_samples: usize = links.series.values().map(Vec::len).sum();
    let (blame, mut in_full) = (Blame::of(&report.findings), 0);
    let history = |(index, link): (usize, &ncclscope_model::Link)| {
        let samples = links.series.get(&(link.from.clone(), link.to.clone()))?;
        let is_in_full = in_full < MAX_IN_FULL && blame.for_link(link).is_some();
        in_full += usize::from(is_in_full);
        let at_a_time = if is_in_full { 1 } else { all_samples.div_ceil(MAX_SAMPLES).max(1) };
        let samples = merged(samples, at_a_time);
        let megabits = |of: fn(&Bucket) -> Option<f64>| {
            samples.iter().map(|sample| of(sample).map(|bits| Figure::rounded(bits / 1e6))).collect()
        };
        Some(LinkHistory {
            link: index,
            step_seconds: links.interval * at_a_time as f64,
            mean_megabits: megabits(Bucket::mean),
            least_megabits: megabits(Bucket::least),
        })
    };
    report.links.iter().enumerate().filter_map(history).collect()
}
