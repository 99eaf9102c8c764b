//! Reads the cluster with the user's rights, and keeps a refusal as a value.

use std::fmt::Debug;

use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, PartialObjectMeta};
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use ncclscope_operator::task::{call, is_forbidden, is_not_found};

const PAGE: u32 = 500;

pub(super) type Read<T> = Result<T, Unread>;

/// Each has what was tried, such as `list Nodes`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Unread {
    #[error("you may not {0}")]
    Forbidden(String),
    #[error("cannot {0}: {1}")]
    Failed(String, String),
}

/// `None` if there is no such thing.
pub(super) async fn read<T>(action: &str, request: impl Future<Output = kube::Result<T>>) -> Read<Option<T>> {
    match call(request).await {
        Ok(answer) => Ok(Some(answer)),
        Err(error) if is_not_found(&error) => Ok(None),
        Err(error) if is_forbidden(&error) => Err(Unread::Forbidden(action.into())),
        Err(error) => Err(Unread::Failed(action.into(), error.root_cause().to_string())),
    }
}

/// A kind that the cluster does not know has no objects.
pub(super) async fn list<K>(what: &str, api: Api<K>, labels: &str) -> Read<Vec<K>>
where
    K: Clone + Debug + DeserializeOwned + kube::Resource,
{
    let (action, mut objects) = (format!("list {what}"), Vec::new());
    let mut request = ListParams::default().labels(labels).limit(PAGE);
    while let Some(page) = read(&action, api.list(&request)).await? {
        objects.extend(page.items);
        request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if request.continue_token.is_none() {
            break;
        }
    }
    Ok(objects)
}

pub(super) async fn list_metadata(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
    labels: &str,
) -> Read<Vec<ObjectMeta>> {
    let api: Api<PartialObjectMeta<DynamicObject>> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    };
    let what = format!("{}s in {}", kind.kind, place(namespace));
    Ok(list(&what, api, labels).await?.into_iter().map(|object| object.metadata).collect())
}

pub(super) fn place(namespace: Option<&str>) -> String {
    namespace.map_or("the cluster".into(), |name| format!("the namespace {name}"))
}
