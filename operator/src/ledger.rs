//! What is remembered of each job, so that its findings outlive its pods. The profiles' statuses are its
//! only storage: it is read back from them when the operator starts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_model::Finding;

use crate::collect::{Outlook, Outlooks};
use crate::pod::Pod;
use crate::profile::{Coverage, Phase, Policy, Profile, Run};
use crate::survey::Survey;

/// For each profile. A CronJob could otherwise leave thousands of dashboards.
const MOST_FINISHED_JOBS: usize = 200;
const MOST_EARLIER_FINDINGS: usize = 50;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    records: BTreeMap<Run, Record>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    profile_uid: String,
    pub phase: Phase,
    pub finished_at: Option<Timestamp>,
    pub ranks: usize,
    pub nodes: usize,
    pub coverage: Coverage,
    pub findings: Vec<Finding>,
}

impl Ledger {
    pub(crate) fn restore(profiles: &[Arc<Profile>]) -> Self {
        let mut records = BTreeMap::new();
        for profile in profiles {
            for job in &profile.status.jobs {
                let findings = profile.status.findings.iter().filter(|listed| listed.job == job.run);
                let record = Record {
                    profile_uid: profile.uid().into(),
                    phase: job.phase,
                    finished_at: job.finished_at,
                    ranks: job.ranks,
                    nodes: job.nodes,
                    coverage: job.coverage.clone(),
                    findings: findings.map(|listed| listed.finding.clone()).collect(),
                };
                records.insert(job.run.clone(), record);
            }
        }
        Self { records }
    }

    pub(crate) fn update(
        &mut self,
        profiles: &[Arc<Profile>],
        survey: &Survey<'_>,
        outlooks: &Outlooks,
        now: Timestamp,
    ) {
        for (run, job) in &survey.jobs {
            let phase = job.phase();
            // An evicted pod has no time of ending. Its job must not look new each time we see it.
            let last_known = || job.finished_at().or(job.pods().filter_map(Pod::created_at).max());
            let record = self.records.entry(run.clone()).or_insert_with(|| Record::new(phase, last_known()));
            job.policy.profile.uid().clone_into(&mut record.profile_uid);
            record.enter(phase, job.finished_at().unwrap_or(now));
        }
        for (run, record) in &mut self.records {
            if !survey.jobs.contains_key(run) {
                record.enter(Phase::Finished, now);
            }
            if let Some(outlook) = outlooks.get(run) {
                record.take_in(outlook);
            }
        }
        self.prune(profiles, now);
    }

    /// A profile's jobs, those that most need a look first.
    pub(crate) fn jobs_of(&self, profile: &Profile) -> Vec<(&Run, &Record)> {
        let mut jobs: Vec<_> =
            self.records.iter().filter(|(_, record)| record.profile_uid == profile.uid()).collect();
        jobs.sort_by_key(|(_, record)| {
            (record.phase, record.findings.is_empty(), Reverse(record.finished_at))
        });
        jobs
    }

    fn prune(&mut self, profiles: &[Arc<Profile>], now: Timestamp) {
        let mut kept = std::collections::BTreeSet::new();
        for policy in profiles.iter().filter_map(|profile| Policy::of(profile)) {
            let keep_for = policy.spec.keep_finished_jobs.duration();
            let (finished, unfinished): (Vec<_>, Vec<_>) = self
                .jobs_of(policy.profile)
                .into_iter()
                .partition(|(_, record)| record.phase == Phase::Finished);
            let recent = finished.into_iter().filter(|(_, record)| {
                record
                    .finished_at
                    .is_some_and(|at| now.duration_since(at).as_secs_f64() < keep_for.as_secs_f64())
            });
            kept.extend(recent.take(MOST_FINISHED_JOBS).chain(unfinished).map(|(run, _)| run.clone()));
        }
        self.records.retain(|run, _| kept.contains(run));
    }
}

impl Record {
    fn new(phase: Phase, finished_at: Option<Timestamp>) -> Self {
        Self {
            profile_uid: String::new(),
            phase,
            finished_at,
            ranks: 0,
            nodes: 0,
            coverage: Coverage::default(),
            findings: Vec::new(),
        }
    }

    fn enter(&mut self, phase: Phase, at: Timestamp) {
        self.finished_at = (phase == Phase::Finished).then(|| self.finished_at.unwrap_or(at));
        self.phase = phase;
    }

    /// A diagnosis knows nothing of those before it: one from before the operator restarted, or from
    /// before the job's pods were all replaced. Their findings stay, closed, since nobody follows them.
    fn take_in(&mut self, outlook: &Outlook) {
        self.ranks = self.ranks.max(outlook.ranks);
        self.nodes = self.nodes.max(outlook.nodes);
        // Diagnosis forgets a job's links as its pods go.
        if outlook.has_data() && self.phase == Phase::Running {
            self.coverage.clone_from(&outlook.figures.coverage);
        }
        let earlier = std::mem::replace(&mut self.findings, outlook.findings.clone());
        let earlier = earlier.into_iter().filter(|finding| finding.detected_at < outlook.began_at);
        self.findings.extend(earlier.take(MOST_EARLIER_FINDINGS).map(|mut finding| {
            if finding.is_open() {
                finding.until = Some(outlook.began_at);
                finding.message += " It was still open when the job or the operator restarted.";
            }
            finding
        }));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{RawPod, at, gpu_pod, profile, slow_link};

    fn worker(job: &str) -> RawPod {
        gpu_pod("p").owner("Job", job).admitted(json!({})).running()
    }

    fn step(ledger: &mut Ledger, pods: &[RawPod], outlook: Option<Outlook>, now: i64) -> Vec<Record> {
        let profiles = [profile("all", json!({"keepFinishedJobs": "1h"}))];
        let pods: Vec<_> = pods.iter().map(RawPod::view).collect();
        let outlooks = outlook.map(|outlook| (Run::of(&worker("llama").view()), Arc::new(outlook)));
        ledger.update(&profiles, &Survey::of(&profiles, &pods), &outlooks.into_iter().collect(), at(now));
        ledger.jobs_of(&profiles[0]).into_iter().map(|(_, record)| record.clone()).collect()
    }

    fn degraded() -> Outlook {
        Outlook { began_at: at(0), ranks: 4, findings: vec![slow_link(3, 0, 958)], ..Outlook::default() }
    }

    #[test]
    fn a_deleted_jobs_findings_stay_for_as_long_as_the_profile_says() {
        let mut ledger = Ledger::default();
        step(&mut ledger, &[worker("llama")], Some(degraded()), 30);
        step(&mut ledger, &[], None, 40);
        let [record] = &step(&mut ledger, &[], None, 3639)[..] else { panic!("the job is gone") };
        assert_eq!((record.phase, record.finished_at, record.ranks), (Phase::Finished, Some(at(40)), 4));
        assert_eq!(record.findings, degraded().findings);
        assert_eq!(step(&mut ledger, &[], None, 3640), []);
    }

    #[test]
    fn what_is_concluded_after_the_last_pod_ends_still_counts() {
        let mut ledger = Ledger::default();
        step(&mut ledger, &[worker("llama").finished(30)], None, 31);
        let records = step(&mut ledger, &[worker("llama").finished(30)], Some(degraded()), 32);
        assert_eq!((records[0].finished_at, records[0].findings.len()), (Some(at(30)), 1));
    }

    #[test]
    fn pods_that_linger_do_not_bring_a_job_back() {
        let evicted = worker("evicted").with("/status/phase", json!("Failed"));
        assert_eq!(step(&mut Ledger::default(), &[worker("llama").finished(30), evicted], None, 4000), []);
    }

    #[test]
    fn a_name_used_again_is_another_run() {
        let mut ledger = Ledger::default();
        step(&mut ledger, &[worker("llama")], Some(degraded()), 30);
        let again = worker("llama").with("/metadata/ownerReferences/0/uid", json!("second"));
        let records = step(&mut ledger, &[again], None, 40);
        let gist: Vec<_> = records.iter().map(|record| (record.phase, record.findings.len())).collect();
        assert_eq!(gist, [(Phase::Running, 0), (Phase::Finished, 1)]);
    }

    #[test]
    fn an_earlier_diagnosis_findings_are_closed_and_kept() {
        let mut ledger = Ledger::default();
        step(&mut ledger, &[worker("llama")], Some(degraded()), 30);
        for now in [50, 51] {
            let fresh = Outlook { began_at: at(50), ..Outlook::default() };
            let records = step(&mut ledger, &[worker("llama")], Some(fresh), now);
            let [finding] = &records[0].findings[..] else { panic!("{records:?}") };
            assert_eq!((finding.until, finding.message.matches("restarted").count()), (Some(at(50)), 1));
        }
    }

    #[test]
    fn many_finished_jobs_do_not_push_out_one_with_a_finding() {
        let mut ledger = Ledger::default();
        step(&mut ledger, &[worker("llama").finished(30)], Some(degraded()), 30);
        let many: Vec<_> =
            (0..MOST_FINISHED_JOBS).map(|n| worker(&format!("cron-{n}")).finished(60)).collect();
        let records = step(&mut ledger, &many, None, 60);
        assert_eq!((records.len(), records[0].findings.len()), (MOST_FINISHED_JOBS, 1));
    }
}
