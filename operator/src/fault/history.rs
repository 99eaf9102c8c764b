//! What the NcclFaults should hold, given what they hold and what is known now. It is pure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use ncclscope_diagnosis::{FabricFinding, Impact};
use ncclscope_model::Finding;

use super::{AffectedJob, NodeState, Spec, State, Status};
use crate::config::placement::Settings;
use crate::fabric::JobId;
use crate::nodes::Isolation;
use crate::placement::{Fabric, RememberedFault};
use crate::profile::{FIGURES_EVERY, whole_seconds};

/// A new leader takes some time to find again what the last one knew.
const FOUND_AGAIN_WITHIN: SignedDuration = SignedDuration::from_secs(60);
/// A pod that lies can name as many NICs as it likes.
pub(super) const MAX_FAULTS: usize = 500;
pub(super) const MAX_JOBS: usize = 200;

pub(super) type Faults = BTreeMap<Spec, Status>;

pub(super) struct Seen<'a> {
    /// The open ones first, and of those the worst.
    pub findings: &'a [FabricFinding<JobId>],
    pub remembered: &'a [RememberedFault],
    /// The nodes that are marked or fenced. `None` if Nodes cannot be read.
    pub isolated: Option<&'a BTreeMap<String, Isolation>>,
    pub settings: &'a Settings,
    pub leading_since: Timestamp,
    pub now: Timestamp,
}

pub(super) fn update(stored: &Faults, seen: &Seen<'_>) -> Faults {
    let findings = Vec::from_iter(seen.findings.iter().map(|it| (Spec::of(&it.finding, it.is_rdma), it)));
    let mut faults = stored.clone();
    // What a fence alone says is read anew each time.
    faults.retain(|_, status| status.kind.is_some());
    for (spec, status) in faults.iter_mut().filter(|(_, status)| !seen.awaits(status)) {
        give_up_moved_jobs(spec, status, &findings);
        status.state = State::Ended;
    }
    // The worst is taken last, and so has the word.
    for (spec, found) in findings.iter().rev() {
        if found.finding.is_open() {
            let status = faults.entry(spec.clone()).or_default();
            describe(status, &found.finding, seen.now);
            (status.state, status.found_by) = (State::Active, None);
        }
        if let Some(status) = faults.get_mut(spec) {
            status.last_seen_at = status.last_seen_at.max(found.finding.until.map(whole_seconds));
            found.jobs.iter().for_each(|job| take_job(&mut status.jobs, job, &found.finding, seen.now));
        }
    }
    seen.remembered.iter().for_each(|fault| take_remembered(&mut faults, fault));
    faults.values_mut().for_each(|status| add_up(status, seen));
    faults.retain(|_, status| status.state != State::Ended || !status.jobs.is_empty());
    seen.isolated.into_iter().for_each(|isolated| take_nodes(&mut faults, isolated));

    let worth = |it: &Status| (it.state, Reverse(it.job_count), Reverse(it.last_seen_at));
    faults.into_iter().sorted_by_key(|(_, status)| worth(status)).take(MAX_FAULTS).collect()
}

impl Seen<'_> {
    /// Whether it is from the last leader, and may still be found again.
    fn awaits(&self, status: &Status) -> bool {
        self.now < self.leading_since + FOUND_AGAIN_WITHIN && status.last_seen_at < Some(self.leading_since)
    }
}

/// A finding that is traced to another place takes its jobs along, so that they count once and the first place is not
/// left accused.
fn give_up_moved_jobs(spec: &Spec, status: &mut Status, findings: &[(Spec, &FabricFinding<JobId>)]) {
    if findings.iter().any(|(place, _)| place == spec) {
        return;
    }
    // One that had ended there would be listed as closed.
    let has_vanished = status.state == State::Active;
    for (_, found) in findings.iter().filter(|(place, it)| it.finding.is_open() && place.may_be(spec)) {
        status.jobs.retain(|known| {
            let impact =
                found.jobs.get(&JobId { namespace: known.namespace.clone(), run: known.run.clone() });
            let overlaps = known.last_seen_at >= whole_seconds(found.finding.since);
            !impact.is_some_and(|it| it.finding == known.finding || (has_vanished && overlaps))
        });
    }
}

fn describe(status: &mut Status, finding: &Finding, seen_at: Timestamp) {
    // A job shows counters only while they grow.
    if !finding.evidence.is_empty() || status.last_seen_at < Some(whole_seconds(finding.since)) {
        status.evidence.clone_from(&finding.evidence);
    }
    (status.kind, status.cause) = (Some(finding.kind), finding.cause);
    (status.message, status.remedy) = (finding.message.clone(), finding.remedy.clone());
    status.since.get_or_insert(whole_seconds(finding.since));
    status.last_seen_at = Some(whole_seconds(seen_at));
}

/// A job's losses at one time are of the same steps, so the greatest counts. Those at different times add up.
fn take_job(
    jobs: &mut Vec<AffectedJob>,
    (job, impact): (&JobId, &Impact),
    finding: &Finding,
    now: Timestamp,
) {
    let (since, until) = (whole_seconds(finding.since), whole_seconds(finding.until.unwrap_or(now)));
    let lost_gpu_seconds = impact.lost_gpu_seconds.map(|seconds| seconds.round() as u64);
    let is_same = |known: &&mut AffectedJob| {
        (&known.namespace, &known.run) == (&job.namespace, &job.run)
            && (known.finding == impact.finding || (known.last_seen_at >= since && known.since <= until))
    };
    if let Some(known) = jobs.iter_mut().find(is_same) {
        known.lost_gpu_seconds = known.lost_gpu_seconds.max(lost_gpu_seconds);
        if impact.is_current {
            known.last_seen_at = until;
        }
    } else if finding.is_open() {
        let (JobId { namespace, run }, finding, gpus) = (job.clone(), impact.finding.clone(), impact.gpus);
        jobs.push(AffectedJob {
            namespace,
            run,
            finding,
            gpus,
            lost_gpu_seconds,
            since: until,
            last_seen_at: until,
        });
    }
}

fn take_remembered(faults: &mut Faults, fault: &RememberedFault) {
    let own = Spec::of(&fault.finding, fault.fabric == Fabric::Rdma);
    // A job is remembered by what it saw alone, which all jobs together may have traced to a better place.
    let is_its_job = |job: &AffectedJob| {
        job.namespace == fault.namespace
            && job.last_seen_at >= whole_seconds(fault.finding.since)
            && fault.source.split_once(' ') == Some((&job.run.kind, &job.run.name))
    };
    let has_it = |(spec, status): &(&Spec, &Status)| spec.may_be(&own) && status.jobs.iter().any(is_its_job);
    let traced = faults.iter().filter(has_it).map(|(spec, _)| spec).min_by_key(|spec| **spec != own).cloned();
    let status = faults.entry(traced.clone().unwrap_or(own)).or_default();
    status.state = status.state.min(State::Suspect);
    let is_newer = status.last_seen_at < Some(whole_seconds(fault.last_seen_at));
    if traced.is_none() && status.state != State::Active && is_newer {
        describe(status, &fault.finding, fault.last_seen_at);
        status.found_by = Some(fault.source.replacen(' ', &format!(" {}/", fault.namespace), 1));
    }
}

fn add_up(status: &mut Status, Seen { settings, now, .. }: &Seen<'_>) {
    let oldest = *now - settings.forget_findings_after.duration();
    let jobs = &mut status.jobs;
    jobs.retain(|job| job.last_seen_at > oldest && settings.believes(&job.namespace));
    jobs.sort_by_key(|job| Reverse(job.lost_gpu_seconds));
    jobs.truncate(MAX_JOBS);
    status.job_count = jobs.iter().unique_by(|&it| (&it.namespace, &it.run.kind, &it.run.name)).count();
    let lost = jobs.iter().filter_map(|job| job.lost_gpu_seconds).reduce(u64::saturating_add);
    status.lost_gpu_hours = lost.map(|seconds| (seconds as f64 / 36.0).round() / 100.0);
    status.node_state = None;
}

/// A node that is fenced is listed whatever for, so that the admin has to look in one place only.
fn take_nodes(faults: &mut Faults, isolated: &BTreeMap<String, Isolation>) {
    for (node, isolation) in isolated {
        let Isolation::Fenced(reason) = isolation else { continue };
        if !faults
            .iter()
            .any(|(spec, status)| status.state != State::Ended && spec.nodes().contains(&&**node))
        {
            let spec = Spec { node: Some(node.clone()), ..Spec::default() };
            faults.insert(spec, Status { message: reason.clone(), ..Status::default() });
        }
    }
    let state_of = |node: &str| match isolated.get(node) {
        Some(Isolation::Fenced(_)) => NodeState::Fenced,
        Some(Isolation::Marked) => NodeState::Marked,
        None => NodeState::InService,
    };
    faults.iter_mut().for_each(|(spec, status)| status.node_state = spec.nodes().map(state_of).min());
}

/// Whether it differs in more than figures and times.
pub(super) fn has_news(stored: &Status, new: &Status) -> bool {
    let gist = |it: &Status| (it.state, it.node_state, it.kind, it.cause, it.jobs.len(), it.evidence.len());
    gist(stored) != gist(new)
}

/// Every write wakes every watcher, so figures that only move are written seldom.
pub(super) fn is_due(stored: &Status, new: &Status, now: Timestamp) -> bool {
    has_news(stored, new) || (stored != new && stored.last_seen_at <= Some(now - FIGURES_EVERY))
}
