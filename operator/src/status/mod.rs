//! A profile's status, as a pure function of what was seen.

mod conditions;
pub(crate) mod events;
mod gaps;
pub(crate) mod pacing;
#[cfg(test)]
mod tests;
pub(crate) mod words;

use std::cmp::Reverse;

use jiff::Timestamp;
use ncclscope_model::Finding;

use crate::collect::Outlooks;
use crate::ledger::{Ledger, Record};
use crate::names::clip;
use crate::profile::{JobFinding, JobStatus, Phase, Profile, Run, Status, Totals};
use crate::provision::{Failures, dashboard_uid};
use crate::survey::Survey;

const MOST_JOBS: usize = 50;
const MOST_FINDINGS: usize = 50;
const MOST_DEGRADED_LINKS: usize = 20;
const LONGEST_MESSAGE: usize = 1024;

/// What is known of a namespace.
pub(crate) struct Seen<'a> {
    pub namespace: &'a str,
    pub survey: &'a Survey<'a>,
    pub ledger: &'a Ledger,
    pub outlooks: &'a Outlooks,
    pub failures: &'a Failures,
    /// Whether the installer keeps the webhook out of this namespace.
    pub is_excluded: bool,
    pub webhook_problem: Option<String>,
}

/// A finding, with its job.
struct Entry<'a> {
    run: &'a Run,
    job_has_finished: bool,
    finding: &'a Finding,
}

pub(crate) fn describe(profile: &Profile, seen: &Seen<'_>, now: Timestamp) -> Status {
    let jobs = seen.ledger.jobs_of(profile);
    let findings = worst_first(&jobs);
    let open = || findings.iter().filter(|entry| entry.finding.is_open());
    let links = || open().filter(|entry| entry.finding.kind.blames_network());
    let pods = gaps::count(profile, seen);
    let live: Vec<_> = open().filter(|entry| !entry.job_has_finished).collect();
    Status {
        observed_generation: profile.metadata.generation.unwrap_or_default(),
        conditions: conditions::all(profile, seen, &jobs, &live, now),
        pods: Some(pods),
        totals: Some(Totals {
            jobs: jobs.len(),
            degraded_links: links().count(),
            open_findings: open().count(),
        }),
        worst_link: links().next().map(|entry| {
            words::gist(entry.finding) + if entry.job_has_finished { " (job finished)" } else { "" }
        }),
        jobs: jobs
            .iter()
            .take(MOST_JOBS)
            .map(|(run, record)| job_status(profile, seen, run, record))
            .collect(),
        findings: findings.iter().take(MOST_FINDINGS).map(Entry::listed).collect(),
        degraded_links: links().take(MOST_DEGRADED_LINKS).map(Entry::listed).collect(),
    }
}

/// Open ones first, those of running jobs before the others, by the share of its rate that a link has
/// left. What stops a job has none left.
fn worst_first<'a>(jobs: &[(&'a Run, &'a Record)]) -> Vec<Entry<'a>> {
    let entries = jobs.iter().flat_map(|&(run, record)| {
        let job_has_finished = record.phase == Phase::Finished;
        record.findings.iter().map(move |finding| Entry { run, job_has_finished, finding })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|&Entry { finding, job_has_finished, .. }| {
        let percent_left = match (finding.bits_per_second, finding.expected_bits_per_second) {
            (Some(rate), Some(expected)) => rate.saturating_mul(100) / expected.max(1),
            _ if finding.delay_seconds.is_some() => 100,
            _ => 0,
        };
        (finding.until.map(Reverse), job_has_finished, percent_left)
    });
    entries
}

impl Entry<'_> {
    fn listed(&self) -> JobFinding {
        let mut finding = self.finding.clone();
        finding.message = clip(&finding.message, LONGEST_MESSAGE).into();
        // A short number comes back from the API server as it was sent, and so is not seen as a change.
        finding.delay_seconds = finding.delay_seconds.map(|seconds| (seconds * 1e4).round() / 1e4);
        JobFinding { job: self.run.clone(), finding }
    }
}

fn job_status(profile: &Profile, seen: &Seen<'_>, run: &Run, record: &Record) -> JobStatus {
    let id = run.job_id(seen.namespace);
    let has_dashboard = profile.spec.as_ref().is_ok_and(|spec| spec.grafana.enabled)
        && !seen.failures.dashboards.contains_key(&id);
    JobStatus {
        run: run.clone(),
        phase: record.phase,
        ranks: record.ranks,
        nodes: record.nodes,
        dashboard_uid: has_dashboard.then(|| dashboard_uid(&id)),
        finished_at: record.finished_at,
    }
}
