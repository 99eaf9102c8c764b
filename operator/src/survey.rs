//! Sorts a namespace's pods into profiles and jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::pod::Pod;
use crate::profile::{Phase, Policy, Profile, Run};

#[derive(Debug, Default)]
pub(crate) struct Survey<'a> {
    /// The unfinished pods that belong to a profile.
    pub members: Vec<Member<'a>>,
    /// The jobs that have injected pods, finished or not.
    pub jobs: BTreeMap<Run, Job<'a>>,
}

#[derive(Debug)]
pub(crate) struct Member<'a> {
    pub pod: &'a Pod,
    pub policy: Policy<'a>,
    pub run: Run,
}

#[derive(Debug)]
pub(crate) struct Job<'a> {
    /// A job is diagnosed as a whole, so if its pods belong to several profiles, the winning one has it.
    pub policy: Policy<'a>,
    pods: Vec<&'a Pod>,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(profiles: &'a [Arc<Profile>], pods: &'a [Arc<Pod>]) -> Self {
        let mut survey = Self::default();
        for pod in pods {
            let Some(policy) = Policy::for_pod(profiles, pod) else { continue };
            let run = Run::of(pod);
            if pod.is_injected() {
                let job = survey.jobs.entry(run.clone()).or_insert(Job { policy, pods: Vec::new() });
                job.policy = std::cmp::min_by_key(job.policy, policy, |policy| policy.precedence());
                job.pods.push(pod);
            }
            if !pod.has_finished() {
                survey.members.push(Member { pod, policy, run });
            }
        }
        survey
    }
}

impl<'a> Job<'a> {
    pub(crate) fn phase(&self) -> Phase {
        if self.pods.iter().any(|pod| pod.is_running()) {
            Phase::Running
        } else if self.pods.iter().all(|pod| pod.has_finished()) {
            Phase::Finished
        } else {
            Phase::Pending
        }
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied()
    }

    pub(crate) fn finished_at(&self) -> Option<Timestamp> {
        self.pods().filter_map(Pod::finished_at).max()
    }
}
