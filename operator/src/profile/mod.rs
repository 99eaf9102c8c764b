//! The NcclProfile resource: its types, and which profile a pod belongs to.

mod check;
mod detection;
mod enforcement;
mod mode;
mod nvtx;
mod outputs;
mod overlap;
mod pause;
mod period;
mod rate;
mod resources;
mod restart;
mod selector;
mod spec;
mod status;

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub use detection::Expected;
pub use enforcement::{Enforced, Enforcement, in_force};
pub use mode::Mode;
pub use overlap::Overlap;
pub use pause::{Pause, PauseReason};
pub use period::Period;
pub use rate::Rate;
pub use restart::{Restart, RestartPhase, RestartSpec, UncheckedSpec};
pub use selector::Selector;
pub use spec::{Detail, LoadBy, NcclProfile, Spec};
pub use status::*;

use crate::names::{INJECT_LABEL, PROBE_LABEL, hash};
use crate::pod::{Container, Pod};

const MAX_DEVICES_NAMED: usize = 4;

/// An NcclProfile as the API server holds it. One that cannot be read must not end the watch that
/// every tenant shares, so the error is kept as a value.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = NcclProfile)]
pub struct Profile {
    pub metadata: ObjectMeta,
    #[serde(default = "empty_spec", deserialize_with = "or_error")]
    pub spec: Result<Spec, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Status,
    /// The installer's switch, which the operator writes here as it reads the profile.
    #[serde(skip)]
    pub fleet_mode: Mode,
    /// Set by [`in_force`].
    #[serde(skip)]
    pub enforced: Enforced,
}

impl Profile {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// What its author must mend before it injects anything.
    pub fn problem(&self) -> Option<String> {
        match &self.spec {
            Ok(spec) => spec.problem(),
            Err(error) => Some(format!("spec: {error}")),
        }
    }
}

/// A profile whose spec could be read.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub profile: &'a Profile,
    pub spec: &'a Spec,
}

impl<'a> Policy<'a> {
    pub fn of(profile: &'a Profile) -> Option<Self> {
        Some(Self { profile, spec: profile.spec.as_ref().ok()? })
    }

    /// Of the profiles of the pod's namespace, the one that it belongs to.
    pub fn for_pod(profiles: &'a [Arc<Profile>], pod: &Pod) -> Option<Self> {
        Self::matching(profiles, pod).min_by_key(|policy| policy.precedence())
    }

    pub fn matching(profiles: &'a [Arc<Profile>], pod: &Pod) -> impl Iterator<Item = Self> {
        (profiles.iter().filter_map(|profile| Self::of(profile)))
            .filter(|policy| {
                !policy.lets_opt_out(pod) && policy.spec.pod_selector.matches(|key| pod.label(key))
            })
            .filter(|policy| pod.spec.containers.iter().any(|container| policy.covers(pod, container)))
    }

    fn lets_opt_out(self, pod: &Pod) -> bool {
        pod.has_opted_out() && (!self.profile.enforced.ignores_opt_out || pod.label(PROBE_LABEL).is_some())
    }

    /// Why no profile matches a pod, in the words of the one that comes nearest.
    pub fn why_none(profiles: &[Arc<Profile>], pod: &Pod) -> String {
        let mut policies = profiles.iter().filter_map(|profile| Policy::of(profile));
        match policies.find(|policy| policy.spec.pod_selector.matches(|key| pod.label(key))) {
            _ if pod.has_opted_out() => format!("it opts out with the label {INJECT_LABEL}"),
            None => "its labels do not match spec.podSelector".into(),
            Some(_)
                if Run::is_launcher(pod) && !pod.spec.containers.iter().any(|it| pod.asks_for_gpu(it)) =>
            {
                match pod.devices().is_empty() {
                    true => "it is a launcher that asks for no GPU, and so holds no rank".into(),
                    false => format!("it is a launcher, and {}", lack_of_gpu(pod)),
                }
            }
            Some(policy) if policy.spec.containers.is_empty() => format!(
                "{}. If a container gets an NVIDIA GPU in another way, name it in spec.containers",
                lack_of_gpu(pod)
            ),
            Some(_) => "it has none of the containers in spec.containers".into(),
        }
    }

    /// Whether a pod that asks for no device would match if it had a GPU, as a launcher is not meant to.
    pub fn lacks_only_gpu(profiles: &[Arc<Profile>], pod: &Pod) -> bool {
        let mut policies = profiles.iter().filter_map(|profile| Policy::of(profile));
        pod.devices().is_empty()
            && !(pod.has_opted_out() || Run::is_launcher(pod))
            && policies
                .any(|it| it.spec.containers.is_empty() && it.spec.pod_selector.matches(|key| pod.label(key)))
    }

    /// The least of these wins.
    pub fn precedence(self) -> (Reverse<i32>, &'a str) {
        (Reverse(self.spec.priority), self.profile.name())
    }

    /// The more cautious of the profile's and the installer's.
    pub fn mode(self) -> Mode {
        self.spec.mode.max(self.profile.fleet_mode)
    }

    /// Whether a job is among the `jobPercent` that are profiled.
    pub fn chooses(self, run: &Run) -> bool {
        let namespace = self.profile.metadata.namespace.as_deref().unwrap_or_default();
        ((hash(&[namespace, &run.kind, &run.name]) % 100) as i64) < self.spec.job_percent
    }

    pub fn covers(self, pod: &Pod, container: &Container) -> bool {
        // A launcher's container often has the name of the workers'.
        let may_hold_ranks =
            || !Run::is_launcher(pod) || pod.asks_for_gpu(container) || container.sees_gpus();
        match self.spec.containers.as_slice() {
            [] => pod.asks_for_gpu(container),
            names => names.contains(&container.name) && may_hold_ranks(),
        }
    }
}

fn lack_of_gpu(pod: &Pod) -> String {
    let devices = pod.devices();
    if pod.spec.init_containers.iter().any(|container| pod.asks_for_gpu(container)) {
        "only an init container asks for a GPU, and those are not profiled".into()
    } else if devices.is_empty() {
        "no container asks for a GPU".into()
    } else {
        let devices = devices.iter().take(MAX_DEVICES_NAMED).join(" and ");
        format!("it asks for {devices}, and only NVIDIA's GPUs are profiled")
    }
}

fn empty_spec() -> Result<Spec, String> {
    Ok(Spec::default())
}

pub fn or_error<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Result<T, String>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(from)?).map_err(|error| error.to_string()))
}

pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(from: D) -> Result<T, D::Error> {
    Ok(or_error(from)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{gpu_pod, profile};

    fn winner(profiles: &[Arc<Profile>], pod: &Pod) -> Option<String> {
        Policy::for_pod(profiles, pod).map(|policy| policy.profile.name().to_owned())
    }

    #[test]
    fn the_highest_priority_wins_then_the_first_name() {
        let pod = gpu_pod("p").view();
        let mut profiles = vec![profile("b", json!({})), profile("a", json!({}))];
        assert_eq!(winner(&profiles, &pod).as_deref(), Some("a"));
        profiles.push(profile("c", json!({"priority": 1})));
        assert_eq!(winner(&profiles, &pod).as_deref(), Some("c"));
    }

    #[test]
    fn a_profile_that_covers_no_container_does_not_shadow_one_that_does() {
        let profiles = [profile("a", json!({"containers": ["other"]})), profile("b", json!({}))];
        assert_eq!(winner(&profiles, &gpu_pod("p").view()).as_deref(), Some("b"));
    }

    #[test]
    fn an_unreadable_profile_matches_nothing_and_says_why() {
        let profiles = [profile("a", json!({"detail": "Everything"}))];
        assert_eq!(winner(&profiles, &gpu_pod("p").view()), None);
        assert!(profiles[0].problem().unwrap().contains("Everything"));
    }
}
