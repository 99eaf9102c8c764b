//! The operator's own PodMonitor, where the chart made none because the CRD came after it. Without one, a job's agents
//! would be scraped, and its findings and links not.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::controller::{DesiredObject, DesiredObjects, ObjectController};
use super::monitor::ScrapeMonitor;
use super::{Crds, Replicas};
use crate::config::Config;
use crate::context::Context;

const LABEL: &str = "ncclscope.dev/monitor-of";
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
struct OwnMonitor(Value);

impl OwnMonitor {
    /// It says what the chart's does.
    fn wanted(config: &Config) -> Option<Self> {
        let is_wanted = !config.has_own_monitor && !config.no_pod_monitors;
        let pairs = config.replica_selector.as_ref().filter(|_| is_wanted)?.split(',');
        let replicas: Value = pairs.map(|pair| pair.split_once('=')).collect::<Option<_>>()?;
        let labels: Value =
            config.monitor_labels.iter().cloned().chain([(LABEL.into(), config.name.clone())]).collect();
        let endpoint = json!({
            "port": "http",
            "interval": "15s",
            "authorization": {"credentials": {"name": config.token_secret(), "key": "token"}},
            "honorLabels": true,
            "relabelings": [{"targetLabel": "job", "replacement": "ncclscope-operator"}],
        });
        let spec = json!({"selector": {"matchLabels": replicas}, "podMetricsEndpoints": [endpoint]});
        Some(Self(json!({"metadata": {"labels": labels}, "spec": spec})))
    }
}

/// Its id is the release's name.
impl DesiredObject for OwnMonitor {
    fn resource() -> ApiResource {
        ScrapeMonitor::resource()
    }

    fn selector() -> String {
        LABEL.into()
    }

    /// Helm would refuse to make the chart's over one of the same name.
    fn name(&self, id: &str) -> String {
        format!("{id}-operator")
    }

    fn contents(&self, _: &str) -> Value {
        self.0.clone()
    }
}

/// The leader's part. It never returns. The release's Secret owns the monitor, which so goes with the release.
pub(crate) async fn keep_own_monitor(
    context: &Context,
    crds: &Crds,
    replicas: &Replicas,
    secret: impl Fn() -> Option<OwnerReference>,
) {
    let (config, mut controller) = (&context.config, None);
    loop {
        crds.monitors.run_while_installed(&mut controller, || {
            let name = config.name.clone();
            let is_ours = move |owner: &OwnerReference| owner.kind == "Secret" && owner.name == name;
            ObjectController::owned_by(&context.client, &config.namespace, is_ours)
        });
        let order = secret().zip(OwnMonitor::wanted(config));
        let is_ordered = order.is_some();
        let is_kept = controller.as_ref().is_some_and(|controller| {
            controller.order(DesiredObjects::from_iter(order.map(|order| (config.name.clone(), order))));
            is_ordered && !controller.lacks(&config.name)
        });
        replicas.set_monitored(is_kept);
        tokio::time::sleep(PAUSE).await;
    }
}
