//! All that any output needs of a job, so that no two outputs can disagree.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Baselines, CoverageGap, Finding, FindingState, Goodput, Health, Links, Pipeline, Place};

/// What a job's diagnosis has concluded. It travels between processes of one release, and is never stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// When the diagnosis began.
    pub began_at: Timestamp,
    /// When the job ended, if it has.
    pub ended_at: Option<Timestamp>,
    /// The most ranks that the job has had at one time.
    pub ranks: usize,
    /// The nodes that they were on.
    pub nodes: usize,
    /// Whether any rank has been seen to use RDMA.
    pub uses_rdma: bool,
    /// In the order of [`Finding::worst_first`].
    pub findings: Vec<Finding>,
    /// What could not be seen, the most telling first.
    pub gaps: Vec<CoverageGap>,
    /// While the job stands still: what the ranks are doing, a line for each group.
    pub whereabouts: Vec<String>,
    /// The same with no group or rank left out, up to 256 KiB.
    #[serde(skip)]
    pub full_whereabouts: Arc<[String]>,
    /// How many operations the ranks have finished since the diagnosis began.
    pub operations: u64,
    /// The length of the latest training step, if they have a rhythm.
    pub step_seconds: Option<f64>,
    /// While a hang or a stalled link is seen, and its stacks have been read: since when no rank has shown any work.
    pub idle_since: Option<Timestamp>,
    /// The job's ranks times the time that they were followed.
    pub gpu_seconds: f64,
    /// How much of that was lost while findings were open.
    pub lost_gpu_seconds: f64,
    /// What that time went to. In a cluster, it includes the job's earlier attempts.
    pub goodput: Goodput,
    /// It may be older than the rest.
    pub details: Arc<Details>,
}

/// What takes a pass over the whole job, and so need not be made anew in each round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    /// Between nodes.
    pub links: Links,
    /// Advice that blames no place.
    pub notes: Vec<String>,
    /// The job's stages and parallel groups, if its traffic shows any.
    pub pipeline: Option<Pipeline>,
    /// While a finding is open: the names of the pods that have ranks, grouped where communicators connect them.
    pub pod_groups: Vec<Vec<String>>,
    /// What a later diagnosis of the job carries on from, beside the findings.
    pub baselines: Baselines,
    /// Where up to 4,096 ranks run, those on the nodes that findings name first.
    #[serde(skip)]
    pub places: Vec<Place>,
    /// Such as `2.28.9`.
    pub nccl_version: Option<String>,
    /// NCCL's variables that are set, from a fixed list, such as `NCCL_ALGO=Ring on ranks 0-3`.
    pub settings: Vec<String>,
}

impl Snapshot {
    /// See [`Health::of`].
    pub fn health(&self) -> Health {
        Health::of(&self.findings, &self.gaps, self.ended_at.is_some())
    }

    /// The gaps that bear on its health.
    pub fn counted_gaps(&self) -> impl Iterator<Item = &CoverageGap> {
        self.gaps.iter().filter(|gap| gap.counts(self.ended_at.is_some()))
    }

    /// The findings that are at work now.
    pub fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.state(self.ended_at.is_some()) == FindingState::Open)
    }
}
