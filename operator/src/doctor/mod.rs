//! `ncclscope doctor`: follows the way from the webhook to the dashboard, and names the first broken step.
//!
//! It runs with the user's rights, so any part may be unreadable, and a step that rests on such a part says so.
//! `observe` holds the client, and all that follows it is pure.

mod access;
mod checkup;
mod installation;
mod observe;
mod outputs;
mod patient;
mod pods;
mod profiles;
mod remains;
#[cfg(test)]
mod tests;
mod trial;

pub use self::checkup::Checkup;
use self::checkup::{State, Step};
use self::observe::Seen;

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

fn decide(seen: &Seen) -> Checkup {
    let operator = installation::operator(seen);
    let mut steps = vec![(Step::Cluster, installation::cluster(seen)), (Step::Operator, operator.clone())];
    if !seen.is_uninstalled() {
        steps.push((Step::Webhook, installation::webhook(seen, &operator)));
        steps.extend(from_statuses(seen, &operator));
    }
    Checkup { subject: seen.subject(), steps, remains: remains::describe(seen) }
}

fn from_statuses(seen: &Seen, operator: &State) -> Vec<(Step, State)> {
    let steps =
        [Step::Profile, Step::Injection, Step::Plugin, Step::Agent, Step::Prometheus, Step::Dashboard];
    let state = |step| match (&seen.profiles, step) {
        (Err(unread), _) => State::Unknown(unread.to_string()),
        (Ok(_), Step::Profile) => profiles::check(seen),
        _ if operator.is_broken() => {
            State::Unknown("no operator keeps the profiles' statuses current".into())
        }
        (Ok(_), Step::Prometheus) => outputs::prometheus(seen),
        (Ok(_), Step::Dashboard) => outputs::dashboard(seen),
        (Ok(_), _) => pods::Census::of(seen).check(step),
    };
    steps.map(|step| (step, state(step))).into()
}
