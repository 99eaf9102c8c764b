//! A profile's status, as a pure function of what was seen.

mod conditions;
pub(crate) mod events;
mod gaps;
mod overlaps;
pub(crate) mod pacing;
mod scraped;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::{Finding, FindingState};

pub(crate) use self::conditions::condition;
pub use self::gaps::evident_gap;
pub(crate) use self::gaps::was_missed;
use crate::allowed_networks::AllowedNetworks;
use crate::config::Image;
use crate::inject;
use crate::job_index::JobIndex;
use crate::job_records::{JobRecords, JobStates, Record};
use crate::names::clip;
use crate::nodes::NodeAccess;
use crate::profile::{JobFinding, JobStatus, Phase, Profile, Run, Status, Totals};
use crate::provision::{Failures, dashboard_uid, record_name, run_id};
use crate::readback::{ScrapeVerdict, Verdicts};

const MAX_JOBS: usize = 50;
const MAX_FINDINGS: usize = 50;
const MAX_DEGRADED_LINKS: usize = 20;
const MAX_WHEREABOUTS: usize = 5;
/// Findings. The API server may store a byte of a stack as six.
const MAX_WITH_EVIDENCE: usize = 8;
const MAX_MESSAGE: usize = 1024;

/// What is known of a namespace.
pub(crate) struct Seen<'a> {
    pub namespace: &'a str,
    pub job_index: &'a JobIndex<'a>,
    pub job_records: &'a JobRecords,
    pub job_states: &'a JobStates,
    pub failures: &'a Failures,
    pub scrapes: Verdicts<'a>,
    /// Whether the installer keeps the webhook out of this namespace.
    pub is_excluded: bool,
    /// Whether the namespace's own label does.
    pub is_opted_out: bool,
    pub webhook_problem: Option<String>,
    /// The one that pods are given.
    pub image: &'a Image,
    pub node_access: NodeAccess,
    pub allowed_networks: AllowedNetworks,
}

/// A finding, with its job.
struct ListedFinding<'a> {
    run: &'a Run,
    job_has_finished: bool,
    finding: &'a Finding,
    whereabouts: &'a [String],
}

pub(crate) fn describe(profile: &Profile, seen: &Seen<'_>, now: Timestamp) -> Status {
    let jobs = seen.job_records.jobs_of(profile);
    let findings = worst_first(&jobs);
    let open: Vec<_> = findings.iter().filter(|entry| entry.state() == FindingState::Open).collect();
    let links = || open.iter().copied().filter(|entry| entry.finding.kind.blames_network());
    let pauses = inject::pauses(profile, &seen.job_index.injected_pods(profile), seen.image, now);
    let pods = gaps::count(profile, seen, &pauses, now);
    Status {
        observed_generation: profile.metadata.generation.unwrap_or_default(),
        conditions: conditions::all(profile, seen, &jobs, &pods, &pauses, open.first().copied(), now),
        pods: Some(pods),
        overlaps: overlaps::list(profile, seen.job_index),
        pauses,
        totals: Some(Totals { jobs: jobs.len(), degraded_links: links().count(), open_findings: open.len() }),
        health: jobs.iter().filter(|(_, it)| it.phase == Phase::Running).map(|(_, it)| it.health().0).min(),
        worst_finding: open.first().map(|entry| entry.finding.headline()),
        worst_link: links().next().map(|entry| entry.finding.gist()),
        jobs: jobs.iter().take(MAX_JOBS).map(|(run, it)| job_status(profile, seen, run, it)).collect(),
        findings: with_whereabouts(&findings),
        degraded_links: links().take(MAX_DEGRADED_LINKS).map(ListedFinding::listed).collect(),
        // The restarter adds the rest.
        ..Status::default()
    }
}

fn omits_open_findings(status: &Status) -> bool {
    status.totals.as_ref().is_some_and(|totals| totals.open_findings > MAX_FINDINGS)
}

fn worst_first<'a>(jobs: &[(&'a Run, &'a Record)]) -> Vec<ListedFinding<'a>> {
    let entries = jobs.iter().flat_map(|&(run, record)| {
        let job_has_finished = record.phase == Phase::Finished;
        record.findings.iter().map(move |finding| {
            let whereabouts = record.whereabouts.get(&finding.id).map_or(&[][..], Vec::as_slice);
            ListedFinding { run, job_has_finished, finding, whereabouts }
        })
    });
    entries.sorted_by_key(|entry| (entry.state(), entry.finding.worst_first())).collect()
}

fn with_whereabouts(entries: &[ListedFinding<'_>]) -> Vec<JobFinding> {
    let mut listed: Vec<_> = entries.iter().take(MAX_FINDINGS).map(ListedFinding::listed).collect();
    let with_evidence = listed.iter_mut().map(|it| &mut it.finding.evidence).filter(|it| !it.is_empty());
    with_evidence.skip(MAX_WITH_EVIDENCE).for_each(Vec::clear);
    let stalls = listed.iter_mut().zip(entries).filter(|(_, entry)| !entry.whereabouts.is_empty());
    stalls.take(MAX_WHEREABOUTS).for_each(|(listed, entry)| listed.whereabouts = entry.whereabouts.into());
    listed
}

impl ListedFinding<'_> {
    fn state(&self) -> FindingState {
        self.finding.state(self.job_has_finished)
    }

    fn listed(&self) -> JobFinding {
        let (job, job_has_finished) = (self.run.clone(), self.job_has_finished);
        JobFinding { job, job_has_finished, finding: self.finding.shortened(), whereabouts: Vec::new() }
    }
}

fn job_status(profile: &Profile, seen: &Seen<'_>, run: &Run, record: &Record) -> JobStatus {
    let id = run.job_id(seen.namespace);
    let has_dashboard = profile.spec.as_ref().is_ok_and(|spec| spec.grafana.enabled)
        && !seen.failures.dashboards.contains_key(&id);
    let is_stored = record.is_worth_storing() && !seen.failures.records.contains_key(&run_id(run));
    let scrape = seen.scrapes.and_then(|verdicts| verdicts.get(run));
    let (health, gap) = record.health();
    JobStatus {
        health: Some(health),
        goodput: record.goodput,
        health_message: gap.map(|gap| clip(&gap.message, MAX_MESSAGE).into()),
        run: run.clone(),
        phase: record.phase,
        ranks: record.ranks,
        nodes: record.nodes,
        coverage: record.coverage.clone(),
        scrape: scrape.map(ScrapeVerdict::scrape),
        scrape_message: scrape.and_then(ScrapeVerdict::cause).map(|(_, message)| message),
        dashboard_uid: has_dashboard.then(|| dashboard_uid(&id)),
        record: is_stored.then(|| record_name(run)),
        finished_at: record.finished_at,
    }
}
