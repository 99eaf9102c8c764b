//! The admission webhook. Its answer to a pod is always yes: one that it cannot instrument is admitted without,
//! with a warning. It refuses only a profile that breaks the cluster's policy.

mod canary;
mod certificate;
mod intake;
mod namespace_cache;
mod opt_out;
mod path;
mod registration;
mod rotation;

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::routing::post;
use axum::serve::Listener;
use axum::{Extension, Json, Router};
use futures_util::FutureExt;
use json_patch::Patch;
use k8s_openapi::ByteString;
use ncclscope_server::{Authenticated, Connections, serve_connection};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

pub(crate) use canary::Canary;
pub use canary::unreachable_advice;
pub(crate) use opt_out::OptOut;

use self::intake::{AdmissionRequest, Rejection};
use self::namespace_cache::NamespaceCache;
use self::registration::WebhookRegistration;
use crate::cache::Cache;
use crate::config::Config;
use crate::context::Context;
use crate::fleet;
use crate::inject::{Decision, Injector, NewPod};
use crate::profile::{Enforcement, Profile, in_force};
use crate::telemetry::OWN;

/// An API server makes up to 200 writes at once by default, each on a connection of its own.
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// What every replica needs to admit pods.
pub(crate) struct Webhook {
    config: Arc<Config>,
    pub profiles: Cache<Profile>,
    pub registration: WebhookRegistration,
    pub namespace_cache: NamespaceCache,
}

impl Webhook {
    pub(crate) fn start(Context { config, client, .. }: &Context) -> Self {
        let settings = config.clone();
        Self {
            config: config.clone(),
            profiles: config.scope.cache(client, move |profile| fleet::adjust(profile, &settings)),
            registration: WebhookRegistration::start(client, config),
            namespace_cache: NamespaceCache::start(client, &config.scope),
        }
    }

    /// Why no pod can be injected, as far as we can tell.
    pub(crate) fn problem(&self) -> Option<String> {
        self.registration.problem().or_else(|| self.namespace_cache.problem())
    }
}

/// After `stop` it finishes the calls that are under way.
pub(crate) async fn serve(
    mut listener: TcpListener,
    webhook: Arc<Webhook>,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let routes = Router::new().fallback(post(admit)).with_state(webhook.clone());
    let (mut connections, stop) = (Connections::new(MAX_CONNECTIONS, MAX_CONNECTIONS / 2), stop.shared());
    let mut stopped = stop.clone();
    loop {
        let (stream, peer) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stopped => break,
        };
        let (webhook, routes, stop) = (webhook.clone(), routes.clone(), stop.clone());
        connections.spawn(peer.ip(), |authenticated| async move {
            if let Some(stream) = handshake(&webhook, stream, peer).await {
                serve_connection(stream, routes.layer(Extension(authenticated)), stop).await;
            }
        });
    }
    drop(listener);
    connections.drain().await;
}

/// Each connection gets the certificate of the moment, so a new one needs no restart.
async fn handshake(webhook: &Webhook, tcp: TcpStream, peer: SocketAddr) -> Option<TlsStream<TcpStream>> {
    let acceptor = TlsAcceptor::from(webhook.registration.server()?);
    tcp.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE_DEADLINE, acceptor.accept(tcp)).await.ok()?;
    stream.inspect_err(|error| tracing::debug!(%peer, %error, "a handshake failed")).ok()
}

async fn admit(
    State(webhook): State<Arc<Webhook>>,
    Extension(authenticated): Extension<Authenticated>,
    uri: Uri,
    body: Body,
) -> Result<Json<Value>, Rejection> {
    // An answer holds a profile's variables and a job's token.
    if !webhook.registration.accepts_path(uri.path()) {
        let advice = "this webhook answers only the API server, at the path in its MutatingWebhookConfiguration. \
                      To see what it adds to a pod, run kubectl create --dry-run=server --output=yaml\n";
        return Err((StatusCode::FORBIDDEN, advice.into()));
    }
    authenticated.set();
    let (request, _room) = intake::read(body).await?;
    if request.object["kind"] == "NcclProfile" && request.sub_resource.is_empty() {
        return Ok(Json(review_profile(&webhook, &request)));
    } else if request.dry_run && request.object["kind"] == "NcclProfile" {
        return Ok(Json(allow(&request.uid, &canary::answer(&request.object), &[])));
    }
    let decision = AssertUnwindSafe(decide(&webhook, &request))
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(anyhow!("the operator has a bug; its log has more")));
    if let Err(error) = &decision {
        tracing::warn!(namespace = request.namespace, "admitted a pod unchanged: {error:#}");
    }
    OWN.count_admission(outcome(&decision));
    Ok(Json(answer(&request.uid, decision)))
}

/// This only tells the author at once. A profile that is stored without it is held to the policy all the same.
fn review_profile(webhook: &Webhook, request: &AdmissionRequest) -> Value {
    let stored = webhook.profiles.in_namespace(&request.namespace);
    let both = Enforcement::among(&stored).zip(Profile::deserialize(&request.object).ok());
    match both.map_or(Ok(None), |(enforcement, profile)| enforcement.review(&profile)) {
        Ok(warning) => allow(&request.uid, &Patch::default(), warning.as_slice()),
        Err(message) => {
            let status = json!({"code": 403, "reason": "Forbidden", "message": message});
            review(json!({"uid": request.uid, "allowed": false, "status": status}))
        }
    }
}

async fn decide(webhook: &Webhook, request: &AdmissionRequest) -> anyhow::Result<Decision> {
    let profiles = in_force(&webhook.profiles.in_namespace(&request.namespace));
    // A pod's containers cannot change later, so a patch to an update would have it refused.
    if request.operation != "CREATE" || request.object["kind"] != "Pod" || profiles.is_empty() {
        return Ok(Decision::Unmatched);
    }
    let injector = Injector {
        image: webhook.config.image.clone(),
        listen: webhook.config.any_address(),
        keys: webhook.registration.keys(),
        cluster: webhook.config.cluster_name.clone(),
    };
    let new_pod = NewPod { pod: &request.object, namespace: &request.namespace, seed: &request.uid };
    let Some(config_maps) = new_pod.config_maps(&profiles)? else { return Ok(Decision::Unmatched) };
    let namespace_facts = webhook.namespace_cache.look(&request.namespace, &config_maps).await?;
    injector.decide(&new_pod, &profiles, &namespace_facts)
}

fn outcome(decision: &anyhow::Result<Decision>) -> &'static str {
    match decision {
        Ok(Decision::Inject { patch, .. }) if patch.0.is_empty() => "already_injected",
        Ok(Decision::Inject { .. }) => "injected",
        Ok(Decision::Unmatched) => "unmatched",
        Ok(Decision::Skip { .. }) => "skipped",
        Err(_) => "failed",
    }
}

fn answer(uid: &str, decision: anyhow::Result<Decision>) -> Value {
    let (patch, warnings) = match decision {
        Ok(Decision::Unmatched) => Default::default(),
        Ok(Decision::Skip { skip_reason, patch }) if skip_reason.is_intended() => (patch, Vec::new()),
        Ok(Decision::Skip { skip_reason, patch }) => {
            (patch, vec![format!("not profiled: {}", skip_reason.message())])
        }
        Ok(Decision::Inject { patch, warnings }) => (patch, warnings),
        Err(error) => (Patch::default(), vec![format!("not profiled: {error:#}")]),
    };
    allow(uid, &patch, &warnings)
}

fn allow(uid: &str, patch: &Patch, warnings: &[String]) -> Value {
    let mut response = json!({"uid": uid, "allowed": true});
    if !patch.0.is_empty() {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(ByteString(json!(patch).to_string().into_bytes()));
    }
    if !warnings.is_empty() {
        response["warnings"] = warnings.iter().map(|warning| format!("ncclscope: {warning}")).collect();
    }
    review(response)
}

fn review(response: Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::gpu_pod;

    #[test]
    fn a_failure_admits_the_pod_with_a_warning() {
        let expected = json!({"uid": "u", "allowed": true, "warnings": ["ncclscope: not profiled: odd pod"]});
        assert_eq!(answer("u", Err(anyhow!("odd pod")))["response"], expected);
    }

    #[test]
    fn an_empty_patch_is_left_out_with_its_type() {
        let second_pass = gpu_pod("p").admitted(json!({})).decision(json!({}));
        assert_eq!(answer("u", Ok(second_pass))["response"], json!({"uid": "u", "allowed": true}));
    }
}
