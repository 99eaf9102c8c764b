//! Agents go on running in long jobs, so today's diagnosis must understand the first release's among its own.
//!
//! `first-release/` holds what that release's agents answered in each round of an untroubled playing with seed 0: each
//! reply after its length in four bytes. Never edit or remake them.

use std::path::Path;

use ncclscope_replay::Recording;
use ncclscope_score::Tape;

fn replies(recording: &str, node: usize) -> Vec<Vec<u8>> {
    let name = format!("tests/first-release/{recording}-node{node}.replies");
    let stored = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap();
    let mut rest = &stored[..];
    let next = || {
        let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().unwrap());
        Some(rest.split_off(..length as usize).unwrap().to_vec())
    };
    std::iter::from_fn(next).collect()
}

/// Each mix names the nodes that have an old agent. The first of them is needed to name the fault.
fn is_named_with(recording: &str, mixes: &[&[usize]]) {
    let tape = Tape::load(Recording::shipped(recording).unwrap()).unwrap();
    for nodes in mixes {
        let score =
            tape.play_with_replies(nodes.iter().map(|&node| (node, replies(recording, node)))).unwrap();
        assert!(score.is_right() && score.findings.len() == 1, "{nodes:?}: {:#?}", score.verdicts);
    }
    assert!(!tape.play_with_replies([(mixes[0][0], Vec::new())]).unwrap().is_right());
}

#[test]
fn a_slow_link_is_named_with_an_old_agent_at_either_end_or_both() {
    is_named_with("ddp-recovers", &[&[0], &[3], &[0, 3]]);
}

#[test]
fn a_rank_that_hangs_is_named_by_its_old_agent() {
    is_named_with("ddp-stall", &[&[1]]);
}
