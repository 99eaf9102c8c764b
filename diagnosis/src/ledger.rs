//! Findings over time. Detectors say each round what is wrong now; this gives each cause one finding.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use jiff::{SignedDuration, Timestamp, Unit};
use ncclscope_model::{Finding, FindingKind, Place};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::roster::{PortId, RankId};
use crate::{Nanos, SECOND};

/// A cause that returns within this time is the same fault, flapping.
const SAME_FAULT_WITHIN: Nanos = 600 * SECOND;
const MOST_OPEN: usize = 256;
const MOST_CLEARED: usize = 64;
const FLAPPING: &str = " It is flapping: it has come ";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    /// Both directions run over one cable, so the ports are in order of id.
    SlowLink(PortId, PortId),
    SlowNode(PortId),
    Shared(String),
    Straggler(RankId),
    Hang(RankId),
    StalledLink(PortId, PortId),
}

impl Cause {
    pub(crate) fn slow_link((a, b): (PortId, PortId)) -> Self {
        Self::SlowLink(a.min(b), a.max(b))
    }

    fn kind(&self) -> FindingKind {
        match self {
            Self::SlowLink(..) | Self::Shared(_) => FindingKind::SlowLink,
            Self::SlowNode(_) => FindingKind::SlowNode,
            Self::Straggler(_) => FindingKind::Straggler,
            Self::Hang(_) => FindingKind::Hang,
            Self::StalledLink(..) => FindingKind::StalledLink,
        }
    }
}

/// That a cause is at work now.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) cause: Cause,
    pub(crate) site: Site,
    pub(crate) figure: Figure,
    pub(crate) message: String,
    pub(crate) since: Nanos,
    /// Narrower causes that this one explains. A finding for one of them becomes this one's.
    pub(crate) explains: Vec<Cause>,
}

#[derive(Clone, Debug)]
pub(crate) enum Site {
    /// Better no place than a guess.
    Unknown,
    At(Place),
    Between(Place, Place),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Figure {
    None,
    Rate { measured: f64, expected: f64 },
    Delay { seconds: f64 },
}

/// A finding with no verdict in a round has ended in that round.
pub(crate) enum Verdict {
    Claim(Box<Claim>),
    /// It ended earlier than it was noticed to.
    Ended(Cause, Nanos),
    /// Agents are silent, so findings of this kind stay as they are.
    NoData(FindingKind),
}

impl From<Claim> for Verdict {
    fn from(claim: Claim) -> Self {
        Self::Claim(Box::new(claim))
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: Vec<Entry>,
    /// An earlier diagnosis's findings, whose causes have not been met again.
    inherited: Vec<Finding>,
    opened: u64,
}

struct Entry {
    cause: Cause,
    finding: Finding,
    episodes: u32,
    claimed_at: Nanos,
}

impl Ledger {
    pub(crate) fn inherit(&mut self, mut findings: Vec<Finding>) {
        findings.truncate(MOST_OPEN + MOST_CLEARED);
        self.inherited = findings;
    }

    /// An inherited finding stays open until it is claimed again, or seen to be over.
    pub(crate) fn clear_inherited(&mut self, time: Timestamp, is_over: impl Fn(&Finding) -> bool) {
        for finding in self.inherited.iter_mut().filter(|finding| finding.is_open() && is_over(finding)) {
            finding.until = Some(time.round(Unit::Millisecond).unwrap_or(time).max(finding.since));
        }
    }

    pub(crate) fn is_open(&self, cause: &Cause) -> bool {
        self.entries.iter().any(|entry| entry.cause == *cause && entry.finding.is_open())
    }

    /// Whether it is open, or would reopen as the same fault.
    pub(crate) fn is_recent(&self, cause: &Cause, now: Nanos) -> bool {
        self.entries.iter().any(|entry| entry.cause == *cause && now - entry.claimed_at < SAME_FAULT_WITHIN)
    }

    pub(crate) fn has_open(&self) -> bool {
        self.entries.iter().map(|entry| &entry.finding).chain(&self.inherited).any(Finding::is_open)
    }

    pub(crate) fn has_open_shared(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.cause, Cause::Shared(_)) && entry.finding.is_open())
    }

    /// `now` and `time` are the same instant.
    pub(crate) fn settle(&mut self, verdicts: Vec<Verdict>, now: Nanos, time: Timestamp) {
        let stamp = |at: Nanos| {
            let exact = time.checked_sub(SignedDuration::from_nanos((now - at).max(0)));
            exact.and_then(|exact| exact.round(Unit::Millisecond)).unwrap_or(time)
        };
        let (mut ends, mut unknown) = (FxHashMap::default(), Vec::new());
        for verdict in verdicts {
            match verdict {
                Verdict::Claim(claim) => self.uphold(*claim, now, stamp),
                Verdict::Ended(cause, at) => drop(ends.insert(cause, at)),
                Verdict::NoData(kind) => unknown.push(kind),
            }
        }
        for Entry { cause, finding, claimed_at, .. } in &mut self.entries {
            if finding.is_open() && *claimed_at != now && !unknown.contains(&finding.kind) {
                finding.until = Some(stamp(ends.get(cause).copied().unwrap_or(now)).max(finding.since));
            }
        }
        let cleared = self.entries.iter().filter(|entry| !entry.finding.is_open()).count();
        let mut room = MOST_CLEARED.saturating_sub(cleared);
        self.inherited
            .retain(|finding| finding.is_open() || room.checked_sub(1).map(|left| room = left).is_some());
        let mut excess = cleared.saturating_sub(MOST_CLEARED);
        self.entries.retain(|entry| {
            let goes = excess > 0 && !entry.finding.is_open();
            excess -= usize::from(goes);
            !goes
        });
    }

    fn uphold(&mut self, claim: Claim, now: Nanos, stamp: impl Fn(Nanos) -> Timestamp) {
        let is_same = |entry: &Entry| {
            entry.cause == claim.cause
                && (entry.finding.is_open() || now - entry.claimed_at < SAME_FAULT_WITHIN)
        };
        let is_explained = |entry: &Entry| entry.finding.is_open() && claim.explains.contains(&entry.cause);
        let earlier = self.entries.extract_if(.., |entry| is_same(entry) || is_explained(entry));
        let mut finding = draft(&claim, stamp(claim.since), stamp(now));
        let is_recent = |old: &Finding| old.until.is_none_or(|until| until > stamp(now - SAME_FAULT_WITHIN));
        let inherited = self.inherited.extract_if(.., |old| is_recent(old) && is_same_fault(old, &finding));
        let earlier = earlier.map(|entry| (entry.episodes, entry.finding));
        let earlier = earlier.chain(inherited.map(|old| (episodes_of(&old), old)));
        let earlier = earlier.min_by_key(|(_, finding)| finding.detected_at);

        let mut episodes = 1;
        if let Some((so_far, earlier)) = earlier {
            episodes = so_far.saturating_add(u32::from(!earlier.is_open()));
            (finding.id, finding.since, finding.detected_at) =
                (earlier.id, earlier.since, earlier.detected_at);
        } else if self.entries.iter().filter(|entry| entry.finding.is_open()).count() < MOST_OPEN {
            self.opened += 1;
            finding.id = format!("{:012x}", FxBuildHasher.hash_one((self.opened, finding.detected_at)) >> 16);
        } else {
            return;
        }
        if episodes > 1 {
            finding.message += &format!("{FLAPPING}{episodes} times.");
        }
        self.entries.push(Entry { cause: claim.cause, finding, episodes, claimed_at: now });
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<_> =
            self.entries.iter().map(|entry| &entry.finding).chain(&self.inherited).cloned().collect();
        findings.sort_by_cached_key(|finding| {
            (finding.until.map(Reverse), percent_left(finding), finding.since, finding.id.clone())
        });
        findings
    }
}

/// By their places, since causes are numbered anew after a restart.
fn is_same_fault(old: &Finding, new: &Finding) -> bool {
    let is_same = |a: &Option<Place>, b: &Option<Place>| {
        let port = |place: &Place| (place.node.clone(), place.nics.clone());
        let rank = |place: &Place| place.rank.filter(|_| !new.kind.blames_network());
        a.as_ref().map(|it| (port(it), rank(it))) == b.as_ref().map(|it| (port(it), rank(it)))
    };
    let is_same_way = is_same(&old.from, &new.from) && is_same(&old.to, &new.to) && is_same(&old.at, &new.at);
    let is_turned = is_same(&old.from, &new.to) && is_same(&old.to, &new.from);
    old.kind == new.kind
        && old.shared == new.shared
        && (old.shared.is_some() || is_same_way || (is_turned && old.kind == FindingKind::SlowLink))
}

fn episodes_of(finding: &Finding) -> u32 {
    let count = finding.message.rsplit_once(FLAPPING).and_then(|(_, rest)| rest.split(' ').next());
    count.and_then(|count| count.parse().ok()).unwrap_or(1)
}

/// Roughly how much of its speed the job keeps. A straggler's is not known here, and is seldom the worst.
fn percent_left(finding: &Finding) -> u64 {
    match (finding.kind, finding.bits_per_second.zip(finding.expected_bits_per_second)) {
        (FindingKind::Hang | FindingKind::StalledLink, _) => 0,
        (_, Some((measured, expected))) => 1 + measured.saturating_mul(100) / expected.max(1),
        (_, None) => 100,
    }
}

fn draft(claim: &Claim, since: Timestamp, detected_at: Timestamp) -> Finding {
    let (from, to, at) = match claim.site.clone() {
        Site::Unknown => (None, None, None),
        Site::At(place) => (None, None, Some(place)),
        Site::Between(from, to) => (Some(from), Some(to), None),
    };
    let (rates, delay_seconds) = match claim.figure {
        Figure::None => (None, None),
        Figure::Rate { measured, expected } => (Some((measured, expected)), None),
        Figure::Delay { seconds } => (None, Some((seconds * 1e4).round() / 1e4)),
    };
    Finding {
        id: String::new(),
        kind: claim.cause.kind(),
        from,
        to,
        at,
        shared: if let Cause::Shared(name) = &claim.cause { Some(name.clone()) } else { None },
        bits_per_second: rates.map(|(measured, _)| crate::words::rounded(measured)),
        expected_bits_per_second: rates.map(|(_, expected)| crate::words::rounded(expected)),
        delay_seconds,
        message: claim.message.clone(),
        since,
        detected_at,
        until: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(name: &str, since: Nanos, explains: &[&str]) -> Verdict {
        let shared = |name: &str| Cause::Shared(name.into());
        let explains = explains.iter().copied().map(shared).collect();
        let site = Site::At(Place::default());
        Claim { cause: shared(name), site, figure: Figure::None, message: "Slow.".into(), since, explains }
            .into()
    }

    fn time(seconds: i64) -> Timestamp {
        Timestamp::constant(seconds, 0)
    }

    fn round(ledger: &mut Ledger, seconds: i64, verdicts: Vec<Verdict>) -> Vec<Finding> {
        ledger.settle(verdicts, seconds * SECOND, time(seconds));
        ledger.findings()
    }

    #[test]
    fn a_fault_that_returns_is_one_finding_that_says_it_flaps() {
        let ledger = &mut Ledger::default();
        let first = round(ledger, 10, vec![claim("a", 0, &[])]).remove(0);
        let ended = Verdict::Ended(Cause::Shared("a".into()), 15 * SECOND);
        assert_eq!(round(ledger, 20, vec![ended])[0].until, Some(time(15)));
        let message = "Slow. It is flapping: it has come 2 times.".into();
        assert_eq!(round(ledger, 40, vec![claim("a", 30 * SECOND, &[])]), [Finding { message, ..first }]);
    }

    #[test]
    fn a_wider_cause_takes_over_the_finding_that_it_explains() {
        let ledger = &mut Ledger::default();
        let first = round(ledger, 10, vec![claim("a", 0, &[])]).remove(0);
        assert_eq!(
            round(ledger, 11, vec![claim("b", SECOND, &["a"])]),
            [Finding { shared: Some("b".into()), ..first }]
        );
    }

    #[test]
    fn silence_clears_nothing() {
        let ledger = &mut Ledger::default();
        let open = round(ledger, 10, vec![claim("a", 0, &[])]);
        assert_eq!(round(ledger, 11, vec![Verdict::NoData(FindingKind::SlowLink)]), open);
    }
}
