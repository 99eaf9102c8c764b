//! A job's PodMonitor, for clusters that run prometheus-operator.

use std::collections::BTreeMap;

use kube::api::{ApiResource, GroupVersionKind};
use ncclscope_server::token;
use serde_json::{Value, json};

use super::controller::DesiredObject;
use super::{MANAGED_BY_LABEL, object_name};
use crate::names::*;
use crate::profile::Period;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ScrapeMonitor {
    pub name: String,
    pub interval: Period,
    pub labels: BTreeMap<String, String>,
    /// The job's, by each of the agents' keys.
    pub tokens: Vec<String>,
}

impl ScrapeMonitor {
    pub(super) fn labels(&self, id: &str) -> BTreeMap<String, String> {
        let ours = [(JOB_ID_LABEL.into(), id.into()), (MANAGED_BY_LABEL.into(), MANAGER.into())];
        self.labels.clone().into_iter().chain(ours).collect()
    }
}

impl DesiredObject for ScrapeMonitor {
    fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("monitoring.coreos.com", "v1", "PodMonitor"))
    }

    fn name(&self, id: &str) -> String {
        object_name(&self.name, id)
    }

    fn contents(&self, id: &str) -> Value {
        json!({
            "metadata": {"labels": self.labels(id)},
            "spec": {
                "selector": {"matchLabels": {JOB_ID_LABEL: id}},
                "podMetricsEndpoints": [{
                    "interval": self.interval,
                    "params": {token::PARAMETER: self.tokens},
                    "relabelings": relabelings(),
                }],
            },
        })
    }
}

/// The agent is found by its container's name, since on the host's network it declares no port. The
/// job's name is copied from the pod: written here, a `$` in it would be expanded.
fn relabelings() -> Value {
    let annotation =
        |key: &str| format!("__meta_kubernetes_pod_annotation_{}", key.replace(['.', '/', '-'], "_"));
    let address = |ip: &str, replacement: &str| {
        json!({
            "sourceLabels": ["__meta_kubernetes_pod_ip", annotation(AGENT_PORT_ANNOTATION)],
            "regex": format!("({ip});([0-9]+)"),
            "replacement": replacement,
            "targetLabel": "__address__",
        })
    };
    // Before Prometheus 3, the default pattern does not match a line break.
    let copy =
        |key, label| json!({"sourceLabels": [annotation(key)], "regex": "((?s).*)", "targetLabel": label});
    json!([
        {"action": "keep", "sourceLabels": ["__meta_kubernetes_pod_container_name"], "regex": AGENT_CONTAINER},
        address("[0-9.]+", "$1:$2"),
        address(".*:.*", "[$1]:$2"),
        {"targetLabel": "job", "replacement": AGENT_CONTAINER},
        copy(JOB_KIND_ANNOTATION, "job_kind"),
        copy(JOB_NAME_ANNOTATION, "job_name"),
        {"targetLabel": "node", "sourceLabels": ["__meta_kubernetes_pod_node_name"]},
    ])
}
