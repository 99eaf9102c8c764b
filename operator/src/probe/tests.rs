use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::{FindingKind, Place};
use ncclscope_probe::Trial;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::pairing::{End, EndPair, PairRound, first_rounds};
use super::pods::{PodSlot, PodTemplate};
use super::run::{PathFacts, RunOutcome};
use super::status::ProbeProblem;
use super::test_plan::TestPlan;
use super::verdict::StatusBuilder;
use super::*;
use crate::fixtures::{at, injector};
use crate::placement::Fabric;
use crate::profile::Selector;

const WELL: u64 = 100_000_000_000;

fn probe(spec: Value) -> Probe {
    let metadata = json!({"name": "accept", "namespace": "team", "uid": "1234", "generation": 1});
    Probe::deserialize(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn place(End { node, gpu }: End, gpus: usize) -> Place {
    Place {
        node: format!("node{node}"),
        gpu: (gpus > 1).then(|| format!("0000:{gpu:02x}:00.0")),
        ..Place::default()
    }
}

fn are_disjoint(round: &PairRound) -> bool {
    round.iter().flat_map(|pair| [pair.0.node, pair.1.node]).collect::<BTreeSet<_>>().len() == 2 * round.len()
}

/// Goes through a whole test plan. `rate` is given a sender, a receiver, and how often that pair was measured before.
fn sit(
    fleet: (usize, usize, usize),
    rate: impl Fn(End, End, usize) -> u64,
) -> (RunOutcome, BTreeMap<EndPair, usize>) {
    sit_with(&Spec::default(), fleet, rate)
}

fn sit_with(
    spec: &Spec,
    (targets, partners, gpus): (usize, usize, usize),
    rate: impl Fn(End, End, usize) -> u64,
) -> (RunOutcome, BTreeMap<EndPair, usize>) {
    let of_node = |node| (0..gpus).map(|gpu| place(End { node, gpu }, gpus)).collect();
    let mut test_plan = TestPlan::new((0..targets + partners).map(of_node).collect(), targets, spec);
    let mut times = BTreeMap::new();
    while let rounds @ [_, ..] = &test_plan.next_rounds()[..] {
        assert!(rounds.iter().all(are_disjoint), "{rounds:?}");
        for &pair @ EndPair(a, b) in rounds.iter().flatten() {
            let before = times.get(&pair).copied().unwrap_or(0);
            times.insert(pair, before + 1);
            let trial = |(from, to)| {
                Trial::new(place(from, gpus), place(to, gpus), Ok(rate(from, to, before)), at(5))
            };
            test_plan.record([(a, b), (b, a)].map(trial).into());
        }
    }
    let untested =
        test_plan.untested().into_iter().map(|(node, _)| (node.into(), ProbeProblem::new("NoPartner", "")));
    let outcome = RunOutcome {
        began_at: at(0),
        targets: (0..targets).map(|node| format!("node{node}")).collect(),
        partners,
        untested: untested.collect(),
        judgement: test_plan.judgement(),
        paths: BTreeMap::new(),
        notes: Vec::new(),
    };
    (outcome, times)
}

fn status(before: &Status, outcome: RunOutcome) -> Status {
    StatusBuilder { probe: &probe(json!({})), before, now: at(10) }.finished(&Ok(outcome))
}

/// Of a whole run over TCP. `rate` is given the numbers of a sender's node and a receiver's.
pub(crate) fn status_of_run(
    fleet: (usize, usize, usize),
    spec: Value,
    rate: impl Fn(usize, usize) -> u64,
) -> Status {
    let (outcome, _) =
        sit_with(&Spec::deserialize(spec).unwrap(), fleet, |from, to, _| rate(from.node, to.node));
    Status { network: Some(Fabric::Tcp), ..status(&Status::default(), outcome) }
}

/// Healthy links differ by up to 8%.
fn well(from: End, to: End) -> u64 {
    WELL - WELL / 100 * ((from.node * 7 + to.node * 3 + from.gpu) % 9) as u64
}

/// Targets, partners, and GPUs on each: at least four nodes.
fn fleets() -> impl Strategy<Value = (usize, usize, usize)> {
    let nodes = prop_oneof![(4..24_usize, Just(0)), (1..20_usize, 3..=8_usize), (3..20_usize, 1..3_usize)];
    (nodes, prop_oneof![Just(1_usize), Just(2), Just(4)])
        .prop_map(|((targets, partners), gpus)| (targets, partners, gpus))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn rounds_are_disjoint_and_every_gpu_meets_enough_nodes(
        gpus in prop::collection::vec(1..=4_usize, 2..60),
        partners in 0..=8_usize,
    ) {
        let targets = gpus.len() - partners.min(gpus.len() - 1);
        let rounds = first_rounds(&gpus, targets);
        prop_assert!(rounds.iter().all(are_disjoint));
        let pairs: Vec<_> = rounds.concat();
        prop_assert_eq!(BTreeSet::from_iter(&pairs).len(), pairs.len());
        for end in (0..targets).flat_map(|node| (0..gpus[node]).map(move |gpu| End { node, gpu })) {
            let met = pairs.iter().filter(|pair| pair.has(end)).flat_map(|pair| [pair.0.node, pair.1.node]);
            let peers = met.collect::<BTreeSet<_>>().len() - 1;
            prop_assert!(peers >= if gpus.len() <= 8 { gpus.len() - 1 } else { 3 }, "{end:?} meets {peers}");
        }
    }

    #[test]
    fn any_one_slow_node_or_gpu_is_named_and_nothing_else(
        fleet in fleets(), which: prop::sample::Index, percent in 1..65_u64, (sends, receives) in (0..3).prop_map(|it| (it != 0, it != 1)),
    ) {
        let (targets, _, gpus) = fleet;
        let bad = End { node: which.index(targets * gpus) / gpus, gpu: which.index(targets * gpus) % gpus };
        let is_slow = |from, to| (sends && from == bad) || (receives && to == bad);
        let (outcome, _) = sit(fleet, |from, to, _| well(from, to) / 100 * if is_slow(from, to) { percent } else { 100 });
        let status = status(&Status::default(), outcome);
        let named: Vec<_> = status.findings.iter().map(|it| (it.kind, it.location.at().cloned())).collect();
        prop_assert_eq!(named, [(FindingKind::SlowNode, Some(place(bad, gpus)))]);
        prop_assert_eq!(status.phase, Some(Phase::Failed));
    }

    #[test]
    fn any_one_slow_link_that_was_tested_is_measured_again_and_named_in_its_direction(
        fleet in fleets(), which: prop::sample::Index, percent in 1..65_u64, is_backward: bool,
    ) {
        let (targets, partners, gpus) = fleet;
        let pair @ EndPair(a, b) = *which.get(&first_rounds(&vec![gpus; targets + partners], targets).concat());
        let bad = if is_backward { (b, a) } else { (a, b) };
        let (outcome, times) = sit(fleet, |from, to, _| well(from, to) / 100 * if (from, to) == bad { percent } else { 100 });
        let status = status(&Status::default(), outcome);
        let named: Vec<_> = status.findings.iter().map(|it| (it.kind, it.location.ends().map(|it| it.0.clone()), it.location.ends().map(|it| it.1.clone()))).collect();
        prop_assert_eq!(named, [(FindingKind::SlowLink, Some(place(bad.0, gpus)), Some(place(bad.1, gpus)))]);
        prop_assert_eq!(times[&pair], 2);
        prop_assert_eq!(status.phase, Some(if a.node < targets { Phase::Failed } else { Phase::Passed }));
    }

    #[test]
    fn a_reading_that_was_low_only_once_accuses_nobody(fleet in fleets(), which: prop::sample::Index, is_node: bool) {
        let (targets, partners, gpus) = fleet;
        let pairs = first_rounds(&vec![gpus; targets + partners], targets).concat();
        let unlucky = *which.get(&pairs);
        let is_hit = |pair: EndPair| pair == unlucky || (is_node && pair.has(unlucky.0) && pairs.contains(&pair));
        let (outcome, _) = sit(fleet, |from, to, before| well(from, to) / if before == 0 && is_hit(EndPair::of(from, to)) { 3 } else { 1 });
        let status = status(&Status::default(), outcome);
        prop_assert_eq!((status.phase, status.findings), (Some(Phase::Passed), Vec::new()));
    }
}

#[test]
fn a_healthy_fleet_takes_three_rounds_however_large_and_all_pairs_when_it_is_small() {
    let rounds = |nodes| first_rounds(&vec![1; nodes], nodes).len();
    assert_eq!([2, 3, 4, 8, 9, 10, 2048].map(rounds), [1, 3, 3, 7, 4, 3, 3]);
    let (outcome, times) = sit((100, 0, 1), |from, to, _| well(from, to));
    assert_eq!((times.len(), times.values().max()), (150, Some(&1)));
    let status = status(&Status::default(), outcome);
    assert_eq!(
        (status.phase, status.links.len(), status.totals.unwrap().links),
        (Some(Phase::Passed), 64, 300)
    );
}

#[test]
fn a_slow_partner_is_listed_and_does_not_fail_the_target() {
    let is_slow = |from: End, to: End| from.node == 3 || to.node == 3;
    let status =
        status(&Status::default(), sit((1, 3, 1), |a, b, _| WELL / if is_slow(a, b) { 4 } else { 1 }).0);
    assert_eq!(status.phase, Some(Phase::Passed));
    assert_eq!(status.worst_link.as_deref(), Some("node3 25 Gbit/s of 100 Gbit/s"));
}

#[test]
fn it_passes_only_if_every_target_was_tested_and_there_was_something_to_compare_with() {
    let verdict = |outcome| {
        let status = status(&Status::default(), outcome);
        (status.phase.unwrap(), status.conditions[1].reason.clone())
    };
    let mut outcome = sit((4, 0, 1), |_, _, _| WELL).0;
    outcome.targets.insert("node9".into());
    outcome.untested.insert("node9".into(), ProbeProblem::new("Busy", "a job\u{1b}[2J"));
    assert_eq!(verdict(outcome), (Phase::Inconclusive, "Busy".into()));
    assert_eq!(verdict(sit((2, 0, 1), |_, _, _| WELL).0), (Phase::Inconclusive, "TooLittleEvidence".into()));
    assert_eq!(verdict(sit((1, 0, 1), |_, _, _| WELL).0), (Phase::Inconclusive, "NoPartner".into()));
}

#[test]
fn a_fault_that_is_found_again_keeps_its_beginning_and_stays_listed_during_a_run() {
    let outcome = || sit((4, 0, 1), |from, _, _| WELL / if from.node == 2 { 4 } else { 1 }).0;
    let mut first = status(&Status::default(), outcome());
    first.findings[0].since = at(-86_400);
    let running = StatusBuilder { probe: &probe(json!({})), before: &first, now: at(9) }.started();
    assert_eq!((running.phase, &running.findings), (Some(Phase::Running), &first.findings));
    assert_eq!(status(&running, outcome()).findings[0].since, at(-86_400));
}

fn pod(spec: Value, pod_slot: PodSlot<'_>) -> Result<Value, String> {
    let probe = probe(spec);
    let pod_template = PodTemplate::new(&probe, probe.spec.as_ref().unwrap(), &injector().image);
    pod_template.and_then(|it| it.pod(pod_slot, 61234, "secret")).map_err(|error| format!("{error:#}"))
}

const NAMED: PodSlot<'_> = PodSlot::Target { node: "gpu-17", is_named: true };

#[test]
fn a_seccomp_profile_is_added_only_where_the_level_restricted_could_need_it() {
    let profile = |spec: Value, list: &str| {
        let pod = pod(json!({"nodes": ["a"], "podTemplate": {"spec": spec}}), NAMED).unwrap();
        pod["spec"][list][0]["securityContext"]["seccompProfile"].clone()
    };
    let default = json!({"type": "RuntimeDefault"});
    assert_eq!(profile(json!({}), "containers"), default);
    for spec in [
        json!({"hostNetwork": true}),
        json!({"securityContext": {"runAsUser": 0}}),
        json!({"volumes": [{"name": "devices", "hostPath": {"path": "/dev/infiniband"}}]}),
    ] {
        assert_eq!(profile(spec.clone(), "containers"), Value::Null, "{spec}");
    }
    let own = |context| json!({"containers": [{"image": "nccl", "securityContext": context}]});
    assert_eq!(profile(own(json!({})), "initContainers"), Value::Null);
    assert_eq!(profile(own(json!({"seccompProfile": default})), "initContainers"), default);
}

#[test]
fn a_template_chooses_no_namespace_owner_or_node_and_gets_no_token_unasked() {
    let metadata = json!({
        "namespace": "kube-system", "name": "x", "finalizers": ["x"], "ownerReferences": [{"uid": "x"}],
        "labels": {"ncclscope.dev/probe-uid": "another", "team": "llm"},
    });
    let pod =
        pod(json!({"podTemplate": {"metadata": metadata, "spec": {"nodeName": "other"}}}), NAMED).unwrap();
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let fields: Vec<_> = metadata.as_object().unwrap().keys().collect::<BTreeSet<_>>().into_iter().collect();
    assert_eq!(fields, ["annotations", "generateName", "labels", "ownerReferences"]);
    assert_eq!(
        [&metadata["labels"]["ncclscope.dev/probe-uid"], &metadata["ownerReferences"][0]["uid"]],
        ["1234"; 2]
    );
    assert_eq!(metadata["labels"]["team"], "llm");
    assert_eq!(json!([spec["nodeName"], spec["automountServiceAccountToken"]]), json!([null, false]));
}

#[test]
fn only_a_named_target_tolerates_everything_and_each_of_the_templates_terms_is_narrowed() {
    let zone = |name| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let affinity = json!({"nodeAffinity": {required: {"nodeSelectorTerms": [zone("a"), zone("b")]}}});
    let any = PodSlot::AnyPartner { selector: &Selector::default(), taken: &["gpu-17"] };
    let selected = PodSlot::Target { node: "gpu-17", is_named: false };
    for (pod_slot, tolerates, operator) in
        [(NAMED, true, "In"), (selected, false, "In"), (any, false, "NotIn")]
    {
        let spec =
            pod(json!({"podTemplate": {"spec": {"affinity": affinity}}}), pod_slot).unwrap()["spec"].take();
        assert_eq!(
            spec["tolerations"].as_array().unwrap().contains(&json!({"operator": "Exists"})),
            tolerates
        );
        let field = json!([{"key": "metadata.name", "operator": operator, "values": ["gpu-17"]}]);
        let terms = &spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"];
        assert_eq!([&terms[0]["matchFields"], &terms[1]["matchFields"]], [&field; 2]);
    }
}

#[test]
fn an_image_of_the_templates_gets_our_binary_and_keeps_its_resources() {
    let resources = json!({"limits": {"nvidia.com/gpu": 8, "rdma/ib": 1}});
    let container = json!({"name": "nccl", "image": "torch", "command": ["bash"], "resources": resources});
    let spec = json!({"transport": "NCCL", "podTemplate": {"spec": {"containers": [container]}}});
    let spec = pod(spec, NAMED).unwrap()["spec"].take();
    let (install, probe) = (&spec["initContainers"][0], &spec["containers"][0]);
    assert_eq!(
        [&install["image"], &probe["image"], &probe["command"][0]],
        ["ncclscope:test", "torch", "/ncclscope/ncclscope"]
    );
    assert_eq!((&probe["resources"], &probe["volumeMounts"]), (&resources, &install["volumeMounts"]));
}

#[test]
fn a_template_of_the_wrong_shape_is_refused_by_name() {
    let nccl = |container| json!({"transport": "NCCL", "podTemplate": {"spec": {"containers": [container]}}});
    let spec = |spec| json!({"podTemplate": {"spec": spec}});
    for (spec, complaint) in [
        (json!({"podTemplate": {"image": "torch"}}), "image is unknown"),
        (json!({"podTemplate": {"metadata": {"labels": ["a"]}}}), "metadata.labels must be a map"),
        (nccl(json!({})), "an image that has NCCL"),
        (nccl(json!({"image": "torch"})), "asks for the node's GPUs"),
        (spec(json!("x")), "what holds containers must be a map"),
        (spec(json!({"containers": {"name": "x"}})), "must be a list"),
        (spec(json!({"containers": ["x"]})), "spec.containers[0] must be a map"),
        (spec(json!({"containers": [{"resources": {"limits": []}}]})), "resources.limits must be a map"),
        (spec(json!({"tolerations": {"key": "x"}})), "must be a list"),
        (spec(json!({"affinity": {"nodeAffinity": 7}})), "must be a map"),
    ] {
        let error = pod(spec, NAMED).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn pairs_that_fell_back_on_sockets_do_not_speak_for_rdma() {
    let (probe, mut outcome) = (probe(json!({"transport": "NCCL"})), sit((3, 0, 1), |_, _, _| WELL).0);
    let gist = |outcome: &RunOutcome| {
        let probe_result = outcome.probe_result(&probe, probe.spec.as_ref().unwrap());
        (probe_result.fabric, probe_result.links.len())
    };
    assert_eq!(gist(&outcome), (Fabric::Rdma, 0));
    let ends = outcome.judgement.links.iter().map(|link| (link.from.clone(), link.to.clone()));
    outcome.paths =
        ends.map(|ends| (ends, PathFacts { latency_seconds: 0.0, fabric: Fabric::Tcp })).collect();
    assert_eq!(gist(&outcome), (Fabric::Tcp, 6));
    outcome.paths.values_mut().take(2).for_each(|path| path.fabric = Fabric::Rdma);
    assert_eq!(gist(&outcome), (Fabric::Rdma, 2));
}
