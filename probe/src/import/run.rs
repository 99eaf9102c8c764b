//! One run of another tool. It is part of an import's JSON, so a field can be added but never renamed or removed.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::Place;
use serde::{Deserialize, Serialize};

use super::Sockets;
use crate::{Point, Trial};

/// One test of one set of GPUs or hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportedRun {
    /// Where it was read.
    pub file: String,
    /// As in `sendrecv_perf`, `ib_write_bw` or `NetPIPE`.
    pub test: String,
    /// Who took part, and of a run in one direction the sender first. It is empty if the log does not say.
    pub ranks: Vec<Place>,
    /// By its tool's [`Tool::measure`].
    pub bits_per_second: Option<u64>,
    /// Why there is no rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why its rate cannot be given to any GPUs, and what to do about that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unjudged: Option<String>,
    /// Set if NCCL said that its network was TCP sockets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sockets: Option<Sockets>,
    /// What made it.
    #[serde(skip)]
    pub tool: Tool,
    /// Whether it failed because its sums were wrong.
    #[serde(skip)]
    pub has_wrong_results: bool,
    /// Whether nothing names its hosts, so that its ends are called after its file.
    #[serde(skip)]
    pub has_unnamed_hosts: bool,
    /// Whether only its first rank sent.
    #[serde(skip)]
    pub is_one_way: bool,
    /// The time of each size. Of nccl-tests, that is the out-of-place time, and of perftest a latency test's.
    #[serde(skip)]
    pub points: Vec<Point>,
    /// Each size, and its bits per second in the same measure as the run's.
    #[serde(skip)]
    pub rates: Vec<(u64, f64)>,
    /// Runs that are alike in this should have the same rate.
    #[serde(skip)]
    pub(super) likeness: GroupKey,
}

/// The programs whose results are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tool {
    /// `all_reduce_perf` and its like.
    #[default]
    NcclTests,
    /// `ib_write_bw` and its like.
    Perftest,
    /// `NPtcp`, `NPmpi` and their like.
    NetPipe,
}

impl Tool {
    /// What a run's rate is called, and which of the tool's figures it is.
    pub fn measure(self) -> (&'static str, &'static str) {
        match self {
            Self::NcclTests => (
                "Bus bandwidth",
                "nccl-tests' average over all sizes, in bits: 8 Gbit/s here is 1 GB/s in its log",
            ),
            Self::Perftest => ("RDMA bandwidth", "perftest's BW average, at its best size"),
            Self::NetPipe => ("Ping-pong bandwidth", "NetPIPE's peak"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKey {
    /// The test and who ran it, whatever its sizes.
    pub(super) family: String,
    /// What a reader needs to know which runs are meant.
    pub(super) title: String,
    /// What else must be the same.
    pub(super) detail: String,
}

impl GroupKey {
    /// `sizes` is as in " up to 8 MiB".
    pub(super) fn new(family: String, sizes: &str, detail: String) -> Self {
        Self { title: format!("{family}{sizes}"), family, detail }
    }
}

impl ImportedRun {
    /// Each once, in order of name.
    pub fn nodes(&self) -> Vec<&str> {
        self.ranks.iter().map(|rank| rank.node.as_str()).sorted().dedup().collect()
    }

    /// As in `sendrecv_perf of 2 GPUs on 2 nodes`. Runs share it even if they failed, or ended at other sizes.
    pub fn family(&self) -> &str {
        &self.likeness.family
    }

    /// The time of its smallest messages between two ports. A collective's says little of any link.
    pub fn latency_seconds(&self) -> Option<f64> {
        let is_known = self.tool != Tool::NcclTests && !self.points.is_empty();
        is_known.then(|| crate::measurement::latency(&self.points))
    }

    /// As it is judged in that group. One that failed is not, and a run of one rank moves nothing.
    pub fn trial(&self, group: String, at: Timestamp) -> Option<Trial> {
        let mut others: Vec<_> = self.ranks.iter().map(|rank| Place { rank: None, ..rank.clone() }).collect();
        let from = others.first()?.clone();
        let to = others.remove(
            others.iter().position(|rank| rank.node != from.node).or((others.len() > 1).then_some(1))?,
        );
        others.remove(0);
        Some(Trial {
            others,
            is_both_ways: !self.is_one_way,
            latency: self.latency_seconds().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            group,
            ..Trial::new(from, to, Ok(self.bits_per_second?), at)
        })
    }
}
