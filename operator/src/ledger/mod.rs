//! What is remembered of each job, so that its findings outlive its pods. A new leader reads it back
//! from the jobs' stored records and the profiles' statuses.

mod stored;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_dashboards::Guest;
use ncclscope_diagnosis::Baselines;
use ncclscope_model::{Finding, FindingKind};

use crate::collect::{Legacy, Outlook, Outlooks};
use crate::names::clip;
use crate::pod::Pod;
use crate::profile::{Coverage, Phase, Policy, Profile, Run};
use crate::readback::note_guests;
use crate::survey::Survey;

/// For each profile. A CronJob could otherwise leave thousands of dashboards.
const MOST_FINISHED_JOBS: usize = 200;
const MOST_EARLIER_FINDINGS: usize = 50;
/// More than a record that we wrote can have.
const MOST_RESTORED_FINDINGS: usize = 512;
/// Of a job's hangs and stalled links, so many keep their whereabouts.
const MOST_WHEREABOUTS: usize = 4;
const MOST_LINES: usize = 32;
const LONGEST_LINE: usize = 512;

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
    /// By finding: what the ranks were doing when it opened. Later they are only seen to die.
    pub whereabouts: BTreeMap<String, Vec<String>>,
    /// Of a running job whose links have been timed.
    pub baselines: Option<Arc<Baselines>>,
    /// Of a job that keeps another profiler: what its metrics are found by.
    pub guest: Option<Arc<Guest>>,
}

impl Ledger {
    /// Where a status and a stored record differ, the status is the fresher.
    pub(crate) fn restore(profiles: &[Arc<Profile>], stored: Vec<(Run, Record)>) -> Self {
        let mut records = BTreeMap::from_iter(stored);
        for profile in profiles {
            for job in &profile.status.jobs {
                let record = records.entry(job.run.clone()).or_insert_with(|| Record::new(job.phase, None));
                (record.profile_uid, record.coverage) = (profile.uid().into(), job.coverage.clone());
                (record.phase, record.finished_at) = (job.phase, job.finished_at);
                (record.ranks, record.nodes) = (job.ranks, job.nodes);
            }
            for listed in &profile.status.findings {
                // The list of jobs may have had no place for this one.
                let record =
                    records.entry(listed.job.clone()).or_insert_with(|| Record::new(Phase::Running, None));
                profile.uid().clone_into(&mut record.profile_uid);
                record.restore(listed.finding.clone(), &listed.whereabouts);
            }
        }
        Self { records }
    }

    /// What a diagnosis of this run carries on from.
    pub(crate) fn legacy(&self, run: &Run) -> Legacy {
        let unfinished = self.records.get(run).filter(|record| record.phase != Phase::Finished);
        let legacy = |it: &Record| Legacy { findings: it.findings.clone(), baselines: it.baselines.clone() };
        unfinished.map(legacy).unwrap_or_default()
    }

    pub(crate) fn has(&self, run: &Run) -> bool {
        self.records.contains_key(run)
    }

    pub(crate) fn update(
        &mut self,
        profiles: &[Arc<Profile>],
        survey: &Survey<'_>,
        outlooks: &Outlooks,
        now: Timestamp,
    ) {
        for (run, job) in survey.jobs.iter().chain(&survey.guests) {
            let phase = job.phase();
            // An evicted pod has no time of ending. Its job must not look new each time we see it.
            let last_known = || job.finished_at().or(job.pods().filter_map(Pod::created_at).max());
            let record = self.records.entry(run.clone()).or_insert_with(|| Record::new(phase, last_known()));
            job.policy.profile.uid().clone_into(&mut record.profile_uid);
            record.enter(phase, job.finished_at().unwrap_or(now));
            if survey.guests.contains_key(run) {
                note_guests(record.guest.get_or_insert_default(), job);
            } else {
                record.guest = None;
            }
        }
        for (run, record) in &mut self.records {
            if !survey.jobs.contains_key(run) && !survey.guests.contains_key(run) {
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
            whereabouts: BTreeMap::new(),
            baselines: None,
            guest: None,
        }
    }

    pub(crate) fn is_worth_storing(&self) -> bool {
        !self.findings.is_empty() || self.baselines.is_some() || self.guest.is_some()
    }

    fn restore(&mut self, finding: Finding, whereabouts: &[String]) {
        self.note_whereabouts(&finding.id, whereabouts);
        match self.findings.iter().position(|known| known.id == finding.id) {
            Some(index) => self.findings[index] = finding,
            None if self.findings.len() < MOST_RESTORED_FINDINGS => self.findings.push(finding),
            None => {}
        }
    }

    fn note_whereabouts(&mut self, id: &str, lines: &[String]) {
        if !lines.is_empty() && !self.whereabouts.contains_key(id) {
            let lines = lines.iter().take(MOST_LINES).map(|line| clip(line, LONGEST_LINE).into());
            self.whereabouts.insert(id.into(), lines.collect());
        }
    }

    fn enter(&mut self, phase: Phase, at: Timestamp) {
        self.finished_at = (phase == Phase::Finished).then(|| self.finished_at.unwrap_or(at));
        self.phase = phase;
        self.baselines.take_if(|_| phase == Phase::Finished);
    }

    /// A diagnosis carries on the last leader's findings, but knows nothing of one from before the job's pods were
    /// all replaced. Those stay, closed, since nobody follows them.
    fn take_in(&mut self, outlook: &Outlook) {
        self.ranks = self.ranks.max(outlook.ranks);
        self.nodes = self.nodes.max(outlook.nodes);
        // Diagnosis forgets a job's links as its pods go.
        if outlook.has_data() && self.phase == Phase::Running {
            self.coverage.clone_from(&outlook.figures.coverage);
            self.baselines = outlook.baselines.clone().or(self.baselines.take());
        }
        let was_closed = |id: &&String| self.findings.iter().any(|old| old.id == **id && !old.is_open());
        let open = outlook.findings.iter().filter(|finding| finding.is_open());
        let reopened: Vec<_> = open.map(|finding| &finding.id).filter(was_closed).collect();
        let earlier = std::mem::replace(&mut self.findings, outlook.findings.clone());
        let earlier = earlier.into_iter().filter(|old| {
            old.detected_at < outlook.began_at && outlook.findings.iter().all(|finding| finding.id != old.id)
        });
        self.findings.extend(earlier.take(MOST_EARLIER_FINDINGS).map(|mut finding| {
            if finding.is_open() {
                finding.until = Some(outlook.began_at);
                finding.message += " It was still open when the job or the operator restarted.";
            }
            finding
        }));
        self.take_whereabouts(&outlook.whereabouts, &reopened);
    }

    /// A stall that has `reopened` gets new whereabouts.
    fn take_whereabouts(&mut self, lines: &[String], reopened: &[&String]) {
        let is_stall =
            |finding: &&Finding| matches!(finding.kind, FindingKind::Hang | FindingKind::StalledLink);
        let stalls = self.findings.iter().filter(is_stall).take(MOST_WHEREABOUTS);
        let stalls: Vec<_> = stalls.map(|stall| (stall.id.clone(), stall.is_open())).collect();
        self.whereabouts
            .retain(|id, _| !reopened.contains(&id) && stalls.iter().any(|(stall, _)| stall == id));
        for (id, _) in stalls.iter().filter(|(_, is_open)| *is_open) {
            self.note_whereabouts(id, lines);
        }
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
    fn a_finding_that_a_new_diagnosis_carries_on_stays_open_and_is_listed_once() {
        let mut ledger = Ledger::default();
        step(&mut ledger, &[worker("llama")], Some(degraded()), 30);
        let findings = ledger.legacy(&Run::of(&worker("llama").view())).findings;
        let resumed = Outlook { began_at: at(50), findings, ..Outlook::default() };
        assert_eq!(step(&mut ledger, &[worker("llama")], Some(resumed), 50)[0].findings, degraded().findings);
    }

    #[test]
    fn a_hang_keeps_what_the_ranks_did_as_it_opened_until_it_comes_back() {
        let mut ledger = Ledger::default();
        let mut kept = |until: Option<i64>, seen: &[&str]| {
            let hang = Finding { kind: FindingKind::Hang, until: until.map(at), ..slow_link(3, 0, 0) };
            let whereabouts = seen.iter().map(|&line| line.into()).collect();
            let outlook = Outlook { findings: vec![hang], whereabouts, ..Outlook::default() };
            step(&mut ledger, &[worker("llama")], Some(outlook), 30)[0].whereabouts["slow-3-0"].join("; ")
        };
        assert_eq!(kept(None, &["rank 1: late", "rank 0: waiting"]), "rank 1: late; rank 0: waiting");
        assert_eq!(kept(None, &["ranks 0-1: exited"]), "rank 1: late; rank 0: waiting");
        assert_eq!(kept(Some(40), &[]), "rank 1: late; rank 0: waiting");
        assert_eq!(kept(None, &["rank 1: late again"]), "rank 1: late again");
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
