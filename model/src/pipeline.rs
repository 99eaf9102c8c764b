//! How a job divides its work, as inferred from its traffic. It is stored in reports, so a field can be
//! added but never renamed or removed. Ranks are given by their numbers in the job.

use serde::{Deserialize, Serialize};

/// A job's pipeline stages, and its groups of ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pipeline {
    /// In the order of the forward pass. Empty if the job has no pipeline.
    pub stages: Vec<Stage>,
    /// Ranks that hold replicas or shards of the same layers, and combine their gradients.
    pub data_parallel_groups: Vec<Vec<u32>>,
    /// Ranks that work on the same samples, and combine their activations.
    pub tensor_parallel_groups: Vec<Vec<u32>>,
}

/// The ranks that are equally far along their pipelines. Its figures cover the job so far, and its shares leave out start-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stage {
    /// From 0.
    pub index: u32,
    /// One for each pipeline, and in the same order in every stage.
    pub ranks: Vec<u32>,
    /// What they sent to the stages before and after.
    pub sent_bytes: u64,
    /// The share of their time, from 0 to 1, that they spent in any NCCL operation.
    pub waiting_share: f64,
    /// The part of that, as a share of the same time, that they spent waiting to receive from another stage.
    pub bubble_share: f64,
}
