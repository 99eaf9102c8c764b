//! The Events that a change of status calls for. They come from comparing two statuses, so an operator
//! that restarts repeats none.

use std::sync::Arc;

use itertools::chain;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use crate::event::{self, Event, EventType};
use crate::pod::Pod;
use crate::profile::{JobFinding, Profile, Run, Status};

/// For one write. A failed switch can open many findings at once.
const MAX_EVENTS: usize = 10;

/// For the change from the profile's stored status to `new`. Each goes on the profile, on its job, and on the pods that it names.
pub(crate) fn announce(profile: &Profile, new: &Status, pods: &[Arc<Pod>]) -> Vec<(ObjectReference, Event)> {
    // An older finding that a full list had no place for is not new when it gets one.
    let listed = profile.status.findings.iter().map(|stored| stored.finding.detected_at);
    let new_after = listed.max().filter(|_| super::omits_open_findings(&profile.status));
    let news = new.findings.iter().filter_map(|JobFinding { job, finding, .. }| {
        let stored = profile.status.findings.iter().find(|stored| {
            (&stored.job, &stored.finding.id, stored.finding.detected_at)
                == (job, &finding.id, finding.detected_at)
        });
        let (severity, reason, what) =
            match (stored.map(|stored| stored.finding.is_open()), finding.is_open()) {
                (None, true) if Some(finding.detected_at) <= new_after => return None,
                (None | Some(false), true) => (EventType::Warning, finding.kind.to_string(), finding.text()),
                (Some(true), false) => {
                    let why = if finding.is_end_unseen { ", since it can no longer be seen" } else { "" };
                    let what = format!("the {} at {} is closed{why}", finding.kind, finding.location);
                    (EventType::Normal, "FindingClosed".into(), what)
                }
                _ => return None,
            };
        let note = format!("{} {}: {what}", job.kind, job.name);
        let places = || finding.location.places();
        // A later pod of the same name is not the one that it was found in.
        let named = pods.iter().filter(|pod| {
            places().any(|place| place.pod.as_deref() == Some(pod.name()))
                && pod.created_at() <= Some(finding.detected_at)
        });
        let named = named.map(|pod| pod.object_ref(&()));
        let regarding = chain!([profile.object_ref(&())], job_reference(job, pods), named);
        Some(Vec::from_iter(regarding.map(|object| (object, event::new(severity, &reason, &note)))))
    });
    news.take(MAX_EVENTS).flatten().collect()
}

/// The job's own object, where its pods tell it. Otherwise it is what made them, such as a Deployment's ReplicaSet.
pub(crate) fn job_reference(job: &Run, pods: &[Arc<Pod>]) -> Option<ObjectReference> {
    let is_its = |run: Run| (&run.kind, &run.name, &run.uid) == (&job.kind, &job.name, &job.uid);
    let pod = pods.iter().find(|pod| is_its(Run::of(pod)))?;
    let owner = pod.controller()?;
    let (api_version, kind, name, uid) = match &job.uid {
        Some(uid) if job.kind == "JobSet" => ("jobset.x-k8s.io/v1alpha2", &job.kind, &job.name, uid),
        _ => (&*owner.api_version, &owner.kind, &owner.name, &owner.uid),
    };
    let [api_version, kind, name, uid] = [api_version, kind, name, uid].map(|text| Some(text.into()));
    let namespace = pod.metadata.namespace.clone();
    Some(ObjectReference { api_version, kind, name, uid, namespace, ..Default::default() })
}
