//! The namespaces that a release looks after. Several releases can split a fleet between them.

use std::collections::BTreeSet;

use itertools::Itertools;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};

use crate::cache::{Cache, Cacheable};

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Scope {
    /// Look after only these namespaces, with no rights in others [default: all]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE")]
    watched: Vec<String>,
    /// A namespace that another release looks after
    #[arg(long = "ignore-namespace", value_name = "NAMESPACE", conflicts_with = "watched")]
    ignored: Vec<String>,
}

impl Scope {
    pub(crate) fn covers(&self, namespace: &String) -> bool {
        (self.watched.is_empty() || self.watched.contains(namespace)) && !self.ignored.contains(namespace)
    }

    /// All objects of a kind in those namespaces, as `adjust` leaves them.
    pub(crate) fn cache<K>(
        &self,
        client: &Client,
        adjust: impl Fn(&mut K) + Send + Sync + 'static,
    ) -> Cache<K>
    where
        K: Cacheable + Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        self.filtered_cache(client, move |object| {
            adjust(object);
            true
        })
    }

    /// Those that `filter` says true of, as it leaves them.
    pub(crate) fn filtered_cache<K>(
        &self,
        client: &Client,
        filter: impl Fn(&mut K) -> bool + Send + Sync + 'static,
    ) -> Cache<K>
    where
        K: Cacheable + Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let watched: BTreeSet<_> = self.watched.iter().collect();
        let sources = match watched.is_empty() {
            true => vec![Api::all(client.clone())],
            false => watched.iter().map(|namespace| Api::namespaced(client.clone(), namespace)).collect(),
        };
        let others = self.ignored.iter().map(|name| format!("metadata.namespace!={name}")).join(",");
        let field_selector = Some(others).filter(|it| !it.is_empty());
        Cache::filtering(sources, watcher::Config { field_selector, ..Default::default() }, filter)
    }
}
