//! The NcclProbe resource: measures links between nodes, with a listener in a pod on each.
//!
//! ```text
//! tender: is a run due? -> crew, muster: pods -> run: rounds that the exam plans -> verdict -> status, Events, placement
//! ```
//!
//! `schedule`, `pods`, `pairing`, `exam` and `verdict` are pure. Measurements are kept only in memory, so a new leader
//! starts an unfinished run afresh.

mod crew;
mod exam;
mod muster;
mod pairing;
mod pods;
mod run;
mod schedule;
mod spec;
mod status;
mod tender;
#[cfg(test)]
mod tests;
mod turns;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

pub(crate) use self::pods::PROBE_LABEL;
pub(crate) use self::spec::NcclProbe;
use self::spec::Spec;
pub(crate) use self::status::{Phase, Status};
pub(crate) use self::turns::Probes;
use crate::names::{RETRY_ANNOTATION, digest};
use crate::operator::Context;
use crate::profile::{or_default, or_error};
use crate::task::{Task, call, is_not_found};

const LOOK_EVERY: Duration = Duration::from_secs(10);

/// An NcclProbe as the API server holds it. One that cannot be read must not end the watch that all share.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = NcclProbe)]
pub(crate) struct Probe {
    pub metadata: ObjectMeta,
    #[serde(default = "empty_spec", deserialize_with = "or_error")]
    spec: Result<Spec, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Status,
}

fn empty_spec() -> Result<Spec, String> {
    Ok(Spec::default())
}

impl Probe {
    pub(crate) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn home(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    fn retry(&self) -> Option<String> {
        Some(digest(&[self.annotations().get(RETRY_ANNOTATION)?]))
    }
}

/// The leader's part. It never returns. An upgrade may have left the CRDs alone, so this one can come and go.
pub(crate) async fn tend_all(context: &Arc<Context>) {
    loop {
        until_defined(context, true).await;
        tokio::select! {
            () = tend_each(context) => {}
            () = until_defined(context, false) => context.probes.show(None),
        }
    }
}

async fn until_defined(context: &Context, awaited: bool) {
    loop {
        let is_defined = match call(context.client.list_api_group_resources(&Probe::api_version(&()))).await {
            Ok(list) => Some(list.resources.iter().any(|resource| resource.name == Probe::plural(&()))),
            Err(error) => is_not_found(&error).then_some(false),
        };
        if is_defined == Some(awaited) {
            return;
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Keeps a task for each probe. An edit or a retry ends it, and so any run, and starts another.
async fn tend_each(context: &Arc<Context>) {
    let mut probes = context.config.scope.mirror(&context.client, |_: &mut Probe| {});
    context.probes.show(Some(probes.clone()));
    let mut tenders = BTreeMap::<_, Task>::new();
    loop {
        let living = probes.all().into_iter().filter(|probe| probe.metadata.deletion_timestamp.is_none());
        let wanted: BTreeMap<_, _> = living
            .map(|probe| ((probe.uid().to_owned(), probe.generation(), probe.retry()), probe))
            .collect();
        // One that has ended has panicked, and starts again.
        tenders.retain(|version, task| wanted.contains_key(version) && !task.has_ended());
        for (version, probe) in wanted {
            tenders.entry(version).or_insert_with(|| {
                let span = tracing::info_span!("probe", namespace = probe.home(), name = probe.name());
                Task::spawn(tender::tend(context.clone(), probe).instrument(span))
            });
        }
        sleep(Duration::from_millis(200)).await;
        let _ = timeout(LOOK_EVERY, probes.changed()).await;
    }
}
