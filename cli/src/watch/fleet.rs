//! What `watch` reads of the profiles. The operator may be older or newer than we are, so all of it is optional.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ncclscope_model::Finding;
use ncclscope_report::words::count;
use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub(super) struct Fleet {
    /// `None` if it is all of them.
    pub namespace: Option<String>,
    /// By namespace and name.
    pub profiles: BTreeMap<(String, String), Profile>,
    /// Since when this has been out of date, and why.
    pub trouble: Option<(Timestamp, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Profile {
    conditions: Vec<Condition>,
    pods: Pods,
    totals: Totals,
    jobs: Vec<Job>,
    findings: Vec<JobFinding>,
    #[serde(skip)]
    unreadable: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pods {
    gaps: Vec<Gap>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gap {
    reason: String,
    message: String,
    count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Totals {
    jobs: usize,
    open_findings: usize,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Run {
    kind: String,
    name: String,
    pub uid: String,
    pub attempt: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Job {
    #[serde(flatten)]
    pub run: Run,
    pub phase: String,
    pub ranks: usize,
    pub nodes: usize,
    pub links: usize,
    pub unmeasured_links: usize,
}

#[derive(Deserialize)]
struct JobFinding {
    job: Run,
    #[serde(flatten)]
    finding: Finding,
}

pub(super) struct JobEntry<'a> {
    pub name: String,
    pub job: &'a Job,
    /// Its findings, and how many of those are open.
    pub findings: usize,
    pub open: usize,
}

pub(super) struct FindingEntry<'a> {
    pub job: String,
    pub run: &'a Run,
    pub finding: &'a Finding,
    /// A job's end leaves its findings without an end of their own.
    pub is_open: bool,
}

impl Profile {
    pub(super) fn read(object: &Value) -> Self {
        let unreadable = |problem| Self { unreadable: Some(problem), ..Self::default() };
        match object.get("status").map(Self::deserialize) {
            Some(Ok(profile)) => profile,
            Some(Err(error)) => unreadable(format!("its status cannot be read ({error}): update ncclscope")),
            None => unreadable("it has no status yet. If it stays so, check that the operator runs".into()),
        }
    }

    fn is_open(&self, JobFinding { job, finding }: &JobFinding) -> bool {
        // Running jobs are listed first, so one that found no room runs only if the last listed does.
        let job = self.jobs.iter().find(|listed| listed.run == *job).or(self.jobs.last());
        finding.is_open() && job.is_none_or(|job| job.phase != "Finished")
    }

    /// Why what it shows may not be all there is.
    fn remarks(&self) -> Vec<String> {
        let is_unready = |it: &&Condition| it.r#type == "Ready" && it.status != "True";
        let unready =
            self.conditions.iter().filter(is_unready).map(|it| format!("not ready: {}", it.message));
        let gaps = self.pods.gaps.iter().filter(|gap| gap.reason != "Starting");
        let gaps = gaps.map(|gap| format!("{} not reporting: {}", count(gap.count, "pod"), gap.message));
        let open = self.findings.iter().filter(|finding| self.is_open(finding)).count();
        let beyond =
            [(self.totals.jobs, self.jobs.len(), "job"), (self.totals.open_findings, open, "open finding")];
        let beyond = beyond.into_iter().filter(|(all, listed, _)| all > listed);
        let beyond =
            beyond.map(|(all, listed, noun)| format!("it has no room for {}", count(all - listed, noun)));
        self.unreadable.clone().into_iter().chain(unready).chain(gaps).chain(beyond).collect()
    }
}

impl Run {
    fn name(&self, namespace: &str) -> String {
        let attempt = if self.attempt > 0 { format!("#{}", self.attempt) } else { String::new() };
        format!("{namespace}/{}/{}{attempt}", self.kind, self.name)
    }
}

impl Fleet {
    /// Those that most need a look first.
    pub(super) fn jobs(&self) -> Vec<JobEntry<'_>> {
        let mut jobs = Vec::new();
        for ((namespace, _), profile) in &self.profiles {
            jobs.extend(profile.jobs.iter().map(|job| {
                let its = || profile.findings.iter().filter(|finding| finding.job == job.run);
                let open = its().filter(|finding| profile.is_open(finding)).count();
                JobEntry { name: job.run.name(namespace), job, findings: its().count(), open }
            }));
        }
        jobs.sort_by_key(|entry| {
            (entry.open == 0, entry.job.phase != "Running", entry.job.phase == "Finished")
        });
        jobs
    }

    /// The open ones first, and then the latest.
    pub(super) fn findings(&self) -> Vec<FindingEntry<'_>> {
        let mut findings = Vec::new();
        for ((namespace, _), profile) in &self.profiles {
            findings.extend(profile.findings.iter().map(|it| FindingEntry {
                job: it.job.name(namespace),
                run: &it.job,
                finding: &it.finding,
                is_open: profile.is_open(it),
            }));
        }
        findings
            .sort_by_key(|it| (!it.is_open, std::cmp::Reverse(it.finding.until.unwrap_or(it.finding.since))));
        findings
    }

    /// Each with its profile's name.
    pub(super) fn remarks(&self) -> Vec<(String, String)> {
        let of_profile = |((namespace, name), profile): (&(String, String), &Profile)| {
            let name = format!("{namespace}/NcclProfile/{name}");
            profile.remarks().into_iter().map(move |remark| (name.clone(), remark))
        };
        let none =
            self.profiles.is_empty().then(|| (self.scope(), "no NcclProfile, so nothing is profiled".into()));
        self.profiles.iter().flat_map(of_profile).chain(none).collect()
    }

    pub(super) fn scope(&self) -> String {
        self.namespace.as_ref().map_or("all namespaces".into(), |name| format!("namespace {name}"))
    }
}
