//! Holds findings against what was really done to a job.

use std::fmt;

use ncclscope_model::{Finding, FindingKind, Location, Place};

use crate::collect::true_time;
use crate::{Nanos, SECOND, seconds};

const RATE_TOLERANCE: f64 = 0.2;
const DELAY_TOLERANCE: f64 = 0.35;
/// A finding may end this long before its fault does, since traffic comes in bursts.
const CLEARS_EARLY_BY: Nanos = 3 * SECOND;

/// One fault that a job really had.
#[derive(Clone, Debug, PartialEq)]
pub struct Truth {
    /// What and where.
    pub cause: Cause,
    /// When the job first met it.
    pub from: Nanos,
    /// When it ended. The job must be watched for long enough after that for a finding to clear.
    pub until: Option<Nanos>,
    /// Bits a second, or a straggler's seconds.
    pub figure: Option<f64>,
    /// Whether it held the job's traffic or steps back. If not, it may be named but need not be.
    pub is_felt: bool,
}

/// A fault's kind and place. Links go from the first spot to the second.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Cause {
    SlowLink(ExpectedPlace, ExpectedPlace),
    /// A NIC that sends more than small messages to only one other cannot be told from the links between the two.
    SlowNic {
        at: ExpectedPlace,
        only_peer: Option<ExpectedPlace>,
    },
    /// A rail or a fabric, which is one finding that says what its links share. If they all meet
    /// in one NIC, it cannot be told from that NIC.
    SlowLinks(Vec<(ExpectedPlace, ExpectedPlace)>),
    CutLink(ExpectedPlace, ExpectedPlace),
    /// One link, or those of one NIC, of which any may be named.
    Flapping(Vec<(ExpectedPlace, ExpectedPlace)>),
    Straggler(ExpectedPlace),
    Hang(ExpectedPlace),
    Crash(ExpectedPlace),
    /// A finding of this kind, with no place.
    WholeJob(FindingKind),
}

/// A place that a finding must name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedPlace {
    /// The node's name.
    pub node: String,
    /// None if any rank of the node will do.
    pub rank: Option<u32>,
}

/// What became of one fault, or of a finding that fits none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// One finding, of the right kind and place, that is open for as long as the fault lasts.
    Named,
    /// The job did not feel it, so it does not count.
    NotFelt,
    /// No finding, or only that the job has slowed.
    Missed,
    /// The right place, but more than once, as another kind, or cleared too soon or never.
    Inexact,
    /// A healthy place was blamed for it, whether or not the right one was too.
    WrongPlace,
    /// A finding while nothing was wrong.
    FalseAlarm,
}

/// The outcome for one fault, or a false alarm.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// An index into the truths, except for a false alarm.
    pub fault: Option<usize>,
    /// How it went.
    pub outcome: Outcome,
    /// From the fault's start to its finding.
    pub detected_after: Option<Nanos>,
    /// Whether the finding's figure is far from the truth. The outcome does not depend on it.
    pub is_figure_off: bool,
    /// What was expected and what was said, in one line.
    pub account: String,
}

impl Outcome {
    /// Whether diagnosis got it wrong.
    pub fn is_failure(self) -> bool {
        self > Self::NotFelt
    }
}

/// One verdict for each truth, in order, and then one for each false alarm.
pub fn judge(truths: &[Truth], findings: &[Finding]) -> Vec<Verdict> {
    let mut blamed = vec![Vec::new(); truths.len()];
    let mut false_alarms = Vec::new();
    for finding in findings {
        let begun =
            || (0..truths.len()).filter(|&fault| truths[fault].from <= true_time(finding.detected_at));
        let is_unnamed = |&fault: &usize| !findings.iter().any(|it| truths[fault].cause.is_named_by(it));
        let fault = (begun().find(|&fault| truths[fault].cause.is_named_by(finding)))
            .or_else(|| begun().find(|&fault| truths[fault].cause.is_located_by(finding)))
            .or_else(|| begun().find(is_unnamed))
            .or_else(|| begun().next());
        match fault {
            Some(fault) => blamed[fault].push(finding),
            None => false_alarms.push(Verdict {
                fault: None,
                outcome: Outcome::FalseAlarm,
                detected_after: None,
                is_figure_off: false,
                account: brief(finding),
            }),
        }
    }
    let verdicts =
        truths.iter().zip(blamed).enumerate().map(|(fault, (truth, its))| verdict(fault, truth, &its));
    verdicts.chain(false_alarms).collect()
}

fn verdict(fault: usize, truth: &Truth, findings: &[&Finding]) -> Verdict {
    let named = findings.iter().find(|finding| truth.cause.is_named_by(finding));
    let allowed = if matches!(truth.cause, Cause::SlowNic { only_peer: Some(_), .. }) { 2 } else { 1 };
    let lasts_as_long = |finding: &Finding| match (finding.until.map(true_time), truth.until) {
        (Some(cleared), Some(ended)) => cleared >= ended - CLEARS_EARLY_BY,
        (cleared, ended) => cleared == ended,
    };
    let outcome = match named {
        _ if !findings.iter().all(|finding| truth.cause.is_located_by(finding)) => Outcome::WrongPlace,
        _ if !truth.is_felt => Outcome::NotFelt,
        None if findings.iter().all(|finding| finding.kind == FindingKind::Slowdown) => Outcome::Missed,
        Some(finding) if findings.len() <= allowed && lasts_as_long(finding) => Outcome::Named,
        _ => Outcome::Inexact,
    };
    let is_figure_off =
        named.zip(truth.figure).is_some_and(|(finding, real)| match finding.measure.delay_seconds() {
            Some(delay) => (delay / real - 1.0).abs() > DELAY_TOLERANCE,
            None => {
                (finding.measure.bits_per_second().unwrap_or(0) as f64 / real - 1.0).abs() > RATE_TOLERANCE
            }
        });
    let said: Vec<_> = findings.iter().take(3).map(|finding| brief(finding)).collect();
    Verdict {
        fault: Some(fault),
        outcome,
        detected_after: named.map(|finding| true_time(finding.detected_at) - truth.from),
        is_figure_off,
        account: format!("{truth}; {} found: {}", findings.len(), said.join(", ")),
    }
}

impl Cause {
    fn is_named_by(&self, finding: &Finding) -> bool {
        let is_link = |kind, from: &ExpectedPlace, to: &ExpectedPlace| {
            finding.kind == kind
                && finding.location.ends().is_some_and(|ends| from.is(ends.0) && to.is(ends.1))
        };
        let is_slow = |from, to| is_link(FindingKind::SlowLink, from, to);
        let is_at = |kind, at: &ExpectedPlace| {
            finding.kind == kind && finding.location.at().is_some_and(|place| at.is(place))
        };
        match self {
            Self::SlowLink(from, to) => is_slow(from, to),
            Self::SlowNic { at, only_peer } => {
                is_at(FindingKind::SlowNode, at)
                    || only_peer.iter().any(|peer| is_slow(at, peer) || is_slow(peer, at))
            }
            Self::SlowLinks(links) => {
                let is_hub = |at: &ExpectedPlace| links.iter().all(|(from, to)| from == at || to == at);
                let mut hubs = links.iter().take(1).flat_map(|(from, to)| [from, to]).filter(|at| is_hub(at));
                (finding.location.shared().is_some() && links.iter().any(|(from, to)| is_slow(from, to)))
                    || hubs.any(|at| is_at(FindingKind::SlowNode, at))
            }
            Self::CutLink(from, to) => is_link(FindingKind::StalledLink, from, to),
            Self::Flapping(links) => {
                links.iter().any(|(from, to)| is_link(FindingKind::FlappingLink, from, to))
            }
            Self::Straggler(at) => is_at(FindingKind::Straggler, at),
            Self::Hang(at) => is_at(FindingKind::Hang, at),
            Self::Crash(at) => is_at(FindingKind::Crash, at),
            Self::WholeJob(kind) => finding.kind == *kind && finding.location == Location::Job,
        }
    }

    /// Whether all that the finding blames is really at fault.
    fn is_located_by(&self, finding: &Finding) -> bool {
        let is_link = |from: &ExpectedPlace, to: &ExpectedPlace| {
            finding.location.ends().is_some_and(|ends| from.is(ends.0) && to.is(ends.1))
        };
        let blames_network = finding.kind.blames_network();
        match self {
            _ if finding.location == Location::Job => true,
            Self::WholeJob(_) => false,
            Self::SlowLink(from, to) | Self::CutLink(from, to) => is_link(from, to),
            Self::Flapping(links) => links.iter().any(|(from, to)| is_link(from, to)),
            Self::SlowNic { at, .. } => blames_network && finding.location.places().any(|place| at.is(place)),
            Self::SlowLinks(links) => {
                // Where no link between two nodes runs well, the nodes are named and not their ranks.
                let is_end = |end: &ExpectedPlace, it: &Place| {
                    end.is(it) || (it.rank.is_none() && it.node == end.node)
                };
                let is_blamed = |(from, to): &(_, _)| match finding.location.ends() {
                    Some(ends) => is_end(from, ends.0) && is_end(to, ends.1),
                    None => finding.location.at().is_some_and(|at| is_end(from, at)),
                };
                blames_network && links.iter().any(is_blamed)
            }
            Self::Straggler(at) | Self::Hang(at) | Self::Crash(at) => {
                !blames_network && finding.location.at().is_some_and(|place| at.is(place))
            }
        }
    }
}

impl ExpectedPlace {
    fn is(&self, place: &Place) -> bool {
        place.node == self.node && (self.rank.is_none() || place.rank == self.rank)
    }
}

impl fmt::Display for ExpectedPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.node)?;
        self.rank.map_or(Ok(()), |rank| write!(f, "/{rank}"))
    }
}

impl fmt::Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::SlowLink(from, to) => write!(f, "slow link {from}>{to}"),
            Cause::SlowNic { at, .. } => write!(f, "slow NIC {at}"),
            Cause::SlowLinks(links) => write!(f, "{} slow links", links.len()),
            Cause::CutLink(from, to) => write!(f, "cut link {from}>{to}"),
            Cause::Flapping(links) => {
                write!(f, "{} flapping links, first {}>{}", links.len(), links[0].0, links[0].1)
            }
            Cause::Straggler(at) => write!(f, "straggler {at}"),
            Cause::Hang(at) => write!(f, "hang {at}"),
            Cause::Crash(at) => write!(f, "crash {at}"),
            Cause::WholeJob(kind) => write!(f, "{kind} of the whole job"),
        }?;
        write!(f, "{}{}", figure(self.figure), span(self.from, self.until))
    }
}

fn brief(finding: &Finding) -> String {
    let places = finding.location.places();
    let places: Vec<_> = places
        .map(|place| ExpectedPlace { node: place.node.clone(), rank: place.rank }.to_string())
        .collect();
    let shared = finding.location.shared().map_or(String::new(), |shared| format!(" ({shared})"));
    let figure =
        figure(finding.measure.bits_per_second().map(|rate| rate as f64).or(finding.measure.delay_seconds()));
    let span = span(true_time(finding.detected_at), finding.until.map(true_time));
    format!("{} {}{shared}{figure}{span}", finding.kind, places.join(">"))
}

/// No delay is as large as any rate.
fn figure(figure: Option<f64>) -> String {
    match figure {
        Some(rate) if rate > 1e4 => format!(" at {:.2} Gbit/s", rate / 1e9),
        Some(delay) => format!(" by {:.0} ms", delay * 1e3),
        None => String::new(),
    }
}

fn span(from: Nanos, until: Option<Nanos>) -> String {
    let until = until.map_or(String::new(), |until| format!(" to {:.1} s", seconds(until)));
    format!(" from {:.1} s{until}", seconds(from))
}
