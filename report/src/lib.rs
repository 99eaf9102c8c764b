//! A job's report. People keep these files, so a field can be added but never renamed or removed.

#![forbid(unsafe_code)]

use ncclscope_model::{Finding, Link};
use serde::{Deserialize, Serialize};

/// The format that this release writes.
pub const VERSION: u32 = 1;

/// What was seen of one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// See [`VERSION`].
    pub version: u32,
    /// The most ranks that the job had at one time.
    pub ranks: usize,
    /// The nodes that they were on.
    pub nodes: usize,
    /// Open findings, the worst first, and then those that cleared.
    pub findings: Vec<Finding>,
    /// Advice that blames no place.
    pub notes: Vec<String>,
    /// By sender and receiver.
    pub links: Vec<Link>,
    /// By kind and size.
    pub operations: Vec<Operation>,
}

/// All the operations of one kind and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    /// Such as `AllReduce`.
    pub name: String,
    /// Their size, as nccl-tests counts it.
    pub bytes: u64,
    /// Each rank's part counts as one.
    pub count: u64,
    /// `None` if none could be timed.
    pub median_seconds: Option<f64>,
    /// What NCCL chose most often for them, such as `RING`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<String>,
    /// The protocol that went with it, such as `LL128`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    /// The size over the median time, which is nccl-tests' `algbw`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub algorithm_bytes_per_second: Option<u64>,
    /// nccl-tests' `busbw`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bus_bytes_per_second: Option<u64>,
}

impl Report {
    /// The text of a `.json` report.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report has only plain values") + "\n"
    }
}
