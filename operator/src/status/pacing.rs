//! When a status is worth a write, each of which is stored whole and wakes every watcher.

use std::time::Duration;

use crate::profile::Status;

const NEWS_EVERY: Duration = Duration::from_secs(1);
const FIGURES_EVERY: Duration = Duration::from_secs(30);

/// `age` is the time since we last tried to write it.
pub(crate) fn is_due(stored: &Status, current: &Status, age: Duration) -> bool {
    stored != current
        && (age >= FIGURES_EVERY
            || (age >= NEWS_EVERY && without_figures(stored) != without_figures(current)))
}

/// Leaves out all that a moving rate moves: the figures, the words that quote them, and the order.
fn without_figures(status: &Status) -> Status {
    let mut status = Status { worst_link: None, ..status.clone() };
    for condition in status.conditions.iter_mut().filter(|condition| condition.r#type == "Degraded") {
        condition.message.clear();
    }
    for list in [&mut status.findings, &mut status.degraded_links] {
        list.sort_by_cached_key(|listed| (listed.job.clone(), listed.finding.id.clone()));
        for finding in list.iter_mut().map(|listed| &mut listed.finding) {
            (finding.bits_per_second, finding.expected_bits_per_second, finding.delay_seconds) =
                (None, None, None);
            finding.message.clear();
        }
    }
    status
}
