//! The admission webhook. Its answer is always yes: a pod that it cannot instrument is admitted without,
//! with a warning.

mod canary;
mod certificate;
mod intake;
mod lookout;
mod path;
mod registration;
mod rotation;
mod tls;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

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
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub(crate) use canary::Canary;
pub(crate) use lookout::Lookout;
pub(crate) use registration::Registration;

use self::intake::{Refusal, Request};
use crate::inject::{Arrival, Decision, Injector};
use crate::operator::Context;

/// An API server makes up to 200 writes at once by default, each on a connection of its own.
const MAX_CONNECTIONS: usize = 512;

/// After `stop` it finishes the calls that are under way.
pub(crate) async fn serve(
    mut listener: TcpListener,
    context: Arc<Context>,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let routes = Router::new().fallback(post(admit)).with_state(context.clone());
    let (mut connections, stop) = (Connections::new(MAX_CONNECTIONS, MAX_CONNECTIONS / 2), stop.shared());
    let mut stopped = stop.clone();
    loop {
        let (stream, peer) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stopped => break,
        };
        let (context, routes, stop) = (context.clone(), routes.clone(), stop.clone());
        connections.spawn(peer.ip(), |authenticated| async move {
            if let Some(stream) = tls::handshake(&context.registration, stream, peer).await {
                serve_connection(stream, routes.layer(Extension(authenticated)), stop).await;
            }
        });
    }
    drop(listener);
    connections.drain().await;
}

async fn admit(
    State(context): State<Arc<Context>>,
    Extension(authenticated): Extension<Authenticated>,
    uri: Uri,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    // An answer holds a profile's variables and a job's token.
    if !context.registration.accepts_path(uri.path()) {
        let advice = "this webhook answers only the API server, at the path in its MutatingWebhookConfiguration. \
                      To see what it adds to a pod, run kubectl create --dry-run=server --output=yaml\n";
        return Err((StatusCode::FORBIDDEN, advice.into()));
    }
    authenticated.set();
    let (request, _room) = intake::read(body).await?;
    if request.dry_run && request.object["kind"] == "NcclProfile" {
        return Ok(Json(allow(&request.uid, &canary::answer(&request.object), &[])));
    }
    let decision = AssertUnwindSafe(decide(&context, &request))
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(anyhow!("the operator has a bug; its log has more")));
    if let Err(error) = &decision {
        tracing::warn!(namespace = request.namespace, "admitted a pod unchanged: {error:#}");
    }
    context.admissions.count(&decision);
    Ok(Json(answer(&request.uid, decision)))
}

async fn decide(context: &Context, request: &Request) -> anyhow::Result<Decision> {
    let profiles = context.profiles.in_namespace(&request.namespace);
    // A pod's containers cannot change later, so a patch to an update would have it refused.
    if request.operation != "CREATE" || request.object["kind"] != "Pod" || profiles.is_empty() {
        return Ok(Decision::Unmatched);
    }
    let injector = Injector {
        image: context.config.image.clone(),
        listen: context.config.any_address(),
        keys: context.registration.keys(),
        cluster: context.config.cluster_name.clone(),
    };
    let arrival = Arrival { pod: &request.object, namespace: &request.namespace, seed: &request.uid };
    let Some(config_maps) = arrival.config_maps(&profiles)? else { return Ok(Decision::Unmatched) };
    let surroundings = context.lookout.look(&request.namespace, &config_maps).await?;
    injector.decide(&arrival, &profiles, &surroundings)
}

fn answer(uid: &str, decision: anyhow::Result<Decision>) -> Value {
    let (patch, warnings) = match decision {
        Ok(Decision::Unmatched) => Default::default(),
        Ok(Decision::Skip { obstacle, patch }) if obstacle.is_intended() => (patch, Vec::new()),
        Ok(Decision::Skip { obstacle, patch }) => {
            (patch, vec![format!("not profiled: {}", obstacle.message())])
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
