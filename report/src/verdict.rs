//! What a report comes to, in one sentence.

use std::collections::HashMap;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::{CoverageGap, Finding, FindingKind, FindingState, Health, Link, Location, Place};

use crate::{Job, Report, words};

/// More than diagnosis ever lists. A page shows no others.
pub(crate) const MAX_FINDINGS: usize = 400;
/// Such a share of a job's time matters more than how the rest was spent.
const MUCH_PAUSED_FROM: f64 = 0.1;
/// Start-up leaves links that carried a few bytes once. `page/map.js` has this too.
const MIN_USED_BYTES: u64 = 1 << 20;

/// How the verdict is coloured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Tone {
    Good,
    Unknown,
    Cleared,
    Bad,
}

impl Report {
    /// The worst thing that happened to the job, or that nothing did.
    pub fn verdict(&self) -> String {
        let Some(worst) = Finding::worst(&self.findings) else { return self.without_findings() };
        let others = match self.findings.len() - 1 {
            0 => String::new(),
            1 => "; there is 1 more finding".into(),
            more => format!("; there are {more} more findings"),
        };
        let lasted = self.seconds_of(worst).map(|seconds| format!(" for {}", words::time(seconds)));
        let lost = worst.lost_seconds.filter(|_| !worst.kind.stops_job());
        let lost =
            lost.map(|seconds| format!(", which cost the job {}", words::time(seconds))).unwrap_or_default();
        words::capitalized(&format!("{}{lost}{others}.", what_happened(worst, &lasted.unwrap_or_default())))
    }

    /// As it was written, or as far as a report of an earlier release shows it.
    pub fn health(&self) -> Health {
        let of_import = self.other.get("verdict").and_then(|it| it.as_str());
        let is_unseen = self.is_blank() || self.are_findings_unknown() || self.untimed_links() > 0;
        self.health.unwrap_or(match Health::of(&self.findings, &[], self.has_ended()) {
            Health::Healthy if is_unseen || of_import.is_some_and(|it| it != "Passed") => Health::Unknown,
            health => health,
        })
    }

    /// From when to when a finding lasted, and what it cost.
    pub fn cost_of(&self, finding: &Finding) -> String {
        let utc = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M:%S");
        let until = match (finding.state(self.has_ended()), finding.until) {
            (FindingState::Cleared, Some(until)) => format!("to {} UTC", utc(until)),
            (_, Some(until)) => format!("until it could no longer be seen, at {} UTC", utc(until)),
            (FindingState::CutShort, None) => "UTC until the job ended".into(),
            _ => "UTC until now".into(),
        };
        let lost = match finding.lost_seconds {
            Some(seconds) => format!("It cost the job {}.", words::time(seconds)),
            None => "What it cost is not known.".into(),
        };
        format!("It lasted from {} {until}. {lost}", utc(finding.since))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.job.as_ref().is_none_or(|job| !job.is_running)
    }

    pub(crate) fn tone(&self) -> Tone {
        match (self.health(), Finding::worst(&self.findings).map(|it| it.state(self.has_ended()))) {
            (Health::Unknown, _) => Tone::Unknown,
            (Health::Healthy, Some(_)) | (_, Some(FindingState::Cleared)) => Tone::Cleared,
            (Health::Faulty, _) => Tone::Bad,
            (Health::Healthy, _) => Tone::Good,
        }
    }

    /// `None` for an open finding in a report that does not say when it was made.
    pub(crate) fn seconds_of(&self, finding: &Finding) -> Option<f64> {
        let until: Timestamp = finding.until.or(self.job.as_ref().map(|job| job.until))?;
        Some(until.duration_since(finding.since).as_secs_f64()).filter(|&seconds| seconds > 0.0)
    }

    fn without_findings(&self) -> String {
        let stood_still = self.gaps.iter().any(|gap| gap.reason == CoverageGap::STANDING_STILL);
        let sentence = match self.health() {
            _ if self.are_findings_unknown() => {
                "The job's findings could not be had, so this report does not say whether it was healthy."
            }
            Health::Faulty => "A test gave wrong results.",
            Health::Unknown if self.other.contains_key("verdict") => {
                "Not every test ran and could be judged, so the links are not known to be healthy."
            }
            _ if self.is_blank() => "No process was seen to use NCCL, so there is nothing to judge.",
            Health::Unknown if stood_still => {
                "The job was standing still when it was last seen, but not for long enough to call it a hang."
            }
            Health::Unknown => "Nothing was found, but some faults could not have been seen.",
            Health::Healthy => {
                return format!("No slow link, straggler or hang was found{}.", self.where_time_went());
            }
        };
        sentence.into()
    }

    fn where_time_went(&self) -> String {
        let job = self.job.as_ref();
        let paused = job.and_then(Job::paused_share).filter(|&share| share >= MUCH_PAUSED_FROM);
        let shares = job.and_then(|job| job.communicating_share.zip(job.waiting_share));
        match (paused, shares.map(|it| <[_; 2]>::from(it).map(words::percent))) {
            (Some(share), _) => format!(", but pauses took {} of the job's time", words::percent(share)),
            (_, Some([communicating, waiting])) => {
                let is_pipeline = self.pipeline.as_ref().is_some_and(|it| it.stages.len() > 1);
                let why =
                    if is_pipeline { "; a pipeline's stages wait for each other by design" } else { "" };
                format!(
                    ": ranks spent {communicating} of their time communicating and {waiting} waiting{why}"
                )
            }
            _ => String::new(),
        }
    }

    fn is_blank(&self) -> bool {
        self.ranks == 0 && self.links.is_empty() && self.operations.is_empty()
    }

    fn are_findings_unknown(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.are_findings_unknown)
    }

    fn untimed_links(&self) -> usize {
        Link::count_untimed(self.links.iter().map(|link| (link.bytes, link.bits_per_second.is_some()))).0
    }
}

/// A clause that says what a finding is, with `lasted` where it reads best.
pub(crate) fn what_happened(finding: &Finding, lasted: &str) -> String {
    let Finding { location, measure, .. } = finding;
    let port = |place: Option<&Place>| place.map_or("a node".into(), Place::port_name);
    let rank = location.at().map_or("a rank".into(), Place::rank_name);
    let (from, to) = location.ends().unzip();
    let link = format!("the link from {} to {}", port(from), port(to));
    let ran = match (measure.bits_per_second(), measure.expected_bits_per_second()) {
        (Some(rate), Some(expected)) => {
            format!("ran at {} instead of {}", words::rate(rate as f64), words::rate(expected as f64))
        }
        (Some(rate), None) => format!("ran at only {}", words::rate(rate as f64)),
        (None, _) => "ran slowly".into(),
    };
    let delay = measure.delay_seconds().map(|delay| words::time(delay) + " ").unwrap_or_default();
    match (finding.kind, location.shared()) {
        (FindingKind::SlowLink, Some(shared)) => format!("links that share {shared} {ran}{lasted}"),
        (FindingKind::SlowLink, None) => format!("{link} {ran}{lasted}"),
        (FindingKind::SlowNode, _) => format!("the network of {} {ran}{lasted}", port(location.at())),
        (FindingKind::Straggler, _) => {
            format!("{rank} was {delay}late in every step, and held up the others{lasted}")
        }
        (FindingKind::Hang, _) if *location == Location::Job => format!("the job hung{lasted}"),
        (FindingKind::Hang, _) => format!("the job hung{lasted}, waiting for {rank}"),
        (FindingKind::StalledLink, _) => format!("nothing moved on {link}{lasted}"),
        (FindingKind::FlappingLink, _) => format!("{link} kept standing still, {delay}at a time{lasted}"),
        (FindingKind::Crash, _) if *location == Location::Job => "the job crashed".into(),
        (FindingKind::Crash, _) => format!("{rank} crashed"),
        (FindingKind::Slowdown, _) => format!("every step took {delay}longer than usual{lasted}"),
    }
}

/// Such as `Slow link: node3 → node0`.
pub(crate) fn title(finding: &Finding) -> String {
    let kind = match finding.kind {
        FindingKind::SlowLink => "Slow link",
        FindingKind::SlowNode => "Slow node",
        FindingKind::Straggler => "Straggler",
        FindingKind::Hang => "Hang",
        FindingKind::StalledLink => "Stalled link",
        FindingKind::FlappingLink => "Flapping link",
        FindingKind::Crash => "Crash",
        FindingKind::Slowdown => "Slowdown",
    };
    match &finding.location {
        Location::Shared { name, .. } => format!("{kind}s: {name}"),
        Location::Link { from, to } => format!("{kind}: {} → {}", from.port_name(), to.port_name()),
        Location::At(at) if finding.kind.blames_network() => format!("{kind}: {}", at.port_name()),
        Location::At(at) => format!("{kind}: {}", at.rank_name()),
        Location::Job => kind.into(),
    }
}

/// Which links the findings are about.
pub(crate) struct Blame<'a>(HashMap<&'a str, Vec<(usize, &'a Finding)>>);

impl<'a> Blame<'a> {
    pub(crate) fn of(findings: &'a [Finding]) -> Self {
        let listed =
            findings.iter().enumerate().take(MAX_FINDINGS).filter(|(_, it)| it.kind.blames_network());
        let placed =
            listed.filter_map(|(index, it)| Some((&*it.location.places().next()?.node, (index, it))));
        Self(placed.into_group_map())
    }

    /// The index of the first finding that names the link, or either of its ends as a slow node. A node's finding
    /// says nothing of a link that carried next to nothing.
    pub(crate) fn for_link(&self, link @ Link { from, to, .. }: &Link) -> Option<usize> {
        let is_used = link.bits_per_second.is_some() || link.bytes >= MIN_USED_BYTES;
        let is = |named: Option<&Place>, end: &Place| {
            named.is_some_and(|named| {
                let is_same_rank = named.rank.zip(end.rank).is_none_or(|(named, own)| named == own);
                let is_same_nic = named.nics.is_empty() || end.nics.is_empty() || named.nics == end.nics;
                named.node == end.node && is_same_rank && is_same_nic
            })
        };
        let near = [from, to].into_iter().filter_map(|end| self.0.get(end.node.as_str())).flatten();
        let about = near.filter(|(_, Finding { location, .. })| {
            let (sender, receiver) = location.ends().unzip();
            let is_at_an_end = is(location.at(), from) || is(location.at(), to);
            (is(sender, from) && is(receiver, to)) || (is_at_an_end && is_used)
        });
        about.map(|&(index, _)| index).min()
    }
}
