//! What got slower between two runs of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;
use ncclscope_model::{Link, Place};
use serde::{Deserialize, Serialize};

use crate::verdict::Blame;
use crate::{Operation, Report, Resource, SegmentKind, verdict, words};

/// Two healthy runs differ by less than these.
const STEPS_VARY_BY: f64 = 1.05;
const OTHERS_VARY_BY: f64 = 1.25;
const PHASES_VARY_BY_SECONDS: f64 = 2.0;
const WAITING_VARIES_BY: f64 = 0.05;
/// An operation that takes less of the time in NCCL is not why a job is slow.
const MIN_SHARE_OF_OPERATIONS: f64 = 0.01;
const MAX_OF_A_KIND: usize = 10;
const STEP: &str = "A training step";

/// One run, held against another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// What the other run is called.
    pub against: String,
    /// What it comes to.
    pub summary: String,
    /// Findings that the other run did not have, a sentence each.
    pub new_findings: Vec<String>,
    /// The job's own figures, then links, then operations, each with the worst first.
    pub slower: Vec<Change>,
    /// Likewise.
    pub faster: Vec<Change>,
    /// Why the runs may not be alike, and what was left out.
    pub notes: Vec<String>,
}

/// A figure that both runs have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// Such as `Link node2 → node3`.
    pub name: String,
    /// Its unit.
    pub measure: ChangeUnit,
    /// In the other run.
    pub before: f64,
    /// In this one.
    pub after: f64,
}

/// The unit of a [`Change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum ChangeUnit {
    Seconds,
    BitsPerSecond,
    Share,
}

impl Change {
    /// Such as `1.93 Gbit/s → 480 Mbit/s (-75%)`, in its three parts.
    pub(crate) fn figures(&self) -> [String; 3] {
        let spell = match self.measure {
            ChangeUnit::Seconds => words::time,
            ChangeUnit::BitsPerSecond => words::rate,
            ChangeUnit::Share => words::percent,
        };
        let by = match self.measure {
            ChangeUnit::Share => format!("{:+.0} points", 100.0 * (self.after - self.before)),
            _ if self.before == 0.0 => "new".into(),
            _ => format!("{:+.0}%", 100.0 * (self.after / self.before - 1.0)),
        };
        [spell(self.before), spell(self.after), by]
    }

    fn is_slower(&self) -> bool {
        (self.after > self.before) != (self.measure == ChangeUnit::BitsPerSecond)
    }

    fn factor(&self) -> f64 {
        self.after.max(self.before) / self.after.min(self.before)
    }

    fn difference(&self) -> f64 {
        (self.after - self.before).abs()
    }
}

impl Report {
    /// What changed from `earlier`, which goes by `name`, to this run.
    pub fn against(&self, earlier: &Report, name: &str) -> Comparison {
        let (mut slower, mut faster, mut notes) = (Vec::new(), Vec::new(), unlikeness(self, earlier));
        let kinds = [job(self, earlier), links(self, earlier), operations(self, earlier)];
        let has_common_ground = kinds.iter().any(|kind| !kind.is_empty());
        for (kind, noun) in kinds.into_iter().zip(["figure", "link", "operation"]) {
            let changes = kind.into_iter().filter_map(|(matters, change)| matters.then_some(change));
            let (worse, better): (Vec<_>, Vec<_>) = changes.partition(Change::is_slower);
            for (changes, listed, how) in [(worse, &mut slower, "slower"), (better, &mut faster, "faster")] {
                if let Some(more @ 1..) = changes.len().checked_sub(MAX_OF_A_KIND) {
                    notes.push(format!("{} got {how}.", words::count(more, &format!("more {noun}"))));
                }
                listed.extend(changes.into_iter().take(MAX_OF_A_KIND));
            }
        }
        let known: BTreeSet<_> = earlier.findings.iter().map(verdict::title).collect();
        let new = self.findings.iter().filter(|finding| !known.contains(&verdict::title(finding)));
        let new_findings =
            new.map(|it| words::capitalized(&verdict::what_happened(it, "")) + ".").collect_vec();
        // Where both runs have steps, those decide.
        let has_steps = mean_step(self).and(mean_step(earlier)).is_some();
        let summary = match slower.first() {
            Some(change) if has_steps && change.name != STEP => {
                format!("This run's steps are no slower than in {name}, though some other figures are.")
            }
            Some(change) => {
                let (what, [before, after, by]) = (&change.name, change.figures());
                format!("This run is slower than {name}. {what} went from {before} to {after} ({by}).")
            }
            None if !new_findings.is_empty() => {
                format!("No figure is slower than in {name}, but there are new findings.")
            }
            None if has_common_ground => format!("Nothing got slower than in {name}."),
            None => format!("This run and {name} have no step, link or operation in common to compare."),
        };
        Comparison { against: name.into(), summary, new_findings, slower, faster, notes }
    }
}

/// The figures of one kind that both runs have, the worst first, each with whether it differs enough to matter.
type Changes = Vec<(bool, Change)>;

fn job(now: &Report, earlier: &Report) -> Changes {
    let change = |name: &str, measure, of: &dyn Fn(&Report) -> Option<f64>| {
        Some(Change { name: name.into(), measure, before: of(earlier)?, after: of(now)? })
    };
    let start_up = |report: &Report| {
        let first = |kind| report.segments.iter().find(|segment| segment.kind == kind);
        Some(first(SegmentKind::Steady)?.since.duration_since(first(SegmentKind::Whole)?.since).as_secs_f64())
    };
    let figures = [
        change(STEP, ChangeUnit::Seconds, &mean_step),
        change("Time spent waiting", ChangeUnit::Share, &|report| report.job.as_ref()?.waiting_share),
        // A share, since one run may simply be longer.
        change("Time spent in pauses", ChangeUnit::Share, &|report| report.job.as_ref()?.paused_share()),
        change("Start-up", ChangeUnit::Seconds, &start_up),
    ];
    let differs = |change: &Change| match change.measure {
        _ if change.name == STEP => change.factor() > STEPS_VARY_BY,
        ChangeUnit::Share => change.difference() > WAITING_VARIES_BY,
        _ => change.factor() > OTHERS_VARY_BY && change.difference() > PHASES_VARY_BY_SECONDS,
    };
    figures.into_iter().flatten().map(|change| (differs(&change), change)).collect()
}

/// The time that a step took on the whole, in which a fault counts however small a part of the run it held.
fn mean_step(report: &Report) -> Option<f64> {
    let series = report.timeline.iter().flat_map(|it| &it.series).filter(|it| it.resource == Resource::Step);
    harmonic_mean(series.flat_map(|it| it.mean.iter().flatten()).map(|it| it.0))
        .or(report.job.as_ref()?.step_seconds)
}

/// Samples of equal length hold more short steps than long ones, and a slow rate holds a job up for longer.
fn harmonic_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) =
        values.filter(|&it| it > 0.0).fold((0.0, 0.0), |(count, sum), it| (count + 1.0, sum + 1.0 / it));
    (count > 0.0).then(|| count / sum)
}

/// A job seldom gets the same nodes twice, so links are matched by rank where they can be.
fn links(now: &Report, earlier: &Report) -> Changes {
    let has_slow_link = [now, earlier].iter().flat_map(|it| &it.findings).any(|it| it.kind.blames_network());
    let (earlier, measure) = (rates(earlier), ChangeUnit::BitsPerSecond);
    let changes = rates(now).into_iter().filter_map(|(ends, after)| {
        // Behind a slow link the others carry short bursts, whose rates say little of their wires.
        let before = earlier.get(&ends).filter(|it| !has_slow_link || it.is_blamed || after.is_blamed)?;
        Some(Change { name: after.name, measure, before: before.bits, after: after.bits })
    });
    let changes = changes.sorted_by(|a, b| b.factor().total_cmp(&a.factor()));
    changes.map(|change| (change.factor() > OTHERS_VARY_BY, change)).collect()
}

/// A link's mean rate in one run.
struct LinkRate {
    name: String,
    bits: f64,
    is_blamed: bool,
}

/// A rank, or else a port.
type Endpoint = (Option<u32>, Option<String>);

fn rates(report: &Report) -> BTreeMap<[Endpoint; 2], LinkRate> {
    let histories = report.timeline.iter().flat_map(|timeline| &timeline.links);
    let histories: BTreeMap<_, _> = histories.map(|history| (history.link, history)).collect();
    let blame = Blame::of(&report.findings);
    let end = |place: &Place| (place.rank, place.rank.is_none().then(|| place.port_name()));
    let rate = |(index, link): (usize, &Link)| {
        let samples = histories.get(&index).into_iter().flat_map(|it| it.mean_megabits.iter().flatten());
        let mean = harmonic_mean(samples.map(|megabits| megabits.0 * 1e6));
        let rate = LinkRate {
            name: format!("Link {} → {}", link.from.port_name(), link.to.port_name()),
            bits: mean.or(link.bits_per_second.map(|bits| bits as f64))?,
            is_blamed: blame.for_link(link).is_some(),
        };
        Some(([&link.from, &link.to].map(end), rate))
    };
    report.links.iter().enumerate().filter_map(rate).collect()
}

/// Those that cost the most time come first.
fn operations(now: &Report, earlier: &Report) -> Changes {
    let earlier: BTreeMap<_, _> = earlier.operations.iter().map(|it| ((&it.name, it.bytes), it)).collect();
    let common = now.operations.iter().filter_map(|operation| {
        // A mean over a class of sizes is not a median of one size.
        let is_alike = |it: &&&Operation| it.mean_seconds.is_some() == operation.mean_seconds.is_some();
        let before = earlier.get(&(&operation.name, operation.bytes)).filter(is_alike)?.seconds()?;
        let name = format!("{} of {}", operation.name, words::bytes(operation.bytes as f64));
        let change = Change { name, measure: ChangeUnit::Seconds, before, after: operation.seconds()? };
        Some((operation.count as f64 * change.difference(), change))
    });
    let all_seconds: f64 = now.operations.iter().filter_map(|it| Some(it.count as f64 * it.seconds()?)).sum();
    let matters =
        |cost, it: &Change| it.factor() > OTHERS_VARY_BY && cost >= all_seconds * MIN_SHARE_OF_OPERATIONS;
    common.sorted_by(|a, b| b.0.total_cmp(&a.0)).map(|(cost, it)| (matters(cost, &it), it)).collect()
}

fn unlikeness(now: &Report, earlier: &Report) -> Vec<String> {
    let facts = |report: &Report| {
        let job = report.job.as_ref();
        [
            Some(format!("{} on {}", words::count(report.ranks, "rank"), words::count(report.nodes, "node"))),
            job.and_then(|job| job.gpu_model.clone()),
            job.and_then(|job| Some(format!("NCCL {}", job.nccl_version.as_ref()?))),
        ]
    };
    let both = facts(now).into_iter().zip(facts(earlier)).filter_map(|(now, earlier)| now.zip(earlier));
    both.filter(|(now, earlier)| now != earlier)
        .map(|(now, earlier)| format!("This run had {now}, and the other {earlier}."))
        .collect()
}

/// For a terminal.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", words::plain(&self.summary))?;
        let width =
            self.slower.iter().chain(&self.faster).map(|it| it.name.chars().count()).max().unwrap_or(0);
        let row = |change: &Change| {
            let [before, after, by] = change.figures();
            format!("{:1$}  {before:>12} → {after:<12} {by}", change.name, width.min(60))
        };
        let rows = |changes: &[Change]| changes.iter().map(row).collect();
        for (heading, lines) in [
            ("New findings", self.new_findings.clone()),
            ("Slower", rows(&self.slower)),
            ("Faster", rows(&self.faster)),
            ("Notes", self.notes.clone()),
        ] {
            if !lines.is_empty() {
                writeln!(f, "\n{heading}:")?;
                lines.iter().try_for_each(|line| writeln!(f, "  {}", words::plain(line)))?;
            }
        }
        Ok(())
    }
}
