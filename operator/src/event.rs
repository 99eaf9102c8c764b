//! Kubernetes Events, as the operator signs them.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
pub(crate) use kube::runtime::events::{Event, EventType};
use kube::runtime::events::{Recorder, Reporter};

use crate::config::Config;
use crate::names::clip;
use crate::task::write;

/// The API server takes no more.
const MAX_NOTE_BYTES: usize = 1024;

pub(crate) fn new(type_: EventType, reason: &str, note: &str) -> Event {
    let note = Some(clip(note, MAX_NOTE_BYTES).into());
    Event { type_, reason: reason.into(), note, action: "Diagnose".into(), secondary: None }
}

/// What Events for the installer are about. No tenant can read them.
pub(crate) fn deployment(config: &Config) -> ObjectReference {
    ObjectReference {
        api_version: Some("apps/v1".into()),
        kind: Some("Deployment".into()),
        namespace: Some(config.namespace.clone()),
        name: Some(config.name.clone()),
        ..ObjectReference::default()
    }
}

/// A failure is only logged: an Event repeats what can be read elsewhere.
pub(crate) async fn publish(client: &Client, regarding: &ObjectReference, event: &Event) -> bool {
    // A recorder folds Events of one reason into the first, whose note would then hide the other findings.
    let reporter =
        Reporter { controller: "ncclscope.dev/operator".into(), instance: Some("operator".into()) };
    let outcome = write("Event", Recorder::new(client.clone(), reporter).publish(event, regarding)).await;
    outcome.inspect_err(|it| tracing::warn!(regarding.namespace, "cannot write an Event: {it:#}")).is_ok()
}
