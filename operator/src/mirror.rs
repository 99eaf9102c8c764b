//! A copy in memory of some of the cluster's objects, kept current by watches.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::metrics::OWN;
use crate::task::Task;

/// A page is held whole while it is read, however little of it is kept.
const PAGE: u32 = 100;
/// A new leader lists in every namespace at once, so pages take turns at being read.
static PAGES_AT_ONCE: Semaphore = Semaphore::const_new(2);
/// A page that is slow to come gives up its turn.
const TURN: Duration = Duration::from_millis(500);

/// By namespace and name.
type Objects<K> = BTreeMap<(String, String), Arc<K>>;

/// The watches end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Mirror<K> {
    /// For each source, `None` until its first list is complete.
    sources: watch::Receiver<Vec<Option<Objects<K>>>>,
    _watches: Arc<Task>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Mirror<K> {
    /// `shrink` is applied to each object before it is kept.
    pub(crate) fn start(api: Api<K>, shrink: fn(&mut K)) -> Self {
        Self::sifting(vec![api], watcher::Config::default(), move |object| {
            shrink(object);
            true
        })
    }

    /// Keeps the objects that `sift` says true of, as it leaves them. Of several sources, one that we are forbidden
    /// to list counts as empty: a team that deletes its namespace must not hold up the others.
    pub(crate) fn sifting(
        sources: Vec<Api<K>>,
        which: watcher::Config,
        sift: impl Fn(&mut K) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (copy, copies) = watch::channel(vec![None; sources.len()]);
        let watches = Task::spawn(async move {
            let which = which.page_size(PAGE);
            let sources = sources.into_iter().enumerate();
            join_all(sources.map(|(index, api)| follow(api, which.clone(), &sift, &copy, index))).await;
        });
        Self { sources: copies, _watches: Arc::new(watches) }
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.sources.borrow().iter().all(Option::is_some)
    }

    pub(crate) async fn filled(&mut self) {
        let filled = self.sources.wait_for(|sources| sources.iter().all(Option::is_some)).await;
        filled.expect("a watch outlives its mirrors");
    }

    pub(crate) async fn changed(&mut self) {
        self.sources.changed().await.expect("a watch outlives its mirrors");
    }

    pub(crate) fn all(&self) -> Vec<Arc<K>> {
        self.sources.borrow().iter().flatten().flat_map(Objects::values).cloned().collect()
    }

    /// For a kind that has no namespace.
    pub(crate) fn named(&self, name: &str) -> Option<Arc<K>> {
        self.get("", name)
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        let key = (namespace.to_owned(), name.to_owned());
        self.sources.borrow().iter().flatten().find_map(|objects| objects.get(&key)).cloned()
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let (sources, first) = (self.sources.borrow(), (namespace.to_owned(), String::new()));
        let found = sources
            .iter()
            .flatten()
            .flat_map(|objects| objects.range(&first..).take_while(|((its, _), _)| its == namespace));
        found.map(|(_, object)| object.clone()).collect()
    }
}

async fn follow<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static>(
    api: Api<K>,
    which: watcher::Config,
    sift: &impl Fn(&mut K) -> bool,
    copy: &watch::Sender<Vec<Option<Objects<K>>>>,
    index: usize,
) {
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let sifted = |mut object: K| {
        object.meta_mut().managed_fields = None;
        (key(&object), sift(&mut object).then(|| Arc::new(object)))
    };
    let path = api.resource_url().to_owned();
    let mut events = pin!(watcher::watcher(api, which).default_backoff());
    let mut listed = Objects::new();
    let mut is_listing = false;
    while let Some(event) = if is_listing { in_turn(&mut events).await } else { events.next().await } {
        is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        let (key, object) = match event {
            Ok(Event::Apply(object)) => sifted(object),
            Ok(Event::Delete(object)) => (key(&object), None),
            Ok(Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let (key, object) = sifted(object);
                listed.extend(object.map(|object| (key, object)));
                continue;
            }
            Ok(Event::InitDone) => {
                copy.send_modify(|sources| sources[index] = Some(std::mem::take(&mut listed)));
                continue;
            }
            Err(error) => {
                OWN.watch_errors.inc();
                tracing::warn!(path, %error, "cannot watch; trying again");
                if is_forbidden(&error) && copy.borrow().len() > 1 {
                    copy.send_modify(|sources| sources[index] = Some(Objects::new()));
                }
                continue;
            }
        };
        copy.send_if_modified(|sources| {
            let objects = sources[index].get_or_insert_default();
            match object {
                Some(object) => drop(objects.insert(key, object)),
                None => return objects.remove(&key).is_some(),
            }
            true
        });
    }
}

async fn in_turn<S: Stream + Unpin>(events: &mut S) -> Option<S::Item> {
    // The rest of a page that has been read needs no turn.
    if let Some(event) = events.next().now_or_never() {
        return event;
    }
    let turn = PAGES_AT_ONCE.acquire().await;
    if let Ok(event) = timeout(TURN, events.next()).await {
        return event;
    }
    drop(turn);
    events.next().await
}

fn is_forbidden(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403)
}
