//! What probes share, whichever namespace they are in: which nodes have jobs, and which are being measured.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Probe;
use crate::cache::Cache;
use crate::job_index::JobIndex;
use crate::scrape_state::ScrapeState;

/// In a namespace. Its other probes wait.
const MAX_RUNS: usize = 4;
/// Each call to a listener takes a thread, of the runtime's 512: in a namespace, and in all.
const MAX_CALLS: (usize, usize) = (64, 256);

#[derive(Default)]
pub(crate) struct Probes(Mutex<QueueState>);

#[derive(Default)]
struct QueueState {
    /// Only on the leader, and while the cluster has the CRD.
    cache: Option<Cache<Probe>>,
    /// By namespace, the nodes that have a pod of a profiled job.
    busy: BTreeMap<String, BTreeSet<String>>,
    runs: Queues,
    /// By namespace, and under no name for all.
    calls: Queues,
    nodes: Queues,
}

/// A queue for each name that someone has or wants a turn at.
#[derive(Default)]
struct Queues(BTreeMap<String, Weak<Semaphore>>);

impl Queues {
    fn of(&mut self, name: &str, places: usize) -> Arc<Semaphore> {
        self.0.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            self.0.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::new(Semaphore::new(places));
            self.0.insert(name.into(), Arc::downgrade(&queue));
            queue
        })
    }
}

impl Probes {
    pub(crate) fn all(&self) -> Vec<Arc<Probe>> {
        self.lock().cache.as_ref().map(Cache::all).unwrap_or_default()
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        *self.lock() = QueueState::default();
    }

    pub(super) fn show(&self, cache: Option<Cache<Probe>>) {
        self.lock().cache = cache;
    }

    pub(crate) fn note_jobs(&self, namespace: &str, job_index: &JobIndex<'_>) {
        let pods = job_index.members.iter().map(|member| member.pod);
        let nodes = pods.filter_map(|pod| pod.spec.node_name.clone()).collect();
        self.lock().busy.insert(namespace.into(), nodes);
    }

    /// `None` on a new leader that has not yet seen every namespace's jobs.
    pub(super) fn is_busy(&self, node: &str, scrape_state: &ScrapeState) -> Option<bool> {
        let (namespace_states, state) = (scrape_state.namespace_states()?, self.lock());
        // A namespace whose last profile is gone is no longer published.
        let mut sets =
            namespace_states.iter().filter_map(|namespace_state| state.busy.get(&namespace_state.namespace));
        Some(sets.any(|nodes| nodes.contains(node)))
    }

    pub(super) fn busy_nodes(&self, scrape_state: &ScrapeState) -> BTreeSet<String> {
        let (namespace_states, state) = (scrape_state.namespace_states().unwrap_or_default(), self.lock());
        namespace_states
            .iter()
            .filter_map(|namespace_state| state.busy.get(&namespace_state.namespace))
            .flatten()
            .cloned()
            .collect()
    }

    pub(super) async fn turn_to_run(&self, namespace: &str) -> OwnedSemaphorePermit {
        let queue = self.lock().runs.of(namespace, MAX_RUNS);
        queue.acquire_owned().await.expect("it is never closed")
    }

    pub(super) async fn turn_to_call(&self, namespace: &str) -> Vec<OwnedSemaphorePermit> {
        let mut turns = Vec::new();
        for (name, places) in [(namespace, MAX_CALLS.0), ("", MAX_CALLS.1)] {
            let queue = self.lock().calls.of(name, places);
            turns.push(queue.acquire_owned().await.expect("it is never closed"));
        }
        turns
    }

    /// Two probes on one NIC would each find it slow. All take nodes in order of name, so none waits in a circle.
    pub(super) async fn turn_at(&self, a: &str, b: &str) -> Vec<OwnedSemaphorePermit> {
        let mut turns = Vec::new();
        for node in BTreeSet::from([a, b]) {
            let queue = self.lock().nodes.of(node, 1);
            turns.push(queue.acquire_owned().await.expect("it is never closed"));
        }
        turns
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_node_is_in_one_measurement_at_a_time() {
        let probes = Probes::default();
        let first = probes.turn_at("b", "a").await;
        assert!(probes.turn_at("c", "b").now_or_never().is_none());
        assert!(probes.turn_at("c", "d").now_or_never().is_some());
        drop(first);
        assert!(probes.turn_at("c", "b").now_or_never().is_some());
    }
}
