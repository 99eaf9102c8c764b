//! A stretch of a job, with the statistics of each series in it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Figure;
use crate::samples::Bucket;

/// A spike is a run of samples whose maximum is above this share of the capacity.
const SPIKE_ABOVE: f64 = 0.9;

/// A stretch of a job that is worth a look of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Segment {
    /// What the job did.
    pub kind: SegmentKind,
    /// Such as `Pause 2`.
    pub name: String,
    /// When it began.
    pub since: Timestamp,
    /// When it ended, or the job was last seen.
    pub until: Timestamp,
    /// The id of the finding whose span it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
    /// Of each series that has samples in it.
    pub statistics: Vec<Statistics>,
}

/// What a job did in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SegmentKind {
    /// All of it.
    Whole,
    /// Until operations came regularly.
    StartUp,
    /// They did.
    Steady,
    /// None finished for far longer than a step, as in a checkpoint.
    Pause,
    /// After the last one.
    Shutdown,
    /// After recording had stopped.
    Unrecorded,
    /// The job named it.
    Named,
    /// A finding was open.
    Finding,
    /// One that a later release added.
    #[serde(other)]
    Other,
}

/// One series in one segment. Percentiles are of its samples' means, interpolated as NumPy's are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "a field is documented where its name is not enough")]
pub struct Statistics {
    /// The series' name.
    pub series: String,
    pub mean: Figure,
    pub p10: Figure,
    pub p50: Figure,
    pub p90: Figure,
    /// The highest reading.
    pub max: Figure,
    /// How often it rose above 90% of its capacity. `None` if it has no known capacity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spikes: Option<usize>,
}

impl Statistics {
    /// `None` if nothing was seen in any of the samples.
    pub(crate) fn of(series: &str, samples: &[Bucket], capacity: Option<f64>) -> Option<Self> {
        let (all, mut means) = (Bucket::of(samples), Vec::from_iter(samples.iter().filter_map(Bucket::mean)));
        let [p10, p50, p90] = [0.1, 0.5, 0.9].map(|share| percentile(&mut means, share).map(Figure::rounded));
        Some(Self {
            series: series.into(),
            mean: Figure::rounded(all.mean()?),
            p10: p10?,
            p50: p50?,
            p90: p90?,
            max: Figure::rounded(all.most()?),
            spikes: capacity.map(|capacity| spikes(samples, capacity * SPIKE_ABOVE)),
        })
    }
}

/// It reorders the values.
pub(crate) fn percentile(values: &mut [f64], share: f64) -> Option<f64> {
    let position = values.len().checked_sub(1)? as f64 * share;
    let (_, &mut below, rest) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
    Some(below + (above - below) * position.fract())
}

/// A gap neither begins a spike nor ends one.
fn spikes(samples: &[Bucket], above: f64) -> usize {
    let mut was_high = false;
    let highs = samples.iter().filter_map(Bucket::most).map(|most| most > f64::from(above as f32));
    highs.filter(|&is_high| !std::mem::replace(&mut was_high, is_high) && is_high).count()
}
