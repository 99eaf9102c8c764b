//! A ring that is large enough for its healthy links to be read in turns, and shown to the locator as a sample.

use std::time::Duration;

use ncclscope_diagnosis::{Diagnosis, NodeFacts, Settings};
use ncclscope_model::FindingKind;
use ncclscope_protocol::Reply;

use crate::ring::{ROUND, named, rank, sending, source, time};

const NODES: u32 = 8192;
const SLOW_FROM: i64 = 12;
/// One link, and those within the second of a spine's four leaves.
const SLOW_SENDERS: [u32; 4] = [5000, 20, 21, 22];

fn reply(node: u32, round: i64) -> Reply {
    let mut reply = sending(node, if round >= SLOW_FROM && SLOW_SENDERS.contains(&node) { 200 } else { 390 });
    reply.outflows[0].peer.rank = (node + 1) % NODES;
    reply.inflows[0].origin.rank = (node + NODES - 1) % NODES;
    if round == 0 {
        let mut rank = rank(node);
        (rank.memberships[0].member.rank, rank.memberships[0].ranks) = (node, NODES);
        reply.roster = Some(vec![rank]);
    }
    reply.totals.operations = round as u64;
    Reply { asked_at: round * ROUND, answered_at: round * ROUND, ..reply }
}

#[test]
fn a_slow_link_and_a_slow_switch_are_named_without_waiting_for_their_turn() {
    let mut diagnosis = Diagnosis::new(Settings { slow_for: Duration::from_secs(2), ..Settings::default() });
    for node in 0..NODES {
        let topology = vec![format!("switch=leaf{}", node / 4), format!("switch=spine{}", node / 16)];
        diagnosis.describe_node(&format!("node{node}"), NodeFacts { topology, ..NodeFacts::default() });
    }
    let sources = Vec::from_iter((0..NODES).map(source));
    for round in 0..SLOW_FROM + 9 {
        for (node, source) in (0..).zip(&sources) {
            diagnosis.absorb(source, time(round), time(round), reply(node, round));
        }
        diagnosis.conclude(time(round));
    }
    let mut found = named(diagnosis.findings());
    found.sort();
    assert_eq!(found, ["node5000 to node5001", "switch=leaf5"].map(|it| (FindingKind::SlowLink, it.into())));
}
