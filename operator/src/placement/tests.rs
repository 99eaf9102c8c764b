use std::time::Duration;

use ncclscope_model::{FindingKind, Location, Measure, NetworkCause, Place, SuspectEnd};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::marks::{Mark, NodeCandidate, choose};
use super::memory::{Memory, Unreadable};
use super::*;
use crate::fixtures::{at, slow_link};

/// Clusters hold memories like it, so it never changes.
const VERSION_1: &str = include_str!("memory-v1.json");
const WELL: u64 = 1900;

fn slow_node(node: u32, megabits: u64) -> Finding {
    let link = slow_link(node, node, megabits);
    Finding { kind: FindingKind::SlowNode, location: Location::At(ends(&link).0), ..link }
}

fn ends(finding: &Finding) -> (Place, Place) {
    finding.location.ends().map(|(from, to)| (from.clone(), to.clone())).unwrap()
}

fn link(from: u32, to: u32, megabits: u64) -> Link {
    let (from, to) = ends(&slow_link(from, to, megabits));
    Link { from, to, bits_per_second: Some(megabits * 1_000_000), ..Link::default() }
}

fn both_ways(a: u32, b: u32, megabits: u64) -> [Link; 2] {
    [link(a, b, megabits), link(b, a, megabits)]
}

/// Of a job that found these.
fn found(findings: &[Finding]) -> Measurements<'_> {
    let (namespace, source) = ("team", "Job llama");
    Measurements { namespace, source, fabric: Fabric::Tcp, findings, links: &[], began_at: at(0) }
}

/// Of a probe that ran later than any job.
fn measured(links: &[Link]) -> Measurements<'_> {
    Measurements { source: "NcclProbe check", links, began_at: at(100), ..found(&[]) }
}

fn remembering(evidence: Measurements<'_>) -> Memory {
    let mut memory = Memory::default();
    memory.learn([evidence], at(30));
    memory
}

fn after(mut memory: Memory, evidence: Measurements<'_>) -> Vec<String> {
    memory.learn([evidence], at(200));
    blamed(&memory)
}

fn blamed(memory: &Memory) -> Vec<String> {
    memory.blame().into_keys().map(String::from).collect()
}

#[test]
fn only_what_blames_a_nodes_hardware_is_remembered() {
    let of_kind = |kind| Finding { kind, ..slow_node(5, 1) };
    let switch = crate::fixtures::shared("switch=leaf-7", slow_link(6, 7, 500));
    let over = Finding { until: Some(at(25)), ..slow_link(8, 9, 500) };
    let harmless = [of_kind(FindingKind::Straggler), of_kind(FindingKind::Hang), switch, over];
    assert!(remembering(found(&harmless)).faults().is_empty());

    let cut = Finding { kind: FindingKind::StalledLink, measure: Measure::None, ..slow_link(3, 4, 0) };
    let memory = remembering(found(&[slow_link(0, 1, 500), slow_node(2, 500), cut]));
    assert_eq!(blamed(&memory), ["node0", "node1", "node2", "node3", "node4"]);
}

#[test]
fn a_finding_that_can_no_longer_be_seen_is_still_remembered() {
    let mut unseen = slow_node(2, 500);
    unseen.lose_sight(at(40));
    assert_eq!(after(remembering(found(&[slow_node(2, 500)])), found(&[unseen])), ["node2"]);
}

#[test]
fn a_link_is_cleared_only_by_a_later_good_reading_of_that_direction() {
    let memory = || remembering(found(&[slow_link(0, 1, 500)]));
    let repaired = [link(0, 1, WELL)];
    assert!(after(memory(), measured(&repaired)).is_empty());

    let elsewhere = [link(1, 0, WELL), link(0, 2, WELL), link(2, 1, WELL)];
    let (still_slow, accused) = ([link(0, 1, 1500)], [slow_link(1, 0, 500)]);
    for evidence in [
        measured(&elsewhere),
        measured(&still_slow),
        Measurements { began_at: at(29), ..measured(&repaired) },
        Measurements { findings: &accused, ..measured(&repaired) },
        Measurements { fabric: Fabric::Rdma, ..measured(&repaired) },
    ] {
        assert_eq!(after(memory(), evidence), ["node0", "node1"], "{evidence:?}");
    }
}

#[test]
fn a_node_is_cleared_once_it_has_both_sent_and_received_well() {
    let memory = || remembering(found(&[slow_node(2, 500)]));
    assert_eq!(after(memory(), measured(&[link(2, 0, WELL), link(0, 2, 500)])), ["node2"]);
    assert!(after(memory(), measured(&[link(2, 0, WELL), link(1, 2, WELL)])).is_empty());
}

#[test]
fn rdma_is_cleared_only_through_the_same_gpu_and_never_by_tcp() {
    let mut finding = slow_node(2, 500);
    finding.location = Location::At(Place {
        gpu: Some("00000000:9D:00.0".into()),
        ..finding.location.at().unwrap().clone()
    });
    let findings = [finding];
    let memory = || remembering(Measurements { fabric: Fabric::Rdma, ..found(&findings) });
    let through = |fabric, gpu: &str| {
        let mut links = both_ways(2, 0, WELL);
        (links[0].from.gpu, links[1].to.gpu) = (Some(gpu.into()), Some(gpu.into()));
        after(memory(), Measurements { fabric, ..measured(&links) })
    };
    assert_eq!(through(Fabric::Tcp, "0000:9d:00.0"), ["node2"]);
    assert_eq!(through(Fabric::Rdma, "0000:1b:00.0"), ["node2"]);
    assert!(through(Fabric::Rdma, "0000:9d:00.0").is_empty());
}

#[test]
fn a_finding_outlives_its_job_but_not_its_end_or_a_better_explanation() {
    let first = [slow_link(0, 1, 500)];
    let memory = || remembering(found(&first));
    assert_eq!(after(memory(), found(&[])), ["node0", "node1"]);
    let ended = [Finding { until: Some(at(25)), ..first[0].clone() }];
    assert!(after(memory(), found(&ended)).is_empty());
    assert_eq!(after(memory(), Measurements { namespace: "other", ..found(&ended) }), ["node0", "node1"]);
    let traced = [Finding { id: first[0].id.clone(), ..slow_node(1, 500) }];
    assert_eq!(after(memory(), found(&traced)), ["node1"]);
    assert_eq!(after(memory(), Measurements { findings: &[slow_node(0, 500)], ..measured(&[]) }), ["node0"]);
}

#[test]
fn what_a_job_still_sees_is_not_cleared_by_another() {
    let (findings, links) = ([slow_link(0, 1, 500)], [link(0, 1, WELL)]);
    let mut memory = remembering(found(&findings));
    memory.learn([measured(&links), found(&findings)], at(200));
    assert_eq!(blamed(&memory), ["node0", "node1"]);
}

#[test]
fn what_an_admin_clears_comes_back_only_with_a_new_finding() {
    let (old, new) = ([slow_link(0, 1, 500)], [Finding { detected_at: at(60), ..slow_link(0, 1, 500) }]);
    for name in ["node1", "*"] {
        let mut memory = remembering(found(&old));
        memory.clear(name, at(50));
        let memory = Memory::from_text(&memory.to_text()).unwrap();
        assert!(after(memory.clone(), found(&old)).is_empty());
        assert_eq!(after(memory, found(&new)), ["node0", "node1"]);
    }
}

#[test]
fn a_finding_is_forgotten_with_age_or_when_its_namespace_is_no_longer_believed() {
    let left = |believed: &str, now| {
        let mut memory = remembering(found(&[slow_node(2, 500)]));
        memory.forget(Duration::from_secs(100), |namespace| namespace == believed, at(now));
        memory.faults().len()
    };
    assert_eq!([left("team", 129), left("team", 130), left("other", 31)], [1, 0, 0]);
}

#[test]
fn a_flood_of_findings_fits_a_config_map_and_pushes_out_no_other_namespaces() {
    for length in [0, 9000] {
        let mut memory = remembering(found(&[slow_link(0, 1, 1500)]));
        let flood = (2..800).map(|node| Finding { message: "\"".repeat(length), ..slow_link(node, 1, 1) });
        let flood: Vec<_> = flood
            .flat_map(|it| {
                [
                    Finding {
                        location: Location::Link { from: ends(&it).0, to: ends(&it).0 },
                        id: it.id.clone() + "b",
                        ..it.clone()
                    },
                    it,
                ]
            })
            .collect();
        memory.learn([Measurements { namespace: "noisy", ..found(&flood) }], at(40));
        assert!(memory.to_text().len() < 1 << 20 && memory.faults().len() < flood.len());
        assert_eq!(memory.faults()[0].namespace, "team");
    }
}

#[test]
fn version_1_is_read_and_written_back_as_it_was_and_another_is_refused_by_name() {
    let memory = Memory::from_text(VERSION_1).unwrap();
    let reasons: Vec<_> = memory.faults().iter().map(|fault| fault.reason()).collect();
    assert_eq!(reasons, ["SlowNode at gpu-17 over RDMA", "SlowLink at gpu-03→gpu-08 over TCP"]);
    assert_eq!(memory.to_text(), VERSION_1);
    assert_eq!(Memory::from_text(&format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))).unwrap(), memory);

    let error = Memory::from_text(r#"{"version": 2, "faults": 7}"#).unwrap_err();
    assert_eq!(error.to_string(), "it has version 2, and this release reads 1");
    assert!(matches!(Memory::from_text("{"), Err(Unreadable::Damaged(_))));
}

fn learn_crash(memory: &mut Memory, namespace: &str, job: usize, kind: FindingKind, node: u32) {
    let (findings, source) = ([Finding { kind, ..slow_node(node, 1) }], &format!("Job {job}"));
    memory.learn([Measurements { namespace, source, ..found(&findings) }], at(30));
}

#[test]
fn crashes_and_stragglers_count_once_for_each_job_until_they_are_old_cleared_or_not_believed() {
    let mut memory = Memory::default();
    for (job, kind) in [
        (1, FindingKind::Crash),
        (1, FindingKind::Straggler),
        (2, FindingKind::Crash),
        (3, FindingKind::Hang),
    ] {
        learn_crash(&mut memory, "team", job, kind, 5);
    }
    assert!(memory.suspects(8).is_empty());
    let before = memory.clone();
    learn_crash(&mut memory, "team", 4, FindingKind::Straggler, 5);
    assert!(memory.has_news_for(&before) && blamed(&memory).is_empty());

    let left = |cleared: &str, believed: &str, now| {
        let mut memory = Memory::from_text(&memory.to_text()).unwrap();
        memory.clear(cleared, at(40));
        memory.forget(Duration::from_secs(1_000_000), |namespace| namespace == believed, at(now));
        memory.suspects(8).into_keys().collect::<String>()
    };
    assert_eq!(left("node4", "team", 86_000), "node5");
    assert_eq!(
        [left("node4", "team", 87_000), left("node5", "team", 50), left("node4", "other", 50)],
        [""; 3]
    );
}

#[test]
fn a_flood_of_crashes_is_bounded_and_pushes_out_no_other_namespaces() {
    let mut memory = Memory::default();
    (0..3).for_each(|job| learn_crash(&mut memory, "team", job, FindingKind::Crash, 0));
    (0..450).for_each(|job| learn_crash(&mut memory, "noisy", job, FindingKind::Crash, 1));
    assert_eq!(memory.to_text().matches("Job ").count(), 400);
    assert!(memory.suspects(1000).contains_key("node0"));
}

fn node(number: usize, mark: Mark) -> NodeCandidate {
    NodeCandidate { name: format!("node{number}"), created_at: at(0), is_markable: true, mark }
}

#[test]
fn a_faulty_node_is_marked_before_a_links_ends_and_a_new_machine_is_not_marked() {
    let memory = remembering(found(&[slow_link(0, 1, 100), slow_node(2, 1500), slow_node(3, 500)]));
    let mut nodes: Vec<_> = (0..4).map(|number| node(number, Mark::None)).collect();
    let marked = |nodes: &[_], percent| choose(&memory, nodes, percent).into_keys().collect::<String>();
    assert_eq!([marked(&nodes, 24), marked(&nodes, 25), marked(&nodes, 50)], ["", "node3", "node2node3"]);
    nodes[2].mark = Mark::Ours(String::new());
    assert_eq!(marked(&nodes, 25), "node2");
    nodes[2].created_at = at(31);
    assert_eq!(marked(&nodes, 100), "node0node1node3");
}

#[test]
fn only_a_suspect_end_is_blamed_and_congestion_blames_no_node() {
    let link = |suspect_end| Finding { suspect_end, ..slow_link(0, 1, 500) };
    let after_both = |finding| after(remembering(found(&[link(None)])), found(&[finding]));
    assert_eq!(after_both(link(Some(SuspectEnd::From))), ["node0"]);
    assert_eq!(after_both(link(Some(SuspectEnd::To))), ["node1"]);
    assert!(after_both(link(Some(SuspectEnd::Neither))).is_empty());
    let congested = Finding { cause: Some(NetworkCause::Congestion), ..slow_node(2, 500) };
    assert_eq!(remembering(found(&[congested])), Memory::default());
    let [either, one] = [None, Some(SuspectEnd::To)].map(|end| remembering(found(&[link(end)])));
    assert!(one.has_news_for(&either));
}

#[test]
fn the_ends_of_a_link_are_marked_together_or_not_at_all() {
    let nodes: Vec<_> = (0..4).map(|number| node(number, Mark::None)).collect();
    let memory = remembering(found(&[slow_link(0, 1, 100), slow_link(1, 2, 500)]));
    let marked = |percent| choose(&memory, &nodes, percent).into_keys().collect::<String>();
    assert_eq!([25, 50, 75].map(marked), ["", "node0node1", "node0node1node2"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn never_more_than_the_share_is_marked_and_a_second_pass_changes_nothing(
        faults in prop::collection::vec((0..40_u32, 0..40_u32, 1..1500_u64, any::<bool>()), 0..30),
        states in prop::collection::vec((0..8_u8, prop::bool::weighted(0.8)), 0..40),
        percent in 0..=100_u8,
    ) {
        let finding = |&(a, b, rate, is_node): &(_, _, _, bool)| if is_node { slow_node(a, rate) } else { slow_link(a, b, rate) };
        let memory = remembering(found(&faults.iter().map(finding).collect::<Vec<_>>()));
        let marks = [Mark::Others, Mark::Lifted, Mark::Ours(String::new()), Mark::None];
        let candidate = |(number, &(mark, is_markable)): (_, &(u8, _))| {
            NodeCandidate { is_markable, ..node(number, marks[usize::from(mark.min(3))].clone()) }
        };
        let nodes: Vec<_> = states.iter().enumerate().map(candidate).collect();

        let chosen = choose(&memory, &nodes, percent);
        let markable = || nodes.iter().filter(|node| node.is_markable);
        let others = markable().filter(|node| node.mark == Mark::Others).count();
        prop_assert!(chosen.is_empty() || (chosen.len() + others) * 100 <= markable().count() * usize::from(percent));
        for (name, fault) in &chosen {
            prop_assert!(fault.nodes().any(|node| node == *name));
            prop_assert!(markable().any(|node| node.name == *name && !marks[..2].contains(&node.mark)));
        }

        let mut marked = nodes.clone();
        for node in marked.iter_mut().filter(|node| !marks[..2].contains(&node.mark)) {
            node.mark = chosen.get(&*node.name).map_or(Mark::None, |fault| Mark::Ours(fault.reason()));
        }
        prop_assert_eq!(choose(&memory, &marked, percent), chosen);
    }
}
