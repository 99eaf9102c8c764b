//! Makes one kind of object in a namespace match what was ordered: it creates, mends and removes them.
//! It works in the background, so that a thousand dashboards delay no finding.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::cache::{Cache, SHORT_PAGE};
use crate::names::{JOB_ID_LABEL, MANAGER, digest};
use crate::profile::NcclProfile;
use crate::task::{Task, delete, spawn, write};

/// Shows that a field was removed from an order, which comparing the remaining fields would not.
const DIGEST_ANNOTATION: &str = "ncclscope.dev/digest";
const PAUSE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// A small description of a job's object.
pub(super) trait DesiredObject: Clone + PartialEq + Send + Sync + 'static {
    fn resource() -> ApiResource;
    /// Selects the objects of this kind of order, by a label in their contents.
    fn selector() -> String {
        JOB_ID_LABEL.into()
    }
    fn name(&self, id: &str) -> String;
    /// The object, without what all kinds share: type, name and owner.
    fn contents(&self, id: &str) -> Value;
}

/// By the id of the job, or of its run.
pub(super) type DesiredObjects<O> = BTreeMap<String, (OwnerReference, O)>;
type Refusals = BTreeMap<String, String>;
/// Orders, with the version of the object that was found to match. Rendering each to compare it takes long.
type Fulfilled<O> = BTreeMap<String, ((OwnerReference, O), AppliedVersion)>;

#[derive(PartialEq)]
struct AppliedVersion {
    whole: Option<String>,
    /// It grows with each change to a custom resource's spec.
    generation: Option<i64>,
}

impl AppliedVersion {
    fn of(object: &DynamicObject) -> Self {
        Self { whole: object.resource_version(), generation: object.metadata.generation }
    }
}

#[derive(Default)]
struct SyncReport {
    refusals: Refusals,
    /// Of the orders refused, those that have no older object either.
    lacking: BTreeSet<String>,
}

pub(super) struct ObjectController<O> {
    /// `None` until the first order, so that nothing is removed before the jobs are known.
    orders: watch::Sender<Option<Arc<DesiredObjects<O>>>>,
    report: watch::Receiver<SyncReport>,
    _task: Task,
}

impl<O: DesiredObject> ObjectController<O> {
    pub(super) fn start(client: &Client, namespace: &str) -> Self {
        Self::owned_by(client, namespace, is_profile)
    }

    /// It removes only objects that have such an owner.
    pub(super) fn owned_by(
        client: &Client,
        namespace: &str,
        is_ours: impl Fn(&OwnerReference) -> bool + Send + Sync + 'static,
    ) -> Self {
        let api = Api::namespaced_with(client.clone(), namespace, &O::resource());
        let (orders, mut ordered) = watch::channel(None::<Arc<DesiredObjects<O>>>);
        let (publish, report) = watch::channel(SyncReport::default());
        let task = spawn(async move {
            let ours = watcher::Config::default().labels(&O::selector()).page_size(SHORT_PAGE);
            let mut existing = Cache::filtering(vec![api.clone()], ours, |object: &mut DynamicObject| {
                condense(&mut object.data);
                true
            });
            let mut fulfilled = Fulfilled::new();
            existing.filled().await;
            loop {
                let orders = ordered.borrow_and_update().clone();
                let mut settled = true;
                if let Some(orders) = orders {
                    let report = fulfil(&api, &orders, &existing.all(), &is_ours, &mut fulfilled).await;
                    settled = report.refusals.is_empty();
                    publish.send_replace(report);
                }
                sleep(PAUSE).await;
                tokio::select! {
                    () = existing.changed() => {}
                    Ok(()) = ordered.changed() => {}
                    () = sleep(RETRY_AFTER), if !settled => {}
                }
            }
        });
        Self { orders, report, _task: task }
    }

    /// Replaces the orders, and returns why earlier ones were refused, by job id.
    pub(super) fn order(&self, orders: DesiredObjects<O>) -> Refusals {
        if self.orders.borrow().as_deref() != Some(&orders) {
            self.orders.send_replace(Some(Arc::new(orders)));
        }
        self.report.borrow().refusals.clone()
    }

    /// Whether an order was refused, and has no object at all.
    pub(super) fn lacks(&self, id: &str) -> bool {
        self.report.borrow().lacking.contains(id)
    }
}

async fn fulfil<O: DesiredObject>(
    api: &Api<DynamicObject>,
    orders: &DesiredObjects<O>,
    existing: &[Arc<DynamicObject>],
    is_ours: &impl Fn(&OwnerReference) -> bool,
    fulfilled: &mut Fulfilled<O>,
) -> SyncReport {
    fulfilled.retain(|id, (order, _)| orders.get(id) == Some(order));
    let mut existing: BTreeMap<_, _> = existing.iter().map(|object| (object.name_any(), &**object)).collect();
    let (mut refusals, mut lacking) = (Refusals::new(), BTreeSet::new());
    let mut refuse = |id: &str, verb: &str, name: &str, error: anyhow::Error| {
        let refusal = format!("cannot {verb} the {} {name}: {error:#}", O::resource().kind);
        tracing::warn!(namespace = api.namespace(), "{refusal}");
        refusals.insert(id.into(), refusal);
    };

    for (id, (owner, order)) in orders {
        let name = order.name(id);
        let object = existing.remove(&name);
        let (version, matched) =
            (object.map(AppliedVersion::of), fulfilled.get(id).map(|(_, matched)| matched));
        if matched.is_some() && matched == version.as_ref() {
            continue;
        }
        // Comparing would miss a field that was added, such as another path to scrape.
        let is_edited = version.zip(matched).is_some_and(|(now, then)| now.generation > then.generation);
        let wanted = render(id, owner, order);
        let version = match object {
            Some(object) if !is_edited && matches(object, wanted.clone()) => Ok(AppliedVersion::of(object)),
            _ => {
                let (signed, patch) = (PatchParams::apply(MANAGER).force(), Patch::Apply(typed::<O>(wanted)));
                write(&O::resource().kind, api.patch(&name, &signed, &patch))
                    .await
                    .map(|it| AppliedVersion::of(&it))
            }
        };
        match version {
            Ok(version) => drop(fulfilled.insert(id.clone(), ((owner.clone(), order.clone()), version))),
            Err(error) => {
                lacking.extend(object.is_none().then(|| id.clone()));
                refuse(id, "write", &name, error);
            }
        }
    }

    // Others' controllers copy a pod's labels to their own objects, so the label alone proves nothing.
    for (name, _) in existing.iter().filter(|(_, object)| object.owner_references().iter().any(is_ours)) {
        if let Err(error) = delete(&O::resource().kind, api, name).await {
            refuse(name, "delete", name, error);
        }
    }
    SyncReport { refusals, lacking }
}

fn matches(object: &DynamicObject, mut wanted: Value) -> bool {
    condense(&mut wanted);
    covers(&json!(object), &wanted)
}

fn render<O: DesiredObject>(id: &str, owner: &OwnerReference, order: &O) -> Value {
    let mut object = order.contents(id);
    let digest = digest(&[&object.to_string()]);
    let metadata = &mut object["metadata"];
    metadata["name"] = json!(order.name(id));
    metadata["ownerReferences"] = json!([owner]);
    metadata["annotations"][DIGEST_ANNOTATION] = json!(digest);
    object
}

/// Replaces a ConfigMap's files, or a GrafanaDashboard's, by their digest, so that a thousand dashboards take little memory.
fn condense(object: &mut Value) {
    for field in ["/data", "/binaryData", "/spec/json"] {
        object.pointer_mut(field).into_iter().for_each(|files| *files = json!(digest(&[&files.to_string()])));
    }
}

pub(super) fn profile_that_owns(object: &impl ResourceExt) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| is_profile(owner))
}

fn is_profile(owner: &OwnerReference) -> bool {
    owner.kind == NcclProfile::kind(&())
}

/// Left until after comparing, since the items of a list come without their type.
fn typed<O: DesiredObject>(mut object: Value) -> Value {
    let resource = O::resource();
    (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
    object
}

/// Whether `actual` has all of `wanted`. The API server adds defaults, and others may add labels.
fn covers(actual: &Value, wanted: &Value) -> bool {
    match (actual, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, wanted)| covers(&actual[key], wanted)),
        (Value::Array(actual), Value::Array(wanted)) => {
            actual.len() == wanted.len()
                && actual.iter().zip(wanted).all(|(actual, wanted)| covers(actual, wanted))
        }
        _ => actual == wanted,
    }
}
