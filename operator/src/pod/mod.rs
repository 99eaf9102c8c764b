//! The little that we read of a pod. It is never written back, so fields newer than it are safe.

mod gpu;
mod metadata;
mod status;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use k8s_openapi::api::core::v1::SeccompProfile;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use ncclscope_server::token;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub(crate) use self::status::Condition;
pub use self::status::ContainerState;
use self::status::PodStatus;
use crate::names::{
    AGENT_CONTAINER, AGENT_PORT_ANNOTATION, AGENT_PORTS, INJECT_LABEL, INSTALL_CONTAINER, PLUGIN_VARIABLE,
};
use crate::quantity::Quantity;

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
#[serde(default)]
pub struct Pod {
    #[serde(with = "metadata::Metadata")]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub node_name: Option<String>,
    pub hostname: Option<String>,
    pub host_network: bool,
    scheduler_name: String,
    restart_policy: String,
    pub os: Named,
    pub priority_class_name: String,
    pub active_deadline_seconds: Option<i64>,
    pub(crate) overhead: BTreeMap<String, Quantity>,
    pub resources: Resources,
    resource_claims: Vec<Claim>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub env_from: Vec<EnvFrom>,
    pub ports: Vec<ContainerPort>,
    pub volume_mounts: Vec<Mount>,
    pub volume_devices: Vec<Mount>,
    pub resources: Resources,
    pub restart_policy: Option<String>,
    readiness_probe: Option<IgnoredAny>,
    pub security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFrom {
    pub prefix: String,
    pub config_map_ref: Option<Named>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: String,
    pub container_port: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub name: String,
    #[serde(rename = "mountPath", alias = "devicePath")]
    pub path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub empty_dir: EmptyDir,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EmptyDir {
    pub medium: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub(crate) requests: BTreeMap<String, Quantity>,
    pub(crate) limits: BTreeMap<String, Quantity>,
    claims: Vec<Named>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Claim {
    name: String,
    resource_claim_name: String,
    resource_claim_template_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub run_as_user: Option<i64>,
    /// Boxed, since every cached container has this field and few have a profile.
    pub seccomp_profile: Option<Box<SeccompProfile>>,
}

/// As Kubernetes reads it, to which a field that is null is absent.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        scalar => scalar.clone(),
    }
}

impl Pod {
    /// From the API server, or as a person wrote it.
    pub fn read(pod: &Value) -> anyhow::Result<Self> {
        Self::deserialize(pod).or_else(|_| {
            serde_path_to_error::deserialize(without_nulls(pod))
                .map_err(|error| anyhow::anyhow!("the pod is not valid: {error}"))
        })
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    /// A pod that is made by hand, or that says when it is ready, may be a notebook or a server.
    pub fn runs_to_completion(&self) -> bool {
        matches!(&*self.spec.restart_policy, "Never" | "OnFailure")
            && self.controller().is_some()
            && self.spec.containers.iter().all(|container| container.readiness_probe.is_none())
    }

    pub fn has_opted_out(&self) -> bool {
        self.label(INJECT_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// Whether kube-scheduler places it. GKE has a second profile of that, under a name of its own.
    pub(crate) fn has_default_scheduler(&self) -> bool {
        let name = &*self.spec.scheduler_name;
        ["", "default-scheduler"].contains(&name) || name.starts_with("gke.io/")
    }

    pub fn agent(&self) -> Option<&Container> {
        self.spec.init_containers.iter().find(|container| container.name == AGENT_CONTAINER)
    }

    pub fn is_injected(&self) -> bool {
        self.agent().is_some()
    }

    /// Where its agent listens. The pod's author chooses neither the address, which the kubelet
    /// reports, nor a port outside the agents' range. A finished pod's address may be another's by now.
    pub fn agent_address(&self) -> Option<SocketAddr> {
        let ip = self.ip()?;
        let port = self.annotation(AGENT_PORT_ANNOTATION)?.parse().ok()?;
        (self.is_injected() && !self.has_finished() && AGENT_PORTS.contains(&port))
            .then_some((ip, port).into())
    }

    /// The token that opens its agent's metrics.
    pub fn metrics_token(&self) -> Option<&str> {
        Some(&*self.agent()?.variable(token::VARIABLE)?.value).filter(|token| !token.is_empty())
    }

    /// Drops what a cached pod does not need: it can be large, and can hold secrets.
    pub fn shrink(&mut self) {
        if let Some(annotations) = &mut self.metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        // What could have kept a pod from being injected is of no more use once it is.
        let is_injected = self.is_injected();
        if is_injected {
            self.spec.volumes = Vec::new();
            self.spec.init_containers.retain(|container| container.name != INSTALL_CONTAINER);
        }
        for container in self.spec.init_containers.iter_mut().chain(&mut self.spec.containers) {
            if is_injected {
                (container.volume_mounts, container.volume_devices) = Default::default();
            }
            let needed = [PLUGIN_VARIABLE, gpu::VISIBLE_DEVICES, token::VARIABLE];
            container.env.retain(|variable| needed.contains(&&*variable.name));
            container.env.shrink_to_fit();
            (container.image, container.command, container.args) = Default::default();
            (container.env_from, container.ports) = Default::default();
        }
        self.status.shrink();
    }
}

impl Container {
    /// In cores or bytes.
    pub fn request(&self, resource: &str) -> f64 {
        let Resources { requests, limits, .. } = &self.resources;
        requests.get(resource).or(limits.get(resource)).and_then(Quantity::amount).unwrap_or(0.0)
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.volume_mounts.iter().chain(&self.volume_devices)
    }

    /// Of a name set twice, the last counts.
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.env.iter().rfind(|variable| variable.name == name)
    }
}

impl Mount {
    /// The names along its path.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter(|part| !["", "."].contains(part))
    }
}
