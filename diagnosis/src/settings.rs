//! What the collector tells diagnosis.

use std::time::Duration;

use crate::Nanos;

/// How often a collector should make a round.
pub const COLLECT_EVERY: Duration = Duration::from_millis(500);

/// When something counts as a fault. Build it with `..Settings::default()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How long a link must stay slow.
    pub slow_for: Duration,
    /// A link is slow below this share of the rate that it should have.
    pub slow_below_percent: u8,
    /// Whether to look for hangs and stalled links.
    pub stalls: bool,
    /// How long ranks must wait with nothing moving.
    pub stall_after: Duration,
    /// Whether to look for stragglers.
    pub stragglers: bool,
    /// How long a rank must stay late.
    pub late_for: Duration,
    /// A rank is late by this share of a training step.
    pub late_by_percent: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            slow_for: Duration::from_secs(10),
            slow_below_percent: 80,
            stall_after: Duration::from_secs(60),
            stalls: true,
            stragglers: true,
            late_for: Duration::from_secs(10),
            late_by_percent: 5,
        }
    }
}

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(1 << 60) as Nanos
}

/// Whose agent it is, by the collector's own knowledge and never by the agent's word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// Unique within the job, such as a pod's UID.
    pub id: String,
    /// The pod's name.
    pub pod: Option<String>,
    /// The node's name. Without it, each process's own name for its node is used.
    pub node: Option<String>,
}

/// What the owner of a cluster says of a node. Build it with `..NodeFacts::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    /// The nominal rate of each GPU's link.
    pub bits_per_second_per_gpu: Option<u64>,
    /// What it shares with other nodes, such as `switch=leaf-7`.
    pub topology: Vec<String>,
}
