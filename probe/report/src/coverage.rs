//! Which nodes and pairs were measured. A pair counts only where its two nodes ran by themselves.

use std::collections::BTreeSet;

use itertools::Itertools;
use ncclscope_probe::words::{count, list};

use crate::run::Run;

const MAX_LISTED_PAIRS: usize = 12;

pub(crate) fn sentences(runs: &[Run]) -> String {
    let finished = || runs.iter().filter(|run| run.rate.is_some());
    let [nodes, measured_nodes] = [runs.iter().collect_vec(), finished().collect()]
        .map(|runs| BTreeSet::from_iter(runs.into_iter().flat_map(|run| &run.nodes).map(String::as_str)));
    let tried: BTreeSet<_> = runs.iter().filter_map(Run::pair).collect();
    let measured: BTreeSet<_> = finished().filter_map(Run::pair).collect();
    let all = nodes.len() * nodes.len().saturating_sub(1) / 2;

    let covered = format!("Measured {}", count(measured_nodes.len(), "node"));
    let mut sentences = vec![match (nodes.len(), measured.len()) {
        (0, _) => "No run names its nodes.".to_owned(),
        (1, _) => format!("{covered}."),
        _ if tried.is_empty() => format!("{covered}, but no pair of nodes by itself."),
        (2, 1) => format!("{covered}, as one pair."),
        (_, pairs) if pairs == all => format!("{covered}, and all {all} of their pairs."),
        (_, pairs) => format!("{covered}, and {pairs} of {}.", count(all, "pair")),
    }];
    if nodes.len() > measured_nodes.len() {
        sentences.push(format!("No run finished on {}.", list(nodes.difference(&measured_nodes))));
    }
    sentences.extend(listed(
        "Failed in every run",
        tried.difference(&measured).copied(),
        tried.len() - measured.len(),
    ));
    if !tried.is_empty() {
        let pairs = nodes.iter().copied().array_combinations().filter(|pair| !tried.contains(pair));
        sentences.extend(listed("Not tested", pairs, all - tried.len()));
    }
    let unnamed = runs.iter().filter(|run| run.nodes.is_empty()).count();
    if unnamed > 0 && !nodes.is_empty() {
        sentences.push(format!("That leaves out {} of unknown nodes.", count(unnamed, "run")));
    }
    sentences.join(" ")
}

/// The pairs are counted beforehand, since there may be millions.
fn listed<'a>(what: &str, pairs: impl Iterator<Item = [&'a str; 2]>, number: usize) -> Option<String> {
    let first = pairs.take(MAX_LISTED_PAIRS).map(|[one, other]| format!("{one} ↔ {other}")).join(", ");
    match number.saturating_sub(MAX_LISTED_PAIRS) {
        0 => (number > 0).then(|| format!("{what}: {first}.")),
        more => Some(format!("{what}: {first} and {more} more.")),
    }
}
