//! Kubernetes Events, as the operator signs them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use kube::{Api, Client};

use crate::metrics::OWN;
use crate::names::clip;
use crate::task::{call, signed};

/// The API server takes no more.
const LONGEST_NOTE: usize = 1024;

/// `severity` is `Normal` or `Warning`.
pub(crate) fn about(
    object: ObjectReference,
    severity: &str,
    reason: &str,
    note: &str,
    now: Timestamp,
) -> Event {
    Event {
        metadata: ObjectMeta { generate_name: Some("ncclscope-".into()), ..ObjectMeta::default() },
        regarding: Some(object),
        type_: Some(severity.into()),
        reason: Some(reason.into()),
        note: Some(clip(note, LONGEST_NOTE).into()),
        action: Some("Diagnose".into()),
        event_time: Some(MicroTime(now)),
        reporting_controller: Some("ncclscope.dev/operator".into()),
        reporting_instance: Some("operator".into()),
        ..Event::default()
    }
}

/// A failure is only logged: an Event repeats what can be read elsewhere.
pub(crate) async fn publish(client: &Client, namespace: &str, event: &Event) {
    let outcome = call(Api::namespaced(client.clone(), namespace).create(&signed(), event)).await;
    OWN.count_write("Event", &outcome);
    if let Err(error) = outcome {
        tracing::warn!(namespace, "cannot write an Event: {error:#}");
    }
}
