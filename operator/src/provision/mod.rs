//! Gives each job a dashboard, a way to be scraped and a stored record. The objects belong to the job's profile, so
//! Kubernetes removes them with it, and no finalizer is needed.

mod archive;
mod crd;
mod dashboard;
pub(crate) mod discovery;
mod keeper;
mod monitor;
mod own_monitor;
mod replicas;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

pub(crate) use archive::{LABEL as RECORD_LABEL, read_records, record_name, run_id};
pub(crate) use crd::Crds;
pub(crate) use dashboard::dashboard_uid;
pub(crate) use own_monitor::keep_own_monitor;
pub(crate) use replicas::Replicas;

use self::archive::{Archive, Dossier};
use self::dashboard::{Dashboard, GrafanaDashboard};
use self::discovery::Target;
use self::keeper::{Keeper, Orders};
use self::monitor::Monitor;
use crate::ledger::Ledger;
use crate::operator::Context;
use crate::profile::{Policy, Profile, Run};
use crate::reach::Reach;
use crate::readback::Route;
use crate::survey::Survey;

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
    context: Arc<Context>,
    namespace: String,
    dashboards: Keeper<Dashboard>,
    archive: Archive,
    records: Keeper<Dossier>,
    /// These two only while the cluster has their CRD.
    grafana_dashboards: Option<Keeper<GrafanaDashboard>>,
    monitors: Option<Keeper<Monitor>>,
}

impl Provisioner {
    pub(crate) fn new(context: Arc<Context>, namespace: &str) -> Self {
        let (dashboards, records) =
            (Keeper::start(&context.client, namespace), Keeper::start(&context.client, namespace));
        Self {
            context,
            namespace: namespace.into(),
            dashboards,
            archive: Archive::default(),
            records,
            grafana_dashboards: None,
            monitors: None,
        }
    }

    /// Asks for the objects that the ledger's jobs need, and returns what has been refused so far.
    pub(crate) fn provide(&mut self, profiles: &[Arc<Profile>], ledger: &Ledger) -> Failures {
        let (config, now) = (&self.context.config, self.context.clock.now());
        let (mut dashboards, mut monitors, mut records) = (Orders::new(), Orders::new(), Orders::new());
        let keys = self.context.registration.keys();
        let mut policies: Vec<_> = profiles.iter().filter_map(|profile| Policy::of(profile)).collect();
        policies.sort_by_key(|policy| policy.precedence());
        for Policy { profile, spec } in policies {
            let owner: OwnerReference = profile.controller_owner_ref(&()).expect("a stored object has a UID");
            let owner = OwnerReference { block_owner_deletion: None, ..owner };
            for (run, record) in ledger.jobs_of(profile) {
                if let Some(dossier) = self.archive.dossier(run, record, now) {
                    records.insert(run_id(run), (owner.clone(), dossier));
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
                if spec.prometheus.enabled && !config.no_pod_monitors && record.guest.is_none() {
                    let mut labels: BTreeMap<_, _> = config.monitor_labels.iter().cloned().collect();
                    labels.extend(spec.prometheus.monitor_labels.clone());
                    let tokens = keys.iter().flat_map(|keys| keys.job_tokens(&self.namespace, &id)).collect();
                    let monitor = Monitor {
                        name: run.name.clone(),
                        interval: spec.prometheus.interval,
                        labels,
                        tokens,
                    };
                    monitors.entry(id).or_insert((owner.clone(), monitor));
                }
            }
        }

        self.archive.retain(|run| ledger.has(run));
        let Context { client, crds, .. } = &*self.context;
        crds.monitors.staff(&mut self.monitors, || Keeper::start(client, &self.namespace));
        crds.dashboards.staff(&mut self.grafana_dashboards, || Keeper::start(client, &self.namespace));
        Failures {
            dashboards: self.order_dashboards(dashboards),
            records: self.records.order(records),
            monitors: self.monitors.as_ref().map(|keeper| keeper.order(monitors)).unwrap_or_default(),
        }
    }

    /// In one form only: a Grafana that was given both would have the same UID twice.
    fn order_dashboards(&self, mut config_maps: Orders<Dashboard>) -> BTreeMap<String, String> {
        let mut refusals = BTreeMap::new();
        if let Some(keeper) = &self.grafana_dashboards {
            let resources = self.context.config.grafana_instances.iter().flat_map(|instances| {
                std::mem::take(&mut config_maps).into_iter().map(|(id, (owner, dashboard))| {
                    (id, (owner, GrafanaDashboard { dashboard, instances: instances.clone() }))
                })
            });
            refusals = keeper.order(resources.collect());
        }
        refusals.extend(self.dashboards.order(config_maps));
        refusals
    }

    pub(crate) fn targets(&self, survey: &Survey<'_>) -> Vec<Target> {
        discovery::targets(&self.namespace, survey, &Reach::of(&self.context.config), |id| {
            self.has_monitor(id)
        })
    }

    pub(crate) fn route(&self, run: &Run, policy: Policy<'_>) -> Route {
        let is_labelled = !self.context.config.monitor_labels.is_empty()
            || !policy.spec.prometheus.monitor_labels.is_empty();
        if self.has_monitor(&run.job_id(&self.namespace)) {
            Route::PodMonitor { is_labelled }
        } else {
            Route::Discovery
        }
    }

    /// One whose change was refused still has its agents scraped.
    fn has_monitor(&self, id: &str) -> bool {
        !self.context.config.no_pod_monitors && self.monitors.as_ref().is_some_and(|keeper| !keeper.lacks(id))
    }
}

/// A valid name for a job's object. The id keeps it unique; the rest is for people.
fn object_name(job_name: &str, id: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    format!("ncclscope-{}-{id}", job_name.chars().take(36).map(plain).collect::<String>())
}
