//! All that is read of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Api, Client, Resource, ResourceExt};

use super::access::{Read, Unread, list, list_metadata, place, read};
use super::leftovers::{self, Leftover};
use super::pod_under_check::PodUnderCheck;
use super::trial::DryRun;
use super::{Subject, outputs, profiles};
use ncclscope_operator::names::JOB_ID_LABEL;
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::Profile;
use ncclscope_operator::task::call;

/// On all that the chart makes.
const CHARTS_LABEL: &str = "app.kubernetes.io/name=ncclscope";
const NAMESPACES_AT_ONCE: usize = 8;

pub(super) struct ClusterView {
    pub now: Timestamp,
    /// Such as `v1.34.3-eks-1`.
    pub version: String,
    /// Our resources that the cluster serves, such as `ncclprofiles`.
    pub resources: Vec<String>,
    /// `None` for all.
    pub namespace: Option<String>,
    pub webhooks: Read<Vec<MutatingWebhookConfiguration>>,
    pub releases: Read<Vec<Release>>,
    pub profiles: Read<Vec<Arc<Profile>>>,
    pub under_check: Option<PodUnderCheck>,
    pub trial: Option<DryRun>,
    /// For each namespace in which a job runs, the ids of the jobs that have a dashboard.
    pub dashboards: BTreeMap<String, Read<BTreeSet<String>>>,
    /// Looked for only after an uninstall.
    pub leftovers: Vec<Leftover>,
}

/// An operator's Deployment, and the objects that have its name.
pub(super) struct Release {
    pub deployment: Deployment,
    pub pods: Read<Vec<Pod>>,
    pub lease: Read<Option<Lease>>,
    pub service: Read<Option<Service>>,
}

impl ClusterView {
    pub(super) fn subject(&self) -> String {
        let place = place(self.namespace.as_deref());
        self.under_check.as_ref().map_or(place.clone(), |it| format!("the pod {} in {place}", it.pod.name()))
    }

    pub(super) fn has_crd(&self) -> bool {
        self.resources.iter().any(|resource| *resource == Profile::plural(&()))
    }

    /// Without the CRD nothing can work, so then it takes no right to tell.
    pub(super) fn is_uninstalled(&self) -> bool {
        let lacks = |is_empty: Option<bool>| is_empty.unwrap_or(!self.has_crd());
        lacks(self.webhooks.as_ref().ok().map(Vec::is_empty))
            && lacks(self.releases.as_ref().ok().map(Vec::is_empty))
    }

    /// None if they could not be read.
    pub(super) fn all_profiles(&self) -> &[Arc<Profile>] {
        self.profiles.as_deref().unwrap_or_default()
    }
}

pub(super) async fn observe(client: &Client, subject: &Subject) -> Result<ClusterView> {
    let version = call(client.apiserver_version()).await?.git_version;
    let served =
        read("ask what it serves", client.list_api_group_resources(&Profile::api_version(&()))).await?;
    let (namespace, under_check) = match subject {
        Subject::Cluster => (None, None),
        Subject::Namespace(namespace) => (Some(namespace.clone()), None),
        Subject::Pod { namespace, name } => {
            let under_check = PodUnderCheck::observe(client, namespace, name).await?;
            let missing = || format!("the namespace {namespace} has no pod {name}: choose another with -n");
            (Some(namespace.clone()), Some(under_check.with_context(missing)?))
        }
    };
    let (webhooks, releases, (namespace, profiles)) = tokio::join!(
        list("MutatingWebhookConfigurations", Api::all(client.clone()), CHARTS_LABEL),
        releases(client),
        profiles_in(client, namespace),
    );
    let mut seen = ClusterView {
        now: Timestamp::now(),
        version,
        resources: served.into_iter().flat_map(|list| list.resources).map(|it| it.name).collect(),
        namespace,
        webhooks,
        releases,
        profiles,
        under_check,
        trial: None,
        dashboards: BTreeMap::new(),
        leftovers: Vec::new(),
    };
    if seen.is_uninstalled() {
        seen.leftovers = leftovers::observe(client, seen.namespace.as_deref()).await;
    } else {
        (seen.trial, seen.dashboards) = tokio::join!(DryRun::make(client, &seen), dashboards(client, &seen));
    }
    Ok(seen)
}

async fn releases(client: &Client) -> Read<Vec<Release>> {
    let release = async |deployment: Deployment| {
        let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_default());
        let labels = deployment.spec.iter().flat_map(|spec| spec.selector.match_labels.iter().flatten());
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        let pods = Api::namespaced(client.clone(), &namespace);
        let leases = Api::namespaced(client.clone(), &namespace);
        let services = Api::namespaced(client.clone(), &namespace);
        Release {
            pods: list("the operator's pods", pods, &labels.join(",")).await,
            lease: read("read the operator's Lease", leases.get(&name)).await,
            service: read("read the operator's Service", services.get(&name)).await,
            deployment,
        }
    };
    let deployments = list("Deployments in the cluster", Api::all(client.clone()), CHARTS_LABEL).await?;
    Ok(join_all(deployments.into_iter().map(&release)).await)
}

/// Also returns the namespace that they are from.
async fn profiles_in(client: &Client, wanted: Option<String>) -> (Option<String>, Read<Vec<Arc<Profile>>>) {
    let list_in = async |namespace: Option<String>| {
        let api = match &namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let listed = list(&format!("NcclProfiles in {}", place(namespace.as_deref())), api, "").await;
        (namespace, listed.map(profiles::as_in_force))
    };
    match list_in(wanted).await {
        (None, Err(Unread::Forbidden(_))) => list_in(Some(client.default_namespace().into())).await,
        outcome => outcome,
    }
}

async fn dashboards(client: &Client, seen: &ClusterView) -> BTreeMap<String, Read<BTreeSet<String>>> {
    let ids_in = async |namespace: &str| {
        let mut ids = BTreeSet::new();
        let mut kinds = [ApiResource::erase::<ConfigMap>(&()), grafana_dashboards()].into_iter();
        // The operator makes a namespace's in one form only, and a tenant may seldom list the second.
        while let Some(kind) = kinds.next().filter(|_| ids.is_empty()) {
            let objects = list_metadata(client, &kind, Some(namespace), JOB_ID_LABEL).await?;
            ids.extend(objects.into_iter().filter_map(|object| object.labels?.remove(JOB_ID_LABEL)));
        }
        Ok(ids)
    };
    let namespaces: BTreeSet<_> = outputs::jobs(seen).map(|(profile, _)| profiles::home(profile)).collect();
    let entry = async |namespace: &str| (namespace.to_owned(), ids_in(namespace).await);
    stream::iter(namespaces).map(&entry).buffered(NAMESPACES_AT_ONCE).collect().await
}

pub(super) fn grafana_dashboards() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("grafana.integreatly.org", "v1beta1", "GrafanaDashboard"))
}
