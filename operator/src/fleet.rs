//! What the installer decides for every namespace: a switch, and a profile for those that a selector matches.
//!
//! That profile is a real NcclProfile, so that its namespace sees a status like any other's.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{DeleteParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::event;
use crate::metrics::OWN;
use crate::mirror::Mirror;
use crate::names::MANAGER;
use crate::operator::Context;
use crate::profile::{Mode, NcclProfile, Profile, Selector, Spec};
use crate::task::{call, is_invalid, is_not_found};

/// Marks a default profile, with the name of its release.
const DEFAULT_LABEL: &str = "ncclscope.dev/default-of";
/// Below that of a profile which gives none.
const PRIORITY: i32 = -1000;
/// Keeps a quarrel with another writer slow.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Fleet {
    /// No profile acts more boldly than this
    #[arg(long, default_value = "Active", ignore_case = true)]
    pub mode: Mode,
    /// The spec, in JSON, of a profile to keep in each namespace that --default-profile-namespaces selects
    #[arg(long, value_name = "SPEC")]
    default_profile: Option<String>,
    /// A label selector, in JSON
    #[arg(long, value_name = "SELECTOR", default_value = "{}", value_parser = selector)]
    default_profile_namespaces: Selector,
}

fn spec(text: &str) -> anyhow::Result<Value> {
    let mut spec: Value = serde_json::from_str(text)?;
    spec.as_object_mut().context("it must be a map")?.entry("priority").or_insert(PRIORITY.into());
    Spec::check(&spec)?.1.first().map_or(Ok(spec), |field| Err(anyhow::anyhow!("{field} is unknown")))
}

pub(crate) fn selector(text: &str) -> anyhow::Result<Selector> {
    let selector: Selector = serde_json::from_str(text)?;
    selector.problem().map_or(Ok(selector), |problem| Err(anyhow::Error::msg(problem)))
}

/// The leader's part. It never returns.
pub(crate) async fn keep_default_profiles(context: &Context) {
    let spec = match context.config.fleet.default_profile.as_deref().map(spec) {
        Some(Ok(spec)) => spec,
        // A mistake here must not stop the webhook, nor replace profiles that work.
        Some(Err(error)) => {
            complain(context, &format!("defaultProfile.spec is not used until it is mended: {error:#}"))
                .await;
            return pending().await;
        }
        None => return pending().await,
    };
    let shrink = |namespace: &mut PartialObjectMeta<Namespace>| {
        let ObjectMeta { name, labels, deletion_timestamp, .. } = std::mem::take(&mut namespace.metadata);
        namespace.metadata = ObjectMeta { name, labels, deletion_timestamp, ..ObjectMeta::default() };
    };
    let mut namespaces = Mirror::start(Api::all(context.client.clone()), shrink);
    let mut profiles = context.profiles.clone();
    let name = format!("{}-default", context.config.name);
    let mut keeper = Keeper { context, spec: &spec, name, written: BTreeMap::new() };
    let mut has_complained = false;
    namespaces.filled().await;
    loop {
        let mut has_failed = false;
        for namespace in namespaces.all() {
            if let Err(error) = keeper.keep(&namespace.metadata).await {
                tracing::warn!(
                    namespace = namespace.name_any(),
                    "cannot keep the default profile: {error:#}"
                );
                has_failed = true;
                // The API server knows rules that we do not.
                if is_invalid(&error) && !std::mem::replace(&mut has_complained, true) {
                    complain(context, &format!("defaultProfile.spec is refused: {error:#}")).await;
                }
            }
        }
        sleep(LEAST_PAUSE).await;
        // Statuses change all the time, and must not have a refused write repeated as often.
        tokio::select! {
            _ = timeout(TRY_AGAIN_AFTER, namespaces.changed()) => {}
            () = profiles.changed(), if !has_failed => {}
        }
    }
}

/// To the installer, who has no status to read.
async fn complain(Context { client, config, clock, .. }: &Context, problem: &str) {
    tracing::error!("{problem}");
    let deployment = ObjectReference {
        api_version: Some("apps/v1".into()),
        kind: Some("Deployment".into()),
        namespace: Some(config.namespace.clone()),
        name: Some(config.name.clone()),
        ..ObjectReference::default()
    };
    let event = event::about(deployment, "Warning", "InvalidDefaultProfile", problem, clock.now());
    event::publish(client, &config.namespace, &event).await;
}

struct Keeper<'a> {
    context: &'a Context,
    spec: &'a Value,
    /// Of the profiles, and of the ClusterRole that owns them.
    name: String,
    /// By namespace, the UID and generation of the profile as we left it.
    written: BTreeMap<String, (Option<String>, Option<i64>)>,
}

impl Keeper<'_> {
    async fn keep(&mut self, namespace: &ObjectMeta) -> anyhow::Result<()> {
        let (config, name) = (&self.context.config, namespace.name.clone().unwrap_or_default());
        let label = |key: &str| namespace.labels.as_ref()?.get(key).map(String::as_str);
        let is_wanted = config.fleet.default_profile_namespaces.matches(label)
            && namespace.deletion_timestamp.is_none()
            && config.scope.covers(&name)
            && !config.excluded_namespaces.contains(&name);
        let api = Api::namespaced(self.context.client.clone(), &name);
        let version = |profile: &Profile| (profile.metadata.uid.clone(), profile.metadata.generation);
        let is_named = |profile: &Arc<Profile>| profile.name() == self.name;

        match self.context.profiles.in_namespace(&name).into_iter().find(is_named) {
            Some(theirs) if theirs.labels().get(DEFAULT_LABEL) != Some(&config.name) => {}
            Some(ours) if is_wanted && self.written.get(&name) == Some(&version(&ours)) => {}
            _ if is_wanted => drop(self.written.insert(name, version(&self.apply(&api).await?))),
            Some(_) => {
                self.written.remove(&name);
                let outcome = call(api.delete(&self.name, &DeleteParams::default())).await;
                OWN.count_write("NcclProfile", &outcome);
                outcome.map(drop).or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })?;
            }
            None => {}
        }
        Ok(())
    }

    /// The chart makes that role only for this, so Kubernetes removes the profiles when it is turned off.
    async fn apply(&self, api: &Api<Profile>) -> anyhow::Result<Profile> {
        let role = call(Api::<ClusterRole>::all(self.context.client.clone()).get(&self.name)).await?;
        let profile = json!({
            "apiVersion": NcclProfile::api_version(&()),
            "kind": NcclProfile::kind(&()),
            "metadata": {
                "name": self.name,
                "labels": {DEFAULT_LABEL: self.context.config.name},
                "ownerReferences": [role.owner_ref(&())],
            },
            "spec": self.spec,
        });
        let outcome =
            call(api.patch(&self.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(profile))).await;
        OWN.count_write("NcclProfile", &outcome);
        outcome
    }
}
