//! What an uninstall leaves, and how to remove it.

use futures_util::future::join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use ncclscope_model::words::count;

use super::access::{Read, list_metadata};
use super::observe::{ClusterView, grafana_dashboards};
use ncclscope_operator::names::{DEGRADED_LABEL, JOB_ID_LABEL, RECORD_LABEL};
use ncclscope_operator::pod::Pod;
use ncclscope_operator::probe::{NcclProbe, PROBE_LABEL};
use ncclscope_operator::profile::NcclProfile;

const MAX_NAMES: usize = 3;

/// The objects of one sort.
pub(super) struct Leftover {
    pub noun: &'static str,
    pub objects: Read<Vec<ObjectMeta>>,
    pub advice: String,
}

pub(super) async fn observe(client: &Client, namespace: Option<&str>) -> Vec<Leftover> {
    let (pods, config_maps) = (ApiResource::erase::<Pod>(&()), ApiResource::erase::<ConfigMap>(&()));
    let monitors = ApiResource::from_gvk(&GroupVersionKind::gvk("monitoring.coreos.com", "v1", "PodMonitor"));
    let googles = GroupVersionKind::gvk("monitoring.googleapis.com", "v1", "PodMonitoring");
    let sorts = [
        ("injected pod", pods.clone(), JOB_ID_LABEL),
        ("probe pod", pods, PROBE_LABEL),
        ("NcclProfile", ApiResource::erase::<NcclProfile>(&()), ""),
        ("NcclProbe", ApiResource::erase::<NcclProbe>(&()), ""),
        ("dashboard", config_maps.clone(), JOB_ID_LABEL),
        ("GrafanaDashboard", grafana_dashboards(), JOB_ID_LABEL),
        ("PodMonitor", monitors, JOB_ID_LABEL),
        ("PodMonitoring", ApiResource::from_gvk(&googles), JOB_ID_LABEL),
        ("job record", config_maps, RECORD_LABEL.0),
    ];
    let look = async |(noun, kind, label): (&'static str, ApiResource, &str)| {
        let place = namespace.map_or("-A".into(), |name| format!("-n {name}"));
        let which = if label.is_empty() { "--all".into() } else { format!("-l {label}") };
        let advice = match noun {
            "injected pod" => format!(
                "They run on unharmed, and new ones are not changed: kubectl get pods {place} {which}"
            ),
            _ => format!("kubectl delete {} {place} {which}", kind.plural),
        };
        Leftover { noun, objects: list_metadata(client, &kind, namespace, label).await, advice }
    };
    let mut leftovers = join_all(sorts.map(&look)).await;
    leftovers.push(marked_nodes(client).await);
    leftovers
}

/// An admin may have taken the label off and left the annotations.
async fn marked_nodes(client: &Client) -> Leftover {
    let is_marked = |node: &ObjectMeta| {
        node.labels.iter().chain(&node.annotations).flatten().any(|(key, _)| key.starts_with(DEGRADED_LABEL))
    };
    let nodes = list_metadata(client, &ApiResource::erase::<Node>(&()), None, "").await;
    Leftover {
        noun: "marked Node",
        objects: nodes.map(|nodes| nodes.into_iter().filter(is_marked).collect()),
        advice: format!(
            "kubectl label nodes --all {DEGRADED_LABEL}- && \
             kubectl annotate nodes --all {DEGRADED_LABEL}-by- {DEGRADED_LABEL}-reason-"
        ),
    }
}

/// `None` while ncclscope is installed.
pub(super) fn describe(seen: &ClusterView) -> Option<Vec<(String, String)>> {
    let mut remains: Vec<_> = seen.leftovers.iter().filter_map(Leftover::describe).collect();
    let crds = seen.resources.iter().filter(|resource| !resource.contains('/'));
    let crds: Vec<_> = crds.map(|resource| format!("{resource}.ncclscope.dev")).collect();
    if !crds.is_empty() {
        let what =
            format!("{}, with which every namespace's profiles and probes go", count(crds.len(), "CRD"));
        remains.push((what, format!("kubectl delete crd {}", crds.join(" "))));
    }
    seen.is_uninstalled().then_some(remains)
}

impl Leftover {
    fn describe(&self) -> Option<(String, String)> {
        let objects = match &self.objects {
            Ok(objects) => Some(objects).filter(|objects| !objects.is_empty())?,
            Err(unread) => return Some((format!("{}s were not looked for", self.noun), unread.to_string())),
        };
        let name = |it: &ObjectMeta| it.namespace.iter().chain(&it.name).join("/");
        let names = objects.iter().take(MAX_NAMES).map(name).join(", ");
        let more = if objects.len() > MAX_NAMES { ", ..." } else { "" };
        Some((format!("{}: {names}{more}", count(objects.len(), self.noun)), self.advice.clone()))
    }
}
