//! The plain HTTP port: probes for the kubelet, and metrics and targets for Prometheus.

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

use crate::metrics;
use crate::operator::Context;
use crate::provision::discovery;

/// The kubelet, the other replicas and a few Prometheus servers need far fewer.
const MAX_CONNECTIONS: usize = 128;

pub(crate) async fn serve(mut listener: TcpListener, context: Arc<Context>) {
    let routes = Router::new()
        .merge(metrics::routes())
        .merge(discovery::routes())
        .route_layer(from_fn_with_state(context.clone(), ask_for_token))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(context);
    let mut connections = Connections::new(MAX_CONNECTIONS, MAX_CONNECTIONS / 2);
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        connections.spawn(peer.ip(), |authenticated| {
            serve_connection(stream, routes.clone().layer(Extension(authenticated)), pending())
        });
    }
}

/// Whether this replica can answer the webhook. It need not lead.
async fn readiness(State(context): State<Arc<Context>>) -> (StatusCode, String) {
    let problem = match context.profiles.is_filled() {
        true => context.webhook_problem(),
        false => Some("the NcclProfiles have not been listed yet".into()),
    };
    problem
        .map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))
}

/// These routes name every tenant's jobs and findings.
async fn ask_for_token(
    State(context): State<Arc<Context>>,
    Extension(authenticated): Extension<Authenticated>,
    request: Request,
    next: Next,
) -> Response {
    let expected = match expected_token(&context) {
        Ok(token) => token,
        Err(problem) => return (StatusCode::SERVICE_UNAVAILABLE, problem + "\n").into_response(),
    };
    if !token::bearer(request.headers()).is_some_and(|shown| token::matches(shown, &expected)) {
        let (secret, namespace) = (context.config.token_secret(), &context.config.namespace);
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
fn expected_token(context: &Context) -> Result<String, String> {
    match &context.config.metrics_token_file {
        Some(path) => {
            std::fs::read_to_string(path).map_err(|error| format!("cannot read the token: {error}"))
        }
        None => context.registration.metrics_token().ok_or("the operator's Secret has not been read".into()),
    }
}
