//! What a user asks of a probe. The comments on these fields are what `kubectl explain` shows.

use educe::Educe;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::status::Status;
use crate::profile::{Period, Rate, Selector};

/// Which nodes to test, and how. An edit starts a run, unless there is a schedule. So does a new value of the
/// annotation ncclscope.dev/retry.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Educe, Serialize, Deserialize, JsonSchema, kube::CustomResource)]
#[educe(Default)]
#[kube(
    group = "ncclscope.dev",
    version = "v1alpha1",
    kind = "NcclProbe",
    namespaced,
    status = "Status",
    doc = "Measures the links between nodes, with a pod on each, and names the degraded ones in its status."
)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// The nodes to test. One that is named is tested even if it is cordoned or tainted. Selecting them needs the
    /// chart's nodes.readLabels. Defaults to every node.
    pub targets: NodeSet,
    /// Nodes known to be good, to test the targets against. The scheduler picks 3 to 8 of those selected, which needs
    /// no right to Nodes. By default the targets are tested against each other.
    pub partners: Option<NodeSet>,
    /// TCP, the default, measures the pods' network. NCCL measures the path of each GPU that a pod gets, with the
    /// NCCL of podTemplate's image.
    pub transport: Transport,
    /// The metadata and spec of the probe's pods, such as an image, tolerations, GPUs, RDMA resources and network
    /// annotations. Its first container is the probe's, whose command is replaced.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub pod_template: Map<String, Value>,
    /// The pods' network interface to measure, such as net1. Defaults to the one that has the pod's address.
    #[schemars(regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$"))]
    pub interface: Option<String>,
    /// The nominal rate of each GPU's link, or over TCP of each node's, such as 400G. Without it links are compared
    /// only with each other, which takes three nodes and misses a fabric that is slow everywhere.
    #[serde(rename = "expectedRatePerGPU")]
    pub expected_rate_per_gpu: Option<Rate>,
    /// A link is slow below this share of the rate that it should have. From 1 to 99; defaults to 80.
    #[schemars(range(min = 1, max = 99))]
    #[educe(Default = 80)]
    pub slow_below_percent: u8,
    /// Whether to test nodes on which a profiled job is running, which slows both. Defaults to false.
    pub include_busy_nodes: bool,
    /// When to run, as in a crontab and in UTC, such as "0 3 * * *" or "@daily". Defaults to once, now.
    #[schemars(length(max = 128))]
    pub schedule: Option<String>,
    /// How long a run may take before it ends as Inconclusive. From 10s to 12h; defaults to 1h.
    #[schemars(transform = Period::between("10s", "12h"))]
    #[educe(Default = Period::seconds(3600))]
    pub timeout: Period,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSet {
    /// Nodes by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 2048),
        inner(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))
    )]
    pub node_names: Vec<String>,
    /// More nodes, by their labels. If it is empty it selects every node, or none where there are nodeNames.
    pub node_selector: Selector,
}

impl NodeSet {
    /// `None` if the names are all there is to it.
    pub(super) fn selector(&self) -> Option<&Selector> {
        (self.node_names.is_empty() || !self.node_selector.is_empty()).then_some(&self.node_selector)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    #[default]
    Tcp,
    Nccl,
}

/// The API server checks it as each pod is created, by its own idea of a pod, which may be newer than ours.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
