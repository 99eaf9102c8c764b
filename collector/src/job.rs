//! What a job's collector is told, and what it tells.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ncclscope_diagnosis::{JobEvidence, NodeFacts, Settings, Suspects, Verdict};
use ncclscope_metrics::Messages;
use ncclscope_model::evidence::PodEnding;
use ncclscope_model::{Baselines, Finding, FindingKind, Goodput, Snapshot};
use ncclscope_protocol::BlindSpot;

/// What to collect. It may change while the job runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// For the diagnosis.
    pub settings: Settings,
    /// How old a snapshot's details may be.
    pub details_every: Duration,
    /// By an id that the agent knows too, such as its pod's UID.
    pub agents: BTreeMap<String, AgentTarget>,
    /// By agent: how its pod or a container in it last ended, with a number that differs each time.
    pub endings: BTreeMap<String, (u32, PodEnding)>,
    /// What the view of all jobs has for this one.
    pub fabric: FabricAdvice,
    /// Whether the agents are to stop recording.
    pub is_off: bool,
    /// Draw the last conclusions, and end.
    pub is_over: bool,
}

/// What the view of the fabric asks of a job, and tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct FabricAdvice {
    /// They decide which paths the job lists, and never reach its diagnosis.
    pub suspects: Arc<Suspects>,
    /// On the job's own faults.
    pub verdicts: Vec<Verdict>,
}

/// Who an agent is, by the caller's knowledge and never by its own word.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentTarget {
    /// Its pod's name, if it is in one.
    pub pod: Option<String>,
    /// Its node's name.
    pub node: String,
    /// What is known of that node.
    pub node_facts: NodeFacts,
    /// Where it listens.
    pub address: SocketAddr,
}

/// What an earlier diagnosis of the job had concluded.
#[derive(Debug, Default)]
pub struct Checkpoint {
    /// The open ones are carried on.
    pub findings: Vec<Finding>,
    /// What its links had reached.
    pub baselines: Baselines,
    /// Of all its earlier time, in any attempt.
    pub goodput: Goodput,
}

/// What is published after each round.
#[derive(Clone, Debug, Default)]
pub struct JobState {
    /// It lists only the slowest links.
    pub snapshot: Snapshot,
    /// For its metrics.
    pub messages: Messages,
    /// By id. One that has only just been tried has none.
    pub agents: BTreeMap<String, AgentState>,
    /// For the view of the fabric. It may be some seconds old.
    pub fabric: Arc<JobEvidence>,
}

/// What came of asking an agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentState {
    /// It has ranks.
    Reporting,
    /// It answers, but has seen no process load the plugin.
    Idle,
    /// It answers, and says that some process has gone unrecorded.
    Blind {
        /// Why.
        reason: BlindSpot,
        /// Whether others are reporting.
        has_ranks: bool,
    },
    /// It speaks another version of the protocol.
    Outdated,
    /// Attempts to connect get no answer at all.
    Blocked,
    /// Anything else went wrong.
    Unreachable,
}

impl AgentState {
    /// Whether something is known of its ranks.
    pub fn has_ranks(self) -> bool {
        matches!(self, Self::Reporting | Self::Blind { has_ranks: true, .. })
    }
}

impl JobState {
    /// Whether it has not run since a rank crashed.
    pub fn has_crashed(&self) -> bool {
        self.snapshot.open_findings().any(|finding| finding.kind == FindingKind::Crash)
    }

    /// If not, having no findings says nothing.
    pub fn has_data(&self) -> bool {
        self.agents.values().any(|agent| agent.has_ranks())
    }
}
