//! What each rank was doing while a job stood still.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ncclscope_model::words;
use rustc_hash::FxHashMap;

use super::JobProgress;
use crate::sentences;

const MAX_LINES: usize = 24;
const MAX_FULL_BYTES: usize = 256 << 10;

/// A line for each thing that ranks do, the rarest first: those are the ones to look at.
#[derive(Default)]
pub(super) struct Whereabouts {
    pub(super) brief: Vec<String>,
    pub(super) full: Arc<[String]>,
}

pub(super) fn of(scene: &JobProgress) -> Whereabouts {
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
    let brief = groups
        .iter()
        .take(MAX_LINES)
        .map(|(doing, ranks)| format!("{}: {doing}", words::ranks(ranks.clone())));
    let brief = with_the_rest(brief.collect(), groups.len());
    let mut bytes = 0;
    let full = groups.iter().map(in_full).take_while(|line| {
        bytes += line.len();
        bytes <= MAX_FULL_BYTES
    });
    Whereabouts { brief, full: with_the_rest(full.collect(), groups.len()).into() }
}

fn in_full((doing, ranks): &(String, Vec<u32>)) -> String {
    let ranks = ranks.iter().copied().sorted_unstable().dedup().collect_vec();
    let numbers = words::runs(&ranks).map(|(text, _)| text).join(", ");
    format!("rank{} {numbers}: {doing}", if ranks.len() > 1 { "s" } else { "" })
}

fn with_the_rest(mut lines: Vec<String>, groups: usize) -> Vec<String> {
    lines.extend((groups > lines.len()).then(|| format!("and {} larger groups", groups - lines.len())));
    lines
}
