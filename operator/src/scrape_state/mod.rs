//! Where reconcilers leave what Prometheus, probes and the view of the fabric come to ask for.

mod job_counts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::job_counts::{JobCounts, job_labels};
use crate::job_records::JobStates;
use crate::provision::discovery::ScrapeTarget;

/// One namespace's part.
#[derive(Debug, Default)]
pub(crate) struct NamespaceState {
    pub namespace: String,
    pub targets: Vec<ScrapeTarget>,
    pub jobs: JobStates,
    /// Those that have a pod of a profiled job.
    pub busy_nodes: BTreeSet<String>,
    pub job_counts: JobCounts,
}

#[derive(Debug, Default)]
pub(crate) struct ScrapeState(Mutex<Published>);

#[derive(Debug, Default)]
struct Published {
    namespace_states: BTreeMap<String, Option<Arc<NamespaceState>>>,
    /// Whether every namespace has, at some time, been published.
    warm: bool,
}

impl ScrapeState {
    /// Sets which namespaces have a part.
    pub(crate) fn cover(&self, namespaces: &BTreeSet<String>) {
        let mut state = self.0.lock();
        let mut old = std::mem::take(&mut state.namespace_states);
        state.namespace_states =
            namespaces.iter().map(|name| (name.clone(), old.remove(name).flatten())).collect();
        state.warm |= state.namespace_states.values().all(Option::is_some);
    }

    pub(crate) fn post(&self, namespace_state: NamespaceState) {
        let mut state = self.0.lock();
        if let Some(place) = state.namespace_states.get_mut(&namespace_state.namespace) {
            *place = Some(Arc::new(namespace_state));
            state.warm = state.warm || state.namespace_states.values().all(Option::is_some);
        }
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        *self.0.lock() = Published::default();
    }

    /// `None` on a replica that does not lead or has only begun to, when a list would be mistaken for a complete one.
    pub(crate) fn namespace_states(&self) -> Option<Vec<Arc<NamespaceState>>> {
        let state = self.0.lock();
        state.warm.then(|| state.namespace_states.values().flatten().cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_listed_until_every_namespace_has_posted_once() {
        let scrape_state = ScrapeState::default();
        let post = |namespace: &str| {
            scrape_state.post(NamespaceState { namespace: namespace.into(), ..NamespaceState::default() })
        };
        let listed = || scrape_state.namespace_states().map(|namespace_states| namespace_states.len());
        scrape_state.cover(&["a".into(), "b".into()].into());
        post("a");
        assert_eq!(listed(), None);
        post("b");
        assert_eq!(listed(), Some(2));
        scrape_state.cover(&["b".into(), "c".into()].into());
        post("a");
        assert_eq!(listed(), Some(1));
        scrape_state.clear();
        post("b");
        assert_eq!(listed(), None);
    }
}
