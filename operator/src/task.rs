//! Background work that ends with its owner, and the deadline that every call to the API server has.

use std::time::Duration;

use anyhow::anyhow;
use kube::api::PostParams;
use tokio::task::JoinHandle;

use crate::names::MANAGER;

const API_DEADLINE: Duration = Duration::from_secs(15);

/// A task that is cancelled when this is dropped.
#[derive(Debug)]
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Makes a call to the API server. A refusal is worded as the server worded it.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match tokio::time::timeout(API_DEADLINE, request).await {
        Ok(Err(kube::Error::Api(status))) => {
            Err(Refusal { code: status.code, message: status.message }.into())
        }
        Ok(answer) => Ok(answer?),
        Err(_) => Err(anyhow!("the API server did not answer in {API_DEADLINE:?}")),
    }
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
