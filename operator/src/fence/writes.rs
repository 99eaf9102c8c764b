//! Each call that changes the cluster. One that rests on an object names its version, so a stale cache changes nothing.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::core::ApiResource;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::node::{CONDITION, failure_reason};
use super::plan::{Change, Notice};
use super::verdict::ProbeView;
use crate::context::Context;
use crate::event::{self, Event, EventType};
use crate::names::{MANAGER, clip, digest};
use crate::probe::Probe;
use crate::task::{signed, typed, write};

/// On our probes, with the release's name.
pub(super) const CONFIRM_LABEL: &str = "ncclscope.dev/confirms-for";
/// Of a node's name in its probe's.
const MAX_NAME_BYTES: usize = 200;
const GOOD_NEWS: [&str; 5] =
    ["NodeProbeStarted", "NodeWouldBeProbed", "NodeProbePassed", "NodeReleased", "NodeWouldBeReleased"];

fn probes(context: &Context) -> Api<DynamicObject> {
    let namespace = &context.config.fence.confirm_namespace;
    Api::namespaced_with(context.client.clone(), namespace, &ApiResource::erase::<Probe>(&()))
}

/// A node has one, since it is named after it.
pub(super) async fn create_probe(context: &Context, node: &str, partners: &[String]) -> Result<()> {
    let name = if node.len() <= MAX_NAME_BYTES { node.into() } else { digest(&[node]) };
    let metadata = json!({"name": format!("confirm-{name}"), "labels": {CONFIRM_LABEL: context.config.name}});
    let mut spec = json!(context.config.fence.confirm_probe);
    (spec["targets"], spec["partners"]) = (json!({"nodeNames": [node]}), json!({"nodeNames": partners}));
    let probe = serde_json::from_value(typed::<Probe>(json!({"metadata": metadata, "spec": spec})))?;
    write("NcclProbe", probes(context).create(&signed(), &probe)).await.map(drop)
}

/// Its pods go with it.
pub(super) async fn delete_probe(context: &Context, probe: &ProbeView) -> Result<()> {
    let only_it = Preconditions { uid: Some(probe.uid.clone()), resource_version: None };
    let only_it = DeleteParams::background().preconditions(only_it);
    let outcome = write("NcclProbe", probes(context).delete(&probe.name, &only_it)).await;
    outcome.map(drop).with_context(|| format!("cannot delete the NcclProbe {}", probe.name))
}

/// Returns the Node as it then is.
pub(super) async fn set_condition(context: &Context, node: &Node, change: &Change) -> Result<Node> {
    let (status, reason, message) = match change {
        Change::Fence { fabric, message } => ("True", failure_reason(*fabric), message),
        Change::Release { reason, message } => ("False", *reason, message),
    };
    let now = context.clock.now();
    let condition = json!({
        "type": CONDITION,
        "status": status,
        "reason": reason,
        "message": clip(message, 1024),
        "lastTransitionTime": now,
        "lastHeartbeatTime": now,
    });
    let metadata = json!({"resourceVersion": node.resource_version()});
    // It merges conditions by their type.
    let patch = Patch::Strategic(json!({"metadata": metadata, "status": {"conditions": [condition]}}));
    let (api, name) = (Api::<Node>::all(context.client.clone()), node.name_any());
    let outcome = write("Node", api.patch_status(&name, &PatchParams::apply(MANAGER), &patch)).await;
    outcome.with_context(|| format!("cannot set the condition of the Node {name}"))
}

pub(super) async fn set_taints(context: &Context, node: &Node, taints: &[Taint]) -> Result<()> {
    let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
    let (api, name) = (Api::<Node>::all(context.client.clone()), node.name_any());
    let outcome = write("Node", api.patch(&name, &PatchParams::apply(MANAGER), &Patch::Merge(patch))).await;
    outcome.map(drop).with_context(|| format!("cannot change the taints of the Node {name}"))
}

/// On the Node if there is one, and otherwise for the installer.
pub(super) async fn announce(context: &Context, node: Option<&Node>, Notice { reason, note, .. }: &Notice) {
    tracing::info!(node = node.map(ResourceExt::name_any), reason, "{note}");
    let regarding = node.map_or_else(|| event::deployment(&context.config), |node| node.object_ref(&()));
    let severity = if GOOD_NEWS.contains(reason) { EventType::Normal } else { EventType::Warning };
    let event = Event { action: "Fence".into(), ..event::new(severity, reason, note) };
    event::publish(&context.client, &regarding, &event).await;
}
