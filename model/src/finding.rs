//! What diagnosis concludes. These types are stored in reports and in an NcclProfile's status, so a
//! field can be added but never renamed or removed, and their comments are what `kubectl explain` shows.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One fault, named at its cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// Stays the same for as long as the finding is listed.
    pub id: String,
    /// What is wrong.
    pub kind: FindingKind,
    /// The sending end of a SlowLink or StalledLink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Place>,
    /// The receiving end of a SlowLink or StalledLink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Place>,
    /// Where a SlowNode, Straggler or Hang is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Place>,
    /// What several slow links have in common, such as a rail. `from` and `to` are then the worst of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<String>,
    /// The rate measured while it was slow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits_per_second: Option<u64>,
    /// The rate it should have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_bits_per_second: Option<u64>,
    /// How late a Straggler is, per training step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_seconds: Option<f64>,
    /// What is wrong, by how much, and what to check.
    pub message: String,
    /// When it began.
    pub since: Timestamp,
    /// When it was first shown.
    pub detected_at: Timestamp,
    /// When it ended. Empty if it was not seen to end.
    #[serde(default)]
    pub until: Option<Timestamp>,
}

impl Finding {
    /// Whether the fault was not seen to end.
    pub fn is_open(&self) -> bool {
        self.until.is_none()
    }
}

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum FindingKind {
    /// One direction between two nodes is slow.
    SlowLink,
    /// A node's NIC or port is slow toward all its peers.
    SlowNode,
    /// A rank arrives late; its links are fine.
    Straggler,
    /// The others wait in an operation that this rank never entered.
    Hang,
    /// Both ends are ready and nothing moves.
    StalledLink,
}

impl FindingKind {
    /// Whether the network is at fault, and not a rank.
    pub fn blames_network(self) -> bool {
        matches!(self, Self::SlowLink | Self::SlowNode | Self::StalledLink)
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Where something is, as exactly as is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// The rank's number in the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The node's name.
    pub node: String,
    /// The pod's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The GPU's PCI bus id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    /// The GPU's UUID.
    #[serde(default, rename = "gpuUUID", skip_serializing_if = "Option::is_none")]
    pub gpu_uuid: Option<String>,
    /// The RDMA devices nearest to the GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
}

/// One direction of traffic between two ranks on different nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The sender.
    pub from: Place,
    /// The receiver.
    pub to: Place,
    /// Bytes sent so far.
    pub bytes: u64,
    /// The rate lately measured. `None` if the link is unmeasured, which is not the same as healthy.
    pub bits_per_second: Option<u64>,
    /// Through the fastest step of each size, which is near what the path itself can do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit_of_fastest: Option<Fit>,
    /// Through all steps, with the time that they queued and shared the wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit_of_all: Option<Fit>,
    /// Bytes and seconds of the fastest step of each size, where both ends timed the steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fastest_by_size: Vec<(u32, f64)>,
}

/// A straight line through steps' times against their sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// The time of an empty step. `None` where the two ends' clocks are too uncertain to tell it.
    pub latency_seconds: Option<f64>,
    /// By the line's slope.
    pub bits_per_second: u64,
}
