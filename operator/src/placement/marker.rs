//! Reads and writes the marks on Nodes. A mark is a label and two annotations: nothing here cordons, taints or evicts.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::time::timeout;

use super::fault::RememberedFault;
use super::marks::{Mark, NodeCandidate};
use crate::cache::Cache;
use crate::context::Context;
use crate::event::{self, Event, EventType};
use crate::names::{DEGRADED_LABEL, MANAGER};
use crate::task::write;

/// Names the release that marked the node. It outlasts a label that an admin removes, which is how we notice.
const BY_ANNOTATION: &str = "ncclscope.dev/degraded-by";
const REASON_ANNOTATION: &str = "ncclscope.dev/degraded-reason";
const SEEN_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Marker<'a> {
    context: &'a Context,
    nodes: Cache<PartialObjectMeta<Node>>,
}

impl<'a> Marker<'a> {
    pub(super) fn start(context: &'a Context) -> Self {
        let shrink = |node: &mut PartialObjectMeta<Node>| {
            node.annotations_mut().retain(|key, _| [BY_ANNOTATION, REASON_ANNOTATION].contains(&&**key));
        };
        Self { context, nodes: Cache::start(Api::all(context.client.clone()), shrink) }
    }

    /// None until all have been listed.
    pub(super) fn candidates(&self) -> Vec<NodeCandidate> {
        self.nodes.all().iter().map(|node| self.candidate(node)).collect()
    }

    fn candidate(&self, node: &PartialObjectMeta<Node>) -> NodeCandidate {
        let config = &self.context.config;
        let is_ours = node.annotations().get(BY_ANNOTATION) == Some(&config.name);
        let reason = || node.annotations().get(REASON_ANNOTATION).cloned().unwrap_or_default();
        let label = |key: &str| node.labels().get(key).map(String::as_str);
        NodeCandidate {
            name: node.name_any(),
            created_at: node.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            is_markable: config.placement.markable_nodes.matches(label),
            mark: match (label(DEGRADED_LABEL).is_some(), is_ours) {
                (true, true) => Mark::Ours(reason()),
                (true, false) => Mark::Others,
                (false, true) => Mark::Lifted,
                (false, false) => Mark::None,
            },
        }
    }

    /// Marks come off before others go on, so that the share holds at every moment.
    pub(super) async fn apply(
        &mut self,
        nodes: &[NodeCandidate],
        chosen: &BTreeMap<&str, &RememberedFault>,
    ) -> anyhow::Result<()> {
        let ours = nodes.iter().filter(|node| matches!(node.mark, Mark::Ours(_) | Mark::Lifted));
        for node in ours.filter(|node| !chosen.contains_key(&*node.name)) {
            self.write(node, None).await?;
        }
        for (node, fault) in nodes.iter().filter_map(|node| Some((node, *chosen.get(&*node.name)?))) {
            if node.mark != Mark::Ours(fault.reason()) {
                self.write(node, Some(fault)).await?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, node: &NodeCandidate, fault: Option<&RememberedFault>) -> anyhow::Result<()> {
        let name = &node.name;
        // If someone has changed its mark since we chose, the next pass chooses again.
        let Some(seen) = self.nodes.named(name).filter(|it| self.candidate(it).mark == node.mark) else {
            anyhow::bail!("the mark of the Node {name} changed meanwhile");
        };
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": seen.resource_version(),
            "labels": {DEGRADED_LABEL: fault.map(|_| "true")},
            "annotations": {
                BY_ANNOTATION: fault.map(|_| &self.context.config.name),
                REASON_ANNOTATION: fault.map(RememberedFault::reason),
            },
        }}));
        let api = Api::<PartialObjectMeta<Node>>::all(self.context.client.clone());
        let outcome = write("Node", api.patch(name, &PatchParams::apply(MANAGER), &patch)).await;
        outcome.with_context(|| format!("cannot change the mark of the Node {name}"))?;
        tracing::info!(node = name, reason = fault.map(RememberedFault::reason), "a node's mark has changed");

        // The next choice counts the marks, so it must see this one.
        let nodes = &mut self.nodes;
        let _ = timeout(SEEN_WITHIN, async {
            while nodes.named(name).is_some_and(|it| it.resource_version() == seen.resource_version()) {
                nodes.changed().await;
            }
        })
        .await;
        if fault.is_none() || node.mark == Mark::None {
            self.announce(&seen.metadata, fault).await;
        }
        Ok(())
    }

    /// It names no job or namespace, since others than their owners read it.
    async fn announce(&self, node: &ObjectMeta, fault: Option<&RememberedFault>) {
        let regarding = Node { metadata: node.clone(), ..Node::default() }.object_ref(&());
        let (severity, reason) = match fault {
            Some(_) => (EventType::Warning, "NodeDegraded"),
            None => (EventType::Normal, "NodeNoLongerDegraded"),
        };
        let note = fault.map(|fault| format!("{}: {}", fault.reason(), fault.finding.gist()));
        let event =
            event::new(severity, reason, &note.unwrap_or(format!("the label {DEGRADED_LABEL} is removed")));
        event::publish(&self.context.client, &regarding, &Event { action: "Mark".into(), ..event }).await;
    }
}
