//! The plain HTTP port: probes for the kubelet, and metrics and targets for Prometheus.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use ring::digest::{SHA256, digest};
use tokio::net::TcpListener;

use crate::metrics;
use crate::operator::Context;
use crate::provision::discovery;

pub(crate) async fn serve(listener: TcpListener, context: Arc<Context>) {
    let routes = Router::new()
        .merge(metrics::routes())
        .merge(discovery::routes())
        .route_layer(from_fn_with_state(context.clone(), ask_for_token))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(context);
    axum::serve(listener, routes).await.expect("serving never ends");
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

/// These routes name every tenant's jobs and findings. The file is read each time, so a new token needs no restart.
async fn ask_for_token(
    State(context): State<Arc<Context>>,
    request: Request,
    next: Next,
) -> Result<Response, (StatusCode, String)> {
    if let Some(path) = &context.config.metrics_token_file {
        let unreadable =
            |error| (StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the token: {error}\n"));
        let token = std::fs::read_to_string(path).map_err(unreadable)?;
        if !bears(request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()), &token) {
            let advice = "send the token of the chart's prometheus.tokenSecret, as a bearer token\n";
            return Err((StatusCode::UNAUTHORIZED, advice.into()));
        }
    }
    Ok(next.run(request).await)
}

fn bears(authorization: Option<&str>, token: &str) -> bool {
    // Digests are compared, so that the time it takes tells nothing of the token.
    let digest = |text: &str| digest(&SHA256, text.trim().as_bytes());
    authorization.and_then(|header| header.split_once(' ')).is_some_and(|(scheme, shown)| {
        scheme.eq_ignore_ascii_case("bearer")
            && !token.trim().is_empty()
            && digest(shown).as_ref() == digest(token).as_ref()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_counts_as_an_editor_saves_it_and_an_empty_one_admits_nobody() {
        assert!(bears(Some("Bearer s3cret"), "s3cret\r\n") && bears(Some("bearer s3cret"), "s3cret"));
        assert!(!bears(Some("Bearer s3cre"), "s3cret") && !bears(Some("Basic s3cret"), "s3cret"));
        assert!(!bears(None, "s3cret") && !bears(Some("Bearer "), "\n"));
    }
}
