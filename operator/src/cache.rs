//! A copy in memory of some of the cluster's objects, kept current by watches.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::names::hash;
use crate::task::{Task, spawn};
use crate::telemetry::OWN;

/// A page is held whole while it is read, however little of it is kept.
const PAGE: u32 = 100;
/// For objects that can have a megabyte each.
pub(crate) const SHORT_PAGE: u32 = 16;
/// A new leader lists in every namespace at once, so pages take turns at being read.
static PAGES_AT_ONCE: Semaphore = Semaphore::const_new(2);
/// A page that is slow to come gives up its turn.
const TURN: Duration = Duration::from_millis(500);
/// The API server gives up on a list after a minute, so a page that takes longer is on a dead connection.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
/// kube-rs sends no pings, and notices a dead connection only when its watch should have ended.
const WATCH_SECONDS: u32 = 60;

/// By namespace and name.
type Objects<K> = BTreeMap<(String, String), Arc<K>>;

pub(crate) trait Cacheable:
    Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}
impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Cacheable for K {}

/// The watches end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Cache<K> {
    /// For each source, `None` until its first list is complete.
    sources: watch::Receiver<Vec<Option<Objects<K>>>>,
    _watches: Arc<Task>,
}

impl<K: Cacheable> Cache<K> {
    /// `shrink` is applied to each object before it is kept.
    pub(crate) fn start(api: Api<K>, shrink: fn(&mut K)) -> Self {
        Self::filtering(vec![api], watcher::Config::default(), move |object| {
            shrink(object);
            true
        })
    }

    /// Of the one object that has this name.
    pub(crate) fn of_one(api: &Api<K>, name: &str) -> Self {
        let which = watcher::Config::default().fields(&format!("metadata.name={name}"));
        Self::filtering(vec![api.clone()], which, |_| true)
    }

    /// Keeps the objects that `filter` says true of, as it leaves them. Of several sources, one that we are forbidden
    /// to list counts as empty: a team that deletes its namespace must not hold up the others.
    pub(crate) fn filtering(
        sources: Vec<Api<K>>,
        which: watcher::Config,
        filter: impl Fn(&mut K) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (copy, copies) = watch::channel(vec![None; sources.len()]);
        let watches = spawn(async move {
            let sources = sources.into_iter().enumerate();
            join_all(sources.map(|(index, api)| follow(api, which.clone(), &filter, &copy, index))).await;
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
        let rest = sources.iter().flatten().map(|objects| objects.range(&first..));
        let found = rest.flat_map(|objects| objects.take_while(|((its, _), _)| its == namespace));
        found.map(|(_, object)| object.clone()).collect()
    }
}

async fn follow<K: Cacheable>(
    api: Api<K>,
    which: watcher::Config,
    filter: &impl Fn(&mut K) -> bool,
    copy: &watch::Sender<Vec<Option<Objects<K>>>>,
    index: usize,
) {
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let kept = |mut object: K| {
        object.meta_mut().managed_fields = None;
        let key = key(&object);
        filter(&mut object).then(|| (key, Arc::new(object)))
    };
    let remove = |key| copy.send_if_modified(|all| all[index].get_or_insert_default().remove(&key).is_some());
    let (mut events, mut listed) = (std::pin::pin!(watch(api, which)), Objects::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.extend(kept(object)),
            Ok(Event::InitDone) => copy.send_modify(|all| all[index] = Some(std::mem::take(&mut listed))),
            Ok(Event::Apply(object)) => match (key(&object), kept(object)) {
                (_, Some(entry)) => {
                    copy.send_modify(|all| all[index].get_or_insert_default().extend([entry]))
                }
                (key, None) => _ = remove(key),
            },
            Ok(Event::Delete(object)) => _ = remove(key(&object)),
            Err(error) if is_forbidden(&error) && copy.borrow().len() > 1 => {
                copy.send_modify(|all| all[index] = Some(Objects::new()));
            }
            Err(_) => {}
        }
    }
}

/// kube's watcher, but for its backoff, its dead connections and its lists. It never ends.
pub(crate) fn watch<K: Cacheable>(
    api: Api<K>,
    which: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> + Send {
    let page = which.page_size.map_or(PAGE, |asked| asked.min(PAGE));
    let (which, path) = (which.page_size(page).timeout(WATCH_SECONDS), api.resource_url().to_owned());
    let start = move || watcher::watcher(api.clone(), which.clone()).boxed();
    let first = (start(), start, path, Backoff::default(), false);
    stream::unfold(first, |(mut events, start, path, mut backoff, is_listing)| async move {
        let event = loop {
            match if is_listing { in_turn(&mut events).await } else { events.next().await } {
                Some(event) => break event,
                None => tracing::warn!(path, "a list got no answer in {PAGE_DEADLINE:?}; trying again"),
            }
            OWN.watch_errors.fetch_add(1, Relaxed);
            events = start();
        };
        if let Err(error) = &event {
            OWN.watch_errors.fetch_add(1, Relaxed);
            tracing::warn!(path, %error, "cannot watch; trying again");
            if calls_for_a_list(error) {
                events = start();
            }
            // Watches that fail together try again apart.
            sleep(backoff.after_failure().mul_f64(1.0 + (hash(&[&path]) % 50) as f64 / 100.0)).await;
        }
        let is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        Some((event, (events, start, path, backoff, is_listing)))
    })
}

/// `None` if a page is overdue.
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
    timeout(PAGE_DEADLINE, events.next()).await.ok()?
}

/// kube-rs's own starts over with each list, so a refused list is repeated every second. Yet it lets a watch wait
/// for a minute after an outage, while a leader acts on what that last saw.
#[derive(Default)]
struct Backoff(Option<(Instant, Duration)>);

impl Backoff {
    const MIN: Duration = Duration::from_millis(500);
    const MAX: Duration = Duration::from_secs(4);
    const FORGIVEN_AFTER: Duration = Duration::from_secs(30);

    fn after_failure(&mut self) -> Duration {
        let last = self.0.filter(|(at, _)| at.elapsed() < Self::FORGIVEN_AFTER);
        let pause = last.map_or(Self::MIN, |(_, pause)| Self::MAX.min(2 * pause));
        self.0 = Some((Instant::now(), pause));
        pause
    }
}

/// As client-go judges. kube-rs lists again only for a 410 within a watch, and else asks for the same version for ever.
fn calls_for_a_list(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchError(status) => status.code != 429,
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.code == 410,
        _ => false,
    }
}

fn is_forbidden(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use axum::Router;
    use axum::extract::Request;
    use axum::http::StatusCode;
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{Value, json};

    use super::*;

    fn page(names: &[&str], next: &str) -> (u16, Value) {
        let items: Vec<_> = names.iter().map(|name| json!({"metadata": {"name": name}})).collect();
        (200, json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items}))
    }

    fn failure(code: u16) -> Value {
        json!({"status": "Failure", "code": code})
    }

    /// The names in each copy that a cache shows, of a server that gives these answers to lists and to watches.
    async fn copies(lists: Vec<(u16, Value)>, watches: Vec<(u16, Value)>, count: usize) -> Vec<String> {
        let answers = Arc::new([lists, watches].map(|answers| Mutex::new(answers.into_iter())));
        let answer = async move |request: Request| {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            let answer = answers[usize::from(is_watch)].lock().unwrap().next();
            let Some((code, body)) = answer else { return std::future::pending().await };
            (StatusCode::from_u16(code).unwrap(), format!("{body}\n"))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let _server = spawn(async { axum::serve(listener, Router::new().fallback(answer)).await.unwrap() });

        let client = kube::Client::try_from(kube::Config::new(url)).unwrap();
        let (mut cache, mut copies) = (Cache::start(Api::<ConfigMap>::all(client), |_| {}), Vec::new());
        while copies.len() < count {
            timeout(Duration::from_secs(30), cache.changed()).await.expect("no other copy came");
            copies.push(cache.all().iter().map(|map| map.name_any()).collect());
        }
        copies
    }

    #[tokio::test]
    async fn a_list_is_shown_only_when_whole_though_a_page_is_empty_or_has_expired() {
        let lists =
            [page(&["x"], "2"), (410, failure(410)), page(&["a"], "2"), page(&[], "3"), page(&["b"], "")];
        assert_eq!(copies(lists.into(), Vec::new(), 1).await, ["ab"]);
    }

    #[tokio::test]
    async fn a_watch_that_cannot_go_on_from_its_version_is_followed_by_a_list() {
        let within = |code| (200, json!({"type": "ERROR", "object": failure(code)}));
        let each = [within(410), within(504), (410, failure(410))]
            .map(|watch| copies(vec![page(&["a", "b"], ""), page(&["b", "c"], "")], vec![watch], 2));
        assert_eq!(join_all(each).await, [["ab", "bc"]; 3]);
    }

    #[test]
    fn failures_in_a_row_are_tried_again_ever_later_but_within_seconds() {
        let mut backoff = Backoff::default();
        assert_eq!([(); 5].map(|()| backoff.after_failure().as_millis()), [500, 1000, 2000, 4000, 4000]);
    }
}
