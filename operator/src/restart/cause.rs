//! Whether a job is due for a restart, and which pods that takes.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::{CoverageGap, Finding, FindingKind, Snapshot};

use crate::pod::Pod;
use crate::profile::{RestartSpec, Run};

/// A loss is judged over so long. By then a new leader has also seen whether a finding that it took over still holds.
const MIN_LOSS_PERIOD: Duration = Duration::from_secs(60);
/// The kinds whose pods can be replicas that have nothing to do with each other.
const REPLICATED_KINDS: [&str; 5] =
    ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "LeaderWorkerSet"];

#[derive(Debug)]
pub(super) struct Cause<'a> {
    pub finding: &'a Finding,
    /// It quotes no figure that moves, so that a status which holds it stays the same.
    pub reason: String,
    /// Empty if it cannot be told which of several independent groups is at fault.
    pub pods: Vec<&'a Pod>,
}

/// `pods` are the run's that have not finished.
pub(super) fn find<'a>(
    (run, pods): (&Run, &[&'a Pod]),
    snapshot: &'a Snapshot,
    spec: &RestartSpec,
    is_fenced: impl Fn(&str) -> bool,
    now: Timestamp,
) -> Option<Cause<'a>> {
    let has_lasted =
        |since, period: Duration| now.duration_since(since).as_secs_f64() >= period.as_secs_f64();
    let hang = |finding: &Finding| {
        let (limit, since) = (spec.hung_for?, snapshot.idle_since?.max(finding.since));
        let is_due = matches!(finding.kind, FindingKind::Hang | FindingKind::StalledLink)
            && has_lasted(since, limit.duration());
        is_due.then(|| (limit.duration(), format!("it has stood still for {limit} ({})", finding.headline())))
    };
    let loss = |finding: &Finding| {
        let (limit, lost) = (spec.lost_percent?, finding.lost_seconds?);
        let node = &finding.suspects().find(|place| is_fenced(&place.node))?.node;
        let is_due = !finding.kind.stops_job()
            && finding.location.shared().is_none()
            && has_lasted(finding.since.max(snapshot.began_at), MIN_LOSS_PERIOD)
            && !snapshot.gaps.iter().any(CoverageGap::ends_recording)
            && lost * 100.0 > f64::from(limit) * now.duration_since(finding.since).as_secs_f64();
        let reason =
            format!("it loses over {limit}% of its time to a {} at {node}, which is fenced", finding.kind);
        is_due.then_some((MIN_LOSS_PERIOD, reason))
    };
    snapshot.open_findings().find_map(|finding| {
        let (period, reason) = hang(finding).or_else(|| loss(finding))?;
        let pods = affected(run, pods, finding, &snapshot.details.pod_groups)?;
        // Otherwise the job is being restarted already, or the finding is about pods that have been replaced.
        let is_settled = |pod: &&Pod| {
            pod.ended_at().is_none() && pod.created_at().is_some_and(|at| has_lasted(at, period))
        };
        pods.iter().all(is_settled).then_some(Cause { finding, reason, pods })
    })
}

/// NCCL cannot replace one rank, so a pod goes with all that it works with. `None` if the finding's pods are gone.
fn affected<'a>(
    run: &Run,
    pods: &[&'a Pod],
    finding: &Finding,
    groups: &[Vec<String>],
) -> Option<Vec<&'a Pod>> {
    let named: Vec<_> = finding.location.places().filter_map(|place| place.pod.as_ref()).collect();
    if pods.is_empty() || !named.iter().all(|name| pods.iter().any(|pod| pod.name() == *name)) {
        return None;
    }
    // A Job can be one training or a sweep.
    let may_be_split = REPLICATED_KINDS.contains(&&*run.kind) || (run.kind == "Job" && groups.len() > 1);
    let at_fault =
        groups.iter().filter(|group| groups.len() == 1 || named.iter().any(|it| group.contains(it)));
    let at_fault: BTreeSet<_> = at_fault.flatten().map(String::as_str).collect();
    Some(pods.iter().copied().filter(|pod| !may_be_split || at_fault.contains(pod.name())).collect())
}
