//! What is remembered of each job, so that its findings outlive its pods. A new leader reads it back
//! from the jobs' stored records and the profiles' statuses.

mod details;
mod stored;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use educe::Educe;
use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_collector::{Checkpoint, JobState};
use ncclscope_dashboards::ExternalProfiler;
use ncclscope_model::{Baselines, CoverageGap, Finding, Goodput, Health, Snapshot};

use self::details::JobDetails;
pub(crate) use self::details::{KeptDetails, MAX_DETAILS_BYTES};
use crate::external::note_pods;
use crate::job_index::JobIndex;
use crate::names::clip;
use crate::pod::Pod;
use crate::profile::{Coverage, Phase, Policy, Profile, Run};

/// For each profile. A CronJob could otherwise leave thousands of dashboards.
const MAX_FINISHED_JOBS: usize = 200;
/// Of a namespace's finished jobs together.
const MAX_FINISHED_DETAILS_BYTES: usize = 16 << 20;
const MAX_EARLIER_FINDINGS: usize = 50;
/// More than a record that we wrote can have.
const MAX_RESTORED_FINDINGS: usize = 512;
/// Of a job's hangs and stalled links, so many keep their whereabouts.
const MAX_WHEREABOUTS: usize = 4;
const MAX_LINES: usize = 32;
const MAX_LINE: usize = 512;

/// What each job's diagnosis last concluded.
pub(crate) type JobStates = BTreeMap<Run, Arc<JobState>>;

#[derive(Debug, Default)]
pub(crate) struct JobRecords {
    records: BTreeMap<Run, Record>,
}

#[derive(Clone, Debug, Educe)]
#[educe(Default)]
pub(crate) struct Record {
    profile_uid: String,
    #[educe(Default = Phase::Running)]
    pub phase: Phase,
    pub finished_at: Option<Timestamp>,
    pub ranks: usize,
    pub nodes: usize,
    pub coverage: Coverage,
    /// `None` until its diagnosis, or a status, has told of them.
    pub gaps: Option<Vec<CoverageGap>>,
    pub findings: Vec<Finding>,
    /// With that of its earlier attempts.
    pub goodput: Option<Goodput>,
    /// By finding: what the ranks were doing when it opened. Later they are only seen to die.
    pub whereabouts: BTreeMap<String, Vec<String>>,
    /// Of a running job whose links have been timed.
    pub baselines: Option<Arc<Baselines>>,
    /// Of a job that has finished an operation, or has a finding.
    pub details: Option<KeptDetails>,
    /// Of a job that keeps another profiler: what its metrics are found by.
    pub external_profiler: Option<Arc<ExternalProfiler>>,
}

impl JobRecords {
    /// Where a status and a stored record differ, the status is the fresher.
    pub(crate) fn restore(profiles: &[Arc<Profile>], stored: Vec<(Run, Record)>) -> Self {
        let mut records = BTreeMap::from_iter(stored);
        for profile in profiles {
            for job in &profile.status.jobs {
                let record = records.entry(job.run.clone()).or_default();
                (record.profile_uid, record.coverage) = (profile.uid().into(), job.coverage.clone());
                (record.phase, record.finished_at) = (job.phase, job.finished_at);
                (record.ranks, record.nodes, record.goodput) = (job.ranks, job.nodes, job.goodput);
                // A status tells only the first gap, and none of a job that is faulty.
                let is_told = |gap: &CoverageGap| {
                    job.health == Some(Health::Faulty) || job.health_message.as_ref() == Some(&gap.message)
                };
                if !record.gaps.iter().flatten().any(is_told) {
                    let gap = job.health_message.iter().map(|message| CoverageGap::new("restored", message));
                    record.gaps = job.health.map(|_| gap.collect());
                }
            }
            for listed in &profile.status.findings {
                // The list of jobs may have had no place for this one.
                let record = records.entry(listed.job.clone()).or_default();
                profile.uid().clone_into(&mut record.profile_uid);
                record.restore(listed.finding.clone(), &listed.whereabouts);
            }
        }
        Self { records }
    }

    /// What a diagnosis of this run carries on from.
    pub(crate) fn checkpoint(&self, run: &Run) -> Checkpoint {
        let unfinished = self.records.get(run).filter(|record| record.phase != Phase::Finished);
        let attempts = self.records.range(Run { attempt: 0, ..run.clone() }..=run.clone());
        Checkpoint {
            findings: unfinished.map(|it| it.findings.clone()).unwrap_or_default(),
            baselines: unfinished.and_then(|it| it.baselines.as_deref().cloned()).unwrap_or_default(),
            goodput: attempts.rev().find_map(|(_, record)| record.goodput).unwrap_or_default(),
        }
    }

    pub(crate) fn into_all(self) -> BTreeMap<Run, Record> {
        self.records
    }

    pub(crate) fn has(&self, run: &Run) -> bool {
        self.records.contains_key(run)
    }

    pub(crate) fn update(
        &mut self,
        profiles: &[Arc<Profile>],
        job_index: &JobIndex<'_>,
        job_states: &JobStates,
        now: Timestamp,
    ) {
        for (run, job) in job_index.jobs.iter().chain(&job_index.external_profilers) {
            let phase = job.phase();
            // An evicted pod has no time of ending. Its job must not look new each time we see it.
            let last_known = || job.finished_at().or(job.pods().filter_map(Pod::created_at).max());
            let record = self.records.entry(run.clone()).or_insert_with(|| Record::new(phase, last_known()));
            job.policy.profile.uid().clone_into(&mut record.profile_uid);
            record.enter(phase, job.finished_at().unwrap_or(now));
            if job_index.external_profilers.contains_key(run) {
                note_pods(record.external_profiler.get_or_insert_default(), job.pods());
            } else {
                record.external_profiler = None;
            }
        }
        for (run, record) in &mut self.records {
            if !job_index.jobs.contains_key(run) && !job_index.external_profilers.contains_key(run) {
                record.enter(Phase::Finished, now);
            }
            if let Some(job_state) = job_states.get(run) {
                record.take_in(job_state, now);
            } else if let Some(live @ KeptDetails::Live(_)) = &record.details {
                record.details = live.compressed().map(KeptDetails::Compressed);
            }
        }
        self.prune(profiles, now);
        self.prune_details();
    }

    /// A profile's jobs, those that most need a look first.
    pub(crate) fn jobs_of(&self, profile: &Profile) -> Vec<(&Run, &Record)> {
        let own = self.records.iter().filter(|(_, record)| record.profile_uid == profile.uid());
        own.sorted_by_key(|(_, it)| (it.phase, it.findings.is_empty(), Reverse(it.finished_at))).collect()
    }

    fn prune(&mut self, profiles: &[Arc<Profile>], now: Timestamp) {
        let mut kept = std::collections::BTreeSet::new();
        for policy in profiles.iter().filter_map(|profile| Policy::of(profile)) {
            let keep_for = policy.spec.keep_finished_jobs.duration().as_secs_f64();
            let is_recent = |at| now.duration_since(at).as_secs_f64() < keep_for;
            let jobs = self.jobs_of(policy.profile).into_iter();
            let (finished, unfinished): (Vec<_>, Vec<_>) =
                jobs.partition(|(_, it)| it.phase == Phase::Finished);
            let recent = finished.into_iter().filter(|(_, record)| record.finished_at.is_some_and(is_recent));
            kept.extend(recent.take(MAX_FINISHED_JOBS).chain(unfinished).map(|(run, _)| run.clone()));
        }
        self.records.retain(|run, _| kept.contains(run));
    }

    /// The oldest jobs with no finding lose theirs first.
    fn prune_details(&mut self) {
        let finished = self.records.values_mut().filter(|record| record.phase == Phase::Finished);
        let mut total = 0;
        for record in finished.sorted_by_key(|it| (it.findings.is_empty(), Reverse(it.finished_at))) {
            if let Some(KeptDetails::Compressed(bytes)) = &record.details {
                total += bytes.len();
                record.details.take_if(|_| total > MAX_FINISHED_DETAILS_BYTES);
            }
        }
    }
}

impl Record {
    fn new(phase: Phase, finished_at: Option<Timestamp>) -> Self {
        Self { phase, finished_at, ..Self::default() }
    }

    /// With the reason, if it is unknown.
    pub(crate) fn health(&self) -> (Health, Option<CoverageGap>) {
        let has_ended = self.phase == Phase::Finished;
        let gap = |reason, message| vec![CoverageGap::new(reason, message)];
        let gaps = match (&self.external_profiler, &self.gaps) {
            (Some(_), _) => gap("other_profiler", "It keeps its own profiler, which shows few faults."),
            (None, Some(gaps)) => gaps.clone(),
            (None, None) => gap(CoverageGap::NO_RANKS, "Nothing has been heard of it: see pods.gaps."),
        };
        let health = Health::of(&self.findings, &gaps, has_ended);
        (health, gaps.into_iter().find(|gap| health == Health::Unknown && gap.counts(has_ended)))
    }

    pub(crate) fn is_worth_storing(&self) -> bool {
        !self.findings.is_empty()
            || self.baselines.is_some()
            || self.details.is_some()
            || self.external_profiler.is_some()
    }

    fn restore(&mut self, mut finding: Finding, whereabouts: &[String]) {
        self.note_whereabouts(&finding.id, whereabouts);
        match self.findings.iter().position(|known| known.id == finding.id) {
            Some(index) => {
                // A status has room for the evidence of only a few findings.
                finding.keep_evidence_of(&self.findings[index]);
                self.findings[index] = finding;
            }
            None if self.findings.len() < MAX_RESTORED_FINDINGS => self.findings.push(finding),
            None => {}
        }
    }

    fn note_whereabouts(&mut self, id: &str, lines: &[String]) {
        if !lines.is_empty() && !self.whereabouts.contains_key(id) {
            let lines = lines.iter().take(MAX_LINES).map(|line| clip(line, MAX_LINE).into());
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
    fn take_in(&mut self, state @ JobState { snapshot, .. }: &JobState, now: Timestamp) {
        self.ranks = self.ranks.max(snapshot.ranks);
        self.nodes = self.nodes.max(snapshot.nodes);
        self.goodput = Some(snapshot.goodput).filter(|it| it.total() > 0.0).or(self.goodput);
        // A new leader's diagnosis has seen no rank at first.
        if snapshot.ranks > 0 || !state.agents.is_empty() {
            self.gaps = Some(snapshot.gaps.clone());
        }
        // Diagnosis forgets a job's links as its pods go.
        if state.has_data() && self.phase == Phase::Running {
            self.coverage = Coverage::of(&snapshot.details);
            let baselines = &snapshot.details.baselines;
            if !baselines.is_empty() && self.baselines.as_deref() != Some(baselines) {
                self.baselines = Some(baselines.clone().into());
            }
        }
        let was_closed = |id: &&String| self.findings.iter().any(|old| old.id == **id && !old.is_open());
        let open = snapshot.findings.iter().filter(|finding| finding.is_open());
        let reopened: Vec<_> = open.map(|finding| &finding.id).filter(was_closed).collect();
        let earlier = std::mem::replace(&mut self.findings, snapshot.findings.clone());
        let earlier = earlier.into_iter().filter(|old| {
            old.detected_at < snapshot.began_at
                && snapshot.findings.iter().all(|finding| finding.id != old.id)
        });
        self.findings.extend(earlier.take(MAX_EARLIER_FINDINGS).map(|mut finding| {
            if finding.is_open() {
                finding.lose_sight(snapshot.began_at);
            }
            finding
        }));
        self.take_whereabouts(&snapshot.whereabouts, &reopened);
        self.take_details(snapshot, &reopened, now);
    }

    /// Stored details that cannot be read are begun anew.
    fn take_details(&mut self, snapshot: &Snapshot, reopened: &[&String], now: Timestamp) {
        if self.details.is_none() && snapshot.operations == 0 && snapshot.findings.is_empty() {
            return;
        }
        let kept = self.details.take().and_then(|details| details.into_live().ok());
        let mut details = kept.unwrap_or_else(|| JobDetails::new(snapshot.began_at).into());
        details.take_in(snapshot, now);
        details.whereabouts.retain(|id, _| self.whereabouts.contains_key(id) && !reopened.contains(&id));
        let stops = snapshot.open_findings().filter(|it| self.whereabouts.contains_key(&it.id));
        for stop in stops.filter(|_| !snapshot.full_whereabouts.is_empty()) {
            details.whereabouts.entry(stop.id.clone()).or_insert_with(|| snapshot.full_whereabouts.clone());
        }
        self.details = Some(KeptDetails::Live(details));
    }

    /// A stall that has `reopened` gets new whereabouts.
    fn take_whereabouts(&mut self, lines: &[String], reopened: &[&String]) {
        let stalls = self.findings.iter().filter(|finding| finding.kind.stops_job()).take(MAX_WHEREABOUTS);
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
    use ncclscope_model::FindingKind;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{RawPod, at, gpu_pod, profile, slow_link};

    fn worker(job: &str) -> RawPod {
        gpu_pod("p").owner("Job", job).admitted(json!({})).running()
    }

    #[test]
    fn a_new_attempt_carries_on_the_goodput_of_the_last_and_another_job_does_not() {
        let (mut job_records, goodput) =
            (JobRecords::default(), Goodput { training: 2.0, ..Goodput::default() });
        step(&mut job_records, &[worker("llama")], Some(Snapshot { goodput, ..Snapshot::default() }), 10);
        step(&mut job_records, &[], None, 20);
        let [same, other] =
            ["llama", "mistral"].map(|job| Run { attempt: 1, ..Run::of(&worker(job).view()) });
        assert_eq!(
            [same, other].map(|run| job_records.checkpoint(&run).goodput),
            [goodput, Goodput::default()]
        );
    }

    fn step(
        job_records: &mut JobRecords,
        pods: &[RawPod],
        job_state: Option<Snapshot>,
        now: i64,
    ) -> Vec<Record> {
        let profiles = [profile("all", json!({"keepFinishedJobs": "1h"}))];
        let pods: Vec<_> = pods.iter().map(RawPod::view).collect();
        let job_states = job_state.map(|job_state| {
            (
                Run::of(&worker("llama").view()),
                Arc::new(JobState { snapshot: job_state, ..JobState::default() }),
            )
        });
        job_records.update(
            &profiles,
            &JobIndex::of(&profiles, &pods),
            &job_states.into_iter().collect(),
            at(now),
        );
        job_records.jobs_of(&profiles[0]).into_iter().map(|(_, record)| record.clone()).collect()
    }

    fn degraded() -> Snapshot {
        Snapshot { began_at: at(0), ranks: 4, findings: vec![slow_link(3, 0, 958)], ..Snapshot::default() }
    }

    #[test]
    fn a_deleted_jobs_findings_stay_for_as_long_as_the_profile_says() {
        let mut job_records = JobRecords::default();
        step(&mut job_records, &[worker("llama")], Some(degraded()), 30);
        step(&mut job_records, &[], None, 40);
        let [record] = &step(&mut job_records, &[], None, 3639)[..] else { panic!("the job is gone") };
        assert_eq!((record.phase, record.finished_at, record.ranks), (Phase::Finished, Some(at(40)), 4));
        assert_eq!(record.findings, degraded().findings);
        assert!(step(&mut job_records, &[], None, 3640).is_empty());
    }

    #[test]
    fn what_is_concluded_after_the_last_pod_ends_still_counts() {
        let mut job_records = JobRecords::default();
        step(&mut job_records, &[worker("llama").finished(30)], None, 31);
        let records = step(&mut job_records, &[worker("llama").finished(30)], Some(degraded()), 32);
        assert_eq!((records[0].finished_at, records[0].findings.len()), (Some(at(30)), 1));
    }

    #[test]
    fn pods_that_linger_do_not_bring_a_job_back() {
        let evicted = worker("evicted").with("/status/phase", json!("Failed"));
        assert!(
            step(&mut JobRecords::default(), &[worker("llama").finished(30), evicted], None, 4000).is_empty()
        );
    }

    #[test]
    fn a_name_used_again_is_another_run() {
        let mut job_records = JobRecords::default();
        step(&mut job_records, &[worker("llama")], Some(degraded()), 30);
        let again = worker("llama").with("/metadata/ownerReferences/0/uid", json!("second"));
        let records = step(&mut job_records, &[again], None, 40);
        let gist: Vec<_> = records.iter().map(|record| (record.phase, record.findings.len())).collect();
        assert_eq!(gist, [(Phase::Running, 0), (Phase::Finished, 1)]);
    }

    #[test]
    fn an_earlier_diagnosis_findings_are_closed_and_kept() {
        let mut job_records = JobRecords::default();
        step(&mut job_records, &[worker("llama")], Some(degraded()), 30);
        for now in [50, 51] {
            let fresh = Snapshot { began_at: at(50), ..Snapshot::default() };
            let records = step(&mut job_records, &[worker("llama")], Some(fresh), now);
            let [finding] = &records[0].findings[..] else { panic!("{records:?}") };
            assert_eq!((finding.until, finding.is_end_unseen), (Some(at(50)), true));
        }
    }

    #[test]
    fn a_finding_that_a_new_diagnosis_carries_on_stays_open_and_is_listed_once() {
        let mut job_records = JobRecords::default();
        step(&mut job_records, &[worker("llama")], Some(degraded()), 30);
        let findings = job_records.checkpoint(&Run::of(&worker("llama").view())).findings;
        let resumed = Snapshot { began_at: at(50), findings, ..Snapshot::default() };
        assert_eq!(
            step(&mut job_records, &[worker("llama")], Some(resumed), 50)[0].findings,
            degraded().findings
        );
    }

    #[test]
    fn a_hang_keeps_what_the_ranks_did_as_it_opened_until_it_comes_back() {
        let mut job_records = JobRecords::default();
        let mut kept = |until: Option<i64>, seen: &[&str]| {
            let hang = Finding { kind: FindingKind::Hang, until: until.map(at), ..slow_link(3, 0, 0) };
            let whereabouts = seen.iter().map(|&line| line.into()).collect();
            let job_state = Snapshot { findings: vec![hang], whereabouts, ..Snapshot::default() };
            step(&mut job_records, &[worker("llama")], Some(job_state), 30)[0].whereabouts["slow-3-0"]
                .join("; ")
        };
        assert_eq!(kept(None, &["rank 1: late", "rank 0: waiting"]), "rank 1: late; rank 0: waiting");
        assert_eq!(kept(None, &["ranks 0-1: exited"]), "rank 1: late; rank 0: waiting");
        assert_eq!(kept(Some(40), &[]), "rank 1: late; rank 0: waiting");
        assert_eq!(kept(None, &["rank 1: late again"]), "rank 1: late again");
    }

    #[test]
    fn the_details_of_many_huge_jobs_give_way_to_those_of_an_incident_and_then_to_the_newest() {
        let details = Some(KeptDetails::Compressed(vec![0; MAX_DETAILS_BYTES].into()));
        let record = |attempt: u32| {
            let findings = Vec::from_iter((attempt == 0).then(|| slow_link(3, 0, 958)));
            let finished = Record::new(Phase::Finished, Some(at(attempt.into())));
            (
                Run { attempt, ..Run::of(&gpu_pod("p").view()) },
                Record { findings, details: details.clone(), ..finished },
            )
        };
        let mut job_records = JobRecords::restore(&[], (0..100).map(record).collect());
        job_records.prune_details();
        let kept =
            job_records.records.iter().filter(|(_, it)| it.details.is_some()).map(|(run, _)| run.attempt);
        assert_eq!(Vec::from_iter(kept), Vec::from_iter([0].into_iter().chain(37..100)));
    }

    #[test]
    fn many_finished_jobs_do_not_push_out_one_with_a_finding() {
        let mut job_records = JobRecords::default();
        step(&mut job_records, &[worker("llama").finished(30)], Some(degraded()), 30);
        let many: Vec<_> =
            (0..MAX_FINISHED_JOBS).map(|n| worker(&format!("cron-{n}")).finished(60)).collect();
        let records = step(&mut job_records, &many, None, 60);
        assert_eq!((records.len(), records[0].findings.len()), (MAX_FINISHED_JOBS, 1));
    }
}
