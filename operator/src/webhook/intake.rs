//! Reads a call to the webhook. A tenant writes the pod in it, so its size, its parts and its time are
//! bounded. To the API server a refusal is a failed call, and it admits the pod as it is.

use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// The API server takes objects of up to 3 MiB.
const MAX_BYTES: usize = 4 << 20;
/// Seven bytes of JSON can be a map of six hundred in memory. A pod with 5,000 variables has half as many.
const MAX_PARTS: usize = 100_000;
/// Calls up to this size wait for no others.
const SMALL: usize = 32 << 10;
/// The API server waits no longer.
const DEADLINE: Duration = Duration::from_secs(3);

/// For the bytes of the large calls that are being answered.
static ROOM: Semaphore = Semaphore::const_new(2 * MAX_BYTES);

pub(super) type Rejection = (StatusCode, String);

#[derive(Deserialize)]
struct Review {
    request: AdmissionRequest,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AdmissionRequest {
    pub uid: String,
    pub namespace: String,
    pub operation: String,
    pub sub_resource: String,
    pub dry_run: bool,
    pub object: Value,
}

/// A large call has its room until the permit is dropped.
pub(super) async fn read(
    body: Body,
) -> Result<(AdmissionRequest, Option<SemaphorePermit<'static>>), Rejection> {
    let length = body.size_hint().upper().unwrap_or(MAX_BYTES as u64);
    if length > MAX_BYTES as u64 {
        return Err(too_large(format!("{MAX_BYTES} bytes")));
    }
    let receive = async {
        let room = if length > SMALL as u64 { ROOM.acquire_many(length as u32).await.ok() } else { None };
        let bytes = to_bytes(body, MAX_BYTES).await;
        let bytes = bytes.map_err(|error| (StatusCode::BAD_REQUEST, format!("cannot read it: {error}")))?;
        Ok((parse(&bytes)?, room))
    };
    let late = |_| (StatusCode::REQUEST_TIMEOUT, format!("a review must be read within {DEADLINE:?}"));
    timeout(DEADLINE, receive).await.map_err(late)?
}

fn too_large(limit: String) -> Rejection {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have at most {limit}"))
}

fn parse(json: &[u8]) -> Result<AdmissionRequest, Rejection> {
    if parts(json) > MAX_PARTS {
        return Err(too_large(format!("{MAX_PARTS} fields and items")));
    }
    let Review { mut request } = serde_json::from_slice(json)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("this is not an AdmissionReview: {error}")))?;
    // It is much of a pod's size, and would be copied with each look at the pod.
    if let Some(Value::Object(metadata)) = request.object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    Ok(request)
}

/// Counts fields and items, without building them.
fn parts(json: &[u8]) -> usize {
    let (mut bytes, mut is_text, mut parts) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_text = !is_text,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' | b',' if !is_text => parts += 1,
            _ => {}
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{NAMESPACE, gpu_pod, injector, profile};
    use crate::inject::{Decision, NamespaceFacts, NewPod};
    use ncclscope_fuzz::{damaged_json, fuzz};

    fn review(object: &str) -> String {
        format!(r#"{{"request": {{"uid": "u", "object": {object}}}}}"#)
    }

    async fn refusal(body: impl Into<Body>) -> String {
        let (status, why) = read(body.into()).await.unwrap_err();
        format!("{} {why}", status.as_u16())
    }

    #[tokio::test]
    async fn a_call_past_a_limit_is_refused_and_a_large_one_keeps_no_small_one_waiting() {
        assert_eq!(refusal(" ".repeat(MAX_BYTES + 1)).await, "413 a review may have at most 4194304 bytes");
        let many = review(&format!("[{}0]", "0,".repeat(MAX_PARTS)));
        assert_eq!(refusal(many).await, "413 a review may have at most 100000 fields and items");
        assert!(refusal(review(&"[".repeat(200))).await.contains("recursion limit"));
        let endless = stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b' '; SMALL]));
        assert!(refusal(Body::from_stream(endless)).await.starts_with("400"));

        let text = review(&json!("\\\"{,".repeat(MAX_PARTS * 5)).to_string());
        let both = (read(text.clone().into()).await.unwrap(), read(text.clone().into()).await.unwrap());
        assert!(read(text.clone().into()).now_or_never().is_none());
        assert!(read(review("{}").into()).now_or_never().is_some());
        drop(both);
        assert!(read(text.into()).await.is_ok());
    }

    /// A patch that does not apply has the pod refused, whatever the failure policy.
    #[test]
    fn whatever_a_call_holds_its_patch_applies() {
        let variables = json!([{"name": "A", "value": "b"}]);
        let pod =
            (gpu_pod("p").owner("Job", "train").label("a", "b").annotation("linkerd.io/inject", "enabled"))
                .with("/spec/containers/0/env", variables)
                .with("/spec/containers/0/ports", json!([{"containerPort": 22}]))
                .with("/spec/containers/0/volumeMounts", json!([{"name": "v", "mountPath": "/v"}]))
                .with("/spec/initContainers", json!([{"name": "first"}]))
                .with("/spec/volumes", json!([{"name": "v"}]))
                .with("/spec/affinity/nodeAffinity", json!({}));
        let profiles = [profile("all", json!({"placement": {"avoidDegradedNodes": true}}))];
        fuzz(2000, damaged_json(json!({"request": {"uid": "u", "object": pod.0}})), |review| {
            let Ok(AdmissionRequest { mut object, .. }) = parse(review.to_string().as_bytes()) else {
                return false;
            };
            let new_pod = NewPod { pod: &object, namespace: NAMESPACE, seed: "u" };
            let Ok(Decision::Inject { patch, .. } | Decision::Skip { patch, .. }) =
                injector().decide(&new_pod, &profiles, &NamespaceFacts::default())
            else {
                return false;
            };
            json_patch::patch(&mut object, &patch).unwrap();
            true
        });
    }
}
