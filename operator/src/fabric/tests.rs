use ncclscope_model::NetworkCause;
use ncclscope_protocol::observation::NicCounters;

use super::fixtures::{Cluster, WELL};

const NONE: [&str; 0] = [];

fn trusting_all() -> Cluster {
    Cluster::believing(&["*"])
}

/// These links run at half their rate, in every job.
fn slow(is_slow: impl Fn(u32, u32) -> bool) -> impl Fn(&str, u32, u32) -> u32 {
    move |_, from, to| if is_slow(from, to) { WELL / 2 } else { WELL }
}

fn uplink_of_leaf1(from: u32, to: u32) -> bool {
    (from / 10 == 1) != (to / 10 == 1)
}

/// Each job has two links through the uplink, which by themselves show no switch.
fn behind_a_slow_uplink(mut cluster: Cluster) -> Cluster {
    cluster.start("a/train", &[10, 11, 20, 21]).start("b/tune", &[12, 13, 30, 31]).start("c/idle", &[22, 32]);
    cluster.degrade(&slow(uplink_of_leaf1));
    cluster
}

#[test]
fn a_switch_that_slows_two_tenants_is_one_finding_with_their_jobs_and_cost_until_it_recovers() {
    let mut cluster = behind_a_slow_uplink(Cluster::believing(&[]));
    assert_eq!(cluster.fabric(), ["SlowLink switch=leaf1: a/train b/tune"]);
    let finding = &cluster.snapshot.findings[0];
    assert!(finding.finding.message.starts_with("4 links that share switch=leaf1"), "{finding:#?}");
    // Four GPUs at half their speed for 40 s, though each job has two findings.
    for impact in finding.jobs.values() {
        assert!((75.0..=81.0).contains(&impact.lost_gpu_seconds.unwrap()), "{impact:?}");
    }
    let (metrics, fault) =
        (cluster.metrics(), r#"kind="SlowLink",component="switch",place="switch=leaf1",transport="rdma""#);
    for (name, value) in [("jobs", "2"), ("gpus", "8"), ("rate_ratio", "0.5")] {
        assert!(
            metrics.contains(&format!("ncclscope_fabric_finding_{name}{{{fault}}} {value}\n")),
            "{metrics}"
        );
    }
    assert!(metrics.contains(r#"job_namespace="b",job_kind="Job",job_name="tune""#), "{metrics}");

    cluster.run(30, &slow(|_, _| false));
    assert_eq!(cluster.snapshot.findings.len(), 1);
    assert!(!cluster.metrics().contains("ncclscope"));
    let [opened, ended] = &cluster.events[..] else { panic!("{:#?}", cluster.events) };
    assert!(
        opened.starts_with("FabricFault: SlowLink at switch=leaf1 has hit 2 jobs: Job a/train, Job b/tune.")
    );
    assert!(ended.starts_with("FabricFaultEnded") && ended.ends_with("lost 0.04 GPU-hours."), "{ended}");
}

#[test]
fn a_tenant_learns_the_switch_and_nothing_of_the_other_tenant() {
    let cluster = behind_a_slow_uplink(trusting_all());
    let finding = cluster.finding("a/train");
    assert_eq!(cluster.blamed("a/train"), "SlowLink switch=leaf1");
    assert!(finding.message.starts_with("2 links that share switch=leaf1"), "{finding:#?}");
    assert!(finding.message.contains("Other measurements in the cluster point to switch=leaf1."));
    let stored = serde_json::to_string(&finding).unwrap();
    for theirs in ["tune", "idle", "node12", "node13", "node22", "node3", "leaf3"] {
        assert!(!stored.contains(theirs), "{stored}");
    }
}

#[test]
fn two_jobs_on_one_slow_link_are_one_finding() {
    let mut cluster = trusting_all();
    cluster
        .start("a/train", &[1, 2, 3])
        .start("b/tune", &[1, 2, 4])
        .degrade(&slow(|from, to| (from, to) == (1, 2)));
    assert_eq!(cluster.fabric(), ["SlowLink node1→node2: a/train b/tune"]);
    assert_eq!(cluster.blamed("b/tune"), "SlowLink node1→node2");
}

/// Each of two jobs has one slow link, from node1.
fn sharing_a_slow_nic(believed: &[&str], [first, second]: [&'static str; 2]) -> Cluster {
    let mut cluster = Cluster::believing(believed);
    cluster.start(first, &[1, 2, 3]).start(second, &[1, 4, 5]).degrade(&slow(|from, _| from == 1));
    cluster
}

#[test]
fn links_of_two_jobs_that_meet_in_a_nic_name_it_for_both() {
    let cluster = sharing_a_slow_nic(&["*"], ["a/train", "b/tune"]);
    assert_eq!(cluster.fabric(), ["SlowNode node1: a/train b/tune"]);
    let finding = cluster.finding("a/train");
    assert_eq!(finding.location.at().unwrap().pod.as_deref(), Some("a/train-0"));
    assert!(finding.message.contains("with 1 partner.") && finding.message.contains("point to node1."));
}

#[test]
fn only_listed_namespaces_count_for_another_and_a_namespace_always_counts_for_itself() {
    let (link, node) = ("SlowLink node1→node2", "SlowNode node1");
    for (believed, other, for_the_tenant, for_the_admin) in [
        (&[][..], "b/tune", link, &["SlowNode node1: a/train b/tune"][..]),
        (&["a"], "b/tune", link, &["SlowLink node1→node2: a/train"]),
        (&["b"], "b/tune", node, &["SlowLink node1→node4: b/tune"]),
        (&["b"], "a/tune", node, &[]),
    ] {
        let cluster = sharing_a_slow_nic(believed, ["a/train", other]);
        assert_eq!(cluster.blamed("a/train"), for_the_tenant, "{believed:?}");
        assert_eq!(cluster.fabric(), for_the_admin, "{believed:?}");
    }
}

#[test]
fn a_namespace_that_is_not_listed_cannot_clear_a_switch() {
    let mut cluster = Cluster::believing(&["a", "b"]);
    cluster.start("a/train", &[10, 11]).start("b/tune", &[12, 13]).start("liar/fast", &[14, 15, 16, 17]);
    cluster.degrade(&|job, _, _| if job == "liar/fast" { WELL } else { WELL / 2 });
    assert_eq!(cluster.fabric(), ["SlowLink switch=leaf1: a/train b/tune"]);
}

#[test]
fn an_end_that_another_job_proves_well_leaves_the_other() {
    for (others, suspect, words) in [
        (&[2, 5][..], Some("node1"), "show node2 at full speed"),
        (&[1, 5], Some("node2"), "show node1 at full speed"),
        (&[1, 5, 2, 6], None, "so the cause lies between them"),
        (&[5, 6], None, "Which end is at fault is not known"),
    ] {
        let mut cluster = trusting_all();
        cluster
            .start("a/train", &[1, 2, 3])
            .start("b/tune", others)
            .degrade(&slow(|from, to| (from, to) == (1, 2)));
        let (finding, of_fabric) = (cluster.finding("a/train"), &cluster.snapshot.findings[0]);
        let remedy = suspect.map_or("Check the ".into(), |node| format!("Start at {node}."));
        assert!(finding.message.contains(words) && finding.remedy.starts_with(&remedy), "{finding:#?}");
        assert_eq!(of_fabric.suspect_end().map(|end| &*end.node), suspect);
        assert!(suspect.is_none_or(|node| finding.suspects().map(|it| &*it.node).eq([node])), "{finding:#?}");
    }
}

#[test]
fn errors_at_one_end_give_the_admins_finding_its_cause_its_suspect_and_their_counts() {
    for (second, place) in [([7, 8, 9], "node1 (mlx5_0)→node2 (mlx5_0)"), ([1, 4, 5], "node1 (mlx5_0)")] {
        let mut cluster = Cluster::believing(&[]);
        cluster.counters = Some(|node, rounds| NicCounters {
            errors: Some(u64::from(node == 1) * 50 * rounds),
            ..Default::default()
        });
        cluster.start("a/train", &[1, 2, 3]).start("b/tune", &second).degrade(&slow(|from, _| from == 1));
        let finding = &cluster.snapshot.findings[0].finding;
        assert!(cluster.fabric()[0].contains(&format!(" {place}:")), "{:?}", cluster.fabric());
        assert_eq!(finding.cause, Some(NetworkCause::Damage));
        assert_eq!(Vec::from_iter(finding.suspects().map(|it| &*it.node)), ["node1"]);
        assert_eq!(finding.message.matches("counts errors").count(), 1, "{}", finding.message);
        assert_eq!(Vec::from_iter(finding.evidence.iter().map(|it| &it.summary[..15])), ["mlx5_0 on node1"]);
        assert!(cluster.metrics().contains(r#"cause="Damage""#));
    }
}

#[test]
fn a_switch_is_congested_only_if_every_job_sees_that_and_one_damaged_nic_says_nothing_of_it() {
    fn waits(is_held_back: bool, rounds: u64) -> NicCounters {
        let wait_ticks = Some((u64::from(is_held_back) * rounds) << 24);
        NicCounters { sent_bytes: Some(rounds << 30), wait_ticks, ..NicCounters::default() }
    }
    let cause = |counters| {
        let mut cluster = Cluster::believing(&[]);
        cluster.counters = Some(counters);
        let cluster = behind_a_slow_uplink(cluster);
        assert_eq!(cluster.fabric(), ["SlowLink switch=leaf1: a/train b/tune"]);
        cluster.snapshot.findings[0].finding.cause
    };
    assert_eq!(cause(|node, rounds| waits(node % 2 == 1, rounds)), Some(NetworkCause::Congestion));
    assert_eq!(cause(|node, rounds| waits([11, 21].contains(&node), rounds)), None);
    assert_eq!(cause(|_, rounds| NicCounters { errors: Some(50 * rounds), ..Default::default() }), None);
}

#[test]
fn a_job_that_has_never_been_faster_proves_nothing() {
    let (mut cluster, rates) = (trusting_all(), slow(|from, _| from / 10 == 1));
    cluster.start("a/train", &[10, 11, 12]).start("b/tune", &[13, 14, 15]).degrade(&rates);
    cluster.start("c/late", &[10, 13, 16, 17]).run(40, &rates);
    assert_eq!(cluster.fabric(), ["SlowLink switch=leaf1: a/train b/tune"]);
    assert!(!cluster.finding("a/train").message.contains("full speed"));
}

#[test]
fn healthy_jobs_elsewhere_narrow_the_whole_fabric_to_a_switch_and_the_finding_stays_the_same() {
    let (mut cluster, rates) = (trusting_all(), slow(|from, _| from / 10 == 1));
    cluster.start("a/train", &[10, 11, 12, 13]).degrade(&rates);
    assert_eq!(cluster.blamed("a/train"), "SlowLink the whole fabric");
    cluster.start("b/tune", &[20, 21, 22]).run(30, &rates);
    assert_eq!(cluster.blamed("a/train"), "SlowLink switch=leaf1");
    assert_eq!(cluster.fabric(), ["SlowLink switch=leaf1: a/train"]);
    assert_eq!((cluster.snapshot.findings.len(), cluster.events.len()), (1, 0));
}

#[test]
fn a_job_that_is_slow_by_itself_accuses_no_hardware_and_hides_no_other_jobs_cable() {
    let mut cluster = trusting_all();
    cluster.start("a/misconfigured", &Vec::from_iter(10..40)).start("b/tune", &[10, 11, 12, 13]);
    cluster.degrade(&|job, from, to| if job != "b/tune" || (from, to) == (11, 12) { WELL / 2 } else { WELL });
    assert_eq!(cluster.fabric(), ["SlowLink node11→node12: b/tune"]);
    assert_eq!(cluster.blamed("b/tune"), "SlowLink node11→node12");
    assert_eq!(cluster.blamed("a/misconfigured"), "SlowLink the whole fabric");
    assert!(cluster.finding("a/misconfigured").message.contains("the job's own settings"));
}

#[test]
fn unrelated_cables_stay_apart_even_where_nothing_else_runs() {
    let mut cluster = trusting_all();
    cluster.start("a/train", &[10, 11]).start("b/tune", &[120, 121]).degrade(&slow(|_, _| true));
    assert_eq!(cluster.fabric(), ["SlowLink node10→node11: a/train", "SlowLink node120→node121: b/tune"]);
}

#[test]
fn a_spine_is_named_for_its_leaves_and_with_no_labels_the_fabric_is() {
    for (has_labels, place) in [(true, "core=spine0"), (false, "the whole fabric")] {
        let mut cluster = trusting_all();
        cluster.has_labels = has_labels;
        cluster
            .start("a/train", &[10, 20, 30])
            .start("b/tune", &[40, 50, 60])
            .start("c/far", &[110, 120, 130]);
        cluster.degrade(&slow(|from, _| from < 100));
        assert_eq!(cluster.fabric(), [format!("SlowLink {place}: a/train b/tune")]);
    }
}

#[test]
fn two_switches_that_explain_the_same_links_are_both_named() {
    let mut cluster = trusting_all();
    cluster
        .start("a/train", &[10, 11, 20, 21])
        .start("b/tune", &[12, 13, 22, 23])
        .degrade(&slow(uplink_of_leaf1));
    assert_eq!(cluster.fabric(), ["SlowLink switch=leaf1: a/train b/tune"]);
    assert!(cluster.snapshot.findings[0].finding.message.contains("They all cross switch=leaf2 too"));
}

#[test]
fn a_job_that_has_ended_counts_for_half_an_hour_and_keeps_no_finding_open() {
    for (pause, blamed) in [(60, "SlowNode node1"), (1900, "SlowLink node1→node4")] {
        let (mut cluster, rates) = (trusting_all(), slow(|from, _| from == 1));
        cluster.start("a/train", &[1, 2, 3]).degrade(&rates).end("a/train").run(pause, &rates);
        assert_eq!(cluster.fabric(), NONE);
        assert_eq!(cluster.start("b/tune", &[1, 4, 5]).run(40, &rates).blamed("b/tune"), blamed);
    }
}

#[test]
fn links_that_stall_behind_one_switch_are_one_finding_for_the_admin() {
    let mut cluster = trusting_all();
    cluster.start("a/train", &[10, 11, 20, 21]).start("b/tune", &[12, 13, 30, 31]).start("c/idle", &[22, 32]);
    cluster.run(90, &|_, from, to| if uplink_of_leaf1(from, to) { 0 } else { WELL });
    assert_eq!(cluster.fabric(), ["StalledLink switch=leaf1: a/train b/tune"]);
    let finding = &cluster.snapshot.findings[0].finding;
    assert!(
        finding.text().contains("4 links that share switch=leaf1 have this fault. Start at switch=leaf1.")
    );
}
