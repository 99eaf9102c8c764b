//! Gathers what injection must know of a pod's namespace.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::GetParams;
use kube::{Api, Client};
use tokio::time::timeout;

use crate::cache::Cache;
use crate::inject::{LimitRange, NamespaceFacts, Quota, QuotaCheck};
use crate::scope::Scope;
use crate::task::call;

/// Well within the time that the API server gives the webhook.
const DEADLINE: Duration = Duration::from_secs(1);
const MAX_CONFIG_MAPS: usize = 16;

pub(crate) struct NamespaceCache {
    client: Client,
    limit_ranges: Cache<LimitRange>,
    quotas: Cache<Quota>,
}

impl NamespaceCache {
    pub(crate) fn start(client: &Client, scope: &Scope) -> Self {
        let (limit_ranges, quotas) = (scope.cache(client, |_| {}), scope.cache(client, |_| {}));
        Self { client: client.clone(), limit_ranges, quotas }
    }

    pub(crate) async fn filled(&self) {
        self.limit_ranges.clone().filled().await;
        self.quotas.clone().filled().await;
    }

    /// Why no pod can be injected yet.
    pub(crate) fn problem(&self) -> Option<String> {
        (!self.limit_ranges.is_filled() || !self.quotas.is_filled())
            .then(|| "LimitRanges and ResourceQuotas have not been listed: see the operator's log".into())
    }

    /// ConfigMaps are fetched and not watched: they are many and large, and few pods name one. One that
    /// cannot be read is left out, and is then taken to hold anything.
    pub(super) async fn look(&self, namespace: &str, maps: &BTreeSet<String>) -> Result<NamespaceFacts> {
        self.problem().map_or(Ok(()), |problem| Err(anyhow::Error::msg(problem)))?;
        let api: Api<ConfigMap> = Api::namespaced(self.client.clone(), namespace);
        let fetch = async |name: &String| {
            let map = timeout(DEADLINE, call(api.get_with(name, &GetParams::any()))).await.ok()?.ok()?;
            Some((name.clone(), map.data.unwrap_or_default()))
        };
        let fetches: Vec<_> =
            maps.iter().filter(|name| is_a_name(name)).take(MAX_CONFIG_MAPS).map(&fetch).collect();
        Ok(NamespaceFacts {
            config_maps: join_all(fetches).await.into_iter().flatten().collect(),
            quota_check: QuotaCheck {
                limit_ranges: self.limit_ranges.in_namespace(namespace),
                quotas: self.quotas.in_namespace(namespace),
            },
        })
    }
}

/// The pod has not been validated yet, and this text goes into a URL.
fn is_a_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_objects_name_is_looked_up() {
        assert!(is_a_name("nccl-env.v2"));
        assert!(!["", "..", "a/b", "a?watch=1", "a%2f"].into_iter().any(is_a_name));
    }
}
