//! A job's PodMonitoring, for Google's Managed Service for Prometheus, which reads neither PodMonitors nor HTTP
//! service discovery. It cannot relabel a target, and so misses an agent that declares no port.

use kube::api::{ApiResource, GroupVersionKind};
use ncclscope_server::token;
use serde_json::{Value, json};

use super::controller::DesiredObject;
use super::monitor::ScrapeMonitor;
use crate::names::{JOB_ID_LABEL, PORT_NAME};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodMonitoring {
    pub monitor: ScrapeMonitor,
    pub job_kind: String,
}

impl DesiredObject for PodMonitoring {
    fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("monitoring.googleapis.com", "v1", "PodMonitoring"))
    }

    fn name(&self, id: &str) -> String {
        self.monitor.name(id)
    }

    fn contents(&self, id: &str) -> Value {
        let Self { monitor, job_kind } = self;
        // Prometheus reads `$$` as `$`. The empty group after it keeps Google's reloader from expanding `$(NAME)`.
        let set = |label, text: &str| json!({"action": "replace", "targetLabel": label, "replacement": text.replace('$', "$$${9}")});
        json!({
            "metadata": {"labels": monitor.labels(id)},
            "spec": {
                "selector": {"matchLabels": {JOB_ID_LABEL: id}},
                "targetLabels": {"metadata": ["pod", "node"]},
                "endpoints": [{
                    "port": PORT_NAME,
                    "interval": monitor.interval,
                    "params": {token::PARAMETER: monitor.tokens},
                    "metricRelabeling": [set("job_kind", job_kind), set("job_name", &monitor.name)],
                }],
            },
        })
    }
}
