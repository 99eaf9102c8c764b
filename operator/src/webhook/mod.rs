//! The admission webhook. Its answer is always yes: a pod that it cannot instrument is admitted without,
//! with a warning.

mod canary;
mod certificate;
mod intake;
mod lookout;
mod registration;
mod rotation;
mod tls;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::anyhow;
use axum::body::Body;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::FutureExt;
use json_patch::Patch;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub(crate) use canary::Canary;
pub(crate) use lookout::Lookout;
pub(crate) use registration::Registration;

use self::intake::{Refusal, Request};
use crate::inject::{Arrival, Decision, Injector};
use crate::operator::Context;

/// After `stop` it finishes the calls that are under way.
pub(crate) async fn serve(
    listener: TcpListener,
    context: Arc<Context>,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let listener = tls::Listener::new(listener, context.clone());
    let routes = Router::new().route("/v1/inject", post(admit)).with_state(context);
    axum::serve(listener, routes).with_graceful_shutdown(stop).await.expect("serving does not fail");
}

async fn admit(State(context): State<Arc<Context>>, body: Body) -> Result<Json<Value>, Refusal> {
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
        operator_key: context.registration.public_key(),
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
