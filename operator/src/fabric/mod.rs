//! The leader's one view of the fabric, across all namespaces.
//!
//! ```text
//! jobs' evidence -> view -> findings, for the admin: metrics, NcclFaults, and Events in the release's namespace
//!                        -> verdicts, for each job's collector
//! ```
//!
//! Diagnosis decides where a fault is, and `view` whose word counts. All but this file is pure. The view is not stored: a
//! new leader builds the view again from the running jobs.

mod events;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod metrics;
mod summary;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::sleep;

use self::view::View;
pub(crate) use self::view::{FabricSnapshot, JobId};
use crate::context::Context;
use crate::event;
use crate::scrape_state::ScrapeState;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Where the leader's other tasks find the latest snapshot.
#[derive(Default)]
pub(crate) struct FabricState(Mutex<Arc<FabricSnapshot>>);

impl FabricState {
    pub(crate) fn latest(&self) -> Arc<FabricSnapshot> {
        self.0.lock().clone()
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        *self.0.lock() = Arc::default();
    }
}

/// Never returns.
pub(crate) async fn keep(
    Context { config, client, clock }: &Context,
    jobs: &ScrapeState,
    state: &FabricState,
) {
    let mut view = View::default();
    loop {
        sleep(LOOK_EVERY).await;
        let Some(namespaces) = jobs.namespace_states() else { continue };
        let running = namespaces.iter().flat_map(|it| {
            let id = |run: &_| JobId { namespace: it.namespace.clone(), run: Clone::clone(run) };
            it.jobs.iter().map(move |(run, job)| (id(run), job.fabric.clone()))
        });
        // Tenants decide how long this takes, and the webhook shares our threads.
        let snapshot = Arc::new(block_in_place(|| view.update(running, &config.placement, clock.now())));
        let before = std::mem::replace(&mut *state.0.lock(), snapshot.clone());
        for event in events::announce(&before.findings, &snapshot.findings) {
            tracing::info!(reason = event.reason, finding = event.note, "the fabric has changed");
            event::publish(client, &event::deployment(config), &event).await;
        }
    }
}
