//! The Events for restarts. Like findings', they come from comparing two statuses, so a new leader repeats none.

use std::sync::Arc;

use itertools::chain;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use crate::event::{self, Event, EventType};
use crate::pod::Pod;
use crate::profile::{Profile, Restart, RestartPhase, Status};
use crate::status::events::job_reference;

/// For the change from the profile's stored status to `new`. Each goes on the profile and on the job.
pub(crate) fn announce(profile: &Profile, new: &Status, pods: &[Arc<Pod>]) -> Vec<(ObjectReference, Event)> {
    let news = new.restarts.iter().filter(|restart| !profile.status.restarts.contains(restart));
    let events = news.filter_map(|Restart { job, phase, message, .. }| {
        let (severity, reason) = match phase {
            RestartPhase::Evicting => (EventType::Warning, "Restarting"),
            RestartPhase::DryRun => (EventType::Normal, "WouldRestart"),
            RestartPhase::Refused => (EventType::Warning, "RestartRefused"),
            RestartPhase::Cancelled => (EventType::Normal, "RestartCancelled"),
            RestartPhase::Evicted => return None,
        };
        let note = format!("{} {}: {message}", job.kind, job.name);
        let event = move || Event { action: "Restart".into(), ..event::new(severity, reason, &note) };
        Some(chain!([profile.object_ref(&())], job_reference(job, pods)).map(move |object| (object, event())))
    });
    events.flatten().collect()
}
