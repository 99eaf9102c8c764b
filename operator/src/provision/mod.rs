//! Gives each job a dashboard, a way to be scraped and a stored record. The objects belong to the job's profile, so
//! Kubernetes removes them with it, and no finalizer is needed.

mod archive;
mod controller;
mod crd;
mod dashboard;
pub(crate) mod discovery;
mod monitor;
mod own_monitor;
mod pod_monitoring;
mod record_pacing;
mod replicas;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

pub(crate) use archive::{read_records, record_in, record_name, record_selector, run_id};
pub(crate) use crd::{Crd, Crds};
pub(crate) use dashboard::dashboard_uid;
pub(crate) use own_monitor::keep_own_monitor;
pub(crate) use replicas::Replicas;

use self::archive::RecordConfigMap;
use self::controller::{DesiredObjects, ObjectController};
use self::dashboard::{Dashboard, GrafanaDashboard};
use self::monitor::ScrapeMonitor;
use self::pod_monitoring::PodMonitoring;
use self::record_pacing::RecordPacer;
use crate::context::Context;
use crate::job_records::JobRecords;
use crate::keys::Keyring;
use crate::profile::{Policy, Profile, Run};
use crate::readback::DiscoveryMethod;

/// On dashboards and monitors, by which people select those. Records have a label of their own.
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";

/// What the API server refused, by job id.
#[derive(Debug, Default)]
pub(crate) struct Failures {
    pub dashboards: BTreeMap<String, String>,
    pub monitors: BTreeMap<String, String>,
    /// By run id.
    pub records: BTreeMap<String, String>,
}

/// One namespace's dashboards, monitors and records.
pub(crate) struct Provisioner {
    context: Context,
    crds: Arc<Crds>,
    keys: Keyring,
    namespace: String,
    dashboards: ObjectController<Dashboard>,
    record_pacer: RecordPacer,
    records: ObjectController<RecordConfigMap>,
    /// These three only while the cluster has their CRD.
    grafana_dashboards: Option<ObjectController<GrafanaDashboard>>,
    monitors: Option<ObjectController<ScrapeMonitor>>,
    pod_monitorings: Option<ObjectController<PodMonitoring>>,
}

impl Provisioner {
    pub(crate) fn new(context: Context, crds: Arc<Crds>, keys: Keyring, namespace: &str) -> Self {
        Self {
            dashboards: ObjectController::start(&context.client, namespace),
            records: ObjectController::start(&context.client, namespace),
            record_pacer: RecordPacer::default(),
            grafana_dashboards: None,
            monitors: None,
            pod_monitorings: None,
            namespace: namespace.into(),
            context,
            crds,
            keys,
        }
    }

    /// Asks for the objects that the job records' jobs need, and returns what has been refused so far.
    pub(crate) fn provide(&mut self, profiles: &[Arc<Profile>], job_records: &JobRecords) -> Failures {
        let (config, now) = (&self.context.config, self.context.clock.now());
        let (mut dashboards, mut records) = (DesiredObjects::new(), DesiredObjects::new());
        let (mut monitors, mut pod_monitorings) = (DesiredObjects::new(), DesiredObjects::new());
        let keys = self.keys.borrow().clone();
        let policies = profiles.iter().filter_map(|profile| Policy::of(profile));
        for Policy { profile, spec } in policies.sorted_by_key(|policy| policy.precedence()) {
            let owner: OwnerReference = profile.controller_owner_ref(&()).expect("a stored object has a UID");
            let owner = OwnerReference { block_owner_deletion: None, ..owner };
            for (run, record) in job_records.jobs_of(profile) {
                if let Some(map) = self.record_pacer.map_of(run, record, now) {
                    records.insert(run_id(run), (owner.clone(), map));
                }
                let id = run.job_id(&self.namespace);
                if spec.grafana.enabled {
                    let dashboard = Dashboard::new(config, &self.namespace, spec, run, record);
                    let order = dashboards.entry(id.clone()).or_insert((owner.clone(), dashboard.clone()));
                    // A job's runs share the dashboard, which opens on the latest.
                    if dashboard.is_later_than(&order.1) {
                        *order = (owner.clone(), dashboard);
                    }
                }
                if spec.prometheus.enabled && record.external_profiler.is_none() {
                    let mut labels: BTreeMap<_, _> = config.monitor_labels.iter().cloned().collect();
                    labels.extend(spec.prometheus.monitor_labels.clone());
                    let tokens = keys.iter().flat_map(|keys| keys.job_tokens(&self.namespace, &id)).collect();
                    let (name, interval) = (run.name.clone(), spec.prometheus.interval);
                    let monitor = ScrapeMonitor { name, interval, labels, tokens };
                    if config.pod_monitorings {
                        let order = PodMonitoring { monitor: monitor.clone(), job_kind: run.kind.clone() };
                        pod_monitorings.entry(id.clone()).or_insert((owner.clone(), order));
                    }
                    if !config.no_pod_monitors {
                        monitors.entry(id).or_insert((owner.clone(), monitor));
                    }
                }
            }
        }

        self.record_pacer.retain(|run| job_records.has(run));
        let (client, crds) = (&self.context.client, &self.crds);
        crds.monitors
            .run_while_installed(&mut self.monitors, || ObjectController::start(client, &self.namespace));
        let start = || ObjectController::start(client, &self.namespace);
        crds.dashboards.run_while_installed(&mut self.grafana_dashboards, start);
        let start = || ObjectController::start(client, &self.namespace);
        crds.pod_monitorings.run_while_installed(&mut self.pod_monitorings, start);
        let refused = self.monitors.as_ref().map(|controller| controller.order(monitors));
        let refused_too = self.pod_monitorings.as_ref().map(|controller| controller.order(pod_monitorings));
        Failures {
            dashboards: self.order_dashboards(dashboards),
            records: self.records.order(records),
            monitors: refused.into_iter().chain(refused_too).flatten().collect(),
        }
    }

    /// In one form only: a Grafana that was given both would have the same UID twice.
    fn order_dashboards(&self, mut config_maps: DesiredObjects<Dashboard>) -> BTreeMap<String, String> {
        let mut refusals = BTreeMap::new();
        if let Some(controller) = &self.grafana_dashboards {
            let resources = self.context.config.grafana_instances.iter().flat_map(|instances| {
                std::mem::take(&mut config_maps).into_iter().map(|(id, (owner, dashboard))| {
                    (id, (owner, GrafanaDashboard { dashboard, instances: instances.clone() }))
                })
            });
            refusals = controller.order(resources.collect());
        }
        refusals.extend(self.dashboards.order(config_maps));
        refusals
    }

    pub(crate) fn route(&self, run: &Run, policy: Policy<'_>) -> DiscoveryMethod {
        let is_labelled = !self.context.config.monitor_labels.is_empty()
            || !policy.spec.prometheus.monitor_labels.is_empty();
        if self.context.config.pod_monitorings && self.pod_monitorings.is_some() {
            DiscoveryMethod::PodMonitoring
        } else if self.has_monitor(&run.job_id(&self.namespace)) {
            DiscoveryMethod::PodMonitor { is_labelled }
        } else {
            DiscoveryMethod::Discovery
        }
    }

    /// One whose change was refused still has its agents scraped.
    fn has_monitor(&self, id: &str) -> bool {
        !self.context.config.no_pod_monitors
            && self.monitors.as_ref().is_some_and(|controller| !controller.lacks(id))
    }
}

/// A valid name for a job's object. The id keeps it unique; the rest is for people.
fn object_name(job_name: &str, id: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    format!("ncclscope-{}-{id}", job_name.chars().take(36).map(plain).collect::<String>())
}
