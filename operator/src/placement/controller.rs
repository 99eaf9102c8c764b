//! The leader's loop: take in evidence, store the memory, and make the marks match.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use ncclscope_model::Snapshot;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::fault::Fabric;
use super::marker::Marker;
use super::marks::{self, Mark};
use super::memory::{Memory, Unreadable};
use super::{Inbox, Measurements, Placement};
use crate::cache::Cache;
use crate::context::Context;
use crate::names::{MANAGER, clip};
use crate::profile::Mode;
use crate::task::{call, is_conflict, typed, write};

const KEY: &str = "memory.json";
/// On the ConfigMap: the nodes that an admin clears, or `*`. It is removed once that is done.
const CLEAR_ANNOTATION: &str = "ncclscope.dev/clear";
const MAX_NODE_NAME: usize = 253;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// How stale the stored figures and times may be.
const FIGURES_EVERY: Duration = Duration::from_secs(300);

/// Gives what owns the ConfigMap.
type Owner<'a> = dyn Fn() -> Option<OwnerReference> + Sync + 'a;

/// Never returns.
pub(crate) async fn keep(context: &Context, placement: &Placement, owner: &Owner<'_>) {
    let name = format!("{}-placement", context.config.name);
    let api = Api::namespaced(context.client.clone(), &context.config.namespace);
    let maps = Cache::of_one(&api, &name);
    let memory = recall(placement, &maps).await;
    let marker = context.config.placement.mark_nodes.then(|| Marker::start(context));
    let stored = (memory.clone(), Instant::now());
    let mut controller =
        PlacementController { context, placement, owner, api, name, maps, memory, stored, marker };
    loop {
        let inbox = std::mem::take(&mut *placement.inbox.lock());
        controller.learn(&inbox);
        match controller.act().await {
            Ok(()) => drop(inbox),
            Err(error) => {
                // So those who wait for their receipts wait for the next try.
                let receipts = inbox.probes.into_iter().filter(|(_, receipt)| !receipt.is_closed());
                placement.inbox.lock().probes.extend(receipts);
                if !is_conflict(&error) {
                    tracing::warn!("{error:#}");
                    sleep(TRY_AGAIN_AFTER).await;
                }
            }
        }
        let _ = timeout(LOOK_EVERY, placement.has_probe_result.notified()).await;
    }
}

/// Waits for as long as a later release's memory is there, which must not be overwritten, nor its marks removed.
async fn recall(placement: &Placement, maps: &Cache<ConfigMap>) -> Memory {
    let mut has_complained = false;
    loop {
        if maps.is_filled() {
            let text = maps.all().first().and_then(|map| map.data.as_ref()?.get(KEY).cloned());
            match text.map_or(Ok(Memory::default()), |text| Memory::from_text(&text)) {
                Ok(memory) => return memory,
                Err(error @ Unreadable::Damaged(_)) => {
                    tracing::warn!("starting with no memory of hardware findings: {error}");
                    return Memory::default();
                }
                Err(_) if has_complained => {}
                Err(error) => {
                    tracing::error!("placement is off until its ConfigMap is deleted: {error}");
                    has_complained = true;
                }
            }
        }
        // It would grow with every job. Those that run are heard again.
        placement.inbox.lock().jobs.clear();
        placement.inbox.lock().probes.retain(|(_, receipt)| !receipt.is_closed());
        sleep(LOOK_EVERY).await;
    }
}

struct PlacementController<'a> {
    context: &'a Context,
    placement: &'a Placement,
    owner: &'a Owner<'a>,
    api: Api<ConfigMap>,
    name: String,
    maps: Cache<ConfigMap>,
    memory: Memory,
    /// What the ConfigMap holds, and since when.
    stored: (Memory, Instant),
    marker: Option<Marker<'a>>,
}

impl PlacementController<'_> {
    fn learn(&mut self, inbox: &Inbox) {
        let (settings, now) = (&self.context.config.placement, self.context.clock.now());
        let sources: Vec<_> =
            inbox.jobs.keys().map(|(_, run)| format!("{} {}", run.kind, run.name)).collect();
        let jobs = inbox.jobs.iter().zip(&sources);
        let jobs =
            jobs.map(|(((namespace, _), job_state), source)| of_job(namespace, source, &job_state.snapshot));
        let probes = inbox.probes.iter().map(|(it, _)| Measurements {
            namespace: &it.namespace,
            source: &it.source,
            fabric: it.fabric,
            findings: &it.findings,
            links: &it.links,
            began_at: it.began_at,
        });
        self.memory.learn(jobs.chain(probes).filter(|it| settings.believes(it.namespace)), now);
        self.memory.forget(settings.forget_findings_after.duration(), |name| settings.believes(name), now);
    }

    async fn act(&mut self) -> anyhow::Result<()> {
        let (Context { config, clock, .. }, placement) = (self.context, self.placement);
        let nodes = self.marker.as_ref().map(Marker::candidates).unwrap_or_default();
        let map = self.maps.all().pop();
        let request = map.as_ref().and_then(|map| map.annotations().get(CLEAR_ANNOTATION));
        let requested = request.into_iter().flat_map(|names| names.split([',', ' ', '\r', '\n']));
        let lifted = nodes.iter().filter(|node| node.mark == Mark::Lifted).map(|node| node.name.as_str());
        for node in requested.filter(|name| !name.is_empty()).chain(lifted) {
            self.memory.clear(clip(node, MAX_NODE_NAME), clock.now());
        }
        // Stored first: an admin's word is lost once its sign is removed.
        self.store(map.as_ref()).await.context("cannot store the memory of hardware findings")?;
        if placement.memory().as_deref() != Some(&self.memory) {
            *placement.memory.lock() = Some(self.memory.clone().into());
        }

        let percent = if config.fleet.mode == Mode::Active { config.placement.max_marked_percent } else { 0 };
        let chosen = marks::choose(&self.memory, &nodes, percent);
        let others = nodes.iter().filter(|node| node.mark == Mark::Others);
        let marked: BTreeSet<_> = chosen.keys().copied().chain(others.map(|node| &*node.name)).collect();
        let blamed = self.memory.blame().into_keys();
        *placement.degraded.lock() = blamed.map(|node| (node.into(), marked.contains(node))).collect();
        match &mut self.marker {
            Some(marker) => marker.apply(&nodes, &chosen).await,
            None => Ok(()),
        }
    }

    async fn store(&mut self, seen: Option<&Arc<ConfigMap>>) -> anyhow::Result<()> {
        let (stored, stored_at) = &self.stored;
        let is_due = self.memory.has_news_for(stored)
            || (self.memory != *stored && stored_at.elapsed() >= FIGURES_EVERY)
            || (seen.is_none() && self.memory != Memory::default());
        if !is_due {
            return Ok(());
        }
        // Owned as the Lease is, so that it goes when the release does.
        let owners = Vec::from_iter((self.owner)());
        let metadata = json!({"name": self.name, "ownerReferences": owners});
        let map = typed::<ConfigMap>(json!({"metadata": metadata, "data": {KEY: self.memory.to_text()}}));
        let signed = PatchParams::apply(MANAGER).force();
        let written = write("ConfigMap", self.api.patch(&self.name, &signed, &Patch::Apply(map))).await?;
        self.stored = (self.memory.clone(), Instant::now());

        let request = |map: &ConfigMap| map.annotations().get(CLEAR_ANNOTATION).cloned();
        if request(&written).is_some() && request(&written) == seen.and_then(|seen| request(seen)) {
            let version = written.resource_version();
            let done =
                json!({"metadata": {"resourceVersion": version, "annotations": {CLEAR_ANNOTATION: null}}});
            call(self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(done))).await?;
        }
        Ok(())
    }
}

fn of_job<'a>(namespace: &'a str, source: &'a str, snapshot: &'a Snapshot) -> Measurements<'a> {
    let (findings, links) = (&snapshot.findings, &snapshot.details.links.listed);
    // A new leader has a job's findings before it has heard all its ranks.
    let names_a_nic = findings.iter().flat_map(|it| it.location.places()).any(|place| !place.nics.is_empty());
    let fabric = if snapshot.uses_rdma || names_a_nic { Fabric::Rdma } else { Fabric::Tcp };
    Measurements { namespace, source, fabric, findings, links, began_at: snapshot.began_at }
}
