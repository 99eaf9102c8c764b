//! Links over sockets that stand still for 600 ms in every 3 s, and what only looks like that.

use std::ops::Range;

use ncclscope_diagnosis::{Diagnosis, Settings};
use ncclscope_model::{Baselines, FindingKind};
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::{CommId, Connection, Hardware, LocalRank, Rank};
use ncclscope_protocol::silence::{HoldUp, Silence};

use crate::ring::{NODES, ROUND, continued, fresh, named, rank, sending};

const STALL: i64 = 600_000_000;

/// A silence on the link from this node to the next, which that chunk of the round ends.
fn silence(round: i64, from: u32, sends: bool, chunk: u32) -> Silence {
    let to = (from + 1) % NODES;
    let connection = Connection { communicator: CommId(1), from, to, channel: 0, point_to_point: false };
    let (ordinal, began, until) = (100 * round as u32 + chunk, round * ROUND - STALL, round * ROUND);
    Silence { carrier: LocalRank(0), connection, sends, ordinal, from: began, began, until, was_held: false }
}

/// The next node waits for a chunk that this one has handed to its socket.
fn stall(round: i64, from: u32) -> [Silence; 2] {
    [silence(round, from, true, 2), silence(round, from, false, 1)]
}

/// `silences` are those of every sixth round, and `held_up` is a node whose process is stopped then.
fn watch(
    mut diagnosis: Diagnosis,
    rounds: Range<i64>,
    held_up: Option<u32>,
    silences: impl Fn(i64) -> Vec<Silence>,
) -> Diagnosis {
    for round in rounds {
        let says = |node| {
            let is_own = |it: &Silence| node == if it.sends { it.connection.from } else { it.connection.to };
            let (is_due, until) = (round % 6 == 5, round * ROUND);
            let hold_up = HoldUp { rank: LocalRank(0), from: until - 2 * ROUND, until, millis: 1000 };
            Some(Reply {
                roster: Some(vec![Rank { hardware: Hardware::default(), ..rank(node) }]),
                silences: silences(round).into_iter().filter(|it| is_due && is_own(it)).collect(),
                hold_ups: Some(Vec::from_iter((is_due && held_up == Some(node)).then_some(hold_up))),
                ..sending(node, 10)
            })
        };
        diagnosis = continued(diagnosis, round..round + 1, says);
    }
    diagnosis
}

fn assert_is_unclear(diagnosis: Diagnosis, words: &str) {
    let snapshot = diagnosis.snapshot();
    assert_eq!(snapshot.findings, []);
    assert!(snapshot.gaps.iter().any(|gap| gap.message.contains(words)), "{:?}", snapshot.gaps);
}

#[test]
fn a_flapping_link_is_named_outlives_a_restart_and_ends_with_its_last_stall() {
    let diagnosis = watch(fresh(), 0..60, None, |round| stall(round, 2).into());
    let findings = diagnosis.findings();
    assert_eq!(named(findings.clone()), [(FindingKind::FlappingLink, "node2 to node3".into())]);
    assert!(findings[0].message.contains("for 600 ms in every 3 s"), "{}", findings[0].message);

    let ended = watch(diagnosis, 60..130, None, |_| Vec::new()).findings().remove(0);
    assert_eq!(ended.until, Some(crate::ring::time(59)));
    assert!((5.0..6.5).contains(&ended.lost_seconds.unwrap()), "ten stalls, and not {ended:?}");

    let resumed = Diagnosis::resume(Settings::default(), findings, Baselines::default());
    let resumed = watch(resumed, 60..100, None, |_| Vec::new());
    assert!(resumed.findings()[0].is_open());
    assert!(!watch(resumed, 100..320, None, |_| Vec::new()).findings()[0].is_open());
}

#[test]
fn a_link_has_not_recovered_by_lying_idle_through_a_checkpoint() {
    let flapping = watch(fresh(), 0..60, None, |round| stall(round, 2).into());
    let paused = continued(flapping, 60..140, |_| Some(Reply::default()));
    assert!(watch(paused, 140..150, None, |_| Vec::new()).findings()[0].is_open());
}

#[test]
fn a_receiver_that_is_stopped_leaves_its_link_unblamed() {
    assert_is_unclear(
        watch(fresh(), 0..60, Some(3), |round| stall(round, 2).into()),
        "may have been stopped",
    );
}

#[test]
fn so_does_one_whose_thread_is_late_to_notice_its_own_send_or_to_make_it() {
    for sent_chunk in [0, 1] {
        let onward = |round| [silence(round, 3, true, sent_chunk), silence(round, 3, false, 1)];
        let diagnosis = watch(fresh(), 0..60, None, |round| [stall(round, 2), onward(round)].concat());
        assert_is_unclear(diagnosis, "may have been stopped");
    }
}

#[test]
fn stalls_all_over_the_fabric_blame_no_cable() {
    let diagnosis = watch(fresh(), 0..60, None, |round| [0, 4, 8].map(|from| stall(round, from)).concat());
    assert_is_unclear(diagnosis, "3 links across the fabric");
}

#[test]
fn a_link_with_two_connections_flaps_only_if_they_stall_together() {
    let on_channel_1 = |it: Silence| Silence { connection: Connection { channel: 1, ..it.connection }, ..it };
    let both = |round| [stall(round, 2), stall(round, 2).map(on_channel_1)].concat();
    assert_eq!(watch(fresh(), 0..60, None, both).findings().len(), 1);
    assert_is_unclear(watch(fresh(), 0..60, None, |round| both(round)[..3].into()), "one at a time");
}
