//! The sidecar: reads journals, and answers the collector and Prometheus.
//!
//! It shares a pod with the job, so it never exits for an error: a crash-looping sidecar would make the pod unready.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use ncclscope_metrics::{CONTENT_TYPE, Labels, MetricSet};
use ncclscope_protocol::{MAX_REPLY_BYTES, MAX_REQUEST_BYTES, OBSERVATIONS_PATH, Reply, Request};
use ncclscope_server::{Authenticated, Connections, serve_connection};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};
use tracing::{info, warn};

use crate::auth_policy::{Admission, AuthPolicy, AuthState};
use crate::export::Exporter;
use crate::folder::{Folder, READ_EVERY};
use crate::scrapers::Scrapers;

/// The kubelet may leave a sidecar only two seconds.
const LAST_COLLECTION_WITHIN: Duration = Duration::from_millis(1500);
const BIND_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// An operator and a few Prometheus servers need far fewer.
const MAX_CONNECTIONS: usize = 64;
/// Scrapes together get at most one part in so many of our time.
const SCRAPES_SHARE: u32 = 10;

/// An agent with its outputs.
pub struct Sidecar {
    /// Who may have observations.
    pub auth_policy: AuthPolicy,
    /// Who may have metrics.
    pub scrapers: Scrapers,
    /// The journals.
    pub folder: Folder,
    /// Where it answers the collector and Prometheus.
    pub address: Option<SocketAddr>,
    /// The labels of what is scraped there. In a cluster the scraper knows the job, and adds its labels.
    pub scraped_labels: Labels,
    /// Its other outputs.
    pub exporter: Exporter,
}

struct Shared {
    folder: Mutex<Folder>,
    scraped_labels: Labels,
    /// Until it has sent its last page.
    exporter: Mutex<Option<Exporter>>,
    auth_policy: AuthPolicy,
    scrapers: Scrapers,
    collected: Notify,
    next_scrape: tokio::sync::Mutex<Instant>,
}

/// One connection.
struct ClientConnection {
    shared: Arc<Shared>,
    auth_state: Mutex<AuthState>,
    collects: Authenticated,
}

impl Shared {
    fn folder(&self) -> MutexGuard<'_, Folder> {
        self.folder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn exporter(&self) -> MutexGuard<'_, Option<Exporter>> {
        self.exporter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn page(&self, labels: &Labels) -> MetricSet {
        let mut folder = self.folder();
        folder.read_with_totals();
        folder.agent().page(labels)
    }
}

/// [`Sidecar::serve`] with metrics for anyone, and no other output.
pub async fn serve_to(
    auth_policy: AuthPolicy,
    folder: Folder,
    address: SocketAddr,
    stop: impl Future<Output = ()>,
) {
    let exporter = Exporter::new(Labels::default(), Duration::ZERO);
    let (scrapers, scraped_labels) = (Scrapers::Anyone, Labels::default());
    Sidecar { auth_policy, scrapers, folder, address: Some(address), scraped_labels, exporter }
        .serve(stop)
        .await;
}

impl Sidecar {
    /// Serves until `stop`, and then a little longer if that lets the job's last seconds get out.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Self { auth_policy, scrapers, folder, address, scraped_labels, exporter } = self;
        let shared = Arc::new(Shared {
            folder: Mutex::new(folder),
            scraped_labels,
            exporter: Mutex::new(Some(exporter)),
            auth_policy,
            scrapers,
            collected: Notify::new(),
            next_scrape: Instant::now().into(),
        });
        let reading = tokio::spawn(keep_reading(shared.clone()));
        let answering = address.map(|address| tokio::spawn(answer(shared.clone(), address)));
        stop.await;
        info!("stopping after one last collection");
        let (exporter, source) = (shared.exporter().take(), shared.clone());
        let exporting = tokio::task::spawn_blocking(move || {
            exporter
                .into_iter()
                .for_each(|it| it.finish(LAST_COLLECTION_WITHIN, |labels| source.page(labels)));
        });
        if address.is_some() && timeout(LAST_COLLECTION_WITHIN, shared.collected.notified()).await.is_ok() {
            // The reply is made, and still has to be sent.
            sleep(Duration::from_millis(100)).await;
        }
        let _ = exporting.await;
        reading.abort();
        answering.iter().for_each(|task| task.abort());
    }
}

async fn keep_reading(shared: Arc<Shared>) {
    let mut ticks = interval(READ_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        shared.folder().read();
        shared.exporter().iter_mut().for_each(|exporter| exporter.offer(|labels| shared.page(labels)));
    }
}

async fn answer(shared: Arc<Shared>, address: SocketAddr) {
    // One is reserved, for the leader.
    let (mut listener, mut connections) = (bind(address).await, Connections::new(MAX_CONNECTIONS, 1));
    loop {
        let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
        connections.spawn(peer.ip(), |collects| {
            converse(
                stream,
                ClientConnection { shared: shared.clone(), auth_state: Mutex::default(), collects },
            )
        });
    }
}

async fn converse(stream: TcpStream, client: ClientConnection) {
    // Nagle's delay would widen the bounds on this host's clock.
    let _ = stream.set_nodelay(true);
    let routes = Router::new()
        .route(OBSERVATIONS_PATH, post(observations))
        .route("/metrics", get(scrape))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(Arc::new(client));
    serve_connection(stream, routes, pending()).await;
}

async fn bind(address: SocketAddr) -> TcpListener {
    let mut has_complained = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                info!("listening on {}", listener.local_addr().unwrap_or(address));
                return listener;
            }
            Err(error) if !std::mem::replace(&mut has_complained, true) => {
                warn!("cannot listen on {address}: {error}. This pod is not profiled until the port is free");
            }
            Err(_) => {}
        }
        sleep(BIND_AGAIN_AFTER).await;
    }
}

async fn observations(
    State(client): State<Arc<ClientConnection>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    const NOT_YOURS: &str = "observations are for the operator that injected this pod";
    let ClientConnection { shared, auth_state, collects } = &*client;
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match shared
        .auth_policy
        .admit(&mut auth_state.lock().unwrap_or_else(PoisonError::into_inner), authorization)
    {
        Admission::Granted => collects.set(),
        Admission::Challenged(challenge) => {
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)], NOT_YOURS)
                .into_response();
        }
        Admission::Refused => {
            return (StatusCode::FORBIDDEN, [(header::CONNECTION, "close")], NOT_YOURS).into_response();
        }
    }
    let reply = match Request::decode(&body) {
        Ok(request) => shared.folder().answer(&request),
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
    };
    shared.collected.notify_waiters();
    encode_reply(reply)
        .ok_or((StatusCode::INSUFFICIENT_STORAGE, "this pod's ranks do not fit in a reply"))
        .into_response()
}

/// As much of a reply as a collector will read. `None` if even its ranks do not fit.
pub fn encode_reply(reply: Reply) -> Option<Vec<u8>> {
    encode_within(MAX_REPLY_BYTES, reply)
}

/// Leaves out what times links, if it must: they are then unmeasured. Who waits and where each rank stands are
/// given whole or not at all, since a rank that seemed not to wait could be blamed for a hang.
fn encode_within(max_bytes: usize, mut reply: Reply) -> Option<Vec<u8>> {
    let cuts: [fn(&mut Reply); 3] =
        [|_| {}, |reply| reply.chunks.clear(), |reply| (reply.outflows, reply.inflows) = Default::default()];
    cuts.into_iter().find_map(|cut| {
        cut(&mut reply);
        Some(reply.encode()).filter(|bytes| bytes.len() <= max_bytes)
    })
}

async fn scrape(State(client): State<Arc<ClientConnection>>, uri: Uri, headers: HeaderMap) -> Response {
    if let Err(advice) = client.shared.scrapers.admit(&uri, &headers) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], advice).into_response();
    }
    let mut next_scrape = client.shared.next_scrape.lock().await;
    sleep_until(*next_scrape).await;
    let (began, Shared { scraped_labels, .. }) = (Instant::now(), &*client.shared);
    let mut page = client.shared.page(scraped_labels);
    client.shared.exporter().iter().for_each(|exporter| exporter.write_failures(&mut page, scraped_labels));
    let page = page.to_string();
    *next_scrape = began + began.elapsed() * SCRAPES_SHARE;
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], page).into_response()
}

#[cfg(test)]
mod tests {
    use ncclscope_protocol::observation::{Chunk, Chunks, CommId, Connection, Inflow, LocalRank, Member};

    use super::*;

    #[test]
    fn a_reply_over_the_limit_loses_its_chunks_then_its_flows_and_nothing_else() {
        let (carrier, communicator) = (LocalRank(1), CommId(7));
        let connection = Connection { communicator, from: 0, to: 1, channel: 0, point_to_point: false };
        let bare = Reply { roster: Some(Vec::new()), progress: Some(Vec::new()), ..Reply::default() };
        let inflows = vec![Inflow {
            carrier,
            origin: Member { communicator, rank: 1 },
            incast_rate: 0,
            competing_percent: None,
            quiet: None,
        }];
        let with_flows = Reply { inflows, ..bare.clone() };
        let chunks = vec![Chunks { carrier, connection, sends: true, chunks: vec![Chunk::default(); 9] }];
        let whole = Reply { chunks, ..with_flows.clone() };

        let within = |bytes| encode_within(bytes, whole.clone()).map(|bytes| Reply::decode(&bytes).unwrap());
        assert_eq!(within(whole.encode().len()), Some(whole.clone()));
        assert_eq!(within(whole.encode().len() - 1), Some(with_flows.clone()));
        assert_eq!(within(with_flows.encode().len() - 1), Some(bare.clone()));
        assert_eq!(within(bare.encode().len() - 1), None);
    }
}
