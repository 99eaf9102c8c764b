//! Runs of the same GPUs that disagree. The best counts, but logs hold no time, so the slow one may be today's.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::{Finding, Location};

use super::{ImportedRun, RunGroup};
use crate::words::{count, list, rate};
use crate::{Rules, Trial, judge};

struct Repeat<'a> {
    title: &'a str,
    worst: &'a ImportedRun,
    best: &'a ImportedRun,
}

/// `None` if no run is slow beside another of the same GPUs.
pub(super) fn note(kinds: &[RunGroup], rules: &Rules, at: Timestamp) -> Option<String> {
    let repeats: Vec<_> = kinds.iter().flat_map(repeats).collect();
    let is_slow = |repeat: &&Repeat| repeat.share() * 100.0 < f64::from(rules.slow_below_percent);
    let slow = || repeats.iter().filter(is_slow);
    let Repeat { title, worst, best } = slow().min_by(|one, other| one.share().total_cmp(&other.share()))?;

    let against_best = |repeat: &Repeat| {
        let trial = repeat.worst.trial(repeat.title.to_owned(), at)?;
        Some(Trial { expected_bits_per_second: repeat.best.bits_per_second, ..trial })
    };
    let findings = judge(&Vec::from_iter(repeats.iter().filter_map(against_best)), rules).findings;
    let places: BTreeSet<_> = findings.iter().filter_map(place).collect();
    let clue = if places.is_empty() { String::new() } else { format!(" That points to {}.", list(places)) };
    let reading =
        |run: &ImportedRun| format!("{} in {}", rate(run.bits_per_second.unwrap_or(0) as f64), run.file);
    Some(format!(
        "{} fell short in one run and not in another.{clue} For one, {title} on {} reads {}, and {}. Only the best \
         was judged: import each round of runs by itself.",
        count(slow().count(), "repeated measurement"),
        list(worst.nodes()),
        reading(worst),
        reading(best),
    ))
}

fn repeats<'a>(RunGroup { title, runs }: &'a RunGroup) -> impl Iterator<Item = Repeat<'a>> {
    let path = |run: &&'a ImportedRun| {
        let ports = BTreeSet::from_iter(run.ranks.iter().map(|rank| (&rank.node, &rank.gpu, &rank.nics)));
        (ports, run.is_one_way.then(|| &run.ranks[0]))
    };
    let by_path = runs.iter().copied().filter(|run| run.ranks.len() > 1).into_group_map_by(path);
    BTreeMap::from_iter(by_path).into_values().filter_map(move |slowest_first| match slowest_first[..] {
        [worst, .., best] => Some(Repeat { title, worst, best }),
        _ => None,
    })
}

impl Repeat<'_> {
    fn share(&self) -> f64 {
        let [worst, best] = [self.worst, self.best].map(|run| run.bits_per_second.unwrap_or(0).max(1) as f64);
        worst / best
    }
}

fn place(finding: &Finding) -> Option<String> {
    match &finding.location {
        Location::Job => None,
        Location::At(place) => Some(place.port_name()),
        Location::Link { from, to } => {
            Some(format!("the link from {} to {}", from.port_name(), to.port_name()))
        }
        Location::Shared { name, .. } => Some(name.clone()),
    }
}
