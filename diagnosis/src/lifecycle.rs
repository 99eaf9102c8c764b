//! Findings over time. Each round says which faults are at work. This gives each of them one finding, which opens,
//! clears and may reopen, and it counts what they cost.

use std::hash::BuildHasher;

use jiff::{SignedDuration, Timestamp, Unit};
use ncclscope_model::evidence::{Evidence, Fault};
use ncclscope_model::{Component, EvidenceItem, Finding, FindingKind, Location, Place};
use rustc_hash::FxBuildHasher;

use crate::cost::{Loss, StepTimes};
use crate::sentences;

/// A fault that returns within this time is the same one, flapping.
const SAME_FAULT_WITHIN: SignedDuration = SignedDuration::from_mins(10);
/// For so long a finding that has cleared may still learn the job's usual speed.
const COST_SETTLES_IN: SignedDuration = SignedDuration::from_mins(2);
const MAX_OPEN: usize = 256;
const MAX_CLEARED: usize = 64;

#[derive(Default)]
pub(crate) struct Lifecycle {
    entries: Vec<TrackedFinding>,
    opened: u64,
    now: Timestamp,
    cost: Cost,
}

struct TrackedFinding {
    finding: Finding,
    component: Component,
    /// `None` until a restored finding's first round.
    loss: Option<Loss>,
    /// How much of its cost is in the job's.
    counted_seconds: f64,
    /// The latest round in which its fault was at work. `None` for one of an earlier diagnosis, until it is met again.
    seen_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub gpu_seconds: f64,
    pub lost_gpu_seconds: f64,
    /// The part of that in which the job stood still.
    pub stopped_gpu_seconds: f64,
    counted_since: Option<Timestamp>,
    /// The latest round in which some rank ran.
    ran_until: Option<Timestamp>,
    /// The latest round in which time was lost.
    lost_until: Option<Timestamp>,
}

impl Lifecycle {
    pub(crate) fn restore(findings: Vec<Finding>) -> Self {
        let entry = |finding: Finding| TrackedFinding {
            component: finding.component(),
            loss: None,
            counted_seconds: finding.lost_seconds.unwrap_or(0.0),
            seen_at: None,
            finding: Finding { episodes: sentences::stored_episodes(&finding), ..finding },
        };
        let entries = findings.into_iter().take(MAX_OPEN + MAX_CLEARED).map(entry).collect();
        Self { entries, ..Self::default() }
    }

    /// In the order of [`Finding::worst_first`].
    pub(crate) fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.entries.iter().map(|entry| entry.finding.clone()).collect();
        findings.sort_by_cached_key(|finding| (finding.worst_first(), finding.id.clone()));
        findings
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Finding> {
        self.entries.iter().map(|entry| &entry.finding).filter(|finding| finding.is_open())
    }

    /// The open findings of an earlier diagnosis. Only [`Evidence::Cleared`] ends them, since a new diagnosis has
    /// seen nothing at first.
    pub(crate) fn restored(&self) -> impl Iterator<Item = &Finding> {
        let restored = self.entries.iter().filter(|entry| entry.seen_at.is_none());
        restored.map(|entry| &entry.finding).filter(|finding| finding.is_open())
    }

    pub(crate) fn is_open(&self, kind: FindingKind, component: &Component) -> bool {
        self.blaming(kind, component).any(Finding::is_open)
    }

    /// Whether it is open, or would reopen as the same fault.
    pub(crate) fn is_recent(&self, kind: FindingKind, component: &Component) -> bool {
        self.blaming(kind, component).any(|finding| is_recent(finding, self.now))
    }

    fn blaming(&self, kind: FindingKind, component: &Component) -> impl Iterator<Item = &Finding> {
        let blames =
            move |entry: &&TrackedFinding| entry.finding.kind == kind && entry.component.contains(component);
        self.entries.iter().filter(blames).map(|entry| &entry.finding)
    }

    /// A finding whose fault is not among `faults` has ended, unless the evidence says that this cannot be told.
    pub(crate) fn update(&mut self, now: Timestamp, faults: Vec<Fault>, evidence: &[Evidence]) {
        self.now = now;
        let is_unseen = |location: &Location| {
            evidence.iter().any(|evidence| match evidence {
                Evidence::Unseen(Component::Node(node)) => location.places().any(|place| place.node == *node),
                Evidence::Unseen(_) => true,
                _ => false,
            })
        };
        faults.iter().filter(|fault| !is_unseen(&fault.location)).for_each(|fault| self.keep_open(fault));
        let unseen = self.entries.iter_mut().filter(|it| it.finding.is_open() && it.seen_at != Some(now));
        for TrackedFinding { finding, component, seen_at, .. } in unseen {
            if is_unseen(&finding.location) {
                finding.lose_sight(stamp(now));
                continue;
            }
            let cleared_at = evidence.iter().filter_map(|evidence| match evidence {
                Evidence::Cleared(kind, it, at) if *kind == finding.kind && it.overlaps(component) => {
                    Some(*at)
                }
                _ => None,
            });
            let is_unknown =
                evidence.iter().any(|it| matches!(it, Evidence::Unknown(kind) if *kind == finding.kind));
            let ended_at = cleared_at.max().or(seen_at.and(Some(now))).filter(|_| !is_unknown);
            finding.until = ended_at.map(|at| stamp(at.min(now)).max(finding.since));
        }
        let mut excess = (self.entries.len() - self.open().count()).saturating_sub(MAX_CLEARED);
        self.entries
            .retain(|entry| entry.finding.is_open() || excess.checked_sub(1).map(|it| excess = it).is_none());
    }

    fn keep_open(&mut self, fault: &Fault) {
        let now = self.now;
        let mut finding = first_finding(fault, now);
        let (kind, component) = (finding.kind, finding.component());
        let is_earlier =
            |TrackedFinding { finding: old, component: blamed, seen_at, .. }: &mut TrackedFinding| {
                let is_same_place = *blamed == component || are_same_gpus(&old.location, &fault.location);
                let is_same = old.kind == kind && is_same_place && is_recent(old, now);
                // It has been traced to a wider or a narrower place.
                let mut explained =
                    fault.explains.iter().map(|(kind, it)| (*kind, it)).chain([(kind, &component)]);
                let is_free = old.is_open() && *seen_at != Some(now);
                is_same || (is_free && explained.any(|(kind, it)| kind == old.kind && it.overlaps(blamed)))
            };
        let earlier = self.entries.extract_if(.., is_earlier);
        let (mut loss, mut counted_seconds) = (Some(Loss::new(finding.since, None)), 0.0);
        if let Some(entry) = earlier.min_by_key(|entry| entry.finding.detected_at) {
            let earlier = entry.finding;
            let anew = |until: Timestamp| Some(Loss::new(finding.since.max(until), earlier.lost_seconds));
            (loss, counted_seconds) = (earlier.until.map_or(entry.loss, anew), entry.counted_seconds);
            finding.lost_seconds = earlier.lost_seconds;
            if earlier.is_open() && earlier.kind == kind {
                finding.keep_evidence_of(&earlier);
            }
            finding.episodes = earlier.episodes.saturating_add(u32::from(!earlier.is_open()));
            finding.message += &sentences::flapping(finding.episodes);
            (finding.id, finding.since, finding.detected_at) =
                (earlier.id, earlier.since, earlier.detected_at);
        } else if self.open().count() < MAX_OPEN {
            self.opened += 1;
            finding.id = format!("{:012x}", FxBuildHasher.hash_one((self.opened, finding.detected_at)) >> 16);
        } else {
            return;
        }
        loss.get_or_insert_with(|| Loss::resume(&finding, now)).observe(&fault.symptom);
        self.entries.push(TrackedFinding { finding, component, loss, counted_seconds, seen_at: Some(now) });
    }

    /// A fault costs time before it is found. Faults at one time slow the same steps, so the worst one counts.
    pub(crate) fn count_cost(&mut self, now: Timestamp, (ranks, runs): (usize, bool), steps: &StepTimes) {
        let cost = &mut self.cost;
        let elapsed = now.duration_since(*cost.counted_since.get_or_insert(now));
        cost.gpu_seconds = cost.gpu_seconds.max(ranks as f64 * elapsed.as_secs_f64());
        cost.ran_until = runs.then_some(now).or(cost.ran_until);
        let Some(ran_until) = cost.ran_until else { return };

        let (mut growth, mut stopped) = (0.0_f64, 0.0_f64);
        for TrackedFinding { finding, loss, counted_seconds, .. } in &mut self.entries {
            if finding.is_open() {
                loss.get_or_insert_with(|| Loss::resume(finding, now));
            }
            let is_settled = finding.until.is_some_and(|until| now.duration_since(until) > COST_SETTLES_IN);
            let unsettled = loss.as_mut().filter(|_| !is_settled);
            let Some(lost) = unsettled.and_then(|it| it.update(finding, steps, ran_until)) else { continue };
            finding.lost_seconds = Some((lost * 10.0).round() / 10.0);
            // One that is found late may have overlapped another, whose loss was counted already.
            let age = |time: Timestamp| now.duration_since(time).as_secs_f64().max(1e-3);
            let uncounted = cost.lost_until.filter(|&at| *counted_seconds == 0.0 && at > finding.since);
            let share = uncounted.map_or(1.0, |at| age(at) / age(finding.since));
            let more = (lost - *counted_seconds) * share;
            (growth, stopped) =
                (growth.max(more), if finding.kind.stops_job() { stopped.max(more) } else { stopped });
            *counted_seconds = counted_seconds.max(lost);
        }
        cost.lost_until = (growth > 0.0).then_some(now).or(cost.lost_until);
        cost.lost_gpu_seconds = (cost.lost_gpu_seconds + ranks as f64 * growth).min(cost.gpu_seconds);
        cost.stopped_gpu_seconds =
            (cost.stopped_gpu_seconds + ranks as f64 * stopped).min(cost.lost_gpu_seconds);
    }

    pub(crate) fn cost(&self) -> Cost {
        self.cost
    }
}

/// A fault's finding, as it would be with no past. It has no id.
pub(crate) fn first_finding(fault: &Fault, now: Timestamp) -> Finding {
    let (message, remedy) = sentences::of(fault);
    let finding = Finding::new("", fault.symptom.kind(), fault.location.clone(), stamp(fault.since.min(now)));
    let (measure, evidence) = (fault.symptom.measure(), EvidenceItem::fitting(&fault.items));
    let (cause, suspect_end) = (fault.cause(), fault.suspect_end());
    Finding { cause, suspect_end, measure, message, remedy, evidence, detected_at: stamp(now), ..finding }
}

/// Whether they differ only in that one of them knows the names of some NICs.
fn are_same_gpus(a: &Location, b: &Location) -> bool {
    let is_same = |(a, b): (&Place, &Place)| {
        let may_be_same_nics = a.nics == b.nics || a.nics.is_empty() || b.nics.is_empty();
        a.gpu.is_some() && (&a.node, &a.gpu) == (&b.node, &b.gpu) && may_be_same_nics
    };
    let pairs = || a.places().zip(b.places());
    a.shared().or(b.shared()).is_none() && pairs().any(|(a, b)| a.nics != b.nics) && pairs().all(is_same)
}

fn is_recent(finding: &Finding, now: Timestamp) -> bool {
    finding.until.is_none_or(|until| now.duration_since(until) < SAME_FAULT_WITHIN)
}

fn stamp(time: Timestamp) -> Timestamp {
    time.round(Unit::Millisecond).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use ncclscope_model::evidence::Symptom;

    use super::*;

    fn time(seconds: i64) -> Timestamp {
        Timestamp::constant(seconds, 0)
    }

    fn at(node: &str, rank: Option<u32>) -> Location {
        Location::At(Place { node: node.into(), rank, ..Place::default() })
    }

    /// It costs a quarter of the job's time.
    fn late(location: Location, since: i64) -> Fault {
        Fault::new(Symptom::Late { seconds: 0.25, step_seconds: 1.0 }, location, time(since))
    }

    fn cleared(location: Location, seconds: i64) -> Evidence {
        Evidence::Cleared(FindingKind::Straggler, location.component(FindingKind::Straggler), time(seconds))
    }

    impl Lifecycle {
        fn round(&mut self, seconds: i64, faults: &[Fault], evidence: &[Evidence]) -> Vec<Finding> {
            self.update(time(seconds), faults.into(), evidence);
            self.count_cost(time(seconds), (4, true), &StepTimes::default());
            // What it cost has a test of its own.
            self.findings().into_iter().map(|it| Finding { lost_seconds: None, ..it }).collect()
        }
    }

    fn with_one_open() -> (Lifecycle, Finding) {
        let mut lifecycle = Lifecycle::default();
        lifecycle.round(0, &[], &[]);
        let first = lifecycle.round(10, &[late(at("a", Some(1)), 2)], &[]).remove(0);
        (lifecycle, first)
    }

    #[test]
    fn a_finding_keeps_its_id_and_times_while_its_fault_lasts_and_ends_when_it_is_gone() {
        let (mut lifecycle, first) = with_one_open();
        assert_eq!((first.since, first.detected_at, first.until), (time(2), time(10), None));
        assert_eq!(lifecycle.round(11, &[late(at("a", Some(1)), 5)], &[]), std::slice::from_ref(&first));
        assert_eq!(lifecycle.round(12, &[], &[]), [Finding { until: Some(time(12)), ..first }]);
    }

    #[test]
    fn a_fault_that_returns_within_ten_minutes_reopens_its_finding_and_a_later_one_has_its_own() {
        let (mut lifecycle, first) = with_one_open();
        assert_eq!(lifecycle.round(20, &[], &[cleared(at("a", Some(1)), 15)])[0].until, Some(time(15)));
        let message = format!("{} It is flapping: it has come 2 times.", first.message);
        let reopened = lifecycle.round(40, &[late(at("a", Some(1)), 30)], &[]);
        assert_eq!(reopened, [Finding { message, episodes: 2, ..first }]);
        lifecycle.round(50, &[], &[]);
        let later = lifecycle.round(650, &[late(at("a", Some(1)), 640)], &[]);
        assert_eq!(
            Vec::from_iter(later.iter().map(|it| (it.episodes, it.is_open()))),
            [(1, true), (2, false)]
        );
    }

    #[test]
    fn a_fault_that_is_traced_to_another_place_takes_its_finding_along() {
        let explains = vec![(FindingKind::Straggler, Component::Node("a".into()))];
        for fault in [late(at("a", None), 5), Fault { explains, ..late(at("b", None), 5) }] {
            let (mut lifecycle, first) = with_one_open();
            let [moved] = &lifecycle.round(11, std::slice::from_ref(&fault), &[])[..] else {
                panic!("{fault:?}")
            };
            assert_eq!((&moved.id, moved.since, &moved.location), (&first.id, first.since, &fault.location));
        }
    }

    #[test]
    fn two_ranks_of_one_node_have_a_finding_each() {
        let (mut lifecycle, _) = with_one_open();
        assert_eq!(lifecycle.round(11, &[1, 2].map(|rank| late(at("a", Some(rank)), 2)), &[]).len(), 2);
    }

    #[test]
    fn what_cannot_be_seen_does_not_clear() {
        let (mut lifecycle, first) = with_one_open();
        assert_eq!(lifecycle.round(11, &[], &[Evidence::Unknown(FindingKind::Straggler)]), [first]);
    }

    #[test]
    fn what_will_not_be_seen_again_is_closed_and_not_called_cleared() {
        let (mut lifecycle, first) = with_one_open();
        let [ours, theirs] = ["a", "b"].map(|node| [Evidence::Unseen(Component::Node(node.into()))]);
        assert!(lifecycle.round(11, &[late(at("a", Some(1)), 2)], &theirs)[0].is_open());
        let closed = Finding { until: Some(time(12)), is_end_unseen: true, ..first };
        assert_eq!(lifecycle.round(12, &[late(at("a", Some(1)), 2)], &ours), [closed]);
    }

    #[test]
    fn a_restored_finding_ends_only_by_evidence_for_its_own_component() {
        let (_, first) = with_one_open();
        let mut lifecycle = Lifecycle::restore(vec![first]);
        assert!(lifecycle.round(20, &[], &[cleared(at("a", Some(2)), 20)])[0].is_open());
        assert_eq!(lifecycle.round(30, &[], &[cleared(at("a", Some(1)), 30)])[0].until, Some(time(30)));
    }

    #[test]
    fn a_record_that_counts_episodes_only_in_its_message_is_carried_on() {
        let (_, first) = with_one_open();
        let message = "Late. Check it. It is flapping: it has come 3 times.".into();
        let stored = Finding { message, remedy: String::new(), until: Some(time(15)), ..first };
        assert_eq!(
            Lifecycle::restore(vec![stored]).round(20, &[late(at("a", Some(1)), 18)], &[])[0].episodes,
            4
        );
    }

    #[test]
    fn time_is_lost_from_a_faults_start_and_faults_at_one_time_are_not_added_up() {
        let (mut lifecycle, _) = with_one_open();
        assert_eq!((lifecycle.cost.gpu_seconds, lifecycle.cost.lost_gpu_seconds), (40.0, 8.0));
        lifecycle.round(20, &["a", "b"].map(|node| late(at(node, Some(1)), 2)), &[]);
        lifecycle.round(30, &[], &[cleared(at("a", None), 20), cleared(at("b", None), 20)]);
        assert_eq!(Vec::from_iter(lifecycle.findings().iter().map(|it| it.lost_seconds)), [Some(4.5); 2]);
        assert_eq!((lifecycle.cost.gpu_seconds, lifecycle.cost.lost_gpu_seconds), (120.0, 18.0));
    }

    #[test]
    fn the_lists_are_bounded() {
        let faults = Vec::from_iter((0..300).map(|rank| late(at("a", Some(rank)), 0)));
        let mut lifecycle = Lifecycle::default();
        assert_eq!(lifecycle.round(1, &faults, &[]).len(), MAX_OPEN);
        assert_eq!(lifecycle.round(2, &[], &[]).len(), MAX_CLEARED);
    }
}
