//! Stops injecting where our containers have kept a pod from starting.
//!
//! The cure for such a pod is to delete it, so a pause must outlast it: the leader keeps pauses in the profile's
//! status, where every replica's webhook reads them. None ends by the clock, since trying again could block a job.

mod pause_reason;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::containers;
use crate::config::Image;
use crate::names::{PULL_ANNOTATION, RETRY_ANNOTATION, clip, digest};
use crate::pod::{Container, Pod};
use crate::profile::whole_seconds;
use crate::profile::{Pause, PauseReason, Policy, Profile, Run};
use crate::quantity::Quantity;

const MAX_PAUSES: usize = 10;
const MAX_REQUESTS: usize = 256;

/// Whether any profile of the pod's namespace has a pause that covers it.
pub(super) fn covers(profiles: &[Arc<Profile>], pod: &Pod) -> bool {
    let mut pauses = profiles.iter().flat_map(|profile| &profile.status.pauses);
    pauses.any(|pause| pause.requests.as_ref().is_none_or(|paused| *paused == requests(pod)))
}

/// How our containers keep a pod from starting. Whether it lacks room through us takes other pods to tell, and so
/// is read from its profile's `pauses`.
pub(crate) fn blockage(pod: &Pod, pauses: &[Pause], now: Timestamp) -> Option<PauseReason> {
    let is_paused = || pauses.iter().any(|pause| pause.requests == Some(requests(pod)));
    PauseReason::of(pod, now).filter(|reason| *reason != PauseReason::AgentDoesNotFit || is_paused())
}

/// The profile's stored pauses that still hold, and new ones.
pub(crate) fn pauses(profile: &Profile, injected: &[&Pod], image: &Image, now: Timestamp) -> Vec<Pause> {
    let Some(policy) = Policy::of(profile) else { return profile.status.pauses.clone() };
    let pods = || injected.iter().copied();
    let settings = |reason| settings(reason, policy, image);

    let holds = |pause: &&Pause| {
        pause.settings == settings(pause.reason)
            && !pods().any(|pod| pod.uid() == pause.pod_uid && pause.reason.is_behind(pod))
    };
    let mut pauses: BTreeMap<_, _> = (profile.status.pauses.iter().filter(holds))
        .map(|pause| ((pause.reason, pause.requests.clone()), pause.clone()))
        .collect();

    let mut blocked: Vec<_> = pods().filter_map(|pod| Some((pod, PauseReason::of(pod, now)?))).collect();
    let placed = LazyCell::new(|| jobs_with_placed_pods(injected));
    // A pod of its size has found room with its agent, and this one gets that room when the other's job ends.
    let is_queueing = |pod: &Pod| {
        pod.unschedulable().is_some()
            && placed.get(&requests(pod)).is_some_and(|jobs| !jobs.contains(&Run::of(pod)))
    };
    blocked.retain(|(pod, reason)| would_happen_again(*reason, pod, policy, image) && !is_queueing(pod));
    blocked.sort_by_key(|(pod, _)| pod.name());
    for &(pod, reason) in &blocked {
        let requests = (reason == PauseReason::AgentDoesNotFit).then(|| requests(pod));
        let key = (reason, requests.clone());
        // The pod that is named can end the pause, so it should be one that is still there.
        if !pauses.get(&key).is_some_and(|pause| blocked.iter().any(|(pod, _)| pod.uid() == pause.pod_uid)) {
            let since = pauses.get(&key).map_or(whole_seconds(now), |pause| pause.since);
            let (message, settings) = (advice(reason, pod, image), settings(reason));
            let (pod, pod_uid) = (pod.name().into(), pod.uid().into());
            pauses.insert(key, Pause { reason, message, requests, pod, pod_uid, since, settings });
        }
    }
    pauses.into_values().take(MAX_PAUSES).collect()
}

/// By the pods' requests.
fn jobs_with_placed_pods(pods: &[&Pod]) -> BTreeMap<String, BTreeSet<Run>> {
    let mut jobs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod.spec.node_name.is_some() && !pod.has_finished()) {
        jobs.entry(requests(pod)).or_default().insert(Run::of(pod));
    }
    jobs
}

fn settings(reason: PauseReason, policy: Policy<'_>, image: &Image) -> String {
    let cause = match reason {
        PauseReason::AgentDoesNotFit => json!(policy.spec.agent.resources).to_string(),
        PauseReason::ImagePullFailed | PauseReason::InstallFailed => pull_settings(image),
    };
    digest(&[&cause, policy.profile.annotations().get(RETRY_ANNOTATION).map_or("", String::as_str)])
}

pub(super) fn pull_settings(Image { reference, pull_policy, pull_secrets }: &Image) -> String {
    digest(&[reference, pull_policy, &pull_secrets.join(",")])
}

/// Whether a new pod would get the containers that this one has.
fn would_happen_again(reason: PauseReason, pod: &Pod, policy: Policy<'_>, image: &Image) -> bool {
    let Some(agent) = pod.agent() else { return false };
    if reason != PauseReason::AgentDoesNotFit {
        return pod.annotation(PULL_ANNOTATION) == Some(&pull_settings(image));
    }
    let choices = containers::resource_choices(pod, policy.spec).unwrap_or_default();
    choices.first().is_some_and(|resources| {
        let request = |resource: &str| Quantity::from(resources["requests"][resource].as_str()?).amount();
        ["cpu", "memory"].into_iter().all(|resource| request(resource) >= Some(agent.request(resource)))
    })
}

/// Of its largest container, since later webhooks may add small ones.
fn requests(pod: &Pod) -> String {
    let size =
        |container: &&Container| (pod.asks_for_gpu(container), (container.request("cpu") * 1e3) as u64);
    let largest = pod.spec.containers.iter().rev().max_by_key(size).map(|container| &container.resources);
    let requests: BTreeMap<_, _> =
        largest.into_iter().flat_map(|it| it.limits.iter().chain(&it.requests)).collect();
    let words: Vec<_> = requests.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
    clip(&words.join(", "), MAX_REQUESTS).into()
}

fn advice(reason: PauseReason, pod: &Pod, image: &Image) -> String {
    let (name, image) = (pod.name(), &image.reference);
    let (cause, scope, cure) = match reason {
        PauseReason::ImagePullFailed => {
            (format!("cannot pull {image}"), "in this namespace", "Let the nodes pull that image")
        }
        PauseReason::InstallFailed => {
            (format!("cannot run {image}"), "in this namespace", "See why with kubectl describe pod, mend it")
        }
        PauseReason::AgentDoesNotFit => (
            "fits no node, and might without the agent's requests".into(),
            "of that size",
            "Lower the job's requests or spec.agent.resources, or free a node",
        ),
    };
    format!(
        "pod {name} {cause}, so new pods {scope} start unprofiled: delete it to get its job going. {cure}, and \
         if this is still listed then, set the profile's annotation {RETRY_ANNOTATION} to a new value"
    )
}
