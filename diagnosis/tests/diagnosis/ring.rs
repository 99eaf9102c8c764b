//! A ring of twelve nodes, four to a switch, whose senders time their own links.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use ncclscope_diagnosis::{AgentIdentity, Diagnosis, NodeFacts, Settings};
use ncclscope_model::{Finding, FindingKind};
use ncclscope_protocol::observation::*;
use ncclscope_protocol::{Function, Reply, Request};

pub(crate) const NODES: u32 = 12;
pub(crate) const ROUND: i64 = 500_000_000;

pub(crate) fn member(rank: u32) -> Member {
    Member { communicator: CommId(1), rank: rank % NODES }
}

pub(crate) fn rank(node: u32) -> Rank {
    Rank {
        id: LocalRank(0),
        pid: 1,
        node: String::new(),
        job_rank: Some(node),
        has_exited: false,
        exit_status: None,
        exit_signal: None,
        ended_at: None,
        setup: String::new(),
        memberships: vec![Membership {
            member: member(node),
            ranks: NODES,
            has_left: false,
            has_proxy_stopped: false,
        }],
        hardware: Hardware { uses_rdma: true, ..Hardware::default() },
    }
}

/// What a node says while it sends to the next at this rate.
pub(crate) fn sending(node: u32, gigabits: u32) -> Reply {
    let (carrier, rate) = (LocalRank(0), gigabits * 1000);
    let rate_sample = RateSample {
        age_millis: 0,
        weight: 8,
        rate,
        nic_at_least: rate,
        nic_at_most: rate,
        is_sustained: true,
        ..RateSample::default()
    };
    Reply {
        outflows: vec![Outflow {
            carrier,
            peer: member(node + 1),
            origin: node,
            bytes: 1,
            rate_samples: vec![rate_sample],
            lines: None,
        }],
        inflows: vec![Inflow {
            carrier,
            origin: member(node + NODES - 1),
            incast_rate: 0,
            competing_percent: None,
            quiet: None,
        }],
        ..Reply::default()
    }
}

/// What a node says while it waits in an all-reduce, or idles without having entered it.
pub(crate) fn stuck(is_waiting: bool) -> Reply {
    let wait = Wait {
        member: member(0),
        function: Function::AllReduce,
        sequence: 7,
        bytes: 8,
        since: 0,
        peers: vec![],
        is_on_host: false,
    };
    let progress = Progress {
        rank: LocalRank(0),
        last_active: Some(0),
        entered: vec![],
        ends: vec![],
        sees_kernels: true,
        stopped_since: None,
        last_io: None,
    };
    Reply {
        waits: Vec::from_iter(is_waiting.then_some(wait)),
        progress: Some(vec![progress]),
        ..Reply::default()
    }
}

/// What a node says once its process has exited, or else has destroyed the communicator.
pub(crate) fn gone(node: u32, has_exited: bool) -> Reply {
    let mut rank = Rank { has_exited, ..rank(node) };
    rank.memberships[0].has_left = !has_exited;
    Reply { roster: Some(vec![rank]), ..stuck(false) }
}

/// What a node says while nothing crosses from node 2 to node 3.
pub(crate) fn cut(node: u32) -> Reply {
    let connection =
        Connection { communicator: CommId(1), from: 2, to: 3, channel: 0, point_to_point: false };
    let end = End { connection, sends: node == 2, begun: 9, finished: 8, is_held: false, quiet_since: 0 };
    let mut reply = stuck(true);
    reply.progress.iter_mut().flatten().for_each(|it| it.ends.extend([2, 3].contains(&node).then_some(end)));
    reply
}

pub(crate) fn source(node: u32) -> AgentIdentity {
    AgentIdentity { id: node.to_string(), pod: None, node: Some(format!("node{node}")) }
}

pub(crate) fn time(round: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(round * ROUND)
}

fn findings(says: impl Fn(u32) -> Option<Reply>) -> Vec<Finding> {
    watched(fresh(), 0..180, says).findings()
}

/// Rounds in which each node says the same, or nothing after its first.
pub(crate) fn watched(
    mut diagnosis: Diagnosis,
    rounds: Range<i64>,
    says: impl Fn(u32) -> Option<Reply>,
) -> Diagnosis {
    for node in 0..NODES {
        let facts = NodeFacts { topology: vec![format!("switch=leaf{}", node / 4)], ..NodeFacts::default() };
        diagnosis.describe_node(&format!("node{node}"), facts);
    }
    let introduces = |node| {
        let reply = says(node).unwrap_or_default();
        Some(Reply { roster: reply.roster.or(Some(vec![rank(node)])), ..reply })
    };
    continued(
        continued(diagnosis, rounds.start..rounds.start + 1, introduces),
        rounds.start + 1..rounds.end,
        &says,
    )
}

/// Rounds in which each node says just this.
pub(crate) fn continued(
    mut diagnosis: Diagnosis,
    rounds: Range<i64>,
    says: impl Fn(u32) -> Option<Reply>,
) -> Diagnosis {
    for (now, time) in rounds.map(|round| (round * ROUND, time(round))) {
        for node in 0..NODES {
            let source = source(node);
            let Request { after, inspect, .. } = diagnosis.request(&source);
            let Some(mut reply) = says(node) else { continue };
            reply.inspections.retain_mut(|it| inspect.as_ref().map(|request| it.id = request.id).is_some());
            reply.waits.iter_mut().for_each(|wait| wait.member = member(node));
            reply.totals.operations = if reply.outflows.is_empty() { 0 } else { now as u64 };
            diagnosis.absorb(&source, time, time, Reply { after, asked_at: now, answered_at: now, ..reply });
        }
        diagnosis.conclude(time);
    }
    diagnosis
}

/// Another diagnosis, with what an operator stores of this one.
fn restarted(earlier: &Diagnosis) -> Diagnosis {
    let stored = serde_json::to_string(&(earlier.findings(), &earlier.snapshot().details.baselines)).unwrap();
    let (findings, baselines) = serde_json::from_str(&stored).unwrap();
    Diagnosis::resume(Settings::default(), findings, baselines)
}

pub(crate) fn fresh() -> Diagnosis {
    Diagnosis::new(Settings::default())
}

/// Each finding's kind, and the nodes or the shared thing that it names.
pub(crate) fn named(findings: Vec<Finding>) -> Vec<(FindingKind, String)> {
    let name = |finding: Finding| {
        let nodes: Vec<_> = finding.location.places().map(|it| it.node.as_str()).collect();
        (finding.kind, finding.location.shared().map_or(nodes.join(" to "), Into::into))
    };
    findings.into_iter().map(name).collect()
}

fn with_rates(slow: &[(u32, u32)]) -> Vec<(FindingKind, String)> {
    let rate = |node| slow.iter().find(|&&(sender, _)| sender == node).map_or(390, |&(_, rate)| rate);
    named(findings(|node| Some(sending(node, rate(node)))))
}

#[test]
fn a_link_is_slow_below_four_fifths_of_its_peers() {
    assert_eq!(with_rates(&[(2, 320)]), []);
    assert_eq!(with_rates(&[(2, 300)]), [(FindingKind::SlowLink, "node2 to node3".into())]);
}

#[test]
fn a_findings_rate_is_not_that_of_the_samples_that_prove_it() {
    // Chunks that end in clumps, as on several queue pairs, leave the upper bound far above the rate.
    let says = |node| {
        let mut reply = sending(node, 390);
        let (healthy, samples) = (reply.outflows[0].rate_samples[0], &mut reply.outflows[0].rate_samples);
        let clumped = |(rate, nic_at_most, weight)| RateSample {
            rate,
            nic_at_least: rate,
            nic_at_most,
            weight,
            ..healthy
        };
        if node == 2 {
            *samples =
                [(180_000, 200_000, 6), (200_000, 440_000, 1), (205_000, 450_000, 1)].map(clumped).into();
        }
        Some(reply)
    };
    assert_eq!(findings(says)[0].measure.bits_per_second(), Some(200_000_000_000));
}

#[test]
fn links_that_meet_in_a_node_are_one_fault_only_if_their_rates_agree() {
    assert_eq!(with_rates(&[(2, 200), (3, 195)]), [(FindingKind::SlowNode, "node3".into())]);
    let both = ["node3 to node4", "node2 to node3"].map(|link| (FindingKind::SlowLink, link.into()));
    assert_eq!(with_rates(&[(2, 200), (3, 50)]), both);
}

#[test]
fn the_links_under_one_switch_are_one_finding_that_names_it() {
    assert_eq!(with_rates(&[(4, 200), (5, 200), (6, 200)]), [(FindingKind::SlowLink, "switch=leaf1".into())]);
}

#[test]
fn an_idle_rank_is_a_hang_but_a_silent_agent_is_not() {
    assert_eq!(named(findings(|node| Some(stuck(node != 5)))), [(FindingKind::Hang, "node5".into())]);
    let silent = watched(fresh(), 0..180, |node| (node != 5).then(|| stuck(true)));
    assert_eq!(silent.findings(), []);
    assert!(silent.snapshot().gaps[0].message.starts_with("There is no data from 1 of the job's agents"));
}

#[test]
fn a_rank_that_goes_after_waiting_in_a_hang_is_blamed_only_if_the_others_wait_on() {
    let hang = |node: &str| (FindingKind::Hang, node.to_owned());
    for has_exited in [true, false] {
        // Released before the others were asked again, or ended by its watchdog before theirs.
        let without_node0 = |absent| {
            move |node| Some(if node == 0 { gone(node, has_exited) } else { stuck(Some(node) != absent) })
        };
        let hung = watched(fresh(), 0..180, |node| Some(stuck(node != 5)));
        let soon_after = watched(hung, 180..200, without_node0(Some(5)));
        assert_eq!(named(soon_after.findings()), [hang("node5")]);

        let long_after = watched(soon_after, 200..400, without_node0(None));
        let open = long_after.findings().into_iter().filter(Finding::is_open).collect();
        assert_eq!(named(open), [hang("node0")]);
        let kind = if has_exited { FindingKind::Crash } else { FindingKind::Hang };
        assert_eq!(named(findings(without_node0(None))), [(kind, "node0".into())]);
    }
}

#[test]
fn a_stalled_link_has_not_recovered_when_its_job_is_deleted() {
    // Before it was due, once it was named, and after the agents had fallen silent.
    for (stuck_until, deleted_in) in [(60, 60), (180, 180), (180, 240)] {
        let mut diagnosis = watched(fresh(), 0..stuck_until, |node| Some(cut(node)));
        (stuck_until..deleted_in).for_each(|round| diagnosis.conclude(time(round)));
        (0..NODES).for_each(|node| diagnosis.retire(&source(node)));
        diagnosis.conclude(time(deleted_in));
        let open = diagnosis.findings().into_iter().filter(Finding::is_open).collect();
        assert_eq!(
            named(open),
            [(FindingKind::StalledLink, "node2 to node3".into())],
            "in round {deleted_in}"
        );
    }
}

#[test]
fn a_finding_outlives_a_restart_and_clears_only_when_its_link_is_seen_well() {
    let slow = |node| Some(sending(node, if node == 2 { 200 } else { 390 }));
    let before = watched(fresh(), 0..40, slow);
    assert_eq!(watched(restarted(&before), 50..52, |_| None).findings(), before.findings());
    let identity = |of: &Diagnosis| -> Vec<_> {
        of.findings().into_iter().map(|it| (it.is_open(), it.id, it.since, it.detected_at)).collect()
    };
    assert_eq!(identity(&watched(restarted(&before), 50..150, slow)), identity(&before));
    let mended = watched(restarted(&before), 50..70, |node| Some(sending(node, 390)));
    assert_eq!(mended.findings().iter().map(Finding::is_open).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_fabric_that_slowed_down_during_a_restart_is_held_to_its_past() {
    let before = watched(fresh(), 0..40, |node| Some(sending(node, 390)));
    let after = watched(restarted(&before), 50..100, |node| Some(sending(node, 200)));
    assert_eq!(named(after.findings()), [(FindingKind::SlowLink, "the whole fabric".into())]);
}

#[test]
fn a_hang_says_what_each_rank_does_and_outlives_a_restart() {
    let hung = |node| Some(stuck(node != 5));
    let before = watched(fresh(), 0..180, hung);
    let waiting = "ranks 0-4, 6-11: waiting in AllReduce #7 (8 bytes) of communicator 0x1";
    assert_eq!(before.snapshot().whereabouts, ["rank 5: not seen in any operation", waiting]);
    let later = Finding { lost_seconds: Some(199.5), ..before.findings().remove(0) };
    assert_eq!(watched(restarted(&before), 190..400, hung).findings(), [later]);
    assert!(!watched(restarted(&before), 190..210, |node| Some(sending(node, 390))).findings()[0].is_open());
}
