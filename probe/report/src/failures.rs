//! Runs that failed, and what they have in common. That is said as a count, since a failure blames nobody.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ncclscope_probe::import::ImportedRun;
use ncclscope_probe::words::{count, list};
use serde::Serialize;

use crate::run::Run;

/// Nodes of which some run failed. A run that names no nodes stands alone.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedPair<'a> {
    nodes: Vec<&'a str>,
    failed_runs: usize,
    runs: usize,
    /// Of the first that failed.
    file: &'a str,
    reason: &'a str,
}

impl FailedPair<'_> {
    /// Who, how often, and why.
    pub fn sentence(&self) -> String {
        let Self { nodes, failed_runs, runs, file, reason } = self;
        let who = if nodes.is_empty() { "Unknown nodes".to_owned() } else { nodes.join(", ") };
        format!("{who}: {failed_runs} of {} failed. In {file}: {reason}", count(*runs, "run"))
    }
}

/// Those that failed most often first.
pub(crate) fn pairs(runs: &[ImportedRun]) -> Vec<FailedPair<'_>> {
    let mut by_nodes = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        let nodes = if run.has_unnamed_hosts { Vec::new() } else { run.nodes() };
        let alone = nodes.is_empty().then_some(&run.file);
        by_nodes.entry((nodes, alone)).or_default().push(run);
    }
    let pairs = by_nodes.into_iter().filter_map(|((nodes, _), runs)| {
        let mut failed = runs.iter().filter_map(|run| Some((&run.file, run.failure.as_ref()?)));
        let (file, reason) = failed.next()?;
        Some(FailedPair { nodes, failed_runs: 1 + failed.count(), runs: runs.len(), file, reason })
    });
    pairs.sorted_by_key(|pair| Reverse(pair.failed_runs)).collect()
}

/// A note on the pairs that usually fail, and one on those that seldom do, since their causes tend to differ.
pub(crate) fn in_common(runs: &[Run]) -> Vec<String> {
    let by_pair = runs.iter().filter_map(|run| Some((run.pair()?, run))).into_group_map();
    let tried = by_pair.keys().flatten().copied().counts();
    let has_tests = !runs.iter().map(|run| &run.family).all_equal();
    let kinds = [(true, "at least half of their runs"), (false, "under half of their runs")];
    let note = |(is_usual, how_often)| {
        let (mut pairs, mut tests) = (Vec::new(), BTreeSet::new());
        for (&pair, runs) in &by_pair {
            let failed = runs.iter().filter(|run| run.rate.is_none()).collect_vec();
            if !failed.is_empty() && (2 * failed.len() >= runs.len()) == is_usual {
                pairs.push(pair);
                tests.extend(failed.iter().map(|run| &run.family));
            }
        }
        let test = tests.first().filter(|_| has_tests && tests.len() == 1 && pairs.len() > 1);
        let nodes = common_nodes(&pairs, |node| tried[node], by_pair.len());
        let nodes =
            nodes.into_iter().map(|(node, failed)| format!("{node} ({failed} of its {} pairs)", tried[node]));
        let nodes = Some(list(nodes)).filter(|nodes| !nodes.is_empty());
        (test.is_some() || nodes.is_some()).then(|| {
            let test = test.map(|test| format!(", always in {test}")).unwrap_or_default();
            let nodes =
                nodes.map(|nodes| format!(" Nodes that they have in common: {nodes}.")).unwrap_or_default();
            format!("{} failed in {how_often}{test}.{nodes}", count(pairs.len(), "pair"))
        })
    };
    kinds.into_iter().filter_map(note).collect()
}

/// The fewest nodes that are in many of these pairs, each with how many it is in.
/// `tried` counts a node's pairs, and `all` everyone's, whether they failed or not.
fn common_nodes<'a>(
    pairs: &[[&'a str; 2]],
    tried: impl Fn(&str) -> usize,
    all: usize,
) -> Vec<(&'a str, usize)> {
    let (failed, mut left, mut nodes) =
        (pairs.iter().flatten().copied().counts(), pairs.to_vec(), Vec::new());
    // A node that is in every pair, as the host that probes all others is, fails no more often than the rest.
    let stands_out = |&(node, times): &(&str, usize)| {
        let is_much = 4 * times >= pairs.len() || 2 * times >= tried(node);
        times > 1 && is_much && times * all > pairs.len() * tried(node)
    };
    while let Some((node, _)) = (left.iter().flatten().copied().counts().into_iter().filter(stands_out))
        .min_by_key(|&(node, times)| (Reverse(times), node))
    {
        left.retain(|pair| !pair.contains(&node));
        nodes.push((node, failed[node]));
    }
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of all pairs of eight nodes.
    fn common(failed: &[[&'static str; 2]]) -> Vec<(&'static str, usize)> {
        common_nodes(failed, |_| 7, 28)
    }

    #[test]
    fn the_partners_of_a_node_that_fails_are_not_named_with_it() {
        let all = Vec::from_iter(["a", "b", "c", "d", "e", "f", "g", "h"].into_iter().array_combinations());
        let with = |nodes: &[&str]| {
            all.iter()
                .copied()
                .filter(|pair: &[&str; 2]| pair.iter().any(|it| nodes.contains(it)))
                .collect_vec()
        };
        assert_eq!(common(&with(&["c"])), [("c", 7)]);
        assert_eq!(common(&with(&["c", "f"])), [("c", 7), ("f", 7)]);
        assert_eq!(common(&[["a", "b"], ["c", "d"], ["e", "f"]]), []);
        assert_eq!(common(&all), []);
    }

    #[test]
    fn the_host_that_was_in_every_pair_is_not_named() {
        let tried = |node: &str| if node == "hub" { 7 } else { 1 };
        assert_eq!(common_nodes(&[["a", "hub"], ["b", "hub"], ["c", "hub"]], tried, 7), []);
    }
}
