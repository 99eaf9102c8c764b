//! The check at which a profile must exist, match, and be in force.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::words::count;

use super::access::place;
use super::checkup::{CheckState, broken};
use super::observe::ClusterView;
use ncclscope_operator::profile::{Condition, Mode, Policy, Profile};

/// A first status waits for a trial of the webhook, and perhaps for an election.
const FIRST_STATUS_WITHIN: SignedDuration = SignedDuration::from_secs(30);

pub(super) fn check(seen: &ClusterView) -> CheckState {
    let (all, relevant) = (seen.all_profiles(), relevant(seen));
    if all.is_empty() {
        return broken(
            format!("{} has no NcclProfile", place(seen.namespace.as_deref())),
            "apply one in the job's namespace, with `spec: {}` for every GPU pod, and then create the job",
        );
    }
    if let Some(under_check) = seen.under_check.as_ref().filter(|_| relevant.is_empty()) {
        let unreadable = all.iter().find(|profile| profile.spec.is_err());
        return unreadable.and_then(|profile| fault(profile, seen.now)).unwrap_or_else(|| {
            broken(
                format!("no profile matches the pod: {}", Policy::why_none(all, &under_check.pod)),
                "change the pod or the profile, and create the pod again",
            )
        });
    }
    CheckState::worst(relevant.iter().filter_map(|profile| fault(profile, seen.now))).unwrap_or_else(|| {
        CheckState::Ok(match relevant[..] {
            [only] => format!("{} is in force", title(only)),
            _ => format!("{} are in force", count(relevant.len(), "profile")),
        })
    })
}

fn fault(profile: &Profile, now: Timestamp) -> Option<CheckState> {
    let title = title(profile);
    let age = profile.metadata.creation_timestamp.as_ref().map(|created| now.duration_since(created.0));
    if let Some(problem) = profile.problem() {
        Some(broken(format!("{title}: {problem}"), kubectl("edit", profile)))
    } else if profile.status.observed_generation < profile.metadata.generation.unwrap_or_default() {
        Some(match age {
            Some(age) if age < FIRST_STATUS_WITHIN => {
                CheckState::Unknown(format!("{title} is too new to have a status"))
            }
            _ => broken(
                format!("no operator has seen the latest spec of {title}"),
                "unless it was just edited, see the operator's log, and the chart's watchNamespaces and ignoreNamespaces",
            ),
        })
    } else {
        let ready = readiness(profile).filter(|ready| ready.reason == "NamespaceExcluded")?;
        Some(broken(format!("{title} is in a namespace that the installer excludes"), &ready.message))
    }
}

/// All, or the one that the pod belongs to.
pub(super) fn relevant(seen: &ClusterView) -> Vec<&Profile> {
    match &seen.under_check {
        None => seen.all_profiles().iter().map(Arc::as_ref).collect(),
        Some(under_check) => {
            Vec::from_iter(Policy::for_pod(seen.all_profiles(), &under_check.pod).map(|it| it.profile))
        }
    }
}

/// Takes those of any namespaces, and returns them as the operator sees them.
pub(super) fn as_in_force(stored: Vec<Profile>) -> Vec<Arc<Profile>> {
    let stored = Vec::from_iter(stored.into_iter().map(with_fleet_mode));
    let namespaces = stored.chunk_by(|a, b| a.metadata.namespace == b.metadata.namespace);
    namespaces.flat_map(ncclscope_operator::profile::in_force).collect()
}

/// The installer's mode shows only in the status.
pub(super) fn with_fleet_mode(mut profile: Profile) -> Arc<Profile> {
    let shown = readiness(&profile).and_then(|ready| Mode::try_from(serde_json::json!(ready.reason)).ok());
    profile.fleet_mode = shown.unwrap_or_default();
    Arc::new(profile)
}

pub(super) fn condition<'a>(profile: &'a Profile, name: &str) -> Option<&'a Condition> {
    profile.status.conditions.iter().find(|condition| condition.r#type == name)
}

pub(super) fn readiness(profile: &Profile) -> Option<&Condition> {
    condition(profile, "Ready")
}

pub(super) fn home(profile: &Profile) -> &str {
    profile.metadata.namespace.as_deref().unwrap_or_default()
}

pub(super) fn title(profile: &Profile) -> String {
    format!("{}/{}", home(profile), profile.name())
}

pub(super) fn kubectl(verb: &str, profile: &Profile) -> String {
    format!("kubectl {verb} ncclprofile/{} -n {}", profile.name(), home(profile))
}
