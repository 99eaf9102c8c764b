//! Paths as a job's traffic gives them. The probe's tests have those of tests.

use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_model::evidence::*;
use ncclscope_model::{Location, Place, SuspectEnd};

use super::*;

const EXPECTED: f64 = 400.0;

fn time(seconds: i64) -> Timestamp {
    Timestamp::constant(seconds, 0)
}

/// "a", or "a/mlx0" for a NIC.
fn place(name: &str) -> Place {
    let (node, nic) = name.split_once('/').map_or((name, None), |(node, nic)| (node, Some(nic.to_owned())));
    Place { node: node.into(), nics: nic.into_iter().collect(), ..Place::default() }
}

/// "a>b" at that rate. One that is slow became so at second 10, and one that is not was last seen at second 20.
fn path_with(link: &str, rate: f64, confidence: Confidence) -> Path {
    let suspicion = (rate < 0.8 * EXPECTED).then_some(Suspicion { since: time(10), confidence });
    let end = |name| PathEnd {
        place: Arc::new(place(name)),
        suspicion,
        total_rate: suspicion.and(Some(rate)),
        healthy_until: suspicion.is_none().then(|| time(20)),
    };
    let shortfall = Shortfall { rate: Ok(rate), reference: Some((EXPECTED, Basis::OwnPast)), test: None };
    Path {
        ends: link.split('>').map(end).collect(),
        shortfall: suspicion.and(Some(shortfall.into())),
        last_slow_at: suspicion.and(Some(time(20))),
        suspicion,
        ..Path::default()
    }
}

fn paths(links: &str, rate: f64) -> Vec<Path> {
    links.split(' ').map(|link| path_with(link, rate, Confidence::Confirmed)).collect()
}

#[derive(Default)]
struct JobContext {
    topology: Topology,
    findings: Lifecycle,
}

impl JobContext {
    fn blames(&mut self, evidence: Vec<Evidence>) -> Vec<String> {
        let context = LocatorContext {
            topology: &self.topology,
            findings: &self.findings,
            known_good: &BTreeSet::new(),
        };
        let faults = locate(&evidence, &context).faults;
        let name = |fault: &Fault| match &fault.location {
            Location::Shared { name, .. } => name.clone(),
            location => Vec::from_iter(location.places().map(Place::port_name)).join(">"),
        };
        let names = faults.iter().map(name).collect();
        self.findings.update(time(20), faults, &evidence);
        names
    }

    fn blames_for(&mut self, paths: &[Vec<Path>]) -> Vec<String> {
        self.blames(paths.concat().into_iter().map(Evidence::Path).collect())
    }
}

fn blamed(paths: &[Vec<Path>]) -> Vec<String> {
    JobContext::default().blames_for(paths)
}

#[test]
fn a_lone_slow_path_is_a_link_and_its_slower_direction_is_named() {
    assert_eq!(blamed(&[paths("a>b", 200.0), paths("b>c c>a", 400.0)]), ["a>b"]);
    assert_eq!(blamed(&[paths("a>b", 200.0), paths("b>a", 100.0), paths("b>c c>a", 400.0)]), ["b>a"]);
}

#[test]
fn paths_that_meet_at_one_rate_blame_their_port_and_at_two_rates_themselves() {
    assert_eq!(blamed(&[paths("a>b b>c", 200.0), paths("c>d d>a", 400.0)]), ["b"]);
    assert_eq!(blamed(&[paths("a>b", 200.0), paths("b>c", 50.0), paths("c>d d>a", 400.0)]), ["a>b", "b>c"]);
}

#[test]
fn a_healthy_path_clears_a_port_only_if_it_was_seen_after_the_others_became_slow() {
    assert_eq!(blamed(&[paths("b>a b>c", 200.0), paths("b>d b>e", 400.0)]), ["b>a", "b>c"]);
    let mut earlier = paths("b>d b>e", 400.0);
    earlier[0].ends[0].healthy_until = Some(time(5));
    assert_eq!(blamed(&[paths("b>a b>c", 200.0), earlier]), ["b"]);
}

#[test]
fn a_nic_is_named_before_its_node_and_the_node_if_all_its_nics_are_slow() {
    let others = || paths("c/0>d/0 d/0>a/0 c/1>d/1 d/1>a/1", 400.0);
    let (rail0, rail1) = ("a/0>b/0 b/0>c/0", "a/1>b/1 b/1>c/1");
    assert_eq!(blamed(&[paths(rail0, 200.0), paths(rail1, 400.0), others()]), ["b (0)"]);
    assert_eq!(blamed(&[paths(rail0, 200.0), paths(rail1, 200.0), others()]), ["b"]);
}

#[test]
fn a_switch_a_rail_and_the_fabric_are_each_one_fault() {
    let mut job = JobContext::default();
    ["a", "b", "c", "d"].into_iter().for_each(|node| job.topology.describe(node, vec!["switch=1".into()]));
    assert_eq!(job.blames_for(&[paths("a>b b>c c>d", 200.0), paths("d>e e>f f>a", 400.0)]), ["switch=1"]);
    let (rail0, rail1) = ("a/0>b/0 b/0>c/0 c/0>a/0", "a/1>b/1 b/1>c/1 c/1>a/1");
    assert_eq!(blamed(&[paths(rail0, 200.0), paths(rail1, 400.0)]), ["rail 0"]);
    assert_eq!(blamed(&[paths(rail0, 200.0), paths(rail1, 200.0)]), ["the whole fabric"]);
}

#[test]
fn nothing_is_blamed_until_it_is_confirmed_and_a_link_waits_while_its_port_may_be_the_cause() {
    let unsure = |link, confidence| vec![path_with(link, 200.0, confidence)];
    assert_eq!(blamed(&[unsure("a>b", Confidence::Likely)]), [""; 0]);
    assert_eq!(blamed(&[paths("a>b", 200.0), unsure("b>c", Confidence::Possible)]), [""; 0]);
    assert_eq!(blamed(&[paths("a>b", 200.0), unsure("b>c", Confidence::Likely)]), ["b"]);
}

#[test]
fn a_port_that_recovers_keeps_its_last_slow_link() {
    let mut job = JobContext::default();
    assert_eq!(job.blames_for(&[paths("a>b b>c", 200.0)]), ["b"]);
    let recovered = |at| vec![Path { last_slow_at: Some(time(at)), ..paths("a>b", 400.0).remove(0) }];
    let others = || paths("b>d", 400.0);
    assert_eq!(job.blames_for(&[paths("b>c", 200.0), recovered(18), others()]), ["b"]);
}

#[test]
fn a_path_that_only_shares_a_nic_with_a_slow_port_is_not_blamed() {
    let mut neighbour = paths("a>e", 150.0);
    neighbour[0].ends[0].total_rate = Some(300.0);
    assert_eq!(blamed(&[paths("a>b b>c d>b", 100.0), neighbour, paths("e>d d>c", 400.0)]), ["b"]);
}

fn suspect_end(evidence: Vec<Evidence>) -> Option<SuspectEnd> {
    let [finding] = &crate::diagnose_once(&evidence, &BTreeSet::new()).findings[..] else { panic!() };
    finding.suspect_end
}

#[test]
fn an_end_is_cleared_only_by_doing_the_same_well_for_another_partner() {
    let beside = |healthy| {
        suspect_end(
            [paths("a>b", 200.0), paths(healthy, 400.0)].concat().into_iter().map(Evidence::Path).collect(),
        )
    };
    assert_eq!(
        ["c>a b>c", "a>c", "c>b", "a>c c>b"].map(beside),
        [None, Some(SuspectEnd::To), Some(SuspectEnd::From), Some(SuspectEnd::Neither)]
    );
}

#[test]
fn a_stalled_links_end_is_suspect_if_it_is_stalled_with_another_partner_too() {
    let stall = |(from, to)| {
        Evidence::Stall(
            Stall { from: place(from), to: place(to), since: time(1), course: StallCourse::Lasts }.into(),
        )
    };
    let beside = |other| suspect_end([("a", "b"), other].map(stall).into());
    assert_eq!(
        [("b", "a"), ("b", "c"), ("c", "a")].map(beside),
        [None, Some(SuspectEnd::To), Some(SuspectEnd::From)]
    );
}

#[test]
fn stalled_links_that_meet_in_a_port_are_one_fault() {
    let stall = |(from, to, since)| {
        Evidence::Stall(
            Stall { from: place(from), to: place(to), since: time(since), course: StallCourse::Lasts }.into(),
        )
    };
    let stalls = [("b", "c", 2), ("a", "b", 1), ("x", "y", 3)].map(stall);
    assert_eq!(JobContext::default().blames(stalls.into()), ["a>b", "x>y"]);
}

#[test]
fn a_blamed_port_gives_way_to_the_fabric_only_once_other_paths_are_confirmed() {
    let mut job = JobContext::default();
    let own = paths("a>b b>c", 240.0);
    let others = |confidence| Vec::from_iter(["c>d", "d>e"].map(|link| path_with(link, 280.0, confidence)));
    assert_eq!(job.blames_for(&[own.clone(), paths("c>d d>e e>a", 400.0)]), ["b"]);
    assert_eq!(job.blames_for(&[own.clone(), others(Confidence::Likely)]), ["b"]);
    assert_eq!(job.blames_for(&[own, others(Confidence::Confirmed)]), ["the whole fabric"]);
}

#[test]
fn a_node_that_seems_late_since_its_link_is_slow_is_no_second_fault() {
    let faults = |late: Place, since| {
        let symptom = Symptom::Late { seconds: 0.1, step_seconds: 1.0 };
        let late = Fault::new(symptom, Location::At(late), time(since)).into();
        JobContext::default().blames(vec![Evidence::Path(paths("a>b", 200.0).remove(0)), late]).len()
    };
    assert_eq!(faults(place("a"), 9), 1);
    assert_eq!(faults(place("a"), 1), 2, "it was late before");
    assert_eq!(faults(place("c"), 9), 2, "another node");
    assert_eq!(faults(Place { rank: Some(3), ..place("a") }, 9), 2, "one rank that was timed");
}
