//! The leader's loop: read the NcclFaults, bring them up to date, and write those that have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use kube::api::{ApiResource, ObjectMeta};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::history::{self, Faults, Seen};
use super::{Fault, NcclFault, Spec, Status};
use crate::cache::Cache;
use crate::context::Context;
use crate::fabric::FabricState;
use crate::nodes::Nodes;
use crate::placement::Placement;
use crate::provision::Crd;
use crate::task::{delete, is_conflict, signed, write};

/// Names the release whose object it is.
const RELEASE_LABEL: &str = "ncclscope.dev/release";
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// For one look.
const MAX_WRITES: usize = 40;

/// Never returns. An upgrade may have left the CRDs alone, so this one can come and go.
pub(crate) async fn keep(context: &Context, fabric: &FabricState, placement: &Placement, nodes: &Nodes) {
    let crd = Crd::start(&context.client, ApiResource::erase::<Fault>(&()));
    loop {
        crd.until(true).await;
        tokio::select! {
            () = follow(context, fabric, placement, nodes) => {}
            () = crd.until(false) => {}
        }
    }
}

async fn follow(context: &Context, fabric: &FabricState, placement: &Placement, nodes: &Nodes) {
    let Context { config, client, clock } = context;
    let api = Api::<NcclFault>::all(client.clone());
    let ours = watcher::Config::default().labels(&format!("{RELEASE_LABEL}={}", config.name));
    let mut cache = Cache::filtering(vec![Api::<Fault>::all(client.clone())], ours, |_| true);
    cache.filled().await;
    let leading_since = clock.now();
    loop {
        sleep(LOOK_EVERY).await;
        let objects = BTreeMap::from_iter(cache.all().into_iter().map(|it| (it.spec.clone(), it)));
        let (snapshot, memory, isolated) = (fabric.latest(), placement.memory(), nodes.isolated());
        let remembered = memory.as_ref().map(|memory| memory.faults()).unwrap_or_default();
        let (findings, isolated, settings) = (&snapshot.findings, isolated.as_ref(), &config.placement);
        let seen = Seen { findings, remembered, isolated, settings, leading_since, now: clock.now() };
        // Tenants decide how long this takes, and the webhook shares our threads.
        let wanted = block_in_place(|| {
            let stored =
                Faults::from_iter(objects.iter().map(|(spec, it)| (spec.clone(), it.status.clone())));
            history::update(&stored, &seen)
        });

        let all = wanted.iter().map(|(spec, status)| (spec, status, objects.get(spec)));
        let due =
            all.filter(|(_, new, old)| old.is_none_or(|old| history::is_due(&old.status, new, seen.now)));
        let news_first =
            due.sorted_by_key(|(_, new, old)| old.is_some_and(|old| !history::has_news(&old.status, new)));
        for (spec, status, old) in news_first.take(MAX_WRITES) {
            warn(store(&api, &config.name, spec, status, old).await);
        }
        for gone in objects.values().filter(|it| !wanted.contains_key(&it.spec)).take(MAX_WRITES) {
            warn(delete("NcclFault", &api, &gone.name_any()).await);
        }
    }
}

/// The metadata holds the version that we read, so nothing that was made from a stale object is stored.
async fn store(
    api: &Api<NcclFault>,
    release: &str,
    spec: &Spec,
    status: &Status,
    old: Option<&Arc<Fault>>,
) -> anyhow::Result<()> {
    let new = || ObjectMeta {
        name: Some(spec.object_name(release)),
        labels: Some([(RELEASE_LABEL.into(), release.into())].into()),
        ..ObjectMeta::default()
    };
    let metadata = old.map_or_else(new, |old| old.metadata.clone());
    let object = NcclFault { metadata, spec: spec.clone(), status: Some(status.clone()) };
    match old {
        Some(_) => write("NcclFault", api.replace(&object.name_any(), &signed(), &object)).await.map(drop),
        None => write("NcclFault", api.create(&signed(), &object)).await.map(drop),
    }
}

/// The next look tries again.
fn warn(outcome: anyhow::Result<()>) {
    if let Some(error) = outcome.err().filter(|error| !is_conflict(error)) {
        tracing::warn!("cannot write an NcclFault: {error:#}");
    }
}
