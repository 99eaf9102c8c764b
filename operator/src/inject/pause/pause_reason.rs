//! Whether it is our containers that keep a pod from starting.

use jiff::{SignedDuration, Timestamp};

use crate::names::{AGENT_CONTAINER, INSTALL_CONTAINER};
use crate::pod::{Container, ContainerState, Pod};
use crate::profile::PauseReason;

/// A job that is restarting waits about this long for its own old pods to go.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);
const PULL_FAILURES: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable"];
const START_FAILURES: [&str; 2] = ["CreateContainerConfigError", "CrashLoopBackOff"];
/// The runtime could start no container, as on a broken node; or SIGKILL or SIGTERM, as at an eviction.
const NOT_ITS_FAULT: [i32; 3] = [128, 137, 143];

impl PauseReason {
    pub(crate) fn of(pod: &Pod, now: Timestamp) -> Option<Self> {
        let agent = pod.agent().filter(|_| !pod.is_running() && pod.metadata.deletion_timestamp.is_none())?;
        let state = |name| pod.state_of_init_container(name);
        let waits_for = |state: &ContainerState, reasons: &[&str]| {
            state.waiting.as_ref().is_some_and(|waiting| reasons.contains(&&*waiting.reason))
        };
        let has_failed = |state: &ContainerState| {
            let code = state.terminated.as_ref().map_or(0, |end| end.exit_code);
            waits_for(state, &START_FAILURES) || (code != 0 && !NOT_ITS_FAULT.contains(&code))
        };
        let mut ours = [INSTALL_CONTAINER, AGENT_CONTAINER].into_iter().filter_map(state);
        if ours.any(|state| waits_for(state, &PULL_FAILURES)) {
            Some(Self::ImagePullFailed)
        } else if state(INSTALL_CONTAINER).is_some_and(has_failed) {
            Some(Self::InstallFailed)
        } else {
            lacks_room(pod, agent, now).then_some(Self::AgentDoesNotFit)
        }
    }

    /// Whether the pod has got past it.
    pub(super) fn is_behind(self, pod: &Pod) -> bool {
        match self {
            Self::AgentDoesNotFit => pod.spec.node_name.is_some() && pod.rejection().is_none(),
            _ => {
                let install = pod.state_of_init_container(INSTALL_CONTAINER);
                pod.is_running()
                    || install.and_then(|it| it.terminated.as_ref()).is_some_and(|end| end.exit_code == 0)
            }
        }
    }
}

fn lacks_room(pod: &Pod, agent: &Container, now: Timestamp) -> bool {
    // Volcano names only the first resource that a node lacks, and claims are tried only on nodes with room. In
    // both cases a pod that queues for GPUs is said to lack nothing but CPUs.
    let unschedulable = pod.unschedulable().filter(|_| pod.has_default_scheduler() && !pod.claims_gpu());
    ["cpu", "memory"].into_iter().any(|resource| {
        let ours = agent.request(resource);
        let is_unplaced =
            |(since, words)| now.duration_since(since) >= PATIENCE && some_node_lacks_only(resource, words);
        let is_rejected = |(lacking, words)| lacking == resource && would_fit_without(ours, resource, words);
        ours > 0.0 && (unschedulable.is_some_and(is_unplaced) || pod.rejection().is_some_and(is_rejected))
    })
}

/// Reads `0/9 nodes are available: 3 Insufficient cpu, 2 Insufficient nvidia.com/gpu, 6 node(s) had ...`.
///
/// A node can count under several resources, but under another reason only alone. A pod that waits for GPUs
/// lacks CPUs on the same nodes, so there must be nodes left that have the GPUs. The scheduler does not say by
/// how much they fall short.
fn some_node_lacks_only(resource: &str, words: &str) -> bool {
    let read = || {
        let (nodes, reasons) = words.split_once("0/")?.1.split_once(' ')?;
        let reasons =
            reasons.strip_prefix("nodes are available: ")?.split(". ").next()?.trim_end_matches('.');
        let (mut is_named, mut lacking_more, mut unsuited) = (false, 0, 0_u64);
        for (count, reason) in reasons.split(", ").filter_map(|reason| reason.split_once(' ')) {
            let Ok(count) = count.parse::<u32>().map(u64::from) else { continue };
            match reason.strip_prefix("Insufficient ") {
                Some(lacking @ ("cpu" | "memory")) => is_named |= lacking == resource,
                None if reason != "Too many pods" => unsuited += count,
                _ => lacking_more = count.max(lacking_more),
            }
        }
        Some(is_named && nodes.parse::<u64>().ok()? > unsuited + lacking_more)
    };
    read().unwrap_or(false)
}

/// Reads `Node didn't have enough resource: cpu, requested: 2200, used: 0, capacity: 2000`.
fn would_fit_without(ours: f64, resource: &str, words: &str) -> bool {
    let ours = if resource == "cpu" { ours * 1e3 } else { ours };
    let figure = |name| words.split(", ").find_map(|part| part.strip_prefix(name)?.parse::<f64>().ok());
    let shortfall = || Some(figure("requested: ")? + figure("used: ")? - figure("capacity: ")?);
    shortfall().is_some_and(|shortfall| shortfall <= ours.round())
}
