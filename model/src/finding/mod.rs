//! What diagnosis concludes.

mod blame;
mod fields;
mod item;
mod location;

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

pub use self::blame::{NetworkCause, SuspectEnd};
use self::fields::Fields;
pub use self::item::EvidenceItem;
pub use self::location::Location;
use crate::{Component, Place, words};

const MAX_TEXT_BYTES: usize = 1024;

/// One fault, named at its cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(from = "Fields", into = "Fields")]
pub struct Finding {
    /// Stays the same for as long as the finding is listed.
    pub id: String,
    /// What is wrong.
    pub kind: FindingKind,
    /// Where.
    pub location: Location,
    /// Which end of its link, if that is known.
    pub suspect_end: Option<SuspectEnd>,
    /// Why the network is at fault, if that is known.
    pub cause: Option<NetworkCause>,
    /// By how much.
    pub measure: Measure,
    /// All that in words, for people alone.
    pub message: String,
    /// What to do. It is empty in findings that were stored before there was such a field.
    pub remedy: String,
    /// How many times it has come.
    pub episodes: u32,
    /// When it began.
    pub since: Timestamp,
    /// When it was first shown.
    pub detected_at: Timestamp,
    /// When it ended, or could last be seen.
    pub until: Option<Timestamp>,
    /// Whether it was closed only because it could no longer be seen.
    pub is_end_unseen: bool,
    /// How much longer the job has taken because of it, where that can be told.
    pub lost_seconds: Option<f64>,
    /// Stacks and readings. They go into no metric or Event.
    pub evidence: Vec<EvidenceItem>,
}

/// Where a finding stands, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingState {
    /// It is at work now.
    Open,
    /// It lasted until its job ended, or until it could no longer be seen.
    CutShort,
    /// It was seen to end.
    Cleared,
}

impl Finding {
    /// One with no words or figures yet, found as it begins.
    pub fn new(id: impl Into<String>, kind: FindingKind, location: Location, since: Timestamp) -> Self {
        let (id, measure, [message, remedy]) = (id.into(), Measure::None, Default::default());
        Self {
            id,
            kind,
            location,
            suspect_end: None,
            cause: None,
            measure,
            message,
            remedy,
            episodes: 1,
            since,
            detected_at: since,
            until: None,
            is_end_unseen: false,
            lost_seconds: None,
            evidence: Vec::new(),
        }
    }

    /// Whether the fault was not seen to end. See [`Self::state`] for a job that may have ended.
    pub fn is_open(&self) -> bool {
        self.until.is_none()
    }

    /// The one rule by which every output tells whether a finding is open.
    pub fn state(&self, job_has_ended: bool) -> FindingState {
        match (self.until, job_has_ended) {
            (Some(_), _) if self.is_end_unseen => FindingState::CutShort,
            (Some(_), _) => FindingState::Cleared,
            (None, true) => FindingState::CutShort,
            (None, false) => FindingState::Open,
        }
    }

    /// What it blames.
    pub fn component(&self) -> Component {
        self.location.component(self.kind)
    }

    /// The places that may be at fault themselves. Congestion is the fault of neither end.
    pub fn suspects(&self) -> impl Iterator<Item = &Place> + Clone {
        let is_suspect = |end: usize| match self.suspect_end {
            _ if self.cause == Some(NetworkCause::Congestion) => false,
            Some(suspect) => suspect == [SuspectEnd::From, SuspectEnd::To][end],
            None => true,
        };
        self.location.places().enumerate().filter(move |&(end, _)| is_suspect(end)).map(|(_, place)| place)
    }

    /// Roughly how much of its speed the job keeps. A straggler's is not known here, and is seldom the worst.
    pub fn percent_left(&self) -> u64 {
        match self.measure {
            Measure::Rate { measured: Some(rate), expected } => {
                1 + rate.saturating_mul(100) / expected.unwrap_or(rate).max(1)
            }
            _ if matches!(
                self.kind,
                FindingKind::Straggler | FindingKind::Slowdown | FindingKind::FlappingLink
            ) =>
            {
                100
            }
            _ => 0,
        }
    }

    /// The one order of findings: those not seen to end, the worst first, and then the latest to clear.
    pub fn worst_first(&self) -> impl Ord + use<> {
        (self.until.map(Reverse), self.percent_left(), self.since)
    }

    /// The one that leads: the worst that was not seen to end, or else the one that cost most, or else lasted longest.
    pub fn worst<'a>(findings: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        findings.into_iter().min_by_key(|it| {
            let lost_millis = (it.lost_seconds.unwrap_or(0.0) * 1e3) as u64;
            (it.until.map(|until| Reverse((lost_millis, until.duration_since(it.since)))), it.worst_first())
        })
    }

    /// Closes it without saying that it has cleared.
    pub fn lose_sight(&mut self, at: Timestamp) {
        (self.until, self.is_end_unseen) = (Some(at.max(self.since)), true);
    }

    /// How many of its items of evidence are stacks that have frames.
    pub fn stacks(&self) -> usize {
        self.evidence.iter().filter(|item| item.kind == "Stack" && !item.lines.is_empty()).count()
    }

    /// Keeps the evidence of an earlier look at the same fault if this one shows less. A job that has stopped is soon
    /// ended, and its ranks can then no longer be inspected.
    pub fn keep_evidence_of(&mut self, earlier: &Self) {
        if self.evidence.is_empty() || (self.kind.stops_job() && self.stacks() < earlier.stacks()) {
            self.evidence.retain(|new| earlier.evidence.iter().all(|old| old.kind != new.kind));
            self.evidence = EvidenceItem::fitting(&[&earlier.evidence[..], &self.evidence].concat());
        }
    }

    /// Such as `Hang rank 2 on node2`, or the kind and the [`Self::gist`].
    pub fn headline(&self) -> String {
        match &self.location {
            _ if self.kind.blames_network() => format!("{} {}", self.kind, self.gist()),
            Location::At(place) => format!("{} {}", self.kind, place.rank_name()),
            _ => self.kind.to_string(),
        }
    }

    /// Cut to what a status or a record can store.
    pub fn shortened(&self) -> Self {
        let mut location = self.location.clone();
        location.shorten();
        let [message, remedy] =
            [&self.message, &self.remedy].map(|text| words::clip(text, MAX_TEXT_BYTES).into());
        Self { location, message, remedy, evidence: EvidenceItem::fitting(&self.evidence), ..self.clone() }
    }

    /// The message and then the remedy, for outputs that have one line.
    pub fn text(&self) -> String {
        format!("{} {}", self.message, self.remedy).trim_end().into()
    }

    /// Such as `node3→node0 958 Mbit/s of 1.95 Gbit/s`, after what that link shares with other slow ones.
    pub fn gist(&self) -> String {
        let rate = |bits_per_second: u64| words::rate(bits_per_second as f64);
        let figure = match (self.measure.bits_per_second(), self.measure.expected_bits_per_second()) {
            (Some(actual), Some(expected)) => format!("{} of {}", rate(actual), rate(expected)),
            (Some(actual), None) => rate(actual),
            (None, _) => match self.measure.delay_seconds() {
                Some(seconds) => format!("stalls of {}", words::time(seconds)),
                None => "stalled".into(),
            },
        };
        match &self.location {
            Location::Shared { from, to, .. } => {
                format!("{}: {}→{} {figure}", self.location, from.node, to.node)
            }
            location => format!("{location} {figure}"),
        }
    }
}

/// A finding's figures.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Measure {
    /// It has none.
    None,
    /// In bits a second. A path that carried nothing has no measured rate.
    Rate { measured: Option<u64>, expected: Option<u64> },
    /// How late a rank is in each step, how much longer a step has grown, or how long a link stands still.
    Delay { seconds: f64 },
}

impl Measure {
    /// From the separate figures that reports and metrics hold.
    pub fn of_fields(measured: Option<u64>, expected: Option<u64>, delay_seconds: Option<f64>) -> Self {
        match delay_seconds {
            Some(seconds) => Self::Delay { seconds },
            None if measured.or(expected).is_some() => Self::Rate { measured, expected },
            None => Self::None,
        }
    }

    /// The rate while it was slow.
    pub fn bits_per_second(self) -> Option<u64> {
        if let Self::Rate { measured, .. } = self { measured } else { None }
    }

    /// The rate that it should have.
    pub fn expected_bits_per_second(self) -> Option<u64> {
        if let Self::Rate { expected, .. } = self { expected } else { None }
    }

    /// The figure of a [`Self::Delay`].
    pub fn delay_seconds(self) -> Option<f64> {
        if let Self::Delay { seconds } = self { Some(seconds) } else { None }
    }
}

/// The kinds of fault.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumIter,
)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum FindingKind {
    /// One direction between two nodes is slow.
    SlowLink,
    /// A node's NIC or port is slow toward all its peers.
    SlowNode,
    /// A rank arrives late; its links are fine.
    Straggler,
    /// The job stands still, and the network is not the cause.
    Hang,
    /// Both ends are ready and nothing moves.
    StalledLink,
    /// A rank has ended before its time.
    Crash,
    /// The whole job's steps have grown longer, and no other finding explains it.
    Slowdown,
    /// A link stands still again and again.
    FlappingLink,
}

impl FindingKind {
    /// Whether the network is at fault, and not a rank.
    pub fn blames_network(self) -> bool {
        matches!(self, Self::SlowLink | Self::SlowNode | Self::StalledLink | Self::FlappingLink)
    }

    /// Whether the job stands still.
    pub fn stops_job(self) -> bool {
        matches!(self, Self::Hang | Self::StalledLink | Self::Crash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hang_takes_newer_stacks_but_never_fewer() {
        let hang = |items: &[(&str, &str)]| Finding {
            evidence: items
                .iter()
                .map(|(kind, text)| EvidenceItem::new(kind, text, &["frame".into()]))
                .collect(),
            ..Finding::new("f", FindingKind::Hang, Location::Job, Timestamp::UNIX_EPOCH)
        };
        let kept = |items| {
            let mut later = hang(items);
            later.keep_evidence_of(&hang(&[("Stack", "blamed"), ("Stack", "others")]));
            Vec::from_iter(later.evidence.into_iter().map(|item| item.summary))
        };
        assert_eq!(kept(&[("Stack", "blamed now"), ("Stack", "others now")]), ["blamed now", "others now"]);
        assert_eq!(kept(&[("Stack", "survivors"), ("Node", "Xid")]), ["blamed", "others", "Xid"]);
        assert_eq!(kept(&[]), ["blamed", "others"]);
    }

    #[test]
    fn the_worst_is_what_leaves_the_job_least_of_its_speed_whatever_its_kind() {
        let finding = |id, kind, measured| Finding {
            measure: Measure::of_fields(measured, measured.and(Some(100)), None),
            ..Finding::new(id, kind, Location::Job, Timestamp::UNIX_EPOCH)
        };
        let mut findings = [
            Finding { until: Some(Timestamp::UNIX_EPOCH), ..finding("cleared", FindingKind::Hang, None) },
            finding("late", FindingKind::Straggler, None),
            finding("node", FindingKind::SlowNode, Some(70)),
            finding("link", FindingKind::SlowLink, Some(20)),
            finding("hang", FindingKind::Hang, None),
        ];
        findings.sort_by_key(Finding::worst_first);
        assert_eq!(findings.map(|it| it.id), ["hang", "link", "node", "late", "cleared"]);
    }
}
