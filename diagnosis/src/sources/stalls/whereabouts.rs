//! What each rank was doing while a job stood still, in a few lines.

use std::collections::BTreeMap;

use ncclscope_model::words;
use rustc_hash::FxHashMap;

use super::JobProgress;
use crate::sentences;

const MAX_LINES: usize = 24;

/// A line for each thing that ranks do, the rarest first: those are the ones to look at.
pub(super) fn lines(scene: &JobProgress) -> Vec<String> {
    let waits: FxHashMap<_, _> = scene.waits.iter().map(|&(rank, wait, _)| (rank, wait)).collect();
    let mut groups = BTreeMap::<String, Vec<u32>>::new();
    for (id, rank) in scene.roster.ranks_by_id() {
        let doing = match (waits.get(&id), scene.progress.get(&id)) {
            _ if rank.exit.is_some() => "exited".to_owned(),
            (_, Some(progress)) if progress.stopped_since.is_some() => "not running".to_owned(),
            (Some(wait), _) => {
                let communicator = wait.member.communicator.0;
                format!(
                    "waiting in {} of communicator {communicator:#x}",
                    sentences::call(&super::call(wait))
                )
            }
            (None, Some(_)) => "not seen in any operation".to_owned(),
            (None, None) => "no data".to_owned(),
        };
        groups.entry(doing).or_default().extend(rank.place.rank);
    }
    let mut groups: Vec<_> = groups.into_iter().filter(|(_, ranks)| !ranks.is_empty()).collect();
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let more = groups.len().checked_sub(MAX_LINES).filter(|&more| more > 0);
    let line = |(doing, ranks): (String, Vec<u32>)| format!("{}: {doing}", words::ranks(ranks));
    let lines = groups.into_iter().take(MAX_LINES).map(line);
    lines.chain(more.map(|more| format!("and {more} larger groups"))).collect()
}
