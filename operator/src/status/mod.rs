//! A profile's status, as a pure function of what was seen.

mod conditions;
pub(crate) mod events;
mod gaps;
mod overlaps;
pub(crate) mod pacing;
mod scraped;
#[cfg(test)]
mod tests;
pub(crate) mod words;

use std::cmp::Reverse;

use jiff::Timestamp;
use ncclscope_model::{Finding, FindingKind, Place};

pub(crate) use self::gaps::{evident_gap, was_missed};
use crate::collect::Outlooks;
use crate::config::Image;
use crate::inject;
use crate::ledger::{Ledger, Record};
use crate::names::clip;
use crate::nodes::NodeAccess;
use crate::profile::{JobFinding, JobStatus, Phase, Profile, Run, Status, Totals};
use crate::provision::{Failures, dashboard_uid, record_name, run_id};
use crate::reach::Reach;
use crate::readback::{Verdict, Verdicts};
use crate::survey::Survey;

const MOST_JOBS: usize = 50;
const MOST_FINDINGS: usize = 50;
const MOST_DEGRADED_LINKS: usize = 20;
const MOST_WHEREABOUTS: usize = 5;
const LONGEST_MESSAGE: usize = 1024;
const LONGEST_DEVICE_NAME: usize = 64;
const MOST_NICS: usize = 8;

/// What is known of a namespace.
pub(crate) struct Seen<'a> {
    pub namespace: &'a str,
    pub survey: &'a Survey<'a>,
    pub ledger: &'a Ledger,
    pub outlooks: &'a Outlooks,
    pub failures: &'a Failures,
    pub scrapes: Verdicts<'a>,
    /// Whether the installer keeps the webhook out of this namespace.
    pub is_excluded: bool,
    pub webhook_problem: Option<String>,
    /// The one that pods are given.
    pub image: &'a Image,
    pub node_access: NodeAccess,
    pub reach: Reach,
}

/// A finding, with its job.
struct Entry<'a> {
    run: &'a Run,
    job_has_finished: bool,
    finding: &'a Finding,
    whereabouts: &'a [String],
}

pub(crate) fn describe(profile: &Profile, seen: &Seen<'_>, now: Timestamp) -> Status {
    let jobs = seen.ledger.jobs_of(profile);
    let findings = worst_first(&jobs);
    let open: Vec<_> =
        findings.iter().filter(|entry| entry.finding.is_open() && !entry.job_has_finished).collect();
    let links = || open.iter().copied().filter(|entry| entry.finding.kind.blames_network());
    let pods = gaps::count(profile, seen, now);
    let pauses = inject::pauses(profile, seen.survey, seen.image, now);
    Status {
        observed_generation: profile.metadata.generation.unwrap_or_default(),
        conditions: conditions::all(profile, seen, &jobs, &pods, &pauses, &open, now),
        pods: Some(pods),
        overlaps: overlaps::list(profile, seen.survey),
        pauses,
        totals: Some(Totals { jobs: jobs.len(), degraded_links: links().count(), open_findings: open.len() }),
        worst_link: links().next().map(|entry| words::gist(entry.finding)),
        jobs: jobs
            .iter()
            .take(MOST_JOBS)
            .map(|(run, record)| job_status(profile, seen, run, record))
            .collect(),
        findings: with_whereabouts(&findings),
        degraded_links: links().take(MOST_DEGRADED_LINKS).map(Entry::listed).collect(),
    }
}

fn omits_open_findings(status: &Status) -> bool {
    status.totals.as_ref().is_some_and(|totals| totals.open_findings > MOST_FINDINGS)
}

/// Those not seen to end first, those of running jobs before the others, by the share of its rate that a link has
/// left. What stops a job has none left.
fn worst_first<'a>(jobs: &[(&'a Run, &'a Record)]) -> Vec<Entry<'a>> {
    let entries = jobs.iter().flat_map(|&(run, record)| {
        let job_has_finished = record.phase == Phase::Finished;
        record.findings.iter().map(move |finding| {
            let whereabouts = record.whereabouts.get(&finding.id).map_or(&[][..], Vec::as_slice);
            Entry { run, job_has_finished, finding, whereabouts }
        })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|&Entry { finding, job_has_finished, .. }| {
        let percent_left = match (finding.bits_per_second, finding.expected_bits_per_second) {
            (Some(rate), Some(expected)) => rate.saturating_mul(100) / expected.max(1),
            _ if finding.kind == FindingKind::Straggler => 100,
            _ => 0,
        };
        (finding.until.map(Reverse), job_has_finished, percent_left)
    });
    entries
}

fn with_whereabouts(entries: &[Entry<'_>]) -> Vec<JobFinding> {
    let mut listed: Vec<_> = entries.iter().take(MOST_FINDINGS).map(Entry::listed).collect();
    let stalls = listed.iter_mut().zip(entries).filter(|(_, entry)| !entry.whereabouts.is_empty());
    stalls.take(MOST_WHEREABOUTS).for_each(|(listed, entry)| listed.whereabouts = entry.whereabouts.into());
    listed
}

impl Entry<'_> {
    fn listed(&self) -> JobFinding {
        JobFinding { job: self.run.clone(), finding: shortened(self.finding), whereabouts: Vec::new() }
    }
}

/// A finding as it is stored.
pub(crate) fn shortened(finding: &Finding) -> Finding {
    let mut finding = finding.clone();
    finding.message = clip(&finding.message, LONGEST_MESSAGE).into();
    finding.shared = finding.shared.map(|shared| clip(&shared, words::LONGEST_SHARED).into());
    [&mut finding.from, &mut finding.to, &mut finding.at].into_iter().flatten().for_each(shorten);
    // A short number comes back from the API server as it was sent, and so is not seen as a change.
    finding.delay_seconds = finding.delay_seconds.map(|seconds| (seconds * 1e4).round() / 1e4);
    finding
}

/// Devices are named by the agent, and long names could make a status too large to store.
fn shorten(place: &mut Place) {
    place.nics.truncate(MOST_NICS);
    for name in place.nics.iter_mut().chain(&mut place.gpu).chain(&mut place.gpu_uuid) {
        name.truncate(name.floor_char_boundary(LONGEST_DEVICE_NAME));
    }
}

fn job_status(profile: &Profile, seen: &Seen<'_>, run: &Run, record: &Record) -> JobStatus {
    let id = run.job_id(seen.namespace);
    let has_dashboard = profile.spec.as_ref().is_ok_and(|spec| spec.grafana.enabled)
        && !seen.failures.dashboards.contains_key(&id);
    let is_stored = record.is_worth_storing() && !seen.failures.records.contains_key(&run_id(run));
    let scrape = seen.scrapes.and_then(|verdicts| verdicts.get(run));
    JobStatus {
        run: run.clone(),
        phase: record.phase,
        ranks: record.ranks,
        nodes: record.nodes,
        coverage: record.coverage.clone(),
        scrape: scrape.map(Verdict::scrape),
        scrape_message: scrape.and_then(Verdict::cause).map(|(_, message)| message),
        dashboard_uid: has_dashboard.then(|| dashboard_uid(&id)),
        record: is_stored.then(|| record_name(run)),
        finished_at: record.finished_at,
    }
}
