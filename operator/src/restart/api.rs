//! The calls that a restart makes: those that find out whether it is safe, and the evictions.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{self as core, ConfigMap};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, EvictParams, GroupVersionKind, ListParams, PostParams,
    Preconditions,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::recovery::{self, Controller};
use crate::job_records::Record;
use crate::pod::Pod;
use crate::task::{call, is_conflict, is_not_found, write};

/// Ranks fail as their peers go, and a controller may count that against the job. So all go at nearly one time.
const CALLS_AT_ONCE: usize = 32;

#[derive(Clone)]
pub(super) struct RestartApi {
    pub client: Client,
    pub namespace: String,
}

impl RestartApi {
    /// Fails, saying what the job lacks, unless all these pods can be evicted and will be replaced.
    pub(super) async fn check(&self, pods: &[Pod], may_evict: bool) -> Result<()> {
        let by_owner = pods.iter().into_group_map_by(|pod| pod.controller().map(|owner| owner.uid.clone()));
        let owners = by_owner.len();
        let checks: Vec<_> =
            BTreeMap::from_iter(by_owner).into_values().map(|it| self.check_owner(it, owners)).collect();
        stream::iter(checks).buffered(CALLS_AT_ONCE).try_collect::<()>().await?;

        let budgets = Api::<PodDisruptionBudget>::namespaced(self.client.clone(), &self.namespace);
        let budgets =
            call(budgets.list(&ListParams::default())).await.context("cannot list PodDisruptionBudgets")?;
        budgets.items.iter().try_for_each(|budget| recovery::check_budget(&json!(budget), pods))?;
        // Admission webhooks can refuse an eviction too.
        if may_evict { self.send_evictions(pods, true).await } else { Ok(()) }
    }

    async fn check_owner(&self, pods: Vec<&Pod>, owners: usize) -> Result<()> {
        let owner = pods[0].controller().context(recovery::NO_CONTROLLER)?;
        match Controller::of(owner)? {
            Controller::Replicas => Ok(()),
            Controller::Job => {
                let job = self.get(owner).await?;
                match recovery::job_set_of(&job) {
                    Some(set) => recovery::check_job_set(&self.get(&set).await?, &job, &pods, owners),
                    None => recovery::check_job(&job, &pods),
                }
            }
            Controller::Kubeflow => recovery::check_kubeflow(&self.get(owner).await?, pods.len()),
            Controller::Mpi => {
                let job = self.get(owner).await?;
                let labels = ListParams::default().labels(&recovery::launcher_selector(&job));
                let launchers = call(self.pods().list(&labels)).await.context("cannot list its launchers")?;
                recovery::check_mpi(&job, &json!(launchers.items))
            }
            Controller::Volcano => recovery::check_volcano(&self.get(owner).await?, &pods),
        }
    }

    async fn get(
        &self,
        OwnerReference { api_version, kind, name, uid, .. }: &OwnerReference,
    ) -> Result<Value> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &resource);
        let object = call(api.get(name)).await.with_context(|| format!("cannot read the {kind} {name}"))?;
        let is_current = object.uid().as_ref() == Some(uid) && object.metadata.deletion_timestamp.is_none();
        ensure!(is_current, "the {kind} {name} has been deleted");
        Ok(json!(object))
    }

    /// Fails unless the stored record of this name has the finding with its evidence.
    pub(super) async fn check_record(&self, name: &str, finding: &str) -> Result<()> {
        let map = call(Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace).get(name)).await;
        let texts = map.into_iter().filter_map(|map| map.data).flat_map(BTreeMap::into_values);
        let mut findings =
            texts.filter_map(|text| Record::from_text(&text, "").ok()).flat_map(|it| it.1.findings);
        let is_stored = findings.any(|it| it.id == finding && !it.evidence.is_empty());
        is_stored.then_some(()).ok_or_else(|| anyhow!("its evidence is not yet in the ConfigMap {name}"))
    }

    pub(super) async fn evict(&self, pods: &[Pod]) -> Result<()> {
        self.send_evictions(pods, false).await
    }

    async fn send_evictions(&self, pods: &[Pod], dry_run: bool) -> Result<()> {
        let evictions: Vec<_> = pods.iter().map(|pod| self.send_eviction(pod, dry_run)).collect();
        stream::iter(evictions).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn send_eviction(&self, pod: &Pod, dry_run: bool) -> Result<()> {
        // Its replacement can have the same name.
        let preconditions = Some(Preconditions { uid: Some(pod.uid().into()), resource_version: None });
        let options = EvictParams {
            delete_options: Some(DeleteParams { preconditions, ..DeleteParams::default() }),
            post_options: PostParams { dry_run, ..PostParams::default() },
        };
        let api = self.pods();
        let request = api.evict(pod.name(), &options);
        match if dry_run { call(request).await } else { write("Eviction", request).await } {
            Err(error) if !is_not_found(&error) && !is_conflict(&error) => {
                Err(error.context(format!("cannot evict the pod {}", pod.name())))
            }
            _ => Ok(()),
        }
    }

    fn pods(&self) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}
