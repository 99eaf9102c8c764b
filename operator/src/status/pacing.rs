//! When a status is worth a write, each of which is stored whole and wakes every watcher.

use std::time::Duration;

use ncclscope_model::{Location, Measure};

use crate::profile::{Coverage, FIGURES_EVERY, Status};

const NEWS_EVERY: Duration = Duration::from_secs(1);
/// For news that was sent and did not stay: the write failed, or an old CRD pruned it.
const RETRY_EVERY: Duration = Duration::from_secs(10);

/// It grows for as long as a job runs.
const GOODPUT_EVERY: Duration = Duration::from_secs(300);

/// `last` is what we last tried to write, and how long ago.
pub(crate) fn is_due(stored: &Status, current: &Status, last: Option<(&Status, Duration)>) -> bool {
    let is_news_to = |other| without_figures(other) != without_figures(current);
    stored != current
        && last.is_none_or(|(sent, age)| match is_news_to(stored) {
            true if is_news_to(sent) => age >= NEWS_EVERY,
            true => age >= RETRY_EVERY,
            false if without_goodput(stored) == without_goodput(current) => age >= GOODPUT_EVERY,
            false => age >= FIGURES_EVERY,
        })
}

fn without_goodput(status: &Status) -> Status {
    let mut status = status.clone();
    status.jobs.iter_mut().for_each(|job| job.goodput = None);
    status
}

/// Leaves out all that a moving rate moves: the figures, the words that quote them, the order, and which
/// findings get into a list that is full.
fn without_figures(status: &Status) -> Status {
    let mut status = without_goodput(status);
    (status.worst_link, status.worst_finding, status.degraded_links) = Default::default();
    for condition in status.conditions.iter_mut().filter(|condition| condition.r#type == "Degraded") {
        condition.message.clear();
    }
    for job in &mut status.jobs {
        (job.coverage, job.record, job.health_message) = (Coverage::default(), None, None);
    }
    if super::omits_open_findings(&status) {
        status.findings.clear();
    }
    status.findings.sort_by_cached_key(|listed| (listed.job.clone(), listed.finding.id.clone()));
    for finding in status.findings.iter_mut().map(|listed| &mut listed.finding) {
        (finding.measure, finding.lost_seconds) = (Measure::None, None);
        finding.message.clear();
        finding.remedy.clear();
        // Its coming is news.
        finding.evidence.truncate(1);
        finding.evidence.fill(Default::default());
        // These are the worst of several links.
        if let Location::Shared { from, to, .. } = &mut finding.location {
            (*from, *to) = Default::default();
        }
    }
    status
}
