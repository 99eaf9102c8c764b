//! The ring, with what its NICs say of themselves.

use std::cell::Cell;

use ncclscope_diagnosis::{Diagnosis, Settings};
use ncclscope_model::{Finding, FindingKind, NetworkCause, SuspectEnd};
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::{Hardware, Nic, NicCounters, NicStatus, PcieLink, Rank};

use crate::ring::{NODES, continued, fresh, named, rank, sending, source, time, watched};

fn nic(name: &str) -> NicStatus {
    let (gigabits, pcie) = (Some(400), Some(PcieLink { lanes: 16, gigatransfers: 32 }));
    NicStatus {
        name: name.into(),
        slot: name.into(),
        is_used: true,
        is_up: true,
        gigabits,
        pcie,
        ..NicStatus::default()
    }
}

fn with(node: u32, nics: Vec<NicStatus>, reply: Reply) -> Option<Reply> {
    let own = vec![Nic { name: "a".into(), ..Nic::default() }];
    let rank =
        Rank { hardware: Hardware { uses_rdma: true, nics: own, ..Hardware::default() }, ..rank(node) };
    Some(Reply { roster: Some(vec![rank]), nics, ..reply })
}

/// With no traffic. Each node has the NICs `a` and `b`, until they are changed.
fn idle(diagnosis: Diagnosis, change: impl Fn(u32, &mut Vec<NicStatus>)) -> Diagnosis {
    watched(diagnosis, 0..8, |node| {
        let mut nics = vec![nic("a"), nic("b")];
        change(node, &mut nics);
        with(node, nics, Reply::default())
    })
}

fn messages(change: impl Fn(u32, &mut Vec<NicStatus>)) -> Vec<String> {
    idle(fresh(), change).findings().into_iter().map(|it| it.message).collect()
}

fn on_node3(change: impl Fn(&mut Vec<NicStatus>)) -> impl Fn(u32, &mut Vec<NicStatus>) {
    move |node, nics| {
        if node == 3 {
            change(nics);
        }
    }
}

#[test]
fn a_nic_below_the_same_one_on_other_nodes_is_a_finding_before_any_traffic() {
    let usual = "where the same NIC on other nodes has 400 Gbit/s.";
    assert_eq!(
        messages(on_node3(|nics| nics[0].gigabits = Some(200))),
        [format!("node3 (a) has negotiated 200 Gbit/s, {usual}")]
    );
    assert_eq!(
        messages(on_node3(|nics| nics[1].pcie = Some(PcieLink { lanes: 8, gigatransfers: 32 }))),
        [format!("node3 (b) has a PCIe link of x8 at 32 GT/s, which carries about 204 Gbit/s, {usual}")]
    );
    assert_eq!(
        messages(on_node3(|nics| (nics[1].is_up, nics[1].is_used) = (false, false))),
        [format!("node3 (b) is down, {usual} NCCL has passed it over, so the node has a NIC too few.")]
    );
}

#[test]
fn a_nic_that_is_slower_by_design_or_to_no_effect_is_not_accused() {
    type Change = fn(u32, &mut Vec<NicStatus>);
    let cases: [(&str, Change); 7] = [
        ("slower on every node", |_, nics| nics[1].gigabits = Some(100)),
        ("for storage", |node, nics| {
            (nics[1].is_used, nics[1].gigabits) = (false, Some(if node == 3 { 25 } else { 200 }))
        }),
        ("an older model", |node, nics| {
            (nics[1].model, nics[1].gigabits) =
                (Some((node == 3).to_string()), Some(if node == 3 { 200 } else { 400 }))
        }),
        ("on an older switch", |node, nics| {
            nics.iter_mut().for_each(|it| it.gigabits = Some(if node == 3 { 200 } else { 400 }))
        }),
        ("half of the nodes", |node, nics| {
            *nics = vec![NicStatus { gigabits: Some(200 << (node % 2)), ..nic("a") }]
        }),
        ("cabled at its other port", |node, nics| {
            let spare = &mut nics[usize::from(node != 3)];
            (spare.is_up, spare.is_used) = (false, false);
        }),
        ("narrow, and still faster than its port", |node, nics| {
            nics[0].gigabits = Some(200);
            nics[0].pcie = Some(PcieLink { lanes: if node == 3 { 8 } else { 16 }, gigatransfers: 32 });
        }),
    ];
    for (name, change) in cases {
        assert_eq!(messages(change), [""; 0], "{name}");
    }
}

#[test]
fn a_degraded_nic_explains_its_slow_links_and_has_not_recovered_when_its_job_ends() {
    let mut diagnosis = watched(fresh(), 0..60, |node| {
        let own = NicStatus { gigabits: Some(if node == 3 { 200 } else { 400 }), ..nic("a") };
        with(
            node,
            vec![own],
            sending(node, [(2, 190), (3, 100)].iter().find(|it| it.0 == node).map_or(390, |it| it.1)),
        )
    });
    (0..NODES).for_each(|node| diagnosis.retire(&source(node)));
    diagnosis.conclude(time(60));
    assert_eq!(named(diagnosis.findings()), [(FindingKind::SlowNode, "node3".into())]);
    let Finding { cause, until, .. } = diagnosis.findings().remove(0);
    assert_eq!((cause, until), (Some(NetworkCause::Damage), None));
}

#[test]
fn an_unused_nic_that_was_mended_during_a_restart_clears() {
    let unused = |is_up| on_node3(move |nics| (nics[1].is_up, nics[1].is_used) = (is_up, false));
    let before = idle(fresh(), unused(false)).findings();
    let is_open = |is_up| {
        let resumed = Diagnosis::resume(Settings::default(), before.clone(), Default::default());
        Vec::from_iter(idle(resumed, unused(is_up)).findings().iter().map(Finding::is_open))
    };
    assert_eq!([false, true].map(is_open), [[true], [false]]);
}

/// The link from node 2 to node 3 is slow from round 40. `grow` adds a round's growth to a node's counters.
fn slow_link(grow: impl Fn(u32, bool, &mut NicCounters)) -> Finding {
    let counters = [(); NODES as usize].map(|()| Cell::new(NicCounters::default()));
    let says = |node: u32, is_slow: bool| {
        let mut own = counters[node as usize].get();
        [&mut own.sent_bytes, &mut own.received_bytes].into_iter().for_each(|it| add(it, 1 << 30));
        grow(node, is_slow, &mut own);
        counters[node as usize].set(own);
        with(
            node,
            vec![NicStatus { counters: own, ..nic("a") }],
            sending(node, if is_slow && node == 2 { 200 } else { 390 }),
        )
    };
    let healthy = watched(fresh(), 0..40, |node| says(node, false));
    let [finding] = continued(healthy, 40..80, |node| says(node, true)).findings().try_into().unwrap();
    finding
}

fn add(counter: &mut Option<u64>, growth: u64) {
    *counter.get_or_insert(0) += growth;
}

#[test]
fn errors_or_times_down_name_one_end_although_the_other_waits() {
    let finding = slow_link(|node, is_slow, it| {
        add(&mut it.errors, u64::from(is_slow && node == 3) * 50);
        add(&mut it.wait_ticks, u64::from(is_slow && node == 2) << 24);
    });
    assert_eq!((finding.cause, finding.suspect_end), (Some(NetworkCause::Damage), Some(SuspectEnd::To)));
    assert!(finding.text().ends_with(" a on node3 counts errors. That points to damage at node3 (a). Have the cable and transceivers of a on node3 reseated or replaced."), "{}", finding.text());
    assert!(finding.evidence.iter().any(|it| it.lines.contains(&"errors: 2000".into())), "{finding:?}");

    let down_at = |nodes: &[u32]| {
        slow_link(|node, is_slow, it| it.times_down = Some((is_slow && nodes.contains(&node)).into()))
    };
    assert_eq!([&[2][..], &[2, 3]].map(|nodes| down_at(nodes).suspect_end), [Some(SuspectEnd::From), None]);
}

#[test]
fn waits_or_marks_above_the_usual_are_congestion_which_suspects_no_node() {
    type Grow = fn(u32, bool, &mut NicCounters);
    let cases: [Grow; 3] = [
        |node, _, it| add(&mut it.wait_ticks, u64::from(node == 2) << 24),
        |node, is_slow, it| add(&mut it.ecn_marks, u64::from(is_slow && node == 3) * 9000),
        |_, is_slow, it| add(&mut it.congestion_notices, if is_slow { 9000 } else { 200 }),
    ];
    for finding in cases.map(slow_link) {
        assert_eq!(
            (finding.cause, finding.suspects().count()),
            (Some(NetworkCause::Congestion), 0),
            "{finding:?}"
        );
    }
}

#[test]
fn old_totals_a_few_errors_and_the_jobs_usual_waits_leave_the_end_unknown() {
    let finding = slow_link(|node, is_slow, it| {
        (it.errors, it.times_down) = (Some(9000 + 2 * u64::from(is_slow && node == 2)), Some(3));
        add(&mut it.wait_ticks, 1 << 24);
    });
    assert_eq!((finding.cause, finding.suspects().count()), (None, 2));
    assert!(finding.message.ends_with(" Which end is at fault is not known."), "{}", finding.message);
}

#[test]
fn a_job_is_told_that_its_nics_show_no_counters_only_once_a_finding_lacks_them() {
    let notes = |sent_bytes, rate| {
        let own = NicStatus { counters: NicCounters { sent_bytes, ..NicCounters::default() }, ..nic("a") };
        let says = |node| with(node, vec![own.clone()], sending(node, if node == 2 { rate } else { 390 }));
        let notes = watched(fresh(), 0..40, says).snapshot().details.notes.clone();
        notes.iter().filter(|it| it.starts_with("a on node2 shows no counters")).count()
    };
    assert_eq!([notes(None, 200), notes(None, 390), notes(Some(0), 200)], [1, 0, 0]);
}

#[test]
fn what_was_measured_of_a_nic_that_a_rank_turns_out_not_to_have_is_forgotten() {
    let slow = watched(fresh(), 0..40, |node| Some(sending(node, if node == 2 { 200 } else { 390 })));
    let renamed = continued(slow, 40..60, |node| with(node, Vec::new(), sending(node, 390)));
    assert_eq!(Vec::from_iter(renamed.findings().iter().map(Finding::is_open)), [false]);
    assert_eq!(renamed.snapshot().details.links.listed.len(), NODES as usize);
}
