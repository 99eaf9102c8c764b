//! Turns a job's records into its report.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use ncclscope_model::words::count;
use ncclscope_model::{CoverageGap, Finding, Health};
use ncclscope_report::{Id, Job, Report};

use super::choose::{Choice, Wanted, listed};
use crate::job_records::{JobRecords, KeptDetails, Record};
use crate::profile::{Phase, Profile, Run};

/// A running job's record is written at least every 10 minutes.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(15);
const CHARTS_LAG_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// Of the earlier attempts that had findings: the latest.
const MAX_EARLIER_ATTEMPTS: usize = 16;

/// What a namespace holds.
#[derive(Default)]
pub(super) struct Found {
    pub profiles: Vec<Arc<Profile>>,
    /// The records of jobs that have the wanted name.
    pub stored: Vec<(Run, Record)>,
    /// Why others of those cannot be read.
    pub damage: Vec<String>,
    /// Of all its jobs.
    pub names: Vec<String>,
}

/// What is on record of one job.
#[derive(Debug)]
pub struct JobReports {
    /// Of its latest attempt, or the one asked for. It has the findings of `earlier` too.
    pub report: Report,
    /// The earlier attempts that had findings, by their number.
    pub earlier: Vec<(u32, Report)>,
}

pub(super) fn reports(
    wanted: &Wanted,
    Found { profiles, stored, damage, names }: Found,
    now: Timestamp,
) -> Result<JobReports> {
    let chosen = wanted.choose(JobRecords::restore(&profiles, stored).into_all().into_iter(), &names);
    let Choice { attempts, other_uids } =
        chosen.map_err(|error| damage.first().map_or(error, |it| anyhow!("{it}")))?;
    let of_attempt = |(run, record): (Run, Record)| {
        let told_at = status_written_at(&profiles, &run);
        (run.attempt, report_of(&wanted.namespace, &run, record, told_at, now))
    };
    let mut attempts = attempts.into_iter();
    let (_, mut report) = attempts.next().map(of_attempt).expect("a choice has an attempt");
    let mut with_findings = attempts.filter(|(_, record)| !record.findings.is_empty());
    let earlier = Vec::from_iter(with_findings.by_ref().take(MAX_EARLIER_ATTEMPTS).map(of_attempt));

    earlier.iter().for_each(|(_, before)| add_findings(&mut report, before));
    if !earlier.is_empty() {
        let findings = earlier.iter().map(|(_, it)| it.findings.len()).sum();
        report.notes.push(format!(
            "The job was restarted. This page has {} from before that, and the charts and ranks of its latest attempt. \
             For an earlier one's own page, give --attempt with its number: {}.",
            count(findings, "finding"),
            listed(earlier.iter().map(|(attempt, _)| attempt))
        ));
    }
    if let more @ 1.. = with_findings.count() {
        report.notes.push(format!("The findings of {} are left out.", count(more, "older attempt")));
    }
    if !other_uids.is_empty() {
        let uids = listed(other_uids.iter());
        report.notes.push(format!(
            "Other jobs have had this name. For one of those, give --uid with its UID: {uids}."
        ));
    }
    report.notes.extend(damage);
    Ok(JobReports { report, earlier })
}

/// If a status lists the run: when the API server took that status.
fn status_written_at(profiles: &[Arc<Profile>], run: &Run) -> Option<Timestamp> {
    let listing = profiles.iter().filter(|profile| profile.status.jobs.iter().any(|job| job.run == *run));
    let writes = listing.flat_map(|profile| profile.metadata.managed_fields.iter().flatten());
    writes
        .filter(|it| it.subresource.as_deref() == Some("status"))
        .filter_map(|it| Some(it.time.as_ref()?.0))
        .max()
}

fn report_of(
    namespace: &str,
    run: &Run,
    mut record: Record,
    told_at: Option<Timestamp>,
    now: Timestamp,
) -> Report {
    let (is_running, mut notes) = (record.phase != Phase::Finished, record.coverage.notes.clone());
    let details = record.details.take().map(KeptDetails::into_live).transpose().unwrap_or_else(|error| {
        notes.push(format!("The job's charts, links and ranks cannot be read: {error:#}."));
        None
    });
    let charted_until = details.as_ref().map(|it| it.history.until());
    let found = record.findings.iter().map(|it| it.until.unwrap_or(it.detected_at));
    let until = found.chain(record.finished_at.or(told_at)).chain(charted_until).max().unwrap_or(now);

    let mut gaps = record.gaps.clone().unwrap_or_default();
    gaps.extend(record.health().1.filter(|gap| !gaps.contains(gap)));
    if is_running && now.duration_since(until) > STALE_AFTER && charted_until.is_some() {
        let message = format!(
            "Nothing has been stored of the job since {}. Check the operator with `ncclscope doctor`.",
            utc(until)
        );
        gaps.push(CoverageGap::new("stale_record", message));
    }
    if let Some(at) = charted_until.filter(|&at| until.duration_since(at) > CHARTS_LAG_AFTER) {
        notes.push(format!("The charts and links are as of {}.", utc(at)));
    }

    let Record { ranks, nodes, mut findings, goodput, whereabouts, coverage, .. } = record;
    findings.sort_by_key(Finding::worst_first);
    let mut report = Report { ranks, nodes, findings, goodput, whereabouts, notes, ..Report::default() };
    let ids = [
        ("Namespace", Some(namespace.into())),
        ("Kind", Some(run.kind.clone())),
        ("UID", run.uid.clone()),
        ("Attempt", Some(run.attempt.to_string())),
    ];
    let ids = ids.into_iter().filter_map(|(name, value)| Some(Id::new(name, value?))).collect();
    let mut job = Job { name: run.name.clone(), ids, until, is_running, ..Job::default() };
    let Some(details) = details else {
        // Its start is not known, so the page goes by that of its first finding.
        let since = report.findings.iter().map(|it| it.since).min().unwrap_or(until);
        report.notes.push("No charts, links or ranks are stored for this job.".into());
        return Report { job: Some(Job { since, ..job }), ..report.judged(gaps, !is_running) };
    };

    let latest = Arc::unwrap_or_clone(details.latest);
    if latest.links.listed.len() < coverage.links {
        report.notes.push(format!(
            "Only the slowest {} of its {} links are listed.",
            latest.links.listed.len(),
            coverage.links
        ));
    }
    report.whereabouts.extend(details.whereabouts.iter().map(|(id, lines)| (id.clone(), lines.to_vec())));
    (report.links, report.places, report.settings) = (latest.links.listed, latest.places, latest.settings);
    report.links.sort_by(|a, b| (&a.from, &a.to).cmp(&(&b.from, &b.to)));
    (report.pipeline, job.nccl_version) = (latest.pipeline, latest.nccl_version);
    details.history.complete(report.judged(gaps, !is_running), job)
}

/// A restart ends a finding, but does not show that its fault has gone.
fn add_findings(report: &mut Report, earlier: &Report) {
    let (ended_at, has_ended) =
        (earlier.job.as_ref().map(|job| job.until), report.job.as_ref().is_some_and(|job| !job.is_running));
    for mut finding in earlier.findings.iter().cloned() {
        if let Some(at) = ended_at.filter(|_| finding.is_open()) {
            finding.lose_sight(at);
        }
        report.findings.push(finding);
    }
    report.findings.sort_by_key(Finding::worst_first);
    report.whereabouts.extend(earlier.whereabouts.clone());
    report.health = Some(Health::of(&report.findings, &report.gaps, has_ended));
}

fn utc(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}
