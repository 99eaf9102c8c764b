//! The targets that Prometheus's HTTP service discovery is given.

use std::net::SocketAddr;

use ncclscope_server::token;
use serde_json::{Value, json};

use super::Provisioner;
use crate::allowed_networks::AllowedNetworks;
use crate::job_index::JobIndex;
use crate::names::{AGENT_CONTAINER, JOB_ID_LABEL};
use crate::profile::Period;

/// Prometheus drops a target whose timeout is longer than its interval.
const MAX_TIMEOUT: Period = Period::seconds(10);

/// An agent to scrape.
#[derive(Debug)]
pub(crate) struct ScrapeTarget {
    address: SocketAddr,
    pod: String,
    node: String,
    job_kind: String,
    job_name: String,
    pub interval: Period,
    pub is_monitored: bool,
    /// The pod's own: Prometheus may go on calling an address after another tenant's pod has got it.
    token: Option<String>,
}

impl Provisioner {
    pub(crate) fn targets(&self, job_index: &JobIndex<'_>) -> Vec<ScrapeTarget> {
        let (allowed_networks, mut targets) = (AllowedNetworks::of(&self.context.config), Vec::new());
        for (run, job) in job_index.jobs.iter().filter(|(_, job)| job.policy.spec.prometheus.enabled) {
            let id = run.job_id(&self.namespace);
            targets.extend(job.pods().filter_map(|pod| {
                Some(ScrapeTarget {
                    address: allowed_networks.agent_of(pod)?,
                    pod: pod.name().into(),
                    node: pod.spec.node_name.clone()?,
                    job_kind: run.kind.clone(),
                    job_name: run.name.clone(),
                    interval: job.policy.spec.prometheus.interval,
                    // A pod that was given to another job after it was injected still has its first job's id.
                    is_monitored: self.has_monitor(&id) && pod.label(JOB_ID_LABEL) == Some(&id),
                    token: pod.metrics_token().map(|job_token| token::of_pod(job_token, pod.uid())),
                })
            }));
        }
        targets
    }
}

impl ScrapeTarget {
    pub(crate) fn group(&self, namespace: &str) -> Value {
        let mut labels = json!({
            "job": AGENT_CONTAINER,
            "namespace": namespace,
            "job_kind": self.job_kind,
            "job_name": self.job_name,
            "pod": self.pod,
            "node": self.node,
        });
        if let Some(token) = &self.token {
            // Prometheus makes it a query parameter, and puts no label that starts with `__` on a series.
            labels[format!("__param_{}", token::PARAMETER)] = json!(token);
        }
        group(self.address, self.interval, labels)
    }
}

pub(crate) fn group(address: SocketAddr, interval: Period, mut labels: Value) -> Value {
    labels["__scrape_interval__"] = json!(interval);
    labels["__scrape_timeout__"] = json!(interval.min(MAX_TIMEOUT));
    json!({"targets": [address], "labels": labels})
}
