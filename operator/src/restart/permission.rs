//! Whether a profile's `spec.restart` is obeyed. The operator evicts with its own rights, so an admission policy checks
//! that whoever writes such a spec has them too. A spec that is older than that policy has not been checked.

use jiff::SignedDuration;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::{Api, Client};

use crate::cache::Cache;
use crate::config::Config;
use crate::config::restart::RestartMode;
use crate::profile::{Mode, Policy, Profile, Truth, UncheckedSpec};

/// The API server takes up to so long to load a new policy.
const POLICY_DELAY: SignedDuration = SignedDuration::from_secs(1);

/// That policy's binding, if the cluster can have one.
pub(crate) struct PolicyBinding(Option<Cache<PartialObjectMeta<ValidatingAdmissionPolicyBinding>>>);

impl PolicyBinding {
    pub(crate) fn start(client: &Client, config: &Config) -> Self {
        let name = config.restart.restart_policy_binding.as_ref();
        Self(name.map(|name| Cache::of_one(&Api::all(client.clone()), name)))
    }

    pub(crate) async fn filled(&self) {
        if let Some(mut cache) = self.0.clone() {
            cache.filled().await;
        }
    }

    pub(super) fn metadata(&self) -> Option<ObjectMeta> {
        Some(self.0.as_ref()?.all().first()?.metadata.clone())
    }
}

/// For the status. It is noted whether or not the profile asks for restarts, so that asking later counts as checked.
pub(super) fn unchecked_spec(profile: &Profile, binding: Option<&ObjectMeta>) -> Option<UncheckedSpec> {
    let stored = profile.status.unchecked_spec.clone();
    let Some(binding) = binding else { return stored };
    let [created, bound] =
        [&profile.metadata, binding].map(|it| it.creation_timestamp.as_ref().map(|at| at.0));
    if created.zip(bound).is_some_and(|(created, bound)| created.duration_since(bound) > POLICY_DELAY) {
        return None;
    }
    let (generation, binding_uid) = (profile.metadata.generation?, binding.uid.clone()?);
    stored.filter(|it| it.binding_uid == binding_uid).or(Some(UncheckedSpec { generation, binding_uid }))
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub(super) enum Permission {
    Enabled,
    DryRun,
    Off,
    NotAllowed,
    PolicyMissing,
    AuthorNotChecked,
}

impl Permission {
    /// `None` if the profile does not ask for restarts.
    pub(super) fn of(policy: Policy<'_>, mode: RestartMode, binding: Option<&ObjectMeta>) -> Option<Self> {
        let (profile, spec) = (policy.profile, policy.spec.restart.as_ref()?);
        let is_unchecked = |it: UncheckedSpec| Some(it.generation) >= profile.metadata.generation;
        Some(match mode {
            RestartMode::Off => Self::NotAllowed,
            _ if policy.mode() == Mode::Off || profile.problem().is_some() => Self::Off,
            // Deleting it raises its generation, though nobody has checked its spec.
            _ if profile.metadata.deletion_timestamp.is_some() => Self::Off,
            _ if binding.is_none() => Self::PolicyMissing,
            _ if unchecked_spec(profile, binding).is_some_and(is_unchecked) => Self::AuthorNotChecked,
            RestartMode::On if !spec.dry_run && policy.mode() == Mode::Active => Self::Enabled,
            _ => Self::DryRun,
        })
    }

    pub(super) fn condition(self) -> (Truth, String, String) {
        let message = match self {
            Self::Enabled => "jobs are restarted as spec.restart says",
            Self::DryRun => {
                "no pod is evicted, and status.restarts says what would be done. To act, restart.mode must be On in the \
                 chart, mode must be Active, and spec.restart.dryRun must be false"
            }
            Self::Off => "no job is restarted while the profile is off, invalid or being deleted",
            Self::NotAllowed => "no job is restarted until the chart is installed with restart.mode=On",
            Self::PolicyMissing => {
                "no job is restarted without the admission policy that checks who writes spec.restart: upgrade the \
                 release to put it back"
            }
            Self::AuthorNotChecked => {
                "this spec is older than the admission policy that checks who writes spec.restart. Have somebody who may \
                 evict pods here change any field of the spec, or create the profile again"
            }
        };
        (if self == Self::Enabled { Truth::True } else { Truth::False }, self.to_string(), message.into())
    }
}
