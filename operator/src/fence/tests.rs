use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, Command, FromArgMatches};
use k8s_openapi::api::core::v1::Node;
use ncclscope_diagnosis::NodeFacts;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::node::{Fence, NodeView, corrected_taints};
use super::plan::{Change, Plan, Seen, decide};
use super::verdict::{Outcome, ProbeView, Verdict, verdict};
use crate::config::fence::Settings;
use crate::fixtures::at;
use crate::placement::Fabric::{self, Rdma, Tcp};
use crate::probe::tests::status_of_run;

const NOW: i64 = 100_000;
const FENCED: Fence = Fence::Ours { fabric: Tcp, since: jiff::Timestamp::constant(1_800_000_050, 0) };

/// Nodes are numbered. Jobs' findings were last seen a minute ago.
struct Cluster {
    settings: Settings,
    nodes: Vec<NodeView>,
    probes: Vec<ProbeView>,
    memory: Value,
    shared_causes: BTreeSet<String>,
}

fn name(node: usize) -> String {
    format!("node{node}")
}

fn faulty() -> Verdict {
    Verdict::Faulty(Tcp, "It is slow.".into())
}

fn cluster(nodes: usize, flags: &[&str]) -> Cluster {
    let command = Settings::augment_args(Command::new("").no_binary_name(true).args_override_self(true));
    let flags = command.get_matches_from([&["--confirm=Active", "--fence=Active"], flags].concat());
    let node =
        |node| NodeView { name: name(node), ready_since: Some(at(0)), has_gpus: true, ..NodeView::default() };
    Cluster {
        settings: Settings::from_arg_matches(&flags).unwrap(),
        nodes: (0..nodes).map(node).collect(),
        probes: Vec::new(),
        memory: json!({"faults": [], "incidents": []}),
        shared_causes: BTreeSet::new(),
    }
}

impl Cluster {
    /// One node, or the two ends of a link.
    fn blame(&mut self, namespace: &str, fabric: Fabric, nodes: &[usize]) -> &mut Self {
        let mut finding =
            json!({"id": "1", "kind": "SlowLink", "message": "", "since": at(0), "detectedAt": at(0)});
        for (field, &node) in if nodes.len() == 1 { &["at"][..] } else { &["from", "to"] }.iter().zip(nodes) {
            finding[field] = json!({"node": name(node)});
        }
        let fault = json!({"namespace": namespace, "source": "Job a", "fabric": fabric, "lastSeenAt": at(NOW - 60), "finding": finding});
        self.memory["faults"].as_array_mut().unwrap().push(fault);
        self
    }

    fn crash(&mut self, node: usize, jobs: usize) -> &mut Self {
        let incident = |job| json!({"at": at(NOW - 60), "node": name(node), "namespace": "team", "source": format!("Job {job}")});
        self.memory["incidents"].as_array_mut().unwrap().extend((0..jobs).map(incident));
        self
    }

    /// It ran for ten seconds, and ended so many ago.
    fn probed(&mut self, node: usize, verdict: Verdict, ago: i64) -> &mut Self {
        let (started_at, finished_at) = (at(NOW - ago - 10), at(NOW - ago));
        self.probes.retain(|probe| probe.node != name(node));
        self.probes.push(ProbeView {
            name: name(node),
            uid: name(node),
            created_at: started_at,
            node: name(node),
            partners: Vec::new(),
            outcome: Some(Outcome { started_at, finished_at, verdict }),
        });
        self
    }

    fn plan(&self) -> Plan {
        let Self { settings, nodes, probes, shared_causes, .. } = self;
        let memory = &serde_json::from_value(self.memory.clone()).unwrap();
        decide(&Seen { settings, nodes, probes, memory, shared_causes, now: at(NOW) })
    }

    /// Carries out a plan, and leaves its probes running.
    fn step(&mut self) -> Plan {
        let plan = self.plan();
        self.probes.retain(|probe| !plan.obsolete_probes.contains(probe));
        for (node, partners) in plan.new_probes.clone() {
            let (name, uid) = (node.clone(), String::new());
            self.probes.push(ProbeView { name, uid, created_at: at(NOW), node, partners, outcome: None });
        }
        for node in &mut self.nodes {
            node.fence = match plan.changes.get(&node.name) {
                Some(&Change::Fence { fabric, .. }) => Fence::Ours { fabric, since: at(NOW) },
                Some(Change::Release { .. }) => Fence::Released { at: at(NOW) },
                None => node.fence,
            };
        }
        plan
    }

    fn targets(&self) -> Vec<String> {
        self.plan().new_probes.into_keys().collect()
    }

    fn partners(&self, node: usize) -> Vec<String> {
        itertools::sorted(self.plan().new_probes.remove(&name(node)).unwrap_or_default()).collect()
    }

    /// As in `+node1 -node2`.
    fn changes(&self) -> String {
        let word = |(node, change)| {
            format!("{}{node}", if matches!(change, Change::Fence { .. }) { '+' } else { '-' })
        };
        self.plan().changes.into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn assert_says(&self, reason: &str, words: &str) {
        let notices = self.plan().notices;
        assert!(notices.iter().any(|it| it.reason == reason && it.note.contains(words)), "{notices:#?}");
    }
}

#[test]
fn a_suspect_is_probed_once_it_is_free_and_gives_way_to_a_job() {
    let mut cluster = cluster(4, &[]);
    cluster.blame("team", Tcp, &[3]).nodes[3].is_busy = true;
    assert!(cluster.targets().is_empty());
    cluster.assert_says("NodeSuspect", "once it is ready and has no job");
    cluster.nodes[3].is_busy = false;
    assert_eq!(cluster.step().new_probes["node3"].len(), 3);
    let again = cluster.plan();
    assert!(again.new_probes.is_empty() && again.obsolete_probes.is_empty() && again.changes.is_empty());

    cluster.nodes[1].is_busy = true;
    let plan = cluster.plan();
    assert_eq!((plan.obsolete_probes.len(), plan.new_probes.len()), (1, 0));
    cluster.step();
    assert_eq!(cluster.partners(3), ["node0", "node2"]);
}

#[test]
fn partners_are_good_free_nodes_of_the_same_model_and_the_links_other_end() {
    let mut cluster = cluster(12, &[]);
    cluster.blame("team", Tcp, &[0, 1]).blame("team", Tcp, &[2]);
    let nodes = &mut cluster.nodes;
    (nodes[3].is_busy, nodes[4].is_out_of_service, nodes[5].has_gpus) = (true, true, false);
    (nodes[6].ready_since, nodes[7].fence, nodes[8].model[0]) = (None, Fence::Others, Some("old".into()));
    nodes[9].taints.insert("repair".into());
    assert_eq!(cluster.partners(0), ["node1", "node10", "node11"]);
    assert_eq!(cluster.targets(), ["node0"], "no node is in two probes");
    cluster.nodes[11].is_busy = true;
    cluster.assert_says("NodeSuspect", "once 2 good nodes of its model are free");
}

#[test]
fn a_node_is_not_blamed_for_its_switch() {
    let mut cluster = cluster(20, &[]);
    cluster.nodes.iter_mut().zip(0..).for_each(|(node, n)| node.topology = vec![format!("leaf={}", n / 4)]);
    assert_eq!(cluster.blame("team", Tcp, &[5]).partners(5), ["node4", "node6", "node7"]);
    [4, 6, 7].into_iter().for_each(|node| cluster.nodes[node].is_busy = true);
    cluster.assert_says("NodeSuspect", "is free on leaf=1");

    cluster.probed(5, faulty(), 5).shared_causes = ["leaf=2".into()].into();
    assert_eq!(cluster.changes(), "+node5");
    cluster.shared_causes.insert("leaf=1".into());
    assert_eq!(cluster.changes(), "");
    cluster.assert_says("NodeNotFenced", "may be in leaf=1");
}

#[test]
fn only_a_recent_failed_probe_of_this_machine_fences_it() {
    let mut cluster = cluster(4, &[]);
    assert_eq!(cluster.blame("team", Tcp, &[3]).crash(3, 50).changes(), "");
    assert_eq!(cluster.probed(3, Verdict::Inconclusive(String::new()), 5).changes(), "");
    assert_eq!(cluster.probed(3, faulty(), 3600).changes(), "");
    assert_eq!(cluster.probed(3, faulty(), 5).changes(), "+node3");
    cluster.nodes[3].created_at = at(NOW - 1);
    let plan = cluster.plan();
    assert_eq!((plan.changes.len(), plan.obsolete_probes.len(), plan.new_probes.len()), (0, 1, 0));
}

#[test]
fn a_node_that_passes_is_left_alone_and_a_liar_gets_one_probe_in_each_interval() {
    let mut cluster = cluster(4, &["--confirm-interval=100s"]);
    let plan = cluster.blame("team", Tcp, &[3]).probed(3, Verdict::Well(Tcp), 50).plan();
    assert!(
        plan.summary.suspects.is_empty() && plan.new_probes.is_empty() && plan.obsolete_probes.is_empty()
    );
    assert!(cluster.probed(3, Verdict::Well(Tcp), 99).targets().is_empty());
    assert_eq!(cluster.probed(3, Verdict::Well(Tcp), 100).targets(), ["node3"]);
}

#[test]
fn a_fenced_node_is_probed_again_in_its_turn_or_after_a_reboot() {
    let mut cluster = cluster(4, &[]);
    cluster.nodes[3].fence = FENCED;
    assert_eq!(cluster.targets(), ["node3"]);
    assert_eq!(cluster.probed(3, faulty(), 1800).targets(), ["node3"]);
    assert!(cluster.probed(3, faulty(), 1799).targets().is_empty());
    cluster.nodes[3].ready_since = Some(at(NOW - 1));
    assert_eq!(cluster.targets(), ["node3"]);
}

#[test]
fn a_fence_goes_only_for_a_later_pass_on_its_network_at_the_rate_that_it_missed() {
    let mut cluster = cluster(4, &[]);
    cluster.nodes[3].fence = Fence::Ours { fabric: Rdma, since: at(NOW - 100) };
    assert_eq!(cluster.probed(3, Verdict::Well(Rdma), 200).changes(), "");
    assert_eq!(cluster.probed(3, Verdict::Well(Tcp), 5).changes(), "");
    cluster.assert_says("NodeProbeInconclusive", "says nothing of RDMA");
    assert_eq!(cluster.probed(3, Verdict::Well(Rdma), 5).changes(), "-node3");
    assert_eq!(cluster.blame("team", Rdma, &[3]).changes(), "-node3");
    assert_eq!(cluster.blame("ncclscope-probes", Rdma, &[3]).changes(), "");
}

#[test]
fn an_admins_word_releases_a_node_and_overrules_its_last_probe() {
    for cleared in ["node3", "*"] {
        let mut cluster = cluster(4, &[]);
        cluster.probed(3, faulty(), 5).nodes[3].fence = FENCED;
        cluster.memory["clearedAt"] = json!({cleared: at(NOW - 1)});
        assert_eq!(cluster.changes(), "-node3");
        cluster.step();
        assert_eq!((cluster.changes(), cluster.targets().len(), cluster.probes.len()), (String::new(), 0, 0));
    }
}

#[test]
fn tcp_is_not_asked_about_rdma() {
    let mut over_tcp = cluster(4, &[]);
    assert!(over_tcp.blame("team", Rdma, &[3]).targets().is_empty());
    over_tcp.assert_says("NodeSuspect", "the transport NCCL");
    let mut through_nccl = cluster(4, &[r#"--confirm-probe={"transport": "NCCL"}"#]);
    assert_eq!(through_nccl.blame("team", Rdma, &[3]).targets(), ["node3"]);
}

#[test]
fn a_node_where_different_jobs_keep_crashing_is_a_suspect_unless_they_crash_everywhere() {
    assert!(cluster(8, &[]).crash(2, 2).targets().is_empty());
    let mut cluster = cluster(8, &[]);
    assert_eq!(cluster.crash(2, 3).crash(5, 1).targets(), ["node2"]);
    cluster.assert_says("NodeProbeStarted", "3 different jobs have crashed or straggled");
    assert!(cluster.crash(0, 3).crash(1, 2).targets().is_empty());
}

#[test]
fn the_breaker_stops_fences_until_probes_have_cleared_enough_nodes_and_stops_no_release() {
    let mut cluster = cluster(120, &[]);
    cluster.nodes[20..].iter_mut().for_each(|node| node.has_gpus = false);
    cluster.probed(0, faulty(), 5).blame("team", Tcp, &[1, 2]);
    assert_eq!(cluster.changes(), "+node0");
    assert_eq!(cluster.blame("team", Tcp, &[3]).changes(), "");
    cluster.assert_says("FenceBreakerOpen", "allows 2");
    cluster.assert_says("NodeNotFenced", "too many nodes look bad");
    assert_eq!(cluster.targets(), ["node1", "node3"]);
    assert_eq!(cluster.probed(3, Verdict::Well(Tcp), 5).changes(), "+node0");

    cluster.probed(4, Verdict::Well(Tcp), 5).nodes[4].fence = FENCED;
    assert_eq!(cluster.changes(), "-node4");
}

#[test]
fn a_dry_run_starts_no_probe_and_the_fleets_switch_bounds_both_modes() {
    let mut dry = cluster(4, &[]);
    dry.settings = dry.settings.within(crate::profile::Mode::DryRun);
    assert!(dry.blame("team", Tcp, &[3]).targets().is_empty());
    dry.assert_says("NodeWouldBeProbed", "at node3 over TCP");
    assert_eq!(dry.settings.fence_mode, crate::profile::Mode::DryRun);
    assert_eq!(cluster(4, &["--fence=Off"]).probed(3, faulty(), 5).changes(), "");
}

#[test]
fn our_taint_follows_our_condition_and_an_admins_own_is_left_alone() {
    let ours = json!({"key": "ncclscope.dev/fenced", "value": "scope", "effect": "NoSchedule"});
    let admins = json!({"key": "ncclscope.dev/fenced", "effect": "NoSchedule"});
    let pool = json!({"key": "pool", "effect": "NoExecute", "timeAdded": at(0)});
    for ((status, reason), before, after, is_up) in [
        (("True", "RdmaProbeFailed"), json!([pool]), json!([pool, ours]), true),
        (("True", "TcpProbeFailed"), json!([admins]), Value::Null, true),
        (("True", "ByHand"), json!([]), Value::Null, true),
        (("False", "ProbePassed"), json!([ours, pool]), json!([pool]), false),
        (("False", "ProbePassed"), json!([admins]), Value::Null, true),
    ] {
        let conditions = json!([{"type": "NcclHardwareFault", "status": status, "reason": reason}]);
        let node = json!({"metadata": {}, "spec": {"taints": before}, "status": {"conditions": conditions}});
        let node: Node = serde_json::from_value(node).unwrap();
        assert_eq!(json!(corrected_taints(&node, "scope")), after, "{node:?}");
        assert_eq!(NodeView::of(&node, NodeFacts::default(), false, "scope").fence.is_up(), is_up);
    }
}

/// Of a whole run on node0. `percent` gives a link's share of 100 Gbit/s.
fn verdict_of_run(
    partners: usize,
    gpus: usize,
    spec: Value,
    percent: impl Fn(usize, usize) -> u64,
) -> &'static str {
    let status = status_of_run((1, partners, gpus), spec, |from, to| percent(from, to) * 1_000_000_000);
    match verdict("node0", &status, 80) {
        Verdict::Faulty(..) => "faulty",
        Verdict::Well(_) => "well",
        Verdict::Inconclusive(_) => "inconclusive",
    }
}

#[test]
fn a_probe_convicts_its_target_only_if_its_partners_did_better() {
    for (partners, gpus) in [(2, 1), (3, 1), (4, 1), (2, 8), (3, 8), (4, 8)] {
        for spec in [json!({}), json!({"expectedRatePerGPU": "100G"})] {
            let of = |is_slow: &dyn Fn(usize, usize) -> bool| {
                verdict_of_run(
                    partners,
                    gpus,
                    spec.clone(),
                    |from, to| if is_slow(from, to) { 20 } else { 100 },
                )
            };
            let shape = format!("{partners} partners, {gpus} GPUs, {spec}");
            assert_eq!(of(&|_, _| false), "well", "{shape}");
            assert_eq!(of(&|from, to| from == 0 || to == 0), "faulty", "{shape}");
            assert_eq!(of(&|from, _| from == 0), "faulty", "{shape}");
            assert_ne!(of(&|_, _| true), "faulty", "slow everywhere: {shape}");
            assert_ne!(of(&|from, to| from == 1 || to == 1), "faulty", "a slow partner: {shape}");
            assert_ne!(of(&|from, to| (from, to) == (0, 1)), "faulty", "a slow link: {shape}");
            assert_ne!(of(&|from, to| (from < 2) != (to < 2)), "faulty", "a slow uplink: {shape}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn only_failed_nodes_are_fenced_within_the_share_and_probes_are_few_apart_and_on_free_nodes(
        states in prop::collection::vec((0..12_u8, prop::bool::weighted(0.2), prop::bool::weighted(0.1)), 1..60),
        percent in 0..=60_usize,
    ) {
        let mut cluster = cluster(states.len(), &[&format!("--max-unhealthy-percent={percent}")]);
        for (node, &(state, is_busy, is_fenced)) in states.iter().enumerate() {
            (cluster.nodes[node].is_busy, cluster.nodes[node].fence) = (is_busy, if is_fenced { FENCED } else { Fence::None });
            match state {
                0 => cluster.probed(node, faulty(), 5),
                1 => cluster.blame("team", Tcp, &[node]),
                2 => cluster.blame("team", Tcp, &[node, (node + 1) % states.len()]),
                _ => &mut cluster,
            };
        }
        let plan = cluster.step();
        let by_name: BTreeMap<_, _> = states.iter().enumerate().map(|(node, state)| (name(node), state)).collect();
        prop_assert!(plan.changes.keys().all(|node| by_name[node].0 == 0));
        let fenced = cluster.nodes.iter().filter(|node| node.fence.is_up()).count();
        prop_assert!(plan.changes.is_empty() || (percent > 0 && fenced == 1) || fenced * 100 <= states.len() * percent);

        let probed: Vec<_> = plan.new_probes.iter().flat_map(|(node, partners)| partners.iter().chain([node])).collect();
        prop_assert!(plan.new_probes.len() <= 4 && probed.iter().all(|&node| !by_name[node].1));
        prop_assert_eq!(BTreeSet::from_iter(&probed).len(), probed.len());
        prop_assert!(cluster.plan().changes.is_empty());
    }
}
