//! An Event when a finding has hit several jobs, and when it ends. One job's finding has Events of its own.

use itertools::Itertools;
use ncclscope_diagnosis::FabricFinding;
use ncclscope_model::words::count;

use super::summary::Summary;
use super::view::JobId;
use crate::event::{self, Event, EventType};

const MAX_JOBS_NAMED: usize = 5;
/// For one look. The metrics have all findings.
const MAX_EVENTS: usize = 10;

pub(super) fn announce(before: &[FabricFinding<JobId>], now: &[FabricFinding<JobId>]) -> Vec<Event> {
    let is_shared = |it: &&FabricFinding<JobId>| it.finding.is_open() && Summary::of(it).jobs.len() > 1;
    let news = now.iter().filter_map(|new @ FabricFinding { finding, .. }| {
        let known = before.iter().find(|old| old.finding.id == finding.id).filter(is_shared);
        let summary = Summary::of(new);
        let (headline, cost) = (format!("{} at {}", finding.kind, summary.place), cost(&summary));
        if is_shared(&new) && known.is_none_or(|old| old.finding.component() != finding.component()) {
            let note = format!("{headline} has hit {cost} {}", finding.text());
            Some(event::new(EventType::Warning, "FabricFault", &note))
        } else if known.is_some() && !finding.is_open() {
            // Its jobs may only have ended, so this does not say that it has cleared.
            let note = format!("No running job shows {headline} any more. It hit {cost}");
            Some(event::new(EventType::Normal, "FabricFaultEnded", &note))
        } else {
            None
        }
    });
    news.take(MAX_EVENTS).collect()
}

/// As in "2 jobs: Job a/train, Job b/tune. They have lost 1.50 GPU-hours."
fn cost(Summary { jobs, lost_gpu_seconds, .. }: &Summary) -> String {
    let name = |JobId { namespace, run }: &&JobId| format!("{} {namespace}/{}", run.kind, run.name);
    let names = jobs.iter().take(MAX_JOBS_NAMED).map(name).join(", ");
    let more = if jobs.len() > MAX_JOBS_NAMED { " and others" } else { "" };
    let lost = lost_gpu_seconds.map(|seconds| format!(" They have lost {:.2} GPU-hours.", seconds / 3600.0));
    format!("{}: {names}{more}.{}", count(jobs.len(), "job"), lost.unwrap_or_default())
}
