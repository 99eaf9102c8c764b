//! What `watch` reads of the profiles and the faults.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use ncclscope_model::{Finding, FindingState};
use ncclscope_operator::fault::Fault;
use ncclscope_operator::profile::{JobStatus, Phase, Run, Status, Truth};
use ncclscope_report::words::count;
use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub(super) struct Overview {
    /// `None` if it is all of them.
    pub namespace: Option<String>,
    /// By namespace and name. A job under `run` is shown as the one profile, and has neither.
    pub profiles: BTreeMap<(String, String), Profile>,
    /// By name. `None` unless all namespaces are shown, to someone who may read these.
    pub faults: Option<BTreeMap<String, Fault>>,
    /// Since when this has been out of date, and why.
    pub trouble: Option<(Timestamp, String)>,
}

/// Its status, or why there is none to show.
pub(super) struct Profile(Result<Status, String>);

pub(super) struct JobEntry<'a> {
    pub name: String,
    pub job: &'a JobStatus,
    /// Its findings, and how many of those are open.
    pub findings: usize,
    pub open: usize,
}

pub(super) struct FindingEntry<'a> {
    pub job: String,
    pub run: &'a Run,
    pub finding: &'a Finding,
    pub is_open: bool,
}

impl Profile {
    pub(super) fn of(status: Status) -> Self {
        Self(Ok(status))
    }

    pub(super) fn read(object: &Value) -> Self {
        let none = "it has no status yet. If it stays so, check that the operator runs";
        let unreadable = |error| format!("its status cannot be read ({error}): update ncclscope");
        Self(
            object
                .get("status")
                .ok_or(none.into())
                .and_then(|it| Status::deserialize(it).map_err(unreadable)),
        )
    }

    /// Why what it shows may not be all there is.
    fn remarks(&self) -> Vec<String> {
        let status = match &self.0 {
            Ok(status) => status,
            Err(problem) => return vec![problem.clone()],
        };
        let unready = status.conditions.iter().filter(|it| it.r#type == "Ready" && it.status != Truth::True);
        let unready = unready.map(|it| format!("not ready: {}", it.message));
        let gaps = status.pods.iter().flat_map(|pods| &pods.gaps);
        let gaps = gaps.filter(|gap| !["Starting", "Unscheduled"].contains(&&*gap.reason));
        let gaps = gaps.map(|gap| format!("{}: {}", count(gap.count, "pod"), gap.message));
        let open = status.findings.iter().filter(|it| it.state() == FindingState::Open).count();
        let totals = status.totals.clone().unwrap_or_default();
        let beyond = [(totals.jobs, status.jobs.len(), "job"), (totals.open_findings, open, "open finding")];
        let beyond = beyond.into_iter().filter(|(all, listed, _)| all > listed);
        let beyond =
            beyond.map(|(all, listed, noun)| format!("it has no room for {}", count(all - listed, noun)));
        // A pod's gap says more than its job's health does.
        let has_gaps = gaps.clone().next().is_some();
        let unknown = status.jobs.iter().filter(|job| job.phase == Phase::Running && !has_gaps);
        let unknown =
            unknown.filter_map(|job| Some(format!("{}: {}", job.run.name, job.health_message.as_ref()?)));
        unready.chain(gaps).chain(unknown).chain(beyond).collect()
    }
}

fn name(run: &Run, namespace: &str) -> String {
    let attempt = if run.attempt > 0 { format!("#{}", run.attempt) } else { String::new() };
    if namespace.is_empty() {
        run.name.clone()
    } else {
        format!("{namespace}/{}/{}{attempt}", run.kind, run.name)
    }
}

impl Overview {
    fn statuses(&self) -> impl Iterator<Item = (&String, &Status)> {
        self.profiles
            .iter()
            .filter_map(|((namespace, _), profile)| Some((namespace, profile.0.as_ref().ok()?)))
    }

    /// Those that most need a look first.
    pub(super) fn jobs(&self) -> Vec<JobEntry<'_>> {
        let mut jobs = Vec::new();
        for (namespace, profile) in self.statuses() {
            jobs.extend(profile.jobs.iter().map(|job| {
                let its = || profile.findings.iter().filter(|finding| finding.job == job.run);
                let open = its().filter(|finding| finding.state() == FindingState::Open).count();
                JobEntry { name: name(&job.run, namespace), job, findings: its().count(), open }
            }));
        }
        jobs.sort_by_key(|entry| (entry.open == 0, entry.job.phase));
        jobs
    }

    /// The open ones, the worst first, and then the latest.
    pub(super) fn findings(&self) -> Vec<FindingEntry<'_>> {
        let mut findings = Vec::new();
        for (namespace, profile) in self.statuses() {
            findings.extend(profile.findings.iter().map(|it| FindingEntry {
                job: name(&it.job, namespace),
                run: &it.job,
                finding: &it.finding,
                is_open: it.state() == FindingState::Open,
            }));
        }
        findings.sort_by_key(|FindingEntry { finding, is_open, .. }| {
            (
                !is_open,
                is_open.then(|| finding.worst_first()),
                Reverse(finding.until.unwrap_or(finding.since)),
            )
        });
        findings
    }

    /// Those that most need a look first.
    pub(super) fn faults(&self) -> Vec<&Fault> {
        let mut faults = Vec::from_iter(self.faults.iter().flat_map(BTreeMap::values));
        faults.sort_by_key(|it| {
            (it.status.state, Reverse((it.status.lost_gpu_hours.unwrap_or(0.0) * 100.0) as u64))
        });
        faults
    }

    /// Each with its profile's name.
    pub(super) fn remarks(&self) -> Vec<(String, String)> {
        let of_profile = |((namespace, name), profile): (&(String, String), &Profile)| {
            let name =
                if namespace.is_empty() { self.scope() } else { format!("{namespace}/NcclProfile/{name}") };
            profile.remarks().into_iter().map(move |remark| (name.clone(), remark))
        };
        let none =
            self.profiles.is_empty().then(|| (self.scope(), "no NcclProfile, so nothing is profiled".into()));
        self.profiles.iter().flat_map(of_profile).chain(none).collect()
    }

    pub(super) fn scope(&self) -> String {
        if self.profiles.contains_key(&Default::default()) {
            return "one job".into();
        }
        self.namespace.as_ref().map_or("all namespaces".into(), |name| format!("namespace {name}"))
    }
}
