//! Resources and links over time, as the report stores them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

/// Samples of equal length, from the job's start. `None` is a sample in which nothing was seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// When the first sample begins.
    pub since: Timestamp,
    /// When the last one ends, which may cut it short.
    pub until: Timestamp,
    /// The length of a series' samples.
    pub step_seconds: f64,
    /// By resource.
    pub series: Vec<Series>,
    /// Of the links that were timed.
    pub links: Vec<LinkHistory>,
}

/// One resource over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    /// Such as `gpu_0`.
    pub name: String,
    /// It gives the unit.
    pub resource: Resource,
    /// What there is of it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Figure>,
    /// Each sample's mean.
    pub mean: Vec<Option<Figure>>,
    /// And its highest reading.
    pub max: Vec<Option<Figure>>,
}

/// What a series measures, in the order that the page shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Resource {
    /// The length of a training step, in seconds.
    Step,
    /// Percent of the ranks' time.
    Nccl,
    /// Percent of the time in which a kernel ran.
    Gpu,
    /// Bytes.
    GpuMemory,
    /// Busy cores.
    Cpu,
    /// Bytes.
    Memory,
    /// Bits a second.
    Network,
    /// One that a later release added.
    #[serde(other)]
    Other,
}

/// One link's rate over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkHistory {
    /// Its index in the report's links.
    pub link: usize,
    /// The length of its samples, which grows with the number of links.
    pub step_seconds: f64,
    /// Each sample's mean, in Mbit/s.
    pub mean_megabits: Vec<Option<Figure>>,
    /// And its lowest reading.
    pub least_megabits: Vec<Option<Figure>>,
}

/// A number that is written as briefly as it can be, since a timeline has so many.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(transparent)]
pub struct Figure(pub f64);

impl Figure {
    /// To four significant digits.
    pub(crate) fn rounded(value: f64) -> Self {
        Self(format!("{value:.3e}").parse().unwrap_or(value))
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let whole = self.0 as u64;
        if whole as f64 == self.0 {
            serializer.serialize_u64(whole)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}
