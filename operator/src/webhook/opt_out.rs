//! Whether a namespace has opted out by its label. The API server then does not call the webhook at all, so this is
//! only for the status, which would otherwise take the silence for a fault.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use tokio::time::timeout;

use crate::cache::Cache;
use crate::names::{INJECT_LABEL, namespace_opts_out};

const FIRST_LIST_WITHIN: Duration = Duration::from_secs(4);

/// It watches the one namespace, since a release may have no right to others.
pub(crate) struct OptOut(Cache<PartialObjectMeta<Namespace>>);

impl OptOut {
    pub(crate) fn start(client: &Client, namespace: &str) -> Self {
        Self(Cache::of_one(&Api::all(client.clone()), namespace))
    }

    pub(crate) async fn settled(&mut self) {
        let _ = timeout(FIRST_LIST_WITHIN, self.0.filled()).await;
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.all().iter().any(|it| it.labels().get(INJECT_LABEL).is_some_and(|it| namespace_opts_out(it)))
    }
}
