//! The plain HTTP port: probes for the kubelet, and metrics and targets for Prometheus.

mod discovery;
mod metrics;
mod probe_metrics;

use std::future::pending;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::Listener;
use axum::{Extension, Router};
use ncclscope_server::{Authenticated, Connections, serve_connection, token};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::config::Config;
use crate::election::Leader;
use crate::reconcile::Subsystems;

/// The kubelet, the other replicas and a few Prometheus servers need far fewer.
const MAX_CONNECTIONS: usize = 128;

/// What the routes read.
pub(crate) struct Admin {
    pub config: Arc<Config>,
    pub leader: watch::Receiver<Leader>,
    pub parts: Subsystems,
}

pub(crate) async fn serve(mut listener: TcpListener, admin: Arc<Admin>) {
    let routes = Router::new()
        .route("/metrics", get(metrics::answer))
        .route("/v1/targets", get(discovery::answer))
        .route("/v1/targets/all", get(discovery::answer))
        .route_layer(from_fn_with_state(admin.clone(), ask_for_token))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(admin);
    let mut connections = Connections::new(MAX_CONNECTIONS, MAX_CONNECTIONS / 2);
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        connections.spawn(peer.ip(), |authenticated| {
            serve_connection(stream, routes.clone().layer(Extension(authenticated)), pending())
        });
    }
}

/// Whether this replica can answer the webhook. It need not lead.
async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let webhook = &admin.parts.webhook;
    match webhook.problem() {
        _ if !webhook.profiles.is_filled() => unavailable("the NcclProfiles have not been listed yet"),
        Some(problem) => unavailable(&problem),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

fn unavailable(problem: &str) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n"))
}

/// These routes name every tenant's jobs and findings.
async fn ask_for_token(
    State(admin): State<Arc<Admin>>,
    Extension(authenticated): Extension<Authenticated>,
    request: Request,
    next: Next,
) -> Response {
    let expected = match expected_token(&admin) {
        Ok(token) => token,
        Err(problem) => return unavailable(&problem).into_response(),
    };
    if !token::bearer(request.headers()).is_some_and(|shown| token::matches(shown, &expected)) {
        let (secret, namespace) = (admin.config.token_secret(), &admin.config.namespace);
        let advice = format!(
            "send a bearer token: the key `token` of the Secret {secret} in the namespace {namespace}. \
             The chart's notes have a configuration for Prometheus\n"
        );
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response();
    }
    authenticated.set();
    next.run(request).await
}

/// The file is read each time, so a new token needs no restart.
fn expected_token(admin: &Admin) -> Result<String, String> {
    let stored = || admin.parts.webhook.registration.metrics_token();
    match &admin.config.metrics_token_file {
        Some(path) => std::fs::read_to_string(path).map_err(|it| format!("cannot read the token: {it}")),
        None => stored().ok_or("the operator's Secret has not been read".into()),
    }
}
