//! The report's JSON. People keep these files, so a field can be added but never renamed or removed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ncclscope_model::{CoverageGap, Finding, Goodput, Health, Link, Pipeline, Place, Snapshot};
use serde::{Deserialize, Serialize};

use crate::{Comparison, Segment, Timeline};

/// The format that this release writes.
pub const VERSION: u32 = 1;

/// What was seen of one job.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, educe::Educe, Serialize, Deserialize)]
#[educe(Default)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// See [`VERSION`].
    #[educe(Default = VERSION)]
    pub version: u32,
    /// Earlier releases wrote none: see [`Self::health`].
    pub health: Option<Health>,
    /// The most ranks that the job had at one time.
    pub ranks: usize,
    /// The nodes that they were on.
    pub nodes: usize,
    /// Open findings, the worst first, and then those that cleared.
    pub findings: Vec<Finding>,
    /// By the id of a finding that stopped the job: a line for each thing that ranks were doing, the rarest first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub whereabouts: BTreeMap<String, Vec<String>>,
    /// What its GPU time went to.
    pub goodput: Option<Goodput>,
    /// What could not be seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<CoverageGap>,
    /// The gaps' messages, and then advice that blames no place.
    pub notes: Vec<String>,
    /// By sender and receiver.
    pub links: Vec<Link>,
    /// By kind and size.
    pub operations: Vec<Operation>,
    /// What the job was, and where its time went.
    pub job: Option<Job>,
    /// Where its ranks ran, those on the nodes that findings name first. A large job has only some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<Place>,
    /// NCCL's variables that were set, from a fixed list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
    /// Its stages and groups of ranks.
    pub pipeline: Option<Pipeline>,
    /// The whole job, then its phases in order, those that it named, and its findings' spans.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
    /// Resources and links over time.
    pub timeline: Option<Timeline>,
    /// What changed since another run.
    pub comparison: Option<Comparison>,
    /// What else the file had, such as an import's runs, so that writing it again loses nothing.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

impl Report {
    /// All of a report but its operations, and what a [`crate::TimelineBuilder`] adds.
    pub fn of(snapshot @ Snapshot { ranks, nodes, findings, details, .. }: &Snapshot) -> Self {
        let links =
            details.links.listed.iter().map(|link| Link { latest_bits_per_second: None, ..link.clone() });
        let lines = &snapshot.full_whereabouts;
        let stop = findings.iter().find(|it| it.is_open() && it.kind.stops_job() && !lines.is_empty());
        Self {
            whereabouts: stop.map(|it| (it.id.clone(), lines.to_vec())).into_iter().collect(),
            places: details.places.clone(),
            settings: details.settings.clone(),
            ranks: *ranks,
            nodes: *nodes,
            findings: findings.clone(),
            notes: details.notes.clone(),
            links: links.collect(),
            pipeline: details.pipeline.clone(),
            goodput: Some(snapshot.goodput).filter(|it| it.total() > 0.0),
            ..Self::default()
        }
        .judged(snapshot.gaps.clone(), snapshot.ended_at.is_some())
    }

    /// Adds the gaps, and the health that follows from them and from its findings.
    pub fn judged(mut self, mut gaps: Vec<CoverageGap>, has_ended: bool) -> Self {
        gaps.retain(|gap| gap.counts(has_ended));
        self.notes.splice(..0, gaps.iter().map(|gap| gap.message.clone()));
        Self { health: Some(Health::of(&self.findings, &gaps, has_ended)), gaps, ..self }
    }
}

/// A job's profile. What is not known is left out.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    /// Its name in the cluster, or its program.
    pub name: String,
    /// What else finds it again, such as its namespace or its number in Slurm.
    pub ids: Vec<Id>,
    /// When it was first seen.
    pub since: Timestamp,
    /// When it was last seen.
    pub until: Timestamp,
    /// Whether it had not ended by then.
    pub is_running: bool,
    /// The status that its command exited with.
    pub exit_status: Option<i32>,
    /// Or the number of the signal that ended it.
    pub signal: Option<i32>,
    /// Whether its findings could not be had, so that having none says nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub are_findings_unknown: bool,
    /// The GPUs that it used.
    pub gpus: Option<usize>,
    /// Their model.
    pub gpu_model: Option<String>,
    /// The CPUs that it could use.
    pub cpus: Option<f64>,
    /// Such as `2.28.9`.
    pub nccl_version: Option<String>,
    /// The median length of a training step.
    pub step_seconds: Option<f64>,
    /// The length of all its pauses, even those that are too many to be segments.
    pub paused_seconds: Option<f64>,
    /// The share of the ranks' time after start-up, from 0 to 1, that they spent in NCCL and not waiting.
    pub communicating_share: Option<f64>,
    /// The share by which operations outlasted the fastest of their kind and size.
    pub waiting_share: Option<f64>,
}

impl Job {
    /// From 0 to 1.
    pub(crate) fn paused_share(&self) -> Option<f64> {
        let seconds = self.until.duration_since(self.since).as_secs_f64();
        self.paused_seconds.filter(|_| seconds > 0.0).map(|paused| paused / seconds)
    }
}

/// Something to copy into a ticket or a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Id {
    /// Such as `Namespace`.
    pub name: String,
    /// Its value.
    pub value: String,
}

impl Id {
    /// A value under a name.
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

/// All the operations of one kind and size.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    /// Such as `AllReduce`.
    pub name: String,
    /// Their size, as nccl-tests counts it.
    pub bytes: u64,
    /// Each rank's part counts as one.
    pub count: u64,
    /// `None` if none could be timed.
    #[serialize_always]
    pub median_seconds: Option<f64>,
    /// In its place where only totals are known, as from Prometheus. The bandwidths are then by the mean.
    pub mean_seconds: Option<f64>,
    /// What NCCL chose most often for them, such as `RING`.
    pub algorithm: Option<String>,
    /// The protocol that went with it, such as `LL128`.
    pub protocol: Option<String>,
    /// The size over the median time, which is nccl-tests' `algbw`.
    pub algorithm_bytes_per_second: Option<u64>,
    /// nccl-tests' `busbw`.
    pub bus_bytes_per_second: Option<u64>,
}

impl Operation {
    pub(crate) fn seconds(&self) -> Option<f64> {
        self.median_seconds.or(self.mean_seconds)
    }
}
