//! What a diagnosis is told beside its agents' replies.

use std::collections::BTreeMap;

use ncclscope_model::Place;
use ncclscope_model::evidence::PodEnding;

use crate::fabric::Verdict;

/// Whose agent it is, by the collector's own knowledge and never by the agent's word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentIdentity {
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
    /// What it shares with other nodes, such as `switch=leaf-7`. The nearest switch is first.
    pub topology: Vec<String>,
    /// The conditions that say that it is at fault: each one's type and message.
    pub conditions: Vec<(String, String)>,
}

/// Something that has happened, and that no agent can see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An agent's pod, or a container or command in it, has ended or been told to.
    Ended(AgentIdentity, PodEnding),
    /// NVIDIA's driver has reported this Xid for the GPU with this UUID.
    Xid(String, u64),
    /// All that other jobs' traffic now says of this job's faults.
    Verdicts(Vec<Verdict>),
}

/// One reading of the metrics of another profiler, such as NCCL Inspector.
#[derive(Clone, Debug, Default)]
pub struct ExternalMetrics {
    /// Only Inspector has these.
    pub times: Vec<OperationTime>,
    /// The GPUs that have any metric.
    pub ranks: usize,
    /// The nodes that they are on.
    pub nodes: usize,
    /// Changes whenever an operation has finished.
    pub fingerprint: u64,
    /// Where each host name is, if it is exactly one of the job's pods.
    pub hosts: BTreeMap<String, Place>,
}

/// One GPU's mean time for one kind and size of operation.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "a field is documented where its name is not enough")]
pub struct OperationTime {
    pub host: String,
    pub gpu: String,
    /// Empty for a send or receive.
    pub collective: String,
    pub size: String,
    /// What else keeps operations apart.
    pub variant: String,
    pub ranks: usize,
    pub seconds: f64,
}
