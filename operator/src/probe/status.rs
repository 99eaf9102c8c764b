//! What the operator reports of a probe. The comments on these fields are what `kubectl explain` shows.

use jiff::Timestamp;
use ncclscope_model::{Finding, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::placement::Fabric;
use crate::profile::Condition;

/// The verdict of the last run. Lists are capped, worst first; the totals are not.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of the spec that the operator has seen.
    pub observed_generation: i64,
    /// Scheduled until the first run, then Running. Passed if every target was tested and is well, Failed if a finding
    /// blames one, and otherwise Inconclusive.
    pub phase: Option<Phase>,
    /// Complete: the run is over, whatever its verdict. Passed: that verdict, and why. Stalled: it cannot run until
    /// the spec or the installation is changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// When the latest run began.
    pub started_at: Option<Timestamp>,
    /// When the run ended that the lists here are from.
    pub finished_at: Option<Timestamp>,
    /// When the schedule has it run next.
    pub next_run_at: Option<Timestamp>,
    /// A digest of the last value of ncclscope.dev/retry that started a run.
    pub observed_retry: Option<String>,
    /// What carried the last run's traffic: RDMA, or TCP, which includes NCCL's sockets.
    pub network: Option<Fabric>,
    /// How long the lists would be without their caps.
    pub totals: Option<Totals>,
    /// The first of degradedLinks in a few words, for people to read.
    pub worst_link: Option<String>,
    /// Up to 50 findings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The first 20 of those, under the name that a profile has for the findings that blame the network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub degraded_links: Vec<Finding>,
    /// The 64 slowest links that were measured, each direction by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<MeasuredLink>,
    /// Up to 20 targets that were not tested. They are not known to be healthy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested: Vec<Untested>,
    /// Up to 8 remarks that blame no place, such as why a partner was missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumIter,
)]
pub enum Phase {
    Scheduled,
    Running,
    Passed,
    Failed,
    Inconclusive,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Totals {
    /// Nodes that were to be tested.
    pub targets: usize,
    /// Of those, the nodes that were, through every GPU in NCCL mode.
    pub tested: usize,
    /// Other nodes that they were tested against.
    pub partners: usize,
    /// Links that were measured, counting each direction.
    pub links: usize,
    /// Findings, all of which blame the network.
    pub degraded_links: usize,
}

/// One direction between two nodes, or two GPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MeasuredLink {
    /// The sender.
    pub from: Place,
    /// The receiver.
    pub to: Place,
    /// The best rate of a stream.
    pub bits_per_second: u64,
    /// Half the round trip of a small message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_seconds: Option<f64>,
}

/// A target that was not tested.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Untested {
    /// Its name.
    pub node: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, and what to do.
    pub message: String,
}

/// Why something could not be done: one word, and then what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProbeProblem {
    pub reason: &'static str,
    pub message: String,
}

impl ProbeProblem {
    pub(super) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}
