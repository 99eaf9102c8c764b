//! A probe as a source of evidence: grades the rates of pairs, and has diagnosis locate the slow ones. It is pure.

mod evidence;
mod grades;
mod latency;
mod paths;
mod reference;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_diagnosis::{LocatedFindings, SLOW_BELOW_PERCENT, diagnose_once};
use ncclscope_model::{Component, Finding, Health, Link, Place};
use serde::{Deserialize, Serialize};

pub use self::grades::Grades;
pub use self::paths::PathGrade;
use self::paths::{Port, TestedPath};
use crate::{Cause, Failure, Measurement, words};

/// One measurement of one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The sender.
    pub from: Place,
    /// The receiver.
    pub to: Place,
    /// Further GPUs that took part.
    pub others: Vec<Place>,
    /// Whether the figure mixes both directions, as those of ping-pongs and collectives do.
    pub is_both_ways: bool,
    /// Bits per second, or why there is no figure.
    pub outcome: Result<u64, Failure>,
    /// The time of its smallest messages, where it is between two ports.
    #[serde(default)]
    pub latency: Option<Duration>,
    /// Whether something else than the path held the rate down. It then accuses nobody.
    pub is_lower_bound: bool,
    /// The rate that the path should have. Without one, it is compared with the others of its group.
    pub expected_bits_per_second: Option<u64>,
    /// Trials of one group should have the same rate.
    pub group: String,
    /// When it was made.
    pub at: Timestamp,
}

impl Trial {
    /// One direction between two places.
    pub fn new(from: Place, to: Place, outcome: Result<u64, Failure>, at: Timestamp) -> Self {
        Self {
            from,
            to,
            others: Vec::new(),
            is_both_ways: false,
            outcome,
            latency: None,
            is_lower_bound: false,
            expected_bits_per_second: None,
            group: String::new(),
            at,
        }
    }

    /// Both directions of a measurement that `near` made against `far`, or its failure.
    pub fn of_pair(
        near: &Place,
        far: &Place,
        result: &Result<Measurement, Failure>,
        at: Timestamp,
    ) -> Vec<Self> {
        let latency =
            result.as_ref().ok().and_then(|it| Duration::try_from_secs_f64(it.latency_seconds).ok());
        let trial = |backward, outcome, is_lower_bound| {
            let (from, to) = if backward { (far, near) } else { (near, far) };

            Self { is_lower_bound, latency, ..Self::new(from.clone(), to.clone(), outcome, at) }
        };
        match result {
            Err(failure) => vec![trial(failure.backward, Err(failure.clone()), false)],
            Ok(found) if found.same_host && near.node == far.node => {
                let message = format!("both ends are on the same host, {}.", near.node);
                vec![trial(false, Err(Failure::new(Cause::SameHost, message)), false)]
            }
            Ok(found) => vec![
                trial(false, Ok(found.forward_bits_per_second), found.forward_cpu_bound),
                trial(true, Ok(found.backward_bits_per_second), found.backward_cpu_bound),
            ],
        }
    }
}

/// What the judge is told besides the trials.
#[derive(Clone, Debug, PartialEq, Eq, educe::Educe)]
#[educe(Default)]
pub struct Rules {
    /// A path is slow below this share of the rate that it should have.
    #[educe(Default = SLOW_BELOW_PERCENT)]
    pub slow_below_percent: u8,
    /// Nodes that are blamed only for what no other node explains. The rates among them are a reference.
    pub known_good: BTreeSet<String>,
}

/// The trials in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Every path ran, and is up to a reference.
    Passed,
    /// There is a finding.
    Failed,
    /// There is no finding, but some path did not run or could not be judged.
    Inconclusive,
}

impl Verdict {
    /// The same in a report's words.
    pub fn health(self) -> Health {
        match self {
            Self::Passed => Health::Healthy,
            Self::Failed => Health::Faulty,
            Self::Inconclusive => Health::Unknown,
        }
    }
}

/// What the trials show.
#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    /// In one word.
    pub verdict: Verdict,
    /// The worst first. An id follows from the kind and the place.
    pub findings: Vec<Finding>,
    /// The ends of bad paths that no node explains. To measure them against `good` partners may place the fault.
    pub suspects: Vec<Place>,
    /// Ends that are no suspects, are in no finding, and were not slow sending or receiving.
    pub good: Vec<Place>,
    /// Each direction between two nodes that has a rate, the slowest for its kind first.
    pub links: Vec<Link>,
    /// The senders and receivers of paths that are up to a reference.
    pub healthy: Vec<(Place, Place)>,
    /// The last trial of each path that never ran.
    pub failed: Vec<Trial>,
    /// What could not be judged, and why.
    pub notes: Vec<String>,
    /// How each trial did.
    pub grades: Grades,
}

/// Of several trials of one path the best counts, since a fault is a ceiling and noise is not.
pub fn judge(trials: &[Trial], rules: &Rules) -> Judgement {
    let mut paths = paths::distinct(trials);
    let mut notes = reference::grade(&mut paths, rules);
    let evidence = Vec::from_iter(paths.iter().map(evidence::of));
    let LocatedFindings { mut findings, blamed, unexplained } = diagnose_once(&evidence, &rules.known_good);
    findings.iter_mut().for_each(|finding| finding.id = evidence::id(finding));
    let findings = findings.into_iter().unique_by(|finding| finding.id.clone()).collect_vec();
    notes.extend(unjudged(&paths, &unexplained));
    notes.extend(latency::grade(&mut paths));

    let blamed = BTreeSet::from_iter(blamed);
    let is_blamed = |place: &Place| {
        [Component::port(place), Component::Node(place.node.clone())].iter().any(|it| blamed.contains(it))
    };
    let with = |grade| paths.iter().filter(move |path| path.grade == grade);
    let inside = with(PathGrade::Bad).filter(|path| path.nodes.len() == 1);
    let open = unexplained.iter().map(|&index| &paths[index]).chain(inside).chain(with(PathGrade::Doubtful));
    let suspects: BTreeSet<_> = open.flat_map(TestedPath::places).filter(|place| !is_blamed(place)).collect();
    let fine = || with(PathGrade::Healthy).chain(with(PathGrade::Unconfirmed));
    let receivers: BTreeSet<_> = fine().flat_map(TestedPath::receivers).map(Port::of).collect();
    let good = fine().flat_map(TestedPath::senders).filter(|place| receivers.contains(&Port::of(place)));
    let good: BTreeSet<_> = good.filter(|place| !suspects.contains(place) && !is_blamed(place)).collect();
    Judgement {
        verdict: match (findings.is_empty(), with(PathGrade::Healthy).count()) {
            (false, _) => Verdict::Failed,
            (true, healthy) if healthy > 0 && healthy == paths.len() => Verdict::Passed,
            _ => Verdict::Inconclusive,
        },
        findings,
        suspects: suspects.into_iter().cloned().collect(),
        good: good.into_iter().cloned().collect(),
        links: links(&paths),
        healthy: with(PathGrade::Healthy).map(|it| (it.trial.from.clone(), it.trial.to.clone())).collect(),
        failed: paths.iter().filter(|path| path.rate().is_none()).map(|path| path.trial.clone()).collect(),
        notes,
        grades: Grades::new(&paths, rules),
    }
}

fn links(paths: &[TestedPath]) -> Vec<Link> {
    let measured = paths.iter().filter(|path| path.nodes.len() == 2 && path.rate().is_some());
    let slowest_first = measured.sorted_by(|one, other| one.share().total_cmp(&other.share()));
    let links = slowest_first.unique_by(|path| path.ends()).map(|path| {
        let [from, to] = path.ends();
        Link { from, to, bits_per_second: path.trial.outcome.clone().ok(), ..Link::default() }
    });
    links.collect()
}

fn unjudged(paths: &[TestedPath], unexplained: &[usize]) -> Vec<String> {
    let with = |grade| paths.iter().filter(move |path| path.grade == grade);
    let held_back = with(PathGrade::Doubtful).filter(|path| path.trial.is_lower_bound).count();
    let scattered = with(PathGrade::Doubtful).count() - held_back;
    let wide = unexplained.iter().filter(|&&index| paths[index].nodes.len() > 2).count();
    let notes = [
        (with(PathGrade::NotRun).count(), "did not run, for a reason that does not accuse the network."),
        (held_back, "fell short while a CPU was the limit, which accuses no link. Use more streams."),
        (scattered, "fell short, but no more than comparable ones scatter."),
        (wide, "across more than two nodes fell short. Measure those nodes in pairs to find where."),
    ];
    let notes = notes.into_iter().filter(|&(count, _)| count > 0);
    notes.map(|(count, what)| format!("{} {what}", words::count(count, "measurement"))).collect()
}
