//! Finds out whether the API server reaches the webhook, which fails silently if a firewall is between them.
//!
//! A dry run of a pod would need the right to create pods. So the webhook is also called for dry runs of a
//! profile's status, and changes a number in ours. That is tried when a profile changes, when a pod was missed, and
//! for as long as it fails: an idle operator sends nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use json_patch::Patch;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::cache::Cache;
use crate::context::Context;
use crate::job_index::JobIndex;
use crate::profile::Profile;
use crate::status::was_missed;
use crate::task::{Task, call, is_conflict, spawn, typed};

/// Generations that no profile has.
const ASKED: i64 = -2;
const ANSWERED: i64 = -3;
/// The API server gives up on the webhook after 3 s.
const FIRST_OUTCOME_WITHIN: Duration = Duration::from_secs(4);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// One namespace's.
pub(crate) struct Canary {
    cause: watch::Sender<CanaryInputs>,
    /// Whether the last dry run reached the webhook.
    outcome: watch::Receiver<Option<bool>>,
    port: u16,
    /// `None` where the webhook is never called.
    _task: Option<Task>,
}

/// What calls for another try when it changes.
#[derive(Default, PartialEq)]
struct CanaryInputs {
    generations: Vec<Option<i64>>,
    last_miss: Option<Timestamp>,
    is_opted_out: bool,
}

impl Canary {
    pub(crate) fn start(context: &Context, profiles: Cache<Profile>, namespace: &str) -> Self {
        let api = Api::namespaced(context.client.clone(), namespace);
        let (cause, causes) = watch::channel(CanaryInputs::default());
        let (announce, outcome) = watch::channel(None);
        let is_called = !context.config.excluded_namespaces.iter().any(|excluded| excluded == namespace);
        let task = is_called.then(|| spawn(keep_trying(api, profiles, namespace.into(), causes, announce)));
        Self { cause, outcome, port: context.config.webhook_port, _task: task }
    }

    /// So that a first status does not say that all is well before that is known.
    pub(crate) async fn settled(&mut self) {
        let _ = timeout(FIRST_OUTCOME_WITHIN, self.outcome.wait_for(Option::is_some)).await;
    }

    pub(crate) fn update(&self, profiles: &[Arc<Profile>], job_index: &JobIndex<'_>, is_opted_out: bool) {
        let missed = job_index.members.iter().filter(|member| was_missed(member));
        let last_miss = missed.filter_map(|member| member.pod.created_at()).max();
        let generations: Vec<_> = profiles.iter().map(|profile| profile.metadata.generation).collect();
        self.cause.send_if_modified(|cause| {
            let is_first = cause.generations.is_empty();
            let new = CanaryInputs { generations, last_miss: last_miss.max(cause.last_miss), is_opted_out };
            std::mem::replace(cause, new) != *cause && !is_first
        });
    }

    pub(crate) fn problem(&self) -> Option<String> {
        (*self.outcome.borrow() == Some(false)).then(|| {
            format!("the API server's calls do not reach the webhook: {}", unreachable_advice(self.port))
        })
    }
}

/// What to do if the API server cannot reach the webhook at this port.
pub fn unreachable_advice(port: u16) -> String {
    format!(
        "let the API server reach port {port} of the operator's pods, through any firewall and NetworkPolicy. If it \
         has no route to pods, as on EKS with an overlay network, set the chart's hostNetwork. Its log has the error"
    )
}

/// The webhook's side.
pub(super) fn answer(profile: &Value) -> Patch {
    let patch = json!([{"op": "add", "path": "/status/observedGeneration", "value": ANSWERED}]);
    let is_ours = profile["status"]["observedGeneration"] == ASKED;
    serde_json::from_value(patch).ok().filter(|_| is_ours).unwrap_or_default()
}

async fn keep_trying(
    api: Api<Profile>,
    profiles: Cache<Profile>,
    namespace: String,
    mut causes: watch::Receiver<CanaryInputs>,
    announce: watch::Sender<Option<bool>>,
) {
    let mut pause = MIN_PAUSE;
    loop {
        if causes.borrow_and_update().is_opted_out {
            announce.send_replace(None);
            pause = MIN_PAUSE;
            causes.changed().await.expect("this task ends with its canary");
            continue;
        }
        let Some(profile) = profiles.in_namespace(&namespace).pop() else {
            sleep(MIN_PAUSE).await;
            continue;
        };
        let outcome = is_reached(&api, &profile).await;
        match &outcome {
            Ok(is_reached) => drop(announce.send_replace(Some(*is_reached))),
            Err(error) if is_conflict(error) => {}
            Err(error) => tracing::warn!(namespace, "cannot try the webhook: {error:#}"),
        }
        sleep(MIN_PAUSE).await;
        if matches!(outcome, Ok(true)) {
            pause = MIN_PAUSE;
            causes.changed().await.expect("this task ends with its canary");
        } else {
            let _ = timeout(pause - MIN_PAUSE, causes.changed()).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}

async fn is_reached(api: &Api<Profile>, profile: &Profile) -> anyhow::Result<bool> {
    let object = json!({"metadata": profile.metadata, "status": {"observedGeneration": ASKED}});
    let object = typed::<Profile>(object);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let returned = call(api.replace_subresource("status", profile.name(), &dry_run, &object)).await?;
    Ok(returned.status.observed_generation == ANSWERED)
}
