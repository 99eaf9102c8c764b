//! Tells a job's runs apart where its pods' marks do not: a name used again by a kind that shows no UID, or a
//! restart that nobody counts. A pod that is created while another of its job lives belongs to that one's run, as
//! when an elastic job grows or replaces a worker. A pod that finds none alive begins the next attempt.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use crate::pod::Pod;
use crate::profile::Run;

/// One namespace's.
#[derive(Debug, Default)]
pub(crate) struct Attempts {
    /// By pod UID. `None` until the first pods are seen.
    numbers: Option<HashMap<String, u32>>,
}

/// What is known of the runs of one job.
#[derive(Default)]
struct AttemptHistory {
    /// When each run on record finished, if it has.
    recorded: BTreeMap<u32, Option<Timestamp>>,
    /// For each attempt that pods claim to be, their latest run.
    latest: BTreeMap<u32, AttemptSpan>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AttemptSpan {
    number: u32,
    /// The first instant at which a new pod is no part of it.
    until: Timestamp,
}

impl Attempts {
    /// Numbers the pods that are new. `recorded` are the runs that the statuses list, with when each finished.
    pub(crate) fn update<'a>(
        &mut self,
        pods: &[Arc<Pod>],
        recorded: impl Iterator<Item = (&'a Run, Option<Timestamp>)>,
    ) {
        let is_taking_over = self.numbers.is_none();
        let numbers = self.numbers.get_or_insert_default();
        let mut pods: Vec<_> = pods.iter().filter(|pod| pod.is_injected()).collect();
        if pods.len() == numbers.len() && pods.iter().all(|pod| numbers.contains_key(pod.uid())) {
            return;
        }
        let known = std::mem::take(numbers);
        pods.sort_by_key(|pod| (!known.contains_key(pod.uid()), pod.created_at()));

        let mut jobs: BTreeMap<Run, AttemptHistory> = BTreeMap::new();
        for (run, finished_at) in recorded {
            let history = jobs.entry(Run { attempt: 0, ..run.clone() }).or_default();
            history.recorded.insert(run.attempt, finished_at);
        }
        for pod in pods {
            let run = Run::of(pod);
            let (claimed, history) = (run.attempt, jobs.entry(Run { attempt: 0, ..run }).or_default());
            let number = (known.get(pod.uid()).copied())
                .or_else(|| history.as_recorded(pod, claimed).filter(|_| is_taking_over))
                .unwrap_or_else(|| history.join_or_begin(pod, claimed));
            history.add(pod, claimed, number);
            numbers.insert(pod.uid().into(), number);
        }
    }

    pub(crate) fn run_of(&self, pod: &Pod) -> Run {
        let run = Run::of(pod);
        let number = self.numbers.as_ref().and_then(|numbers| numbers.get(pod.uid()));
        Run { attempt: number.copied().unwrap_or(run.attempt), ..run }
    }
}

impl AttemptHistory {
    /// The run that the operator before us had it in. The pods that tied it to that run may be gone by now.
    fn as_recorded(&self, pod: &Pod, claimed: u32) -> Option<u32> {
        let could_hold = |finished_at: Option<Timestamp>| {
            finished_at.is_none() || (pod.ended_at().is_some() && pod.created_at() < finished_at)
        };
        let mut runs = self.recorded.range(claimed..).filter(|(_, finished_at)| could_hold(**finished_at));
        runs.next().map(|(number, _)| *number)
    }

    fn join_or_begin(&self, pod: &Pod, claimed: u32) -> u32 {
        if let Some(span) = self.latest.get(&claimed).filter(|span| pod.created_at() < Some(span.until)) {
            return span.number;
        }
        let used = self.recorded.keys().copied().chain(self.latest.values().map(|span| span.number));
        used.max().map_or(claimed, |last| claimed.max(last.saturating_add(1)))
    }

    fn add(&mut self, pod: &Pod, claimed: u32, number: u32) {
        // Times are whole seconds, and pods of the same second belong together however soon one ends.
        let next_second = pod.created_at().and_then(|at| Timestamp::from_second(at.as_second() + 1).ok());
        let until = pod.ended_at().map_or(Timestamp::MAX, |end| end.max(next_second.unwrap_or(end)));
        let span = AttemptSpan { number, until };
        self.latest.entry(claimed).and_modify(|latest| *latest = span.max(*latest)).or_insert(span);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{RawPod, at, gpu_pod};

    fn pod(name: &str, created: i64) -> RawPod {
        let pod = gpu_pod(name).label("ncclscope.dev/job", "llama").admitted(json!({})).running();
        pod.with("/metadata/creationTimestamp", json!(at(created)))
    }

    fn see(attempts: &mut Attempts, pods: &[RawPod], recorded: &[(u32, Option<i64>)]) -> Vec<u32> {
        let pods: Vec<_> = pods.iter().map(RawPod::view).collect();
        let run = |&(attempt, end): &(u32, Option<i64>)| (Run { attempt, ..Run::of(&pods[0]) }, end.map(at));
        let recorded: Vec<_> = recorded.iter().map(run).collect();
        attempts.update(&pods, recorded.iter().map(|(run, end)| (run, *end)));
        pods.iter().map(|pod| attempts.run_of(pod).attempt).collect()
    }

    #[test]
    fn an_elastic_job_stays_one_run_though_every_pod_is_replaced() {
        let mut attempts = Attempts::default();
        assert_eq!(see(&mut attempts, &[pod("a", 0), pod("b", 0)], &[]), [0, 0]);
        assert_eq!(see(&mut attempts, &[pod("b", 0), pod("c", 50)], &[(0, None)]), [0, 0]);
        assert_eq!(see(&mut attempts, &[pod("c", 50), pod("d", 90)], &[(0, None)]), [0, 0]);
        assert_eq!(
            see(&mut Attempts::default(), &[pod("d", 90)], &[(0, None)]),
            [0],
            "after a restart of ours"
        );
    }

    #[test]
    fn a_name_used_again_is_another_run_however_soon() {
        let mut attempts = Attempts::default();
        see(&mut attempts, &[pod("a", 0)], &[]);
        assert_eq!(see(&mut attempts, &[pod("b", 0), pod("c", 1)], &[(0, None)]), [1, 1]);
    }

    #[test]
    fn pods_that_have_failed_or_are_being_deleted_do_not_draw_the_next_run_in() {
        let deleted = json!({"deletionTimestamp": at(70), "deletionGracePeriodSeconds": 30});
        let mut leaving = pod("b", 0);
        leaving.0["metadata"].as_object_mut().unwrap().extend(deleted.as_object().unwrap().clone());
        let pods = [pod("a", 0).finished(30), leaving, pod("c", 40), pod("d", 41)];
        assert_eq!(see(&mut Attempts::default(), &pods, &[]), [0, 0, 1, 1]);
    }

    #[test]
    fn a_new_leader_keeps_the_old_ones_numbers() {
        let pods = [pod("a", 100).finished(130), pod("b", 140)];
        let recorded = [(3, Some(90)), (4, Some(130)), (5, None)];
        assert_eq!(see(&mut Attempts::default(), &pods, &recorded), [4, 5]);
        assert_eq!(see(&mut Attempts::default(), &pods, &recorded[..2]), [4, 5]);
    }

    #[test]
    fn volcano_begins_another_run_only_by_replacing_every_pod() {
        let retried = |name, created, count| {
            let pod = pod(name, created).label("ncclscope.dev/job", "").label("volcano.sh/job-name", "llama");
            pod.annotation("volcano.sh/job-retry-count", count)
        };
        let mut attempts = Attempts::default();
        assert_eq!(see(&mut attempts, &[retried("a", 0, "0"), retried("b", 50, "1")], &[]), [0, 0]);
        assert_eq!(see(&mut attempts, &[retried("c", 90, "2"), retried("d", 90, "2")], &[(0, None)]), [1, 1]);
    }

    #[test]
    fn a_launchers_own_count_is_kept_even_while_its_attempts_overlap() {
        let of_set = |name, created, attempt| {
            let pod = pod(name, created).label("ncclscope.dev/job", "");
            pod.label("jobset.sigs.k8s.io/jobset-name", "llama")
                .label("jobset.sigs.k8s.io/restart-attempt", attempt)
        };
        let pods = [of_set("a", 0, "2"), of_set("b", 10, "3"), of_set("c", 11, "2")];
        assert_eq!(see(&mut Attempts::default(), &pods, &[]), [2, 3, 2]);
    }
}
