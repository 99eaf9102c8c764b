//! What an agent has counted, as a task of `run` tells it to its collector.

use serde::{Deserialize, Serialize};

/// Sums over all the ranks that an agent has ever had, and what its running ones are like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// Each rank's part counts as one.
    pub operations: u64,
    /// Time in at least one operation.
    pub communication_seconds: f64,
    /// Of that, the time by which operations outlasted the fastest like them.
    pub wait_seconds: f64,
    /// Ranks whose process has not ended.
    pub running_ranks: usize,
    /// The length of a training step.
    pub step_seconds: Option<f64>,
    /// Such as `2.28.9`.
    pub nccl_version: Option<String>,
}
