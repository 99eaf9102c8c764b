//! A path can stream at its full rate and still hold up every small message. It does not pass, and is not blamed
//! either, since the way between two nodes may simply be longer.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::paths::{PathGrade, TestedPath};
use crate::measurement::median;
use crate::words;

/// Ratio to the usual latency. Paths across a fabric's spine take up to three times those within a rack.
const MAX_RATIO: f64 = 5.0;
/// Fewer cannot say what is usual.
const MIN_PAIRS: usize = 3;

/// Returns a note for each group that has such paths.
pub(super) fn grade(paths: &mut [TestedPath]) -> Vec<String> {
    let latency =
        |path: &TestedPath| path.trial.latency.filter(|_| path.is_exact()).map(|it| it.as_secs_f64());
    let groups = paths.chunk_by_mut(|one, other| one.trial.group == other.trial.group);
    let note = |group: &mut [TestedPath]| {
        let pairs = group.iter().filter(|it| latency(it).is_some()).unique_by(|it| &it.nodes).count();
        let usual = median(group.iter().filter_map(latency).collect())
            .filter(|&it| pairs >= MIN_PAIRS && it > 0.0)?;
        let mut slow = BTreeSet::new();
        for path in group.iter_mut().filter(|path| path.is_fine()) {
            let Some(own) = latency(path).filter(|&own| own > usual * MAX_RATIO) else { continue };
            path.grade = PathGrade::Doubtful;
            slow.insert(format!("{} between {}", words::time(own), path.nodes.iter().join(" and ")));
        }
        (!slow.is_empty()).then(|| {
            format!(
                "The latency is {}, where comparable pairs have {}. Check the route, congestion, and the power \
                 saving of those nodes.",
                words::list(slow),
                words::time(usual)
            )
        })
    };
    groups.filter_map(note).collect()
}
