//! The words for an NcclFault.

use ncclscope_operator::fault::{AffectedJob, Fault, NodeState, Status};
use ncclscope_report::words::count;

const MAX_JOBS_NAMED: usize = 5;

/// Such as `SlowNode, Damage, node fenced`.
pub(super) fn gist(Fault { status, .. }: &Fault) -> String {
    let node = match status.node_state {
        Some(NodeState::Fenced) => Some("node fenced".into()),
        Some(NodeState::Marked) => Some("node marked".into()),
        Some(NodeState::InService) | None => None,
    };
    let parts = [status.kind.map(|it| it.to_string()), status.cause.map(|it| it.to_string()), node];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// Such as `2 jobs, 1.50 GPU-hours lost`.
pub(super) fn cost(Status { job_count, lost_gpu_hours, .. }: &Status) -> String {
    let lost = lost_gpu_hours.map(|hours| format!(", {hours:.2} GPU-hours lost")).unwrap_or_default();
    count(*job_count, "job") + &lost
}

/// What is wrong and what to do, the readings, and whom it hit.
pub(super) fn details(
    Status { message, remedy, evidence, found_by, jobs, job_count, .. }: &Status,
) -> Vec<String> {
    let readings = evidence.iter().map(|item| match item.lines.is_empty() {
        true => item.summary.clone(),
        false => format!("{}: {}", item.summary, item.lines.join(", ")),
    });
    let mut names = Vec::new();
    for AffectedJob { namespace, run, .. } in jobs {
        let name = format!("{namespace}/{}/{}", run.kind, run.name);
        if names.len() < MAX_JOBS_NAMED && !names.contains(&name) {
            names.push(name);
        }
    }
    let more = if *job_count > names.len() { " and others" } else { "" };
    let hit = (!names.is_empty()).then(|| format!("It hit {}{more}.", names.join(", ")));
    let found_by = found_by.as_ref().map(|source| format!("Found by {source}."));
    [format!("{message} {remedy}").trim().into()]
        .into_iter()
        .chain(readings)
        .chain(found_by)
        .chain(hit)
        .collect()
}
