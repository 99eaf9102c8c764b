//! Where a job's ranks run.

use itertools::Itertools;
use ncclscope_model::{Finding, Place};
use rustc_hash::FxHashSet;

use crate::roster::Roster;

const MAX_PLACES: usize = 4096;

/// The ranks on the nodes that findings name come first, so that a large job keeps those.
pub(crate) fn of(roster: &Roster, findings: &[Finding]) -> Vec<Place> {
    let named: FxHashSet<_> =
        findings.iter().flat_map(|it| it.location.places()).map(|it| &*it.node).collect();
    let numbered = roster.ranks().filter(|it| it.place.rank.is_some());
    let ordered =
        numbered.map(|it| ((!named.contains(&*it.place.node), it.place.rank), it.exit.is_some(), &it.place));
    // A rank that was started again is listed where it runs now.
    ordered.k_smallest(MAX_PLACES).dedup_by(|a, b| a.0 == b.0).map(|(.., place)| place.clone()).collect()
}
