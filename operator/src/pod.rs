//! The little that we read of a pod. It is never written back, so fields newer than it are safe.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::names::{AGENT_CONTAINER, AGENT_PORT_ANNOTATION, AGENT_PORTS, INJECT_LABEL, PLUGIN_VARIABLE};
use crate::quantity::Quantity;

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
#[serde(default)]
pub(crate) struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub node_name: Option<String>,
    pub host_network: bool,
    pub os: Named,
    pub priority_class_name: String,
    pub active_deadline_seconds: Option<i64>,
    pub overhead: BTreeMap<String, Quantity>,
    pub resources: Resources,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub name: String,
    pub env: Vec<Variable>,
    pub env_from: Vec<EnvFrom>,
    pub ports: Vec<Port>,
    pub volume_mounts: Vec<Mount>,
    pub volume_devices: Vec<Mount>,
    pub resources: Resources,
    pub restart_policy: Option<String>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EnvFrom {
    pub prefix: String,
    pub config_map_ref: Option<Named>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub name: String,
    pub container_port: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Mount {
    pub name: String,
    #[serde(rename = "mountPath", alias = "devicePath")]
    pub path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub name: String,
    pub empty_dir: EmptyDir,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct EmptyDir {
    pub medium: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Resources {
    pub requests: BTreeMap<String, Quantity>,
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SecurityContext {
    pub run_as_user: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Terminated,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<Timestamp>,
}

impl Pod {
    pub(crate) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub(crate) fn controller(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))
    }

    pub(crate) fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub(crate) fn has_opted_out(&self) -> bool {
        self.label(INJECT_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn is_injected(&self) -> bool {
        self.spec.init_containers.iter().any(|container| container.name == AGENT_CONTAINER)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }

    pub(crate) fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub(crate) fn created_at(&self) -> Option<Timestamp> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub(crate) fn finished_at(&self) -> Option<Timestamp> {
        self.status.container_statuses.iter().filter_map(|status| status.state.terminated.finished_at).max()
    }

    /// Where its agent listens. The pod's author chooses neither the address, which the kubelet
    /// reports, nor a port outside the agents' range. A finished pod's address may be another's by now.
    pub(crate) fn agent_address(&self) -> Option<SocketAddr> {
        let ip: IpAddr = self.status.pod_ip.parse().ok()?;
        let port = self.annotation(AGENT_PORT_ANNOTATION)?.parse().ok()?;
        (self.is_injected() && !self.has_finished() && AGENT_PORTS.contains(&port))
            .then_some((ip, port).into())
    }

    /// Drops what a cached pod does not need: it can be large, and can hold secrets.
    pub(crate) fn shrink(&mut self) {
        if let Some(annotations) = &mut self.metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        for container in self.spec.init_containers.iter_mut().chain(&mut self.spec.containers) {
            container.env.retain(|variable| variable.name == PLUGIN_VARIABLE);
            container.env.shrink_to_fit();
        }
    }
}

impl Container {
    pub(crate) fn asks_for_gpu(&self) -> bool {
        let is_gpu = |name: &str| {
            matches!(name, "nvidia.com/gpu" | "nvidia.com/gpu.shared") || name.starts_with("nvidia.com/mig-")
        };
        let Resources { requests, limits } = &self.resources;
        limits.iter().chain(requests).any(|(name, count)| is_gpu(name) && count.amount() > Some(0.0))
    }

    /// Of a name set twice, the last counts.
    pub(crate) fn variable(&self, name: &str) -> Option<&Variable> {
        self.env.iter().rfind(|variable| variable.name == name)
    }
}
