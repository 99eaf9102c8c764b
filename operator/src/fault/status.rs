//! What is known of an NcclFault. It is stored, so it only gains fields. The comments are what `kubectl explain` shows.

use jiff::Timestamp;
use ncclscope_model::{EvidenceItem, FindingKind, NetworkCause};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::profile::Run;

/// What was found, and what it has cost.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Active: a running job suffers from it. Suspect: none does, but nothing has shown it to be well, or its node is
    /// fenced. Ended: it is no longer seen or held against a node. For a switch, its jobs may only have ended.
    pub state: State,
    /// Fenced, Marked with the label ncclscope.dev/degraded, or InService. Of a link's two nodes, the first of these
    /// that applies to either. Empty if the operator may not read Nodes.
    pub node_state: Option<NodeState>,
    /// Of the latest finding.
    pub kind: Option<FindingKind>,
    /// What the NICs' counters point to. Empty if they show nothing.
    pub cause: Option<NetworkCause>,
    /// What is wrong, and by how much.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
    /// The NICs' counters and the Nodes' conditions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<EvidenceItem>,
    /// The probe or job that the latest finding is from. Empty if it rests on all running jobs.
    pub found_by: Option<String>,
    /// When it was first at work.
    pub since: Option<Timestamp>,
    /// When it was last seen at work. The object is deleted once that is longer ago than the chart's placement.forgetAfter.
    pub last_seen_at: Option<Timestamp>,
    /// How many of `jobs` are different jobs.
    pub job_count: usize,
    /// What `jobs` have lost together. Empty if no job's usual speed is known.
    #[serde(rename = "lostGPUHours")]
    pub lost_gpu_hours: Option<f64>,
    /// Each time that it has hit a job, the costliest first. At most 200.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<AffectedJob>,
}

/// The most urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Active,
    #[default]
    Suspect,
    Ended,
}

/// The furthest from service first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum NodeState {
    Fenced,
    Marked,
    InService,
}

/// One time that a fault has hit a job.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AffectedJob {
    /// The job's namespace.
    pub namespace: String,
    #[serde(flatten)]
    pub run: Run,
    /// The id of the job's own finding.
    pub finding: String,
    /// The job's ranks.
    pub gpus: usize,
    /// How much longer the job has taken, times its GPUs. Empty if its usual speed is not known.
    #[serde(rename = "lostGPUSeconds")]
    pub lost_gpu_seconds: Option<u64>,
    /// When it was first seen to suffer.
    pub since: Timestamp,
    /// When it was last seen to suffer.
    pub last_seen_at: Timestamp,
}
