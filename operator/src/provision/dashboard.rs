//! A job's dashboard, as the ConfigMap that Grafana's sidecar loads, or as grafana-operator's GrafanaDashboard.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, GroupVersionKind};
use ncclscope_dashboards::{DashboardOptions, JobDashboard};
use serde_json::{Value, json};

use super::controller::DesiredObject;
use super::{MANAGED_BY_LABEL, object_name};
use crate::config::Config;
use crate::job_records::Record;
use crate::names::{JOB_ID_LABEL, MANAGER, digest};
use crate::profile::{Run, Selector, Spec};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Dashboard {
    namespace: String,
    kind: String,
    name: String,
    folder: String,
    labels: BTreeMap<String, String>,
    options: DashboardOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct GrafanaDashboard {
    pub dashboard: Dashboard,
    pub instances: Selector,
}

pub(crate) fn dashboard_uid(job_id: &str) -> String {
    format!("ncclscope-{job_id}")
}

impl Dashboard {
    pub(super) fn new(config: &Config, namespace: &str, spec: &Spec, run: &Run, record: &Record) -> Self {
        Self {
            namespace: namespace.into(),
            kind: run.kind.clone(),
            name: run.name.clone(),
            folder: spec.grafana.folder.clone(),
            labels: config.dashboard_labels.iter().cloned().collect(),
            options: DashboardOptions {
                cluster: config.cluster_name.clone(),
                operator_namespace: config.namespace.clone(),
                datasource: config.grafana_datasource.clone(),
                interval: spec.prometheus.interval.duration(),
                finished_at: record.finished_at,
                external_profiler: record.external_profiler.clone(),
            },
        }
    }

    pub(super) fn is_later_than(&self, other: &Self) -> bool {
        self.options.finished_at.unwrap_or(Timestamp::MAX)
            > other.options.finished_at.unwrap_or(Timestamp::MAX)
    }

    fn text(&self, id: &str) -> String {
        let Self { namespace, kind, name, options, .. } = self;
        JobDashboard { uid: &dashboard_uid(id), namespace, kind, name }.under(options).to_string()
    }

    fn labels(&self, id: &str) -> BTreeMap<String, String> {
        let ours = [(JOB_ID_LABEL.into(), id.into()), (MANAGED_BY_LABEL.into(), MANAGER.into())];
        self.labels.clone().into_iter().chain(ours).collect()
    }
}

impl DesiredObject for Dashboard {
    fn resource() -> ApiResource {
        ApiResource::erase::<ConfigMap>(&())
    }

    fn name(&self, id: &str) -> String {
        object_name(&self.name, id)
    }

    fn contents(&self, id: &str) -> Value {
        // The sidecar writes every namespace's keys into one folder, so the key must be unique too.
        let key = format!("{}.json", self.name(id));
        let mut labels = self.labels(id);
        labels.entry("grafana_dashboard".into()).or_insert("1".into());
        json!({
            "metadata": {
                "labels": labels,
                // The sidecar's default annotation, and the one that it is most often set to.
                "annotations": {"k8s-sidecar-target-directory": self.folder, "grafana_folder": self.folder},
            },
            "data": {key: self.text(id)},
        })
    }
}

impl DesiredObject for GrafanaDashboard {
    fn resource() -> ApiResource {
        let kind = GroupVersionKind::gvk("grafana.integreatly.org", "v1beta1", "GrafanaDashboard");
        ApiResource::from_gvk(&kind)
    }

    /// An object's instanceSelector cannot be changed, so another selector makes another object.
    fn name(&self, id: &str) -> String {
        format!("{}-{}", self.dashboard.name(id), &digest(&[&json!(self.instances).to_string()])[..6])
    }

    fn contents(&self, id: &str) -> Value {
        let Self { dashboard, instances } = self;
        json!({
            "metadata": {"labels": dashboard.labels(id)},
            "spec": {
                "instanceSelector": instances,
                "allowCrossNamespaceImport": true,
                "folder": dashboard.folder,
                "json": dashboard.text(id),
            },
        })
    }
}
