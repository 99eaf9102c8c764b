//! What has become of a pod.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::evidence::PodEnding;
use ncclscope_model::words::clip;
use serde::Deserialize;

use super::Pod;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus {
    phase: String,
    reason: String,
    message: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    reason: String,
    pub message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    state: ContainerState,
    last_state: ContainerState,
    restart_count: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<WaitingState>,
    pub terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WaitingState {
    pub reason: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    reason: String,
    finished_at: Option<Timestamp>,
}

const UNSCHEDULABLE: &str = "Unschedulable";
const MAX_REASON_BYTES: usize = 64;
const DISRUPTION: &str = "DisruptionTarget";

impl PodStatus {
    pub(super) fn shrink(&mut self) {
        self.conditions
            .retain(|it| it.reason == UNSCHEDULABLE || (it.r#type == DISRUPTION && it.status == "True"));
        self.conditions.shrink_to_fit();
    }
}

impl Pod {
    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.status.pod_ip.parse().ok()
    }

    /// Why it does not run, in the kubelet's words, if it has any.
    pub fn trouble(&self) -> Option<String> {
        let PodStatus { reason, message, init_container_statuses, container_statuses, .. } = &self.status;
        let of_container = |ContainerStatus { name, state, .. }: &ContainerStatus| match state {
            ContainerState { waiting: Some(waiting), .. } => Some(format!("{name}: {}", waiting.reason)),
            ContainerState { terminated: Some(Terminated { exit_code, .. }), .. } if *exit_code != 0 => {
                Some(format!("{name} exited with {exit_code}"))
            }
            _ => None,
        };
        let of_pod = (!reason.is_empty()).then(|| format!("{reason}: {message}"));
        of_pod.or_else(|| init_container_statuses.iter().chain(container_statuses).find_map(of_container))
    }

    /// How it, or one of the job's containers, has ended badly. The number differs when a container fails again.
    pub fn ending(&self) -> Option<(u32, PodEnding)> {
        let PodStatus { reason, conditions, container_statuses, .. } = &self.status;
        let disruption = conditions.iter().find(|it| it.r#type == DISRUPTION && it.status == "True");
        let failure = |status: &ContainerStatus| {
            let now = status.state.terminated.as_ref().map(|it| (status.restart_count, it));
            let (number, ended) = now.or_else(|| {
                Some((status.restart_count.checked_sub(1)?, status.last_state.terminated.as_ref()?))
            })?;
            let is_oom = ended.reason == "OOMKilled";
            let ending = if is_oom { PodEnding::OutOfMemory } else { PodEnding::Failed(ended.exit_code) };
            (ended.exit_code != 0).then_some((ended.finished_at, (number, ending)))
        };
        match disruption.map(|it| &*it.reason).or((reason == "Evicted").then_some(reason)) {
            // Somebody asked for these, as a restart or a drain does.
            Some("PreemptionByScheduler" | "EvictionByEvictionAPI") => Some((0, PodEnding::Cancelled)),
            Some(why) => Some((0, PodEnding::Evicted(clip(why, MAX_REASON_BYTES).into()))),
            None if self.metadata.deletion_timestamp.is_some() || reason == "DeadlineExceeded" => {
                Some((0, PodEnding::Cancelled))
            }
            None => container_statuses.iter().filter_map(failure).max_by_key(|it| it.0).map(|it| it.1),
        }
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        let states = self.status.container_statuses.iter().map(|status| &status.state);
        states.filter_map(|state| state.terminated.as_ref()?.finished_at).max()
    }

    /// When it finished or was told to, whichever came first. An evicted pod tells only when it was made.
    pub fn ended_at(&self) -> Option<Timestamp> {
        let grace = SignedDuration::from_secs(self.metadata.deletion_grace_period_seconds.unwrap_or(0));
        let deleted = self.metadata.deletion_timestamp.as_ref().and_then(|due| due.0.checked_sub(grace).ok());
        let finished = self.has_finished().then(|| self.finished_at().or(deleted).or(self.created_at()));
        deleted.into_iter().chain(finished.flatten()).min()
    }

    pub fn state_of_init_container(&self, name: &str) -> Option<&ContainerState> {
        let mut statuses = self.status.init_container_statuses.iter();
        statuses.find(|status| status.name == name).map(|status| &status.state)
    }

    /// Since when the scheduler has found no node for it, and its words.
    pub fn unschedulable(&self) -> Option<(Timestamp, &str)> {
        let condition = self.status.conditions.iter().find(|condition| condition.reason == UNSCHEDULABLE)?;
        let since = condition.last_transition_time.or(self.created_at())?;
        self.spec.node_name.is_none().then_some((since, &condition.message))
    }

    /// The resource for lack of which its kubelet turned it away, and the kubelet's words.
    pub fn rejection(&self) -> Option<(&str, &str)> {
        Some((self.status.reason.strip_prefix("OutOf")?, &self.status.message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ending(metadata: Value, status: Value) -> Option<(u32, PodEnding)> {
        Pod::read(&json!({"metadata": metadata, "status": status})).unwrap().ending()
    }

    #[test]
    fn a_pod_tells_how_it_ended_and_a_restarted_container_tells_of_its_failure_once() {
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        let container = |status: Value| ending(json!({}), json!({"containerStatuses": [status]}));
        assert_eq!(container(json!({"state": killed})), Some((0, PodEnding::OutOfMemory)));
        assert_eq!(
            container(json!({"lastState": killed, "restartCount": 1})),
            Some((0, PodEnding::OutOfMemory))
        );
        assert_eq!(container(json!({"state": {"terminated": {"exitCode": 0}}})), None);

        let deleted = json!({"deletionTimestamp": "2030-01-01T00:00:00Z"});
        let disrupted = |reason| {
            let conditions = json!([{"type": "DisruptionTarget", "status": "True", "reason": reason}]);
            ending(deleted.clone(), json!({"conditions": conditions})).unwrap().1
        };
        assert_eq!(disrupted("PreemptionByScheduler"), PodEnding::Cancelled);
        assert_eq!(disrupted("EvictionByEvictionAPI"), PodEnding::Cancelled);
        assert_eq!(disrupted("TerminationByKubelet"), PodEnding::Evicted("TerminationByKubelet".into()));
        assert_eq!(
            ending(deleted, json!({"containerStatuses": [{"state": killed}]})),
            Some((0, PodEnding::Cancelled))
        );
    }
}
