//! What diagnosis is told of a node: the rate that the profile expects of it, what it shares with others, and
//! what its conditions say is wrong.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use ncclscope_diagnosis::NodeFacts;
use serde::Deserialize;

use crate::cache::Cache;
use crate::config::Config;
use crate::names::{DEGRADED_LABEL, FENCE_CONDITION, FENCE_TAINT};
use crate::pod::Condition;
use crate::profile::{Expected, Selector};

type NodeLabels = BTreeMap<String, String>;

/// The beginnings of the types of NVSentinel's, GKE's and OCI's conditions, which are true at a fault.
const FAULTS: [&str; 7] = ["Gpu", "SysLogs", "InfiniBand", "Ethernet", "Xid", "Rdma", "Nvlink"];
/// EKS's, which are false at a fault.
const ASSURANCES: [&str; 2] = ["AcceleratedHardwareReady", "NetworkingReady"];

/// The labels that clouds and fabric tools write, each tool's nearest switch first. NVLink domains are no switches of
/// the network, and come last.
const USUAL_TOPOLOGY: [&str; 23] = [
    "fabric.topograph.run/tier-0",
    "fabric.topograph.run/tier-1",
    "fabric.topograph.run/tier-2",
    "fabric.topograph.run/tier-3",
    "fabric.topograph.run/tier-4",
    "fabric.topograph.run/tier-5",
    // Topograph before 1.0.
    "network.topology.nvidia.com/leaf",
    "network.topology.nvidia.com/spine",
    "network.topology.nvidia.com/core",
    // AWS counts from the top.
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
    "topology.k8s.aws/network-node-layer-2",
    "topology.k8s.aws/network-node-layer-1",
    "cloud.google.com/gce-topology-subblock",
    "cloud.google.com/gce-topology-block",
    "oci.oraclecloud.com/rdma.local_block_id",
    "oci.oraclecloud.com/rdma.network_block_id",
    "oci.oraclecloud.com/rdma.hpc_island_id",
    "accelerator.topograph.run/sub-domain",
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
    "topology.k8s.aws/ultraserver-id",
    "nvidia.com/gpu.clique",
];

/// The little that we read of one.
#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Node)]
#[serde(default)]
struct Node {
    metadata: ObjectMeta,
    spec: NodeSpec,
    status: NodeStatus,
    /// Worked out as it is read.
    #[serde(skip)]
    isolation: Option<Isolation>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
}

/// How jobs are kept off a node.
#[derive(Clone, Debug)]
pub(crate) enum Isolation {
    /// With the reason.
    Fenced(String),
    Marked,
}

fn isolation(node: &Node) -> Option<Isolation> {
    let condition =
        node.status.conditions.iter().find(|it| it.r#type == FENCE_CONDITION && it.status == "True");
    let taint = node.spec.taints.iter().find(|it| it.key == FENCE_TAINT);
    let reason =
        condition.map(|it| it.message.clone()).or(taint.map(|it| format!("It has the taint {}.", it.key)));
    reason.map(Isolation::Fenced).or(node.labels().get(DEGRADED_LABEL).map(|_| Isolation::Marked))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
}

fn is_fault(Condition { r#type: name, status, .. }: &Condition) -> bool {
    match &**status {
        "True" => {
            FAULTS.iter().any(|it| name.starts_with(it))
                && !name.ends_with("Ready")
                && !name.ends_with("Healthy")
        }
        status => status == "False" && ASSURANCES.contains(&&**name),
    }
}

/// The Nodes' labels and conditions, if the installer lets us read them.
pub(crate) struct Nodes {
    cache: Option<Cache<Node>>,
    topology_labels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NodeAccess {
    NotAllowed,
    NotListed,
    Listed,
}

impl Nodes {
    pub(crate) fn start(client: &Client, config: &Config) -> Self {
        let shrink = |node: &mut Node| {
            (node.isolation, node.spec) = (isolation(node), NodeSpec::default());
            node.status.conditions.retain(is_fault);
            let ObjectMeta { name, labels, .. } = std::mem::take(&mut node.metadata);
            node.metadata = ObjectMeta { name, labels, ..ObjectMeta::default() };
        };
        let watch = || Cache::start(Api::all(client.clone()), shrink);
        Self { cache: config.read_node_labels.then(watch), topology_labels: config.topology_labels.clone() }
    }

    pub(crate) async fn filled(&self) {
        if let Some(mut cache) = self.cache.clone() {
            cache.filled().await;
        }
    }

    pub(crate) fn access(&self) -> NodeAccess {
        match &self.cache {
            None => NodeAccess::NotAllowed,
            Some(cache) if cache.is_filled() => NodeAccess::Listed,
            Some(_) => NodeAccess::NotListed,
        }
    }

    /// The names of those that can be seen.
    pub(crate) fn selected_by(&self, selector: &Selector) -> Vec<String> {
        let all = self.cache.iter().flat_map(Cache::all);
        let selected = all.filter(|node| selector.matches(|key| node.labels().get(key).map(String::as_str)));
        selected.map(|node| node.name_any()).collect()
    }

    pub(crate) fn is_fenced(&self, name: &str) -> bool {
        let node = self.cache.as_ref().and_then(|cache| cache.named(name));
        node.is_some_and(|node| matches!(node.isolation, Some(Isolation::Fenced(_))))
    }

    /// By name, those that are marked or fenced. `None` if Nodes cannot be seen.
    pub(crate) fn isolated(&self) -> Option<BTreeMap<String, Isolation>> {
        let all = self.cache.as_ref().filter(|cache| cache.is_filled())?.all();
        Some(all.iter().filter_map(|node| node.isolation.clone().map(|it| (node.name_any(), it))).collect())
    }

    pub(crate) fn facts(&self, name: &str, expected: &[Expected]) -> NodeFacts {
        let node = self.cache.as_ref().and_then(|cache| cache.named(name));
        let conditions = node.iter().flat_map(|it| &it.status.conditions);
        NodeFacts {
            conditions: conditions.map(|it| (it.r#type.clone(), it.message.clone())).collect(),
            ..facts(node.as_deref().map(ResourceExt::labels), expected, &self.topology_labels)
        }
    }
}

/// `labels` is `None` for a node that we cannot see.
fn facts(labels: Option<&NodeLabels>, expected: &[Expected], topology_labels: &[String]) -> NodeFacts {
    let label = |key: &str| labels?.get(key).map(String::as_str);
    let entry = match labels {
        Some(_) => expected.iter().find(|entry| entry.node_selector.matches(label)),
        // A later entry may be meant for faster nodes, and would have this one's links accused.
        None => expected.first().filter(|entry| entry.node_selector.is_empty()),
    };
    let shared = |name: &str| Some(format!("{name}={}", label(name).filter(|value| !value.is_empty())?));
    // Tenants see these, so an installer who names some gets no others.
    let usual = USUAL_TOPOLOGY.into_iter().filter(|_| topology_labels.is_empty());
    NodeFacts {
        bits_per_second_per_gpu: entry.map(|entry| entry.rate_per_gpu.bits_per_second),
        topology: topology_labels.iter().map(String::as_str).chain(usual).filter_map(shared).collect(),
        conditions: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn gigabits(labels: Value, expected: Value) -> Option<u64> {
        let labels: Option<NodeLabels> = serde_json::from_value(labels).unwrap();
        let expected: Vec<Expected> = serde_json::from_value(expected).unwrap();
        Some(facts(labels.as_ref(), &expected, &[]).bits_per_second_per_gpu? / 1_000_000_000)
    }

    #[test]
    fn a_node_takes_the_first_rate_that_selects_it_and_an_unseen_one_is_not_guessed_at() {
        let old = json!({"nodeSelector": {"matchLabels": {"pool": "old"}}, "ratePerGPU": "100G"});
        let any = json!({"ratePerGPU": "400G"});
        assert_eq!(gigabits(json!({"pool": "old"}), json!([old, any])), Some(100));
        assert_eq!(gigabits(json!({}), json!([old, any])), Some(400));
        assert_eq!(gigabits(json!({}), json!([old])), None);
        assert_eq!(gigabits(Value::Null, json!([old, any])), None);
        assert_eq!(gigabits(Value::Null, json!([any])), Some(400));
    }

    #[test]
    fn a_condition_is_a_fault_only_if_it_is_about_hardware_and_says_so() {
        let is_fault = |(name, status): (&str, &str)| {
            super::is_fault(
                &serde_json::from_value(serde_json::json!({"type": name, "status": status})).unwrap(),
            )
        };
        let faults =
            [("GpuThermalWatch", "True"), ("SysLogsXIDError", "True"), ("AcceleratedHardwareReady", "False")];
        let others = [
            ("GpuThermalWatch", "False"),
            ("GpuDriverReady", "True"),
            ("Ready", "True"),
            ("NetworkingReady", "Unknown"),
        ];
        assert_eq!((faults.map(is_fault), others.map(is_fault)), ([true; 3], [false; 4]));
    }

    #[test]
    fn topology_is_the_installers_labels_or_else_the_usual_ones_with_the_nearest_switch_first() {
        let layer = |number| format!("topology.k8s.aws/network-node-layer-{number}");
        let labels = json!({"switch": "leaf-7", "rack": "", "nvidia.com/gpu.clique": "c.1", layer(1): "top", layer(3): "leaf"});
        let labels: NodeLabels = serde_json::from_value(labels).unwrap();
        let names = ["rack", "switch", "zone"].map(String::from);
        assert_eq!(facts(Some(&labels), &[], &names).topology, ["switch=leaf-7"]);
        let usual = [layer(3) + "=leaf", layer(1) + "=top", "nvidia.com/gpu.clique=c.1".into()];
        assert_eq!(facts(Some(&labels), &[], &[]).topology, usual);
    }
}
