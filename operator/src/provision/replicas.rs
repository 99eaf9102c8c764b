//! The operator's own pods, so that Prometheus is told of the same ones whichever leads.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kube::runtime::watcher;
use kube::{Api, Client};

use crate::cache::Cache;
use crate::config::Config;
use crate::pod::Pod;

pub(crate) struct Replicas {
    own: SocketAddr,
    pods: Option<Cache<Pod>>,
    /// By a PodMonitor that the leader keeps.
    is_monitored: AtomicBool,
}

impl Replicas {
    pub(crate) fn start(client: &Client, config: &Config) -> Self {
        let pods = config.replica_selector.as_ref().map(|selector| {
            let runs = |pod: &mut Pod| pod.is_running() && pod.metadata.deletion_timestamp.is_none();
            let pods = Api::namespaced(client.clone(), &config.namespace);
            Cache::filtering(vec![pods], watcher::Config::default().labels(selector), runs)
        });
        Self { own: config.http_address(), pods, is_monitored: false.into() }
    }

    pub(super) fn set_monitored(&self, is_monitored: bool) {
        self.is_monitored.store(is_monitored, Relaxed);
    }

    pub(crate) fn is_monitored(&self) -> bool {
        self.is_monitored.load(Relaxed)
    }

    pub(crate) fn addresses(&self) -> BTreeSet<SocketAddr> {
        let ips = self.pods.iter().flat_map(Cache::all).filter_map(|pod| pod.ip());
        ips.map(|ip| SocketAddr::new(ip, self.own.port())).chain([self.own]).collect()
    }
}
