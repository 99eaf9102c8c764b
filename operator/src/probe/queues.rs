//! What probes share, whichever namespace they are in: their turns to run, and at the nodes that they measure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Probe;
use crate::cache::Cache;

/// In a namespace. Its other probes wait.
const MAX_RUNS: usize = 4;
/// Each call to a listener takes a thread, of the runtime's 512: in a namespace, and in all.
const MAX_CALLS: (usize, usize) = (64, 256);

#[derive(Default)]
pub(crate) struct Probes {
    /// Only on the leader, and while the cluster has the CRD.
    pub(super) cache: Mutex<Option<Cache<Probe>>>,
    runs: Queues,
    /// By namespace, and under no name for all.
    calls: Queues,
    nodes: Queues,
}

/// A queue for each name that someone has or wants a turn at.
#[derive(Default)]
struct Queues(Mutex<BTreeMap<String, Weak<Semaphore>>>);

impl Queues {
    fn of(&self, name: &str, places: usize) -> Arc<Semaphore> {
        let mut queues = self.0.lock();
        queues.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::new(Semaphore::new(places));
            queues.insert(name.into(), Arc::downgrade(&queue));
            queue
        })
    }

    async fn turn(&self, name: &str, places: usize) -> OwnedSemaphorePermit {
        self.of(name, places).acquire_owned().await.expect("it is never closed")
    }
}

impl Probes {
    pub(crate) fn all(&self) -> Vec<Arc<Probe>> {
        self.cache.lock().as_ref().map(Cache::all).unwrap_or_default()
    }

    /// For a replica that no longer leads, or a cluster that no longer has the CRD. Turns end with their tasks.
    pub(crate) fn clear(&self) {
        *self.cache.lock() = None;
    }

    pub(super) async fn turn_to_run(&self, namespace: &str) -> OwnedSemaphorePermit {
        self.runs.turn(namespace, MAX_RUNS).await
    }

    pub(super) async fn turn_to_call(&self, namespace: &str) -> [OwnedSemaphorePermit; 2] {
        [self.calls.turn(namespace, MAX_CALLS.0).await, self.calls.turn("", MAX_CALLS.1).await]
    }

    /// Two probes on one NIC would each find it slow. All take nodes in order of name, so none waits in a circle.
    pub(super) async fn turn_at(&self, a: &str, b: &str) -> Vec<OwnedSemaphorePermit> {
        let mut turns = Vec::new();
        for node in BTreeSet::from([a, b]) {
            turns.push(self.nodes.turn(node, 1).await);
        }
        turns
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
