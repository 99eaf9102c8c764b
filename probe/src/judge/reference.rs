//! The rate that each path should have, and whether it has it.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::evidence::Basis;

use super::Rules;
use super::paths::{PathGrade, TestedPath};
use crate::measurement::median;
use crate::{Cause, words};

/// Fewer cannot tell a slow one from a different one.
const MIN_PAIRS: usize = 3;
/// Fewer say little of how rates scatter.
const MIN_FOR_SCATTER: usize = 8;
/// A slow rate is also this many deviations below the usual.
const DEVIATIONS: f64 = 3.5;
/// A usual rate below this share of the best may be that of a slow majority.
const MIN_OF_BEST: f64 = 0.6;

/// What a group's paths say of each other.
struct PeerRates {
    usual: f64,
    best: f64,
    /// The robust standard deviation of the rates' logarithms.
    scatter: f64,
    paths: usize,
    pairs: usize,
    /// If one node is in every path, it could be slowing them all.
    has_hub: bool,
}

/// Grades every path, and returns notes on those that lack a reference.
pub(super) fn grade(paths: &mut [TestedPath], rules: &Rules) -> Vec<String> {
    let any_ran = paths.iter().any(|path| path.rate().is_some());
    let (mut lonely, mut notes) = (0, Vec::new());
    for group in paths.chunk_by_mut(|one, other| one.trial.group == other.trial.group) {
        let peers = PeerRates::of(group, rules);
        for path in group.iter_mut() {
            path.reference = reference(path, peers.as_ref());
            path.grade = match &path.trial.outcome {
                Ok(_) => grade_rate(path, peers.as_ref(), rules),
                // Where nothing at all connects, a firewall or a network policy is far likelier than a fault.
                Err(failure) if failure.cause == Cause::Filtered && !any_ran => PathGrade::NotRun,
                Err(failure) if failure.cause.blames_path() => PathGrade::Bad,
                Err(_) => PathGrade::NotRun,
            };
        }
        let unconfirmed = group.iter().filter(|path| path.grade == PathGrade::Unconfirmed).count();
        match peers.filter(|peers| unconfirmed > 0 && peers.is_split()) {
            Some(peers) => {
                let [usual, best] = [peers.usual, peers.best].map(words::rate);
                let name = &group[0].trial.group;
                let place = if name.is_empty() { "Here".into() } else { format!("In {name},") };
                notes.push(format!("{place} most pairs reach about {usual}, and some {best}. Either the paths differ, or most are slow."));
            }
            None => lonely += unconfirmed,
        }
    }
    // Other tools' results, which are in named groups, take no expected rate.
    let or_else =
        if paths.iter().all(|path| !path.trial.group.is_empty()) { "" } else { ", or an expected rate" };
    notes.extend((lonely > 0).then(|| {
        format!(
            "{} had too little to be compared with. That takes {MIN_PAIRS} comparable pairs that do not all share \
             a node{or_else}.",
            words::count(lonely, "measurement")
        )
    }));
    notes
}

fn reference(path: &TestedPath, peers: Option<&PeerRates>) -> Option<(f64, Basis)> {
    if let Some(rate) = path.trial.expected_bits_per_second {
        return Some((rate as f64, Basis::Expected));
    }
    // The two directions of one cable are alike, however few cables there are.
    let peers = peers.filter(|peers| peers.pairs >= MIN_PAIRS || !path.trial.is_both_ways)?;
    let basis = match (peers.pairs, path.nodes.len()) {
        (1, _) if peers.paths == 2 => Basis::OtherDirection,
        (_, 1) => Basis::ComparableNodes,
        _ => Basis::ComparableLinks,
    };
    Some((peers.usual, basis))
}

fn grade_rate(path: &TestedPath, peers: Option<&PeerRates>, rules: &Rules) -> PathGrade {
    let peers = peers.filter(|_| path.trial.expected_bits_per_second.is_none());
    if path.share() * 100.0 >= f64::from(rules.slow_below_percent) {
        let is_unsure =
            peers.is_some_and(|peers| peers.pairs < MIN_PAIRS || peers.has_hub || peers.is_split());
        if is_unsure { PathGrade::Unconfirmed } else { PathGrade::Healthy }
    } else if path.trial.is_lower_bound
        || peers.is_some_and(|peers| -path.share().ln() < DEVIATIONS * peers.scatter)
    {
        PathGrade::Doubtful
    } else {
        PathGrade::Bad
    }
}

impl PeerRates {
    fn of(group: &[TestedPath], rules: &Rules) -> Option<Self> {
        let ran: Vec<_> = group.iter().filter(|path| path.rate().is_some()).collect();
        let rates = |is_kept: &dyn Fn(&TestedPath) -> bool| -> Vec<f64> {
            ran.iter().filter(|path| is_kept(path)).filter_map(|path| path.rate()).collect()
        };
        // Among four nodes, one bad node is in half of the paths.
        let worst = worst_node(&ran)?;
        let all = rates(&|_| true);
        let rest = Some(rates(&|path| !path.nodes.contains(worst))).filter(|rest| !rest.is_empty());
        let rest = rest.unwrap_or_else(|| all.clone());
        let usual = median(rest.clone())?;
        let vouched = median(rates(&|path| path.nodes.iter().all(|&node| rules.known_good.contains(node))));
        // Negated, so that where just half are slow the median is one of the other half.
        let deviations = rest.iter().map(|rate| -(rate.max(1.0) / usual.max(1.0)).ln().abs()).collect();
        let scatter = if rest.len() < MIN_FOR_SCATTER { 0.0 } else { -1.4826 * median(deviations)? };
        Some(Self {
            usual: usual.max(vouched.unwrap_or(0.0)),
            best: all.into_iter().fold(0.0, f64::max),
            scatter,
            paths: ran.len(),
            pairs: ran.iter().map(|path| &path.nodes).collect::<BTreeSet<_>>().len(),
            has_hub: ran[0].nodes.iter().any(|node| ran.iter().all(|path| path.nodes.contains(node))),
        })
    }

    fn is_split(&self) -> bool {
        self.usual < MIN_OF_BEST * self.best
    }
}

/// By the mean rate of its paths.
fn worst_node<'a>(paths: &[&TestedPath<'a>]) -> Option<&'a str> {
    let mut sums = BTreeMap::<_, (f64, f64)>::new();
    for path in paths {
        for &node in &path.nodes {
            let (sum, count) = sums.entry(node).or_default();
            (*sum, *count) = (*sum + path.rate()?, *count + 1.0);
        }
    }
    let means = sums.into_iter().map(|(node, (sum, count))| (node, sum / count));
    means.min_by(|one, other| one.1.total_cmp(&other.1)).map(|(node, _)| node)
}
