//! Background work that ends with its owner, and the deadline that every call to the API server has.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::names::MANAGER;
use crate::telemetry::OWN;

const API_DEADLINE: Duration = Duration::from_secs(15);

/// A task that is cancelled when this is dropped.
pub(crate) type Task = AbortOnDropHandle<()>;

pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
    Task::new(tokio::spawn(work))
}

/// Makes a call to the API server. A refusal is worded as the server worded it.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(API_DEADLINE, request).await {
        Ok(Err(kube::Error::Api(status))) => {
            Err(Refusal { code: status.code, message: status.message }.into())
        }
        Ok(answer) => Ok(answer?),
        Err(_) => Err(anyhow!("the API server did not answer in {API_DEADLINE:?}")),
    }
}

/// A call that changes an object of this kind, which the operator's metrics count.
pub(crate) async fn write<T>(kind: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let outcome = call(request).await;
    let failure = |error| if is_conflict(error) { "conflict" } else { "failed" };
    OWN.count_write(kind, outcome.as_ref().map_or_else(failure, |_| "written"));
    outcome
}

/// An object that is gone already is no failure.
pub(crate) async fn delete(
    kind: &str,
    api: &Api<impl Clone + Debug + DeserializeOwned>,
    name: &str,
) -> Result<()> {
    let outcome = write(kind, api.delete(name, &DeleteParams::default())).await;
    outcome.map(drop).or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
}

/// Adds the `apiVersion` and `kind`.
pub(crate) fn typed<K: Resource<DynamicType = ()>>(mut object: Value) -> Value {
    (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
    object
}

pub(crate) fn signed() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    code: u16,
    message: String,
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 404)
}

pub(crate) fn is_invalid(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 422)
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 403)
}

/// Whether the object has changed since we read it. Its watch will soon bring the change.
pub(crate) fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 409)
}
