//! What bears on a Node's probe and its fence.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus, Taint};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use ncclscope_diagnosis::NodeFacts;

pub(super) use crate::names::{FENCE_CONDITION as CONDITION, FENCE_TAINT as TAINT};
use crate::placement::Fabric;

/// Nodes that differ in one of these may differ in their NICs.
const MODEL_LABELS: [&str; 2] = ["node.kubernetes.io/instance-type", "nvidia.com/gpu.product"];

#[derive(Clone, Debug, Default)]
pub(super) struct NodeView {
    pub name: String,
    pub created_at: Timestamp,
    pub ready_since: Option<Timestamp>,
    /// Whether it has a pod that is profiled or has a GPU.
    pub is_busy: bool,
    /// Whether it is cordoned, or another tool has found a fault.
    pub is_out_of_service: bool,
    pub has_gpus: bool,
    pub model: [Option<String>; 2],
    /// The keys of those that keep pods away.
    pub taints: BTreeSet<String>,
    /// The nearest switch first.
    pub topology: Vec<String>,
    pub fence: Fence,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Fence {
    #[default]
    None,
    Released {
        at: Timestamp,
    },
    Ours {
        fabric: Fabric,
        since: Timestamp,
    },
    /// An admin has set the condition or the taint. It counts toward the breaker, and is left alone.
    Others,
}

impl Fence {
    pub(super) fn is_up(self) -> bool {
        matches!(self, Self::Ours { .. } | Self::Others)
    }

    fn of(node: &Node, release: &str) -> Self {
        let has_others_taint = taints(node).iter().any(|it| it.key == TAINT && !is_ours(it, release));
        match condition(node, CONDITION) {
            Some(it) if it.status == "True" => [Fabric::Tcp, Fabric::Rdma]
                .into_iter()
                .find(|&fabric| it.reason.as_deref() == Some(failure_reason(fabric)))
                .map_or(Self::Others, |fabric| Self::Ours { fabric, since: changed_at(it) }),
            _ if has_others_taint => Self::Others,
            Some(it) => Self::Released { at: changed_at(it) },
            None => Self::None,
        }
    }
}

/// The condition's reason, by which a later leader knows which network must prove well.
pub(super) fn failure_reason(fabric: Fabric) -> &'static str {
    match fabric {
        Fabric::Tcp => "TcpProbeFailed",
        Fabric::Rdma => "RdmaProbeFailed",
    }
}

impl NodeView {
    pub(super) fn of(node: &Node, facts: NodeFacts, is_busy: bool, release: &str) -> Self {
        let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let repelling = taints(node).iter().filter(|it| it.effect != "PreferNoSchedule");
        let mut resources = node.status.iter().flat_map(|it| &it.capacity).flat_map(|it| it.keys());
        Self {
            name: node.name_any(),
            created_at: node.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            ready_since: condition(node, "Ready").filter(|it| it.status == "True").map(changed_at),
            is_busy,
            is_out_of_service: is_cordoned || !facts.conditions.is_empty(),
            has_gpus: resources.any(|name| name.starts_with("nvidia.com/") || name.ends_with("/gpu")),
            model: MODEL_LABELS.map(|key| node.labels().get(key).cloned()),
            taints: repelling.map(|it| it.key.clone()).collect(),
            topology: facts.topology,
            fence: Fence::of(node, release),
        }
    }

    pub(super) fn is_free(&self) -> bool {
        self.ready_since.is_some() && !self.is_busy
    }
}

/// The Node's taints as they should be, if they are not: ours follows our condition.
pub(super) fn corrected_taints(node: &Node, release: &str) -> Option<Vec<Taint>> {
    let is_wanted = matches!(Fence::of(node, release), Fence::Ours { .. });
    let taints = taints(node);
    if is_wanted && !taints.iter().any(|it| it.key == TAINT && it.effect == "NoSchedule") {
        let ours = Taint {
            key: TAINT.into(),
            value: Some(release.into()),
            effect: "NoSchedule".into(),
            time_added: None,
        };
        Some([taints, &[ours]].concat())
    } else if !is_wanted && taints.iter().any(|it| is_ours(it, release)) {
        Some(taints.iter().filter(|it| !is_ours(it, release)).cloned().collect())
    } else {
        None
    }
}

/// Leaves the little that we read.
pub(super) fn shrink(node: &mut Node) {
    let ObjectMeta { name, uid, resource_version, creation_timestamp, labels, .. } =
        std::mem::take(&mut node.metadata);
    node.metadata =
        ObjectMeta { name, uid, resource_version, creation_timestamp, labels, ..Default::default() };
    let NodeStatus { capacity, mut conditions, .. } = node.status.take().unwrap_or_default();
    conditions.iter_mut().for_each(|all| all.retain(|it| ["Ready", CONDITION].contains(&&*it.type_)));
    node.status = Some(NodeStatus { capacity, conditions, ..Default::default() });
}

fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

fn is_ours(taint: &Taint, release: &str) -> bool {
    taint.key == TAINT && taint.effect == "NoSchedule" && taint.value.as_deref() == Some(release)
}

fn condition<'a>(node: &'a Node, name: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == name)
}

fn changed_at(condition: &NodeCondition) -> Timestamp {
    condition.last_transition_time.as_ref().map(|time| time.0).unwrap_or_default()
}
