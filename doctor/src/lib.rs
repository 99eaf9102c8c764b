//! `ncclscope doctor`: follows the way from the webhook to the dashboard, and names the first broken check.
//!
//! It runs with the user's rights, so any part may be unreadable, and a check that rests on such a part says so.
//! `observe` holds the client, and all that follows it is pure.

#![forbid(unsafe_code)]

mod access;
mod checkup;
mod installation;
mod leftovers;
mod observe;
mod outputs;
mod pod_under_check;
mod pods;
mod profiles;
#[cfg(test)]
mod tests;
mod trial;

pub use self::checkup::Checkup;
use self::checkup::{Check, CheckState};
use self::observe::ClusterView;

/// What to check.
#[derive(Clone, Debug)]
pub enum Subject {
    /// Every namespace, or only the client's own if the user may not list all.
    Cluster,
    /// The namespace of this name.
    Namespace(String),
    /// One pod.
    Pod {
        /// Its namespace.
        namespace: String,
        /// Its name.
        name: String,
    },
}

/// Changes nothing in the cluster. It fails only if the API server, or the pod to check, cannot be read at all.
pub async fn examine(client: &kube::Client, subject: &Subject) -> anyhow::Result<Checkup> {
    Ok(decide(&observe::observe(client, subject).await?))
}

fn decide(seen: &ClusterView) -> Checkup {
    let operator = installation::operator(seen);
    let mut checks = vec![(Check::Cluster, installation::cluster(seen)), (Check::Operator, operator.clone())];
    if !seen.is_uninstalled() {
        checks.push((Check::Webhook, installation::webhook(seen, &operator)));
        checks.extend(from_statuses(seen, &operator));
    }
    Checkup { subject: seen.subject(), checks, remains: leftovers::describe(seen) }
}

fn from_statuses(seen: &ClusterView, operator: &CheckState) -> Vec<(Check, CheckState)> {
    let checks =
        [Check::Profile, Check::Injection, Check::Plugin, Check::Agent, Check::Prometheus, Check::Dashboard];
    let state = |check| match (&seen.profiles, check) {
        (Err(unread), _) => CheckState::Unknown(unread.to_string()),
        (Ok(_), Check::Profile) => profiles::check(seen),
        _ if operator.is_broken() => {
            CheckState::Unknown("no operator keeps the profiles' statuses current".into())
        }
        (Ok(_), Check::Prometheus) => outputs::prometheus(seen),
        (Ok(_), Check::Dashboard) => outputs::dashboard(seen),
        (Ok(_), _) => pods::PodCounts::of(seen).check(check),
    };
    checks.map(|check| (check, state(check))).into()
}
