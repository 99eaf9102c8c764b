//! The leader's loop: look, decide, write.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::FenceState;
use super::case::is_recent;
use super::node::{self, Fence, NodeView};
use super::plan::{Change, Notice, Plan, Seen, decide};
use super::verdict::ProbeView;
use super::writes::{self, CONFIRM_LABEL};
use crate::cache::Cache;
use crate::config::fence::Settings;
use crate::context::Context;
use crate::fabric::FabricState;
use crate::pod::Pod;
use crate::probe::{Probe, ProbeContext};
use crate::profile::Mode;
use crate::task::{is_conflict, is_not_found};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// For one look. The others wait for the next.
const MAX_EVENTS: usize = 20;

/// Never returns.
pub(crate) async fn keep(context: &Context, parts: &ProbeContext, fabric: &FabricState, state: &FenceState) {
    let Context { config, client, .. } = context;
    let settings = config.fence.within(config.fleet.mode);
    if settings.confirm_mode == Mode::Off {
        return pending().await;
    }
    let ours = watcher::Config::default().labels(&format!("{CONFIRM_LABEL}={}", config.name));
    let namespace = settings.confirm_namespace.clone();
    let mut controller = FenceController {
        context,
        parts,
        fabric,
        nodes: Cache::start(Api::all(client.clone()), node::shrink),
        probes: Cache::filtering(vec![Api::namespaced(client.clone(), &namespace)], ours, |_| true),
        gpu_pods: config.scope.filtered_cache(client, move |pod| keep_node_of_gpu_pod(pod, &namespace)),
        settings,
        dry_run_fences: BTreeMap::new(),
        announced: BTreeSet::new(),
        has_failed: false,
    };
    loop {
        if let Some(mut plan) = controller.plan() {
            controller.carry_out(&mut plan).await;
            *state.0.lock() = plan.summary;
        }
        sleep(if std::mem::take(&mut controller.has_failed) { TRY_AGAIN_AFTER } else { LOOK_EVERY }).await;
    }
}

/// A job that is not profiled would slow a probe all the same. Our own pods are in `namespace`.
fn keep_node_of_gpu_pod(pod: &mut Pod, namespace: &str) -> bool {
    let whole = std::mem::take(pod);
    pod.spec.node_name.clone_from(&whole.spec.node_name);
    whole.spec.containers.iter().any(|container| whole.asks_for_gpu(container))
        && !whole.has_finished()
        && whole.metadata.namespace.as_deref() != Some(namespace)
}

struct FenceController<'a> {
    context: &'a Context,
    parts: &'a ProbeContext,
    fabric: &'a FabricState,
    settings: Settings,
    nodes: Cache<Node>,
    probes: Cache<Probe>,
    gpu_pods: Cache<Pod>,
    /// What a dry run would have made of the Nodes, by their UIDs.
    dry_run_fences: BTreeMap<Option<String>, Fence>,
    announced: BTreeSet<Notice>,
    has_failed: bool,
}

impl FenceController<'_> {
    /// `None` until all is known, since a node that we had not heard of would seem free, or gone.
    fn plan(&self) -> Option<Plan> {
        let (memory, namespaces) =
            (self.parts.placement.memory()?, self.parts.scrape_state.namespace_states()?);
        if !(self.nodes.is_filled() && self.probes.is_filled() && self.gpu_pods.is_filled()) {
            return None;
        }
        let gpu_pods = self.gpu_pods.all();
        let profiled = namespaces.iter().flat_map(|it| &it.busy_nodes);
        let busy: BTreeSet<_> = gpu_pods.iter().flat_map(|pod| &pod.spec.node_name).chain(profiled).collect();
        let now = self.context.clock.now();
        Some(decide(&Seen {
            settings: &self.settings,
            nodes: &Vec::from_iter(self.nodes.all().iter().filter_map(|node| self.view(node, &busy))),
            probes: &Vec::from_iter(self.probes.all().iter().filter_map(|probe| ProbeView::of(probe))),
            memory: &memory,
            shared_causes: &self.shared_causes(now),
            now,
        }))
    }

    /// A node that we have fenced stays ours to release, whatever becomes of its labels.
    fn view(&self, node: &Node, busy: &BTreeSet<&String>) -> Option<NodeView> {
        let name = node.name_any();
        let facts = self.parts.nodes.facts(&name, &[]);
        let mut view = NodeView::of(node, facts, busy.contains(&name), &self.context.config.name);
        view.fence = self.dry_run_fences.get(&node.metadata.uid).copied().unwrap_or(view.fence);
        let is_selected =
            self.settings.confirm_nodes.matches(|key| node.labels().get(key).map(String::as_str));
        (is_selected || matches!(view.fence, Fence::Ours { .. })).then_some(view)
    }

    /// A finding ends with its jobs, which is just when their nodes come free.
    fn shared_causes(&self, now: Timestamp) -> BTreeSet<String> {
        let snapshot = self.fabric.latest();
        let findings = snapshot.findings.iter().map(|it| &it.finding);
        let recent = findings.filter(|it| it.until.is_none_or(|until| is_recent(until, now)));
        recent.filter_map(|it| it.location.shared()).map(Into::into).collect()
    }

    async fn carry_out(&mut self, plan: &mut Plan) {
        for (name, change) in &plan.changes {
            let outcome = self.change(name, change).await;
            self.note(outcome);
        }
        for node in self.nodes.all() {
            let outcome = self.correct_taints(&node).await;
            self.note(outcome);
        }
        if self.settings.confirm_mode == Mode::Active {
            self.replace_probes(plan).await;
        }
        if self.settings.fence_mode != Mode::Active {
            let is_only_pretended = |name: &str| {
                self.nodes
                    .named(name)
                    .is_some_and(|node| self.dry_run_fences.contains_key(&node.metadata.uid))
            };
            plan.summary
                .faulty
                .iter_mut()
                .for_each(|(name, is_fenced)| *is_fenced &= !is_only_pretended(name));
        }
        self.announced.retain(|notice| plan.notices.contains(notice));
        let news: Vec<_> = plan.notices.difference(&self.announced).take(MAX_EVENTS).cloned().collect();
        for notice in news {
            let node = notice.node.as_ref().and_then(|name| self.nodes.named(name));
            writes::announce(self.context, node.as_deref(), &notice).await;
            self.announced.insert(notice);
        }
    }

    async fn change(&mut self, name: &str, change: &Change) -> Result<()> {
        let Some(node) = self.nodes.named(name) else { return Ok(()) };
        let now = self.context.clock.now();
        let (fence, [done, pretended], message) = match change {
            Change::Fence { fabric, message } => {
                (Fence::Ours { fabric: *fabric, since: now }, ["NodeFenced", "NodeWouldBeFenced"], message)
            }
            Change::Release { message, .. } => {
                (Fence::Released { at: now }, ["NodeReleased", "NodeWouldBeReleased"], message)
            }
        };
        if self.settings.fence_mode != Mode::Active {
            self.dry_run_fences.insert(node.metadata.uid.clone(), fence);
            let notice = Notice { node: None, reason: pretended, note: format!("Dry run. {message}") };
            writes::announce(self.context, Some(&node), &notice).await;
            return Ok(());
        }
        let node = writes::set_condition(self.context, &node, change).await?;
        let tainted = self.correct_taints(&node).await;
        writes::announce(
            self.context,
            Some(&node),
            &Notice { node: None, reason: done, note: message.clone() },
        )
        .await;
        tainted
    }

    async fn correct_taints(&self, node: &Node) -> Result<()> {
        let is_acting = self.settings.fence_mode == Mode::Active && self.settings.fence_taint;
        match node::corrected_taints(node, &self.context.config.name).filter(|_| is_acting) {
            Some(taints) => writes::set_taints(self.context, node, &taints).await,
            None => Ok(()),
        }
    }

    async fn replace_probes(&mut self, plan: &mut Plan) {
        for probe in &plan.obsolete_probes {
            let outcome = writes::delete_probe(self.context, probe).await;
            self.note(outcome);
        }
        for (node, partners) in &plan.new_probes {
            let Err(error) = writes::create_probe(self.context, node, partners).await else { continue };
            plan.notices.retain(|it| (it.node.as_ref(), it.reason) != (Some(node), "NodeProbeStarted"));
            // Otherwise our cache has not yet seen the probe.
            if !is_conflict(&error) {
                let note =
                    format!("Its NcclProbe was refused, so check the chart's confirm values: {error:#}");
                plan.notices.insert(Notice { node: Some(node.clone()), reason: "NodeProbeRefused", note });
                self.has_failed = true;
            }
        }
    }

    /// One node's failure holds up no other. What has changed or gone meanwhile is decided anew at the next look.
    fn note(&mut self, outcome: Result<()>) {
        if let Some(error) = outcome.err().filter(|error| !is_conflict(error) && !is_not_found(error)) {
            tracing::warn!("{error:#}");
            self.has_failed = true;
        }
    }
}
