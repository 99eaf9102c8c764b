//! Whether the cluster has a kind of object, whose CRD can come and go while we run.

use std::time::Duration;

use kube::Client;
use kube::api::ApiResource;
use tokio::sync::watch;

use super::controller::{DesiredObject, ObjectController};
use super::dashboard::GrafanaDashboard;
use super::monitor::ScrapeMonitor;
use super::pod_monitoring::PodMonitoring;
use crate::task::{Task, call, is_not_found, spawn};

const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Those of prometheus-operator, Google's Managed Service for Prometheus and grafana-operator.
pub(crate) struct Crds {
    pub(super) monitors: Crd,
    pub(super) pod_monitorings: Crd,
    pub(super) dashboards: Crd,
}

pub(crate) struct Crd {
    installed: watch::Receiver<Option<bool>>,
    _task: Task,
}

impl Crds {
    pub(crate) fn start(client: &Client) -> Self {
        Self {
            monitors: Crd::start(client, ScrapeMonitor::resource()),
            pod_monitorings: Crd::start(client, PodMonitoring::resource()),
            dashboards: Crd::start(client, GrafanaDashboard::resource()),
        }
    }

    /// Waits for the first look.
    pub(crate) async fn settled(&self) {
        for crd in [&self.monitors, &self.pod_monitorings, &self.dashboards] {
            let _ = crd.installed.clone().wait_for(Option::is_some).await;
        }
    }
}

impl Crd {
    pub(crate) fn start(client: &Client, kind: ApiResource) -> Self {
        let (announce, installed) = watch::channel(None);
        let client = client.clone();
        let task = spawn(async move {
            loop {
                let installed = match call(client.list_api_group_resources(&kind.api_version)).await {
                    Ok(list) => list.resources.iter().any(|resource| resource.name == kind.plural),
                    Err(error) if is_not_found(&error) => false,
                    Err(error) => {
                        tracing::warn!("cannot tell whether {}s exist: {error:#}", kind.kind);
                        announce.borrow().unwrap_or(false)
                    }
                };
                announce.send_replace(Some(installed));
                tokio::time::sleep(LOOK_EVERY).await;
            }
        });
        Self { installed, _task: task }
    }

    /// Waits until the kind exists, or until it does not.
    pub(crate) async fn until(&self, is_installed: bool) {
        let _ = self.installed.clone().wait_for(|installed| *installed == Some(is_installed)).await;
    }

    /// Keeps `controller` running for as long as there is the CRD.
    pub(super) fn run_while_installed<O: DesiredObject>(
        &self,
        controller: &mut Option<ObjectController<O>>,
        start: impl FnOnce() -> ObjectController<O>,
    ) {
        *controller =
            (*self.installed.borrow() == Some(true)).then(|| controller.take().unwrap_or_else(start));
    }
}
