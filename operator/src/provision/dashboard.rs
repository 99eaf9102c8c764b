//! A job's dashboard, as the ConfigMap that Grafana's sidecar loads.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use ncclscope_dashboards::JobDashboard;
use serde_json::{Value, json};

use super::keeper::Order;
use super::{MANAGED_BY_LABEL, object_name};
use crate::names::{JOB_ID_LABEL, MANAGER};
use crate::profile::Run;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Dashboard {
    namespace: String,
    kind: String,
    name: String,
    folder: String,
}

pub(crate) fn dashboard_uid(job_id: &str) -> String {
    format!("ncclscope-{job_id}")
}

impl Dashboard {
    pub(super) fn new(namespace: &str, run: &Run, folder: &str) -> Self {
        Self {
            namespace: namespace.into(),
            kind: run.kind.clone(),
            name: run.name.clone(),
            folder: folder.into(),
        }
    }
}

impl Order for Dashboard {
    fn resource() -> ApiResource {
        ApiResource::erase::<ConfigMap>(&())
    }

    fn selector() -> String {
        JOB_ID_LABEL.into()
    }

    fn name(&self, id: &str) -> String {
        object_name(&self.name, id)
    }

    fn contents(&self, id: &str) -> Value {
        let Self { namespace, kind, name, folder } = self;
        let dashboard = JobDashboard { uid: &dashboard_uid(id), namespace, kind, name };
        // The sidecar writes every namespace's keys into one folder, so the key must be unique too.
        let key = format!("{}.json", object_name(name, id));
        json!({
            "metadata": {
                "labels": {"grafana_dashboard": "1", JOB_ID_LABEL: id, MANAGED_BY_LABEL: MANAGER},
                // The sidecar's default annotation, and the one that it is most often set to.
                "annotations": {"k8s-sidecar-target-directory": folder, "grafana_folder": folder},
            },
            "data": {key: dashboard.to_json().to_string()},
        })
    }
}
