//! What the reconciler tells a job's task.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use ncclscope_diagnosis::{NodeFacts, Settings};

use crate::nodes::Nodes;
use crate::profile::{Mode, Phase, Spec};
use crate::reach::Reach;
use crate::status::pacing::FIGURES_EVERY;
use crate::survey::Job;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Assignment {
    pub settings: Settings,
    /// As often as anyone looks: the status, or Prometheus.
    pub figures_every: Duration,
    /// By pod UID.
    pub agents: BTreeMap<String, Agent>,
    /// Whether its pods are to stop recording.
    pub is_off: bool,
    /// Draw the last conclusions, and end.
    pub is_over: bool,
}

/// Who an agent is, according to the API server and never to itself.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Agent {
    pub pod: String,
    pub node: String,
    pub node_facts: NodeFacts,
    pub address: SocketAddr,
}

impl Assignment {
    pub(super) fn of(job: &Job<'_>, nodes: &Nodes, reach: &Reach) -> Self {
        let Spec { detection, prometheus, .. } = job.policy.spec;
        let agents = job.pods().filter_map(|pod| {
            let (address, node) = (reach.agent_of(pod)?, pod.spec.node_name.clone()?);
            let node_facts = nodes.facts(&node, &detection.links.expected);
            Some((pod.uid().into(), Agent { pod: pod.name().into(), node, node_facts, address }))
        });
        let scraped_every = if prometheus.enabled { prometheus.interval.duration() } else { Duration::MAX };
        Self {
            settings: detection.settings(),
            figures_every: scraped_every.min(FIGURES_EVERY),
            agents: agents.collect(),
            is_off: job.policy.mode() == Mode::Off,
            is_over: job.phase() == Phase::Finished,
        }
    }
}
