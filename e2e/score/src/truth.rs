//! What was done to a recorded job, in the judge's terms.

use ncclscope_replay as replay;
use ncclscope_sim::Nanos;
use ncclscope_sim::judge::{Cause, ExpectedPlace, Truth};

/// A wire slower than this was as good as cut.
const CUT_BELOW_MBIT: f64 = 1.0;

pub(crate) fn of(truth: &replay::Truth, starts_at: Nanos) -> Vec<Truth> {
    let node = |number: u32| ExpectedPlace { node: format!("node{number}"), rank: None };
    let rank = |rank: u32| ExpectedPlace { node: truth.node_of(rank), rank: Some(rank) };
    let time = |seconds: f64| starts_at + truth.time_of(seconds).as_nanos() as Nanos;
    let convert = |fault: &replay::Fault| {
        let (cause, figure) = match fault.cause {
            replay::Cause::Link { src, dst, mbit } if mbit < CUT_BELOW_MBIT => {
                (Cause::CutLink(node(src), node(dst)), None)
            }
            replay::Cause::Link { src, dst, mbit } => {
                (Cause::SlowLink(node(src), node(dst)), Some(mbit * 1e6))
            }
            replay::Cause::Flap { src, dst, .. } => (Cause::Flapping(vec![(node(src), node(dst))]), None),
            replay::Cause::Nic { node: at, mbit } => {
                (Cause::SlowNic { at: node(at), only_peer: None }, Some(mbit * 1e6))
            }
            replay::Cause::Straggler { rank: at, ms } => (Cause::Straggler(rank(at)), Some(ms / 1e3)),
            replay::Cause::Stall { rank: at } => (Cause::Hang(rank(at)), None),
            replay::Cause::Crash { rank: at } => (Cause::Crash(rank(at)), None),
        };
        Truth { cause, from: time(fault.from), until: fault.until.map(time), figure, is_felt: true }
    };
    truth.faults.iter().map(convert).collect()
}
