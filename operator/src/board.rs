//! Where reconcilers leave what Prometheus comes to ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::collect::Outlook;
use crate::metrics::Census;
use crate::profile::Run;
use crate::provision::discovery::Target;

/// One namespace's part.
#[derive(Debug, Default)]
pub(crate) struct Posting {
    pub namespace: String,
    pub targets: Vec<Target>,
    pub jobs: Vec<(Run, Arc<Outlook>)>,
    pub census: Census,
}

#[derive(Debug, Default)]
pub(crate) struct Board(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    postings: BTreeMap<String, Option<Arc<Posting>>>,
    /// Whether every namespace has, at some time, had its posting.
    warm: bool,
}

impl Board {
    /// Sets which namespaces have a part.
    pub(crate) fn cover(&self, namespaces: &BTreeSet<String>) {
        let mut state = self.lock();
        let mut old = std::mem::take(&mut state.postings);
        state.postings = namespaces.iter().map(|name| (name.clone(), old.remove(name).flatten())).collect();
        state.warm |= state.postings.values().all(Option::is_some);
    }

    pub(crate) fn post(&self, posting: Posting) {
        let mut state = self.lock();
        if let Some(place) = state.postings.get_mut(&posting.namespace) {
            *place = Some(Arc::new(posting));
            state.warm = state.warm || state.postings.values().all(Option::is_some);
        }
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        *self.lock() = State::default();
    }

    /// `None` on a replica that does not lead or has only begun to, when a list would be mistaken for a complete one.
    pub(crate) fn postings(&self) -> Option<Vec<Arc<Posting>>> {
        let state = self.lock();
        state.warm.then(|| state.postings.values().flatten().cloned().collect())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_listed_until_every_namespace_has_posted_once() {
        let board = Board::default();
        let post =
            |namespace: &str| board.post(Posting { namespace: namespace.into(), ..Posting::default() });
        let listed = || board.postings().map(|postings| postings.len());
        board.cover(&["a".into(), "b".into()].into());
        post("a");
        assert_eq!(listed(), None);
        post("b");
        assert_eq!(listed(), Some(2));
        board.cover(&["b".into(), "c".into()].into());
        post("a");
        assert_eq!(listed(), Some(1));
        board.clear();
        post("b");
        assert_eq!(listed(), None);
    }
}
