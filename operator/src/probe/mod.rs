//! The NcclProbe resource: measures links between nodes, with a listener in a pod on each.
//!
//! ```text
//! controller: is a run due? -> participants, pod set: pods -> run: rounds that the test plan plans -> verdict -> status, Events, placement
//! ```
//!
//! `schedule`, `pods`, `pairing`, `test_plan` and `verdict` are pure. Measurements are kept only in memory, so a new leader
//! starts an unfinished run afresh.

mod controller;
mod node_test;
mod pairing;
mod participants;
mod pod_set;
mod pods;
mod queues;
mod run;
mod schedule;
mod spec;
mod status;
mod test_plan;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, ObjectMeta};
use kube::{Client, ResourceExt};
use ncclscope_collector::MonotonicClock;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

pub use self::node_test::NodeTest;
pub use self::pods::PROBE_LABEL;
pub(crate) use self::queues::Probes;
pub use self::spec::NcclProbe;
use self::spec::Spec;
pub use self::status::{Phase, Status};
use crate::config::Config;
use crate::names::{RETRY_ANNOTATION, digest};
use crate::nodes::Nodes;
use crate::placement::Placement;
use crate::profile::{or_default, or_error};
use crate::provision::Crd;
use crate::scrape_state::ScrapeState;
use crate::task::{Task, spawn};

const LOOK_EVERY: Duration = Duration::from_secs(10);

/// An NcclProbe as the API server holds it. One that cannot be read must not end the watch that all share.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = NcclProbe)]
pub(crate) struct Probe {
    pub metadata: ObjectMeta,
    #[serde(default = "empty_spec", deserialize_with = "or_error")]
    pub spec: Result<Spec, String>,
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

/// What probes work with.
pub(crate) struct ProbeContext {
    pub config: Arc<Config>,
    pub client: Client,
    pub clock: MonotonicClock,
    pub nodes: Arc<Nodes>,
    /// It tells where jobs run.
    pub scrape_state: Arc<ScrapeState>,
    pub probes: Arc<Probes>,
    pub placement: Arc<Placement>,
}

/// The leader's part. It never returns. An upgrade may have left the CRDs alone, so this one can come and go.
pub(crate) async fn run_controllers(context: &Arc<ProbeContext>) {
    let crd = Crd::start(&context.client, ApiResource::erase::<Probe>(&()));
    loop {
        crd.until(true).await;
        tokio::select! {
            () = keep_one_task_each(context) => {}
            () = crd.until(false) => context.probes.clear(),
        }
    }
}

/// Keeps a task for each probe. An edit or a retry ends it, and so any run, and starts another.
async fn keep_one_task_each(context: &Arc<ProbeContext>) {
    let mut probes = context.config.scope.cache(&context.client, |_: &mut Probe| {});
    *context.probes.cache.lock() = Some(probes.clone());
    let mut controllers = BTreeMap::<_, Task>::new();
    loop {
        let living = probes.all().into_iter().filter(|probe| probe.metadata.deletion_timestamp.is_none());
        let wanted: BTreeMap<_, _> = living
            .map(|probe| ((probe.uid().to_owned(), probe.generation(), probe.retry()), probe))
            .collect();
        // One that has ended has panicked, and starts again.
        controllers.retain(|version, task| wanted.contains_key(version) && !task.is_finished());
        for (version, probe) in wanted {
            controllers.entry(version).or_insert_with(|| {
                let span = tracing::info_span!("probe", namespace = probe.home(), name = probe.name());
                spawn(controller::control(context.clone(), probe).instrument(span))
            });
        }
        sleep(Duration::from_millis(200)).await;
        let _ = timeout(LOOK_EVERY, probes.changed()).await;
    }
}
