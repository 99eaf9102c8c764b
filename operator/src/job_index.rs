//! Sorts a namespace's pods into profiles and jobs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::external::is_external_profiler;
use crate::job::Attempts;
use crate::pod::Pod;
use crate::profile::{Phase, Policy, Profile, Run};

#[derive(Debug, Default)]
pub(crate) struct JobIndex<'a> {
    /// The unfinished pods that belong to a profile.
    pub members: Vec<Member<'a>>,
    /// The jobs that have injected pods, finished or not.
    pub jobs: BTreeMap<Run, Job<'a>>,
    /// The jobs that have none, because they keep Inspector or Mosaic.
    pub external_profilers: BTreeMap<Run, Job<'a>>,
}

#[derive(Debug)]
pub(crate) struct Member<'a> {
    pub pod: &'a Pod,
    pub policy: Policy<'a>,
    /// The other profiles that match it.
    pub outranked: Vec<Policy<'a>>,
    pub run: Run,
}

#[derive(Debug)]
pub(crate) struct Job<'a> {
    /// A job is diagnosed as a whole, so if its pods belong to several profiles, the winning one has it.
    pub policy: Policy<'a>,
    pods: Vec<&'a Pod>,
}

impl<'a> JobIndex<'a> {
    /// Takes each pod's word for its attempt.
    #[cfg(test)]
    pub(crate) fn of(profiles: &'a [Arc<Profile>], pods: &'a [Arc<Pod>]) -> Self {
        Self::new(profiles, pods, &Attempts::default())
    }

    pub(crate) fn new(profiles: &'a [Arc<Profile>], pods: &'a [Arc<Pod>], attempts: &Attempts) -> Self {
        let mut job_index = Self::default();
        for pod in pods {
            let mut outranked: Vec<_> = Policy::matching(profiles, pod).collect();
            outranked.sort_by_key(|policy| Reverse(policy.precedence()));
            let Some(policy) = outranked.pop() else { continue };
            let run = attempts.run_of(pod);
            if pod.is_injected() || is_external_profiler(pod, policy) {
                let jobs =
                    if pod.is_injected() { &mut job_index.jobs } else { &mut job_index.external_profilers };
                let job = jobs.entry(run.clone()).or_insert(Job { policy, pods: Vec::new() });
                job.policy = std::cmp::min_by_key(job.policy, policy, |policy| policy.precedence());
                job.pods.push(pod);
            }
            if !pod.has_finished() {
                job_index.members.push(Member { pod, policy, outranked, run });
            }
        }
        job_index.external_profilers.retain(|run, _| !job_index.jobs.contains_key(run));
        job_index
    }

    /// The pods of a profile's jobs.
    pub(crate) fn injected_pods(&self, profile: &Profile) -> Vec<&'a Pod> {
        let own = self.jobs.values().filter(|job| job.policy.profile.uid() == profile.uid());
        own.flat_map(Job::pods).collect()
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
