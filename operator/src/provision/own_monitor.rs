//! The operator's own PodMonitor, where the chart made none because the CRD came after it. Without one, a job's agents
//! would be scraped, and its findings and links not.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::keeper::{Keeper, Order, Orders};
use super::monitor::Monitor;
use crate::config::Config;
use crate::operator::Context;

const LABEL: &str = "ncclscope.dev/monitor-of";
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
struct OwnMonitor {
    labels: BTreeMap<String, String>,
    replicas: BTreeMap<String, String>,
    token_secret: String,
}

impl OwnMonitor {
    fn wanted(config: &Config) -> Option<Self> {
        let selector = config
            .replica_selector
            .as_ref()
            .filter(|_| !config.has_own_monitor && !config.no_pod_monitors)?;
        let pairs = selector
            .split(',')
            .map(|pair| pair.split_once('=').map(|(key, value)| (key.into(), value.into())));
        Some(Self {
            labels: config.monitor_labels.iter().cloned().collect(),
            replicas: pairs.collect::<Option<_>>()?,
            token_secret: config.token_secret().into(),
        })
    }
}

/// Its id is the release's name. It says what the chart's does.
impl Order for OwnMonitor {
    fn resource() -> ApiResource {
        Monitor::resource()
    }

    fn selector() -> String {
        LABEL.into()
    }

    /// Helm would refuse to make the chart's over one of the same name.
    fn name(&self, id: &str) -> String {
        format!("{id}-operator")
    }

    fn contents(&self, id: &str) -> Value {
        let endpoint = json!({
            "port": "http",
            "interval": "15s",
            "authorization": {"credentials": {"name": self.token_secret, "key": "token"}},
            "honorLabels": true,
            "relabelings": [{"targetLabel": "job", "replacement": "ncclscope-operator"}],
        });
        let mut labels = json!(self.labels);
        labels[LABEL] = json!(id);
        json!({
            "metadata": {"labels": labels},
            "spec": {"selector": {"matchLabels": self.replicas}, "podMetricsEndpoints": [endpoint]},
        })
    }
}

/// The leader's part. It never returns. The release's Secret owns the monitor, which so goes with the release.
pub(crate) async fn keep_own_monitor(context: &Context) {
    let (config, mut keeper) = (&context.config, None);
    loop {
        context.crds.monitors.staff(&mut keeper, || {
            let name = config.name.clone();
            let is_ours = move |owner: &OwnerReference| owner.kind == "Secret" && owner.name == name;
            Keeper::owned_by(&context.client, &config.namespace, is_ours)
        });
        let order = context.registration.secret().zip(OwnMonitor::wanted(config));
        let is_ordered = order.is_some();
        let is_kept = keeper.as_ref().is_some_and(|keeper| {
            keeper.order(Orders::from_iter(order.map(|order| (config.name.clone(), order))));
            is_ordered && !keeper.lacks(&config.name)
        });
        context.replicas.set_monitored(is_kept);
        tokio::time::sleep(PAUSE).await;
    }
}
