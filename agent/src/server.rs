//! The sidecar: reads journals, and answers the collector and Prometheus.
//!
//! It shares a pod with the job, so it never exits for an error: a crash-looping sidecar would make the pod unready.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use ncclscope_model::{MAX_REQUEST_BYTES, OBSERVATIONS_PATH, Request};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tracing::{info, warn};

use crate::folder::{Folder, READ_EVERY};
use crate::metrics;

/// The kubelet may leave a sidecar only two seconds.
const LAST_COLLECTION_WITHIN: Duration = Duration::from_millis(1500);
const BIND_AGAIN_AFTER: Duration = Duration::from_secs(5);

struct Shared {
    folder: Mutex<Folder>,
    collected: Notify,
}

impl Shared {
    fn folder(&self) -> MutexGuard<'_, Folder> {
        self.folder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Serves until `stop`, and then a little longer if that lets the collector fetch the job's last seconds.
pub async fn serve(folder: Folder, address: SocketAddr, stop: impl Future<Output = ()>) {
    let shared = Arc::new(Shared { folder: Mutex::new(folder), collected: Notify::new() });
    let reading = tokio::spawn(keep_reading(shared.clone()));
    let answering = tokio::spawn(answer(shared.clone(), address));
    stop.await;
    info!("stopping after one last collection");
    if timeout(LAST_COLLECTION_WITHIN, shared.collected.notified()).await.is_ok() {
        // The reply is made, and still has to be sent.
        sleep(Duration::from_millis(100)).await;
    }
    reading.abort();
    answering.abort();
}

async fn keep_reading(shared: Arc<Shared>) {
    let mut ticks = interval(READ_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        shared.folder().read();
    }
}

async fn answer(shared: Arc<Shared>, address: SocketAddr) {
    let routes = Router::new()
        .route(OBSERVATIONS_PATH, post(observations))
        .route("/metrics", get(scrape))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(shared);
    // Nagle's delay would widen the bounds on this host's clock.
    let listener = bind(address).await.tap_io(|stream| drop(stream.set_nodelay(true)));
    if let Err(error) = axum::serve(listener, routes).await {
        warn!("no longer serving: {error}");
    }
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
    State(shared): State<Arc<Shared>>,
    body: Bytes,
) -> Result<Vec<u8>, (StatusCode, String)> {
    let request = Request::decode(&body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let reply = shared.folder().answer(&request);
    shared.collected.notify_waiters();
    Ok(reply.encode())
}

async fn scrape(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let mut folder = shared.folder();
    folder.read_with_totals();
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], folder.agent().metrics())
}
