//! Says which of two profiles has the pods that match both.

use std::collections::BTreeMap;

use crate::job_index::JobIndex;
use crate::profile::{Overlap, Policy, Profile};

const MAX_OVERLAPS: usize = 10;

pub(super) fn list(profile: &Profile, job_index: &JobIndex<'_>) -> Vec<Overlap> {
    let mut overlaps: BTreeMap<&str, Overlap> = BTreeMap::new();
    for member in &job_index.members {
        for &loser in &member.outranked {
            let other = match profile.uid() {
                uid if uid == loser.profile.uid() => member.policy.profile.name(),
                uid if uid == member.policy.profile.uid() => loser.profile.name(),
                _ => continue,
            };
            let name = member.pod.name();
            let overlap = overlaps.entry(other).or_insert_with(|| Overlap {
                profile: other.into(),
                winner: member.policy.profile.name().into(),
                message: why(member.policy, loser),
                count: 0,
                example: name.into(),
            });
            overlap.count += 1;
            if name < &*overlap.example {
                overlap.example = name.into();
            }
        }
    }
    overlaps.into_values().take(MAX_OVERLAPS).collect()
}

fn why(winner: Policy<'_>, loser: Policy<'_>) -> String {
    let (name, other) = (winner.profile.name(), loser.profile.name());
    match (winner.spec.priority, loser.spec.priority) {
        (high, low) if high > low => format!("{name} wins over {other} by its priority, {high} to {low}"),
        _ => format!("{name} wins over {other} by its name: set spec.priority to choose"),
    }
}
