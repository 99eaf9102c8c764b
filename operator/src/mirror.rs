//! A copy in memory of some of the cluster's objects, kept current by a watch.

use std::fmt::Debug;
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::task::Task;

/// The watch ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Mirror<K: Resource<DynamicType: Eq + Hash + Clone> + 'static> {
    store: Store<K>,
    /// Whether the first list is complete. It is sent again at each change.
    filled: watch::Receiver<bool>,
    _watch: Arc<Task>,
}

impl<K> Mirror<K>
where
    K: Resource<DynamicType: Eq + Hash + Clone + Send + Sync>,
    K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// `shrink` is applied to each object before it is kept.
    pub(crate) fn start(
        api: Api<K>,
        kind: K::DynamicType,
        which: watcher::Config,
        shrink: fn(&mut K),
    ) -> Self {
        let path = api.resource_url().to_owned();
        let mut writer = Writer::new(kind);
        let store = writer.as_reader();
        let (announce, filled) = watch::channel(false);
        let watch = Task::spawn(async move {
            let mut events = pin!(watcher::watcher(api, which).default_backoff().modify(move |object| {
                object.meta_mut().managed_fields = None;
                shrink(object);
            }));
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => {
                        writer.apply_watcher_event(&event);
                        if !matches!(event, Event::Init | Event::InitApply(_)) {
                            announce.send_replace(true);
                        }
                    }
                    Err(error) => tracing::warn!(path, %error, "cannot watch; trying again"),
                }
            }
        });
        Self { store, filled, _watch: Arc::new(watch) }
    }

    pub(crate) fn is_filled(&self) -> bool {
        *self.filled.borrow()
    }

    pub(crate) async fn filled(&mut self) {
        self.filled.wait_for(|filled| *filled).await.expect("a watch outlives its mirrors");
    }

    pub(crate) async fn changed(&mut self) {
        self.filled.changed().await.expect("a watch outlives its mirrors");
    }

    pub(crate) fn all(&self) -> Vec<Arc<K>> {
        self.store.state()
    }

    /// For a kind that has no namespace.
    pub(crate) fn named(&self, name: &str) -> Option<Arc<K>>
    where
        K::DynamicType: Default,
    {
        self.store.get(&ObjectRef::new(name))
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let mut objects = self.all();
        objects.retain(|object| object.meta().namespace.as_deref() == Some(namespace));
        objects
    }
}
