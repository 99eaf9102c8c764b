//! What the installer decides for every namespace: a switch, and a profile for those that a selector matches.
//!
//! That profile is a real NcclProfile, so that its namespace sees a status like any other's. The chart's admission
//! policy keeps tenants from changing it, and `profile::in_force` holds their own profiles to it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context as _;
use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::cache::{self, Cache};
use crate::config::Config;
use crate::context::Context;
use crate::event::{self, EventType};
use crate::names::{ALLOW_OVERRIDES_ANNOTATION, MANAGER};
use crate::profile::{Profile, Spec};
use crate::task::{call, delete, is_invalid, typed, write};

/// Marks a default profile, with the name of its release.
const DEFAULT_LABEL: &str = "ncclscope.dev/default-of";
/// Below that of a profile which gives none.
const PRIORITY: i32 = -1000;
/// Keeps a quarrel with another writer slow.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);

type NamespaceMeta = PartialObjectMeta<Namespace>;

fn spec(text: &str) -> anyhow::Result<Value> {
    let mut spec: Value = serde_json::from_str(text)?;
    spec.as_object_mut().context("it must be a map")?.entry("priority").or_insert(PRIORITY.into());
    Spec::check(&spec)?.1.first().map_or(Ok(spec), |field| Err(anyhow::anyhow!("{field} is unknown")))
}

fn default_name(config: &Config) -> String {
    format!("{}-default", config.name)
}

/// Applies the installer's settings to a profile as it is read.
pub(crate) fn adjust(profile: &mut Profile, config: &Config) {
    profile.fleet_mode = config.fleet.mode;
    // A tenant's profile must not pass for the policy.
    if profile.name() != default_name(config) {
        profile.metadata.annotations.as_mut().and_then(|it| it.remove(ALLOW_OVERRIDES_ANNOTATION));
    }
}

/// The leader's part. It never returns.
pub(crate) async fn keep_default_profiles(context: &Context, profiles: &Cache<Profile>) {
    let Some(spec) = context.config.fleet.default_profile.as_deref().map(spec) else {
        return pending().await;
    };
    let spec = match spec {
        Ok(spec) => spec,
        // A mistake here must not stop the webhook, nor replace profiles that work.
        Err(error) => {
            let problem = format!("defaultProfile.spec is not used until it is mended: {error:#}");
            warn_installer(context, &problem).await;
            return pending().await;
        }
    };
    let name = default_name(&context.config);
    let (store, writer) = reflector::store();
    let namespaces = cache::watch(Api::all(context.client.clone()), watcher::Config::default());
    let namespaces = namespaces.modify(|namespace: &mut NamespaceMeta| {
        let ObjectMeta { name, labels, deletion_timestamp, .. } = std::mem::take(&mut namespace.metadata);
        namespace.metadata = ObjectMeta { name, labels, deletion_timestamp, ..ObjectMeta::default() };
    });
    let controller = Controller::for_stream(namespaces.reflect(writer).applied_objects(), store)
        .with_config(controller::Config::default().concurrency(1))
        .reconcile_all_on(edits(profiles.clone(), name.clone()));
    let (context, profiles, (written, has_complained)) =
        (context.clone(), profiles.clone(), Default::default());
    let state = DefaultProfiles { context, profiles, spec, name, written, has_complained };
    let outcomes = controller.run(reconcile, |_, _, _| Action::requeue(TRY_AGAIN_AFTER), state.into());
    outcomes.for_each(async |_| ()).await;
}

async fn reconcile(namespace: Arc<NamespaceMeta>, state: Arc<DefaultProfiles>) -> Result<Action, Infallible> {
    let Err(error) = state.keep(&namespace.metadata).await else { return Ok(Action::await_change()) };
    tracing::warn!(namespace = namespace.name_any(), "cannot keep the default profile: {error:#}");
    // The API server knows rules that we do not.
    if is_invalid(&error) && !state.has_complained.swap(true, Relaxed) {
        warn_installer(&state.context, &format!("defaultProfile.spec is refused: {error:#}")).await;
    }
    Ok(Action::requeue(TRY_AGAIN_AFTER))
}

/// When a profile of that name comes, goes or is edited. Statuses change all the time, and do not count.
fn edits(profiles: Cache<Profile>, name: String) -> impl Stream<Item = ()> {
    stream::unfold((profiles, name, Vec::new()), |(mut profiles, name, before)| async move {
        loop {
            sleep(MIN_PAUSE).await;
            let now =
                Vec::from_iter(profiles.all().iter().filter(|it| it.name() == name).map(|it| version(it)));
            if now != before {
                return Some(((), (profiles, name, now)));
            }
            profiles.changed().await;
        }
    })
}

/// Its UID and generation.
type ObjectVersion = (Option<String>, Option<i64>);

fn version(profile: &Profile) -> ObjectVersion {
    (profile.metadata.uid.clone(), profile.metadata.generation)
}

/// To the installer, who has no status to read.
async fn warn_installer(Context { client, config, .. }: &Context, problem: &str) {
    tracing::error!("{problem}");
    let event = event::new(EventType::Warning, "InvalidDefaultProfile", problem);
    event::publish(client, &event::deployment(config), &event).await;
}

struct DefaultProfiles {
    context: Context,
    profiles: Cache<Profile>,
    spec: Value,
    /// Of the profiles, and of the ClusterRole that owns them.
    name: String,
    /// By namespace, the profile as we left it.
    written: Mutex<BTreeMap<String, ObjectVersion>>,
    has_complained: AtomicBool,
}

impl DefaultProfiles {
    async fn keep(&self, namespace: &ObjectMeta) -> anyhow::Result<()> {
        let (config, name) = (&self.context.config, namespace.name.clone().unwrap_or_default());
        let label = |key: &str| namespace.labels.as_ref()?.get(key).map(String::as_str);
        let is_wanted = config.fleet.default_profile_namespaces.matches(label)
            && namespace.deletion_timestamp.is_none()
            && config.scope.covers(&name)
            && !config.excluded_namespaces.contains(&name);
        let api = Api::namespaced(self.context.client.clone(), &name);
        let mut written = self.written.lock().await;
        let is_enforced = is_wanted && config.fleet.enforce_default_profile;

        match self.profiles.get(&name, &self.name) {
            Some(theirs) if !is_enforced && theirs.labels().get(DEFAULT_LABEL) != Some(&config.name) => {}
            Some(ours) if is_wanted && written.get(&name) == Some(&version(&ours)) => {}
            _ if is_wanted => drop(written.insert(name, version(&self.apply(&api).await?))),
            Some(_) => {
                written.remove(&name);
                delete("NcclProfile", &api, &self.name).await?;
            }
            None => {}
        }
        Ok(())
    }

    /// The chart makes that role only for this, so Kubernetes removes the profiles when it is turned off.
    async fn apply(&self, api: &Api<Profile>) -> anyhow::Result<Profile> {
        let role = call(Api::<ClusterRole>::all(self.context.client.clone()).get(&self.name)).await?;
        let Config { name: release, fleet, .. } = &*self.context.config;
        let labels = json!({DEFAULT_LABEL: release});
        let mut metadata =
            json!({"name": self.name, "labels": labels, "ownerReferences": [role.owner_ref(&())]});
        if fleet.enforce_default_profile {
            metadata["annotations"] = json!({ALLOW_OVERRIDES_ANNOTATION: fleet.allowed_overrides.join(",")});
        }
        let profile = Patch::Apply(typed::<Profile>(json!({"metadata": metadata, "spec": self.spec})));
        let signed = PatchParams::apply(MANAGER);
        let applied = write("NcclProfile", api.patch(&self.name, &signed.clone().force(), &profile)).await?;
        if applied.metadata.generation == Some(1) {
            return Ok(applied);
        }
        // An apply leaves what others have set in the fields that it does not name.
        let whole = serde_json::from_value(json!([{"op": "replace", "path": "/spec", "value": self.spec}]))?;
        write("NcclProfile", api.patch(&self.name, &signed, &Patch::<()>::Json(whole))).await
    }
}
