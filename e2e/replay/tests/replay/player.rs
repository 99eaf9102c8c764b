//! What a plugin written in C is told.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{INIT, recording_of};

static WITNESS: LazyLock<PathBuf> = LazyLock::new(|| {
    let library =
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("witness-{}.so", std::process::id()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replay/witness.c");
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success()
    );
    library
});

/// The lines that the witness prints when `ranks` ranks each make `init` and then `calls`.
fn witnessed(ranks: u32, masks: &str, calls: &[&str]) -> Vec<String> {
    let lines: Vec<_> =
        calls.iter().map(|fields| format!(r#"{{"t":1,"thread":0,"ctx":1,{fields}}}"#)).collect();
    let lines: Vec<_> = [INIT].into_iter().chain(lines.iter().map(String::as_str)).collect();
    let dir = recording_of(ranks, &lines);
    let mut replay = Command::new(env!("CARGO_BIN_EXE_replay"));
    replay.arg(dir.path()).env("NCCL_PROFILER_PLUGIN", &*WITNESS).env("WITNESS_MASKS", masks);
    let output = replay.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.lines().filter(|line| !line.contains("startsAt")).map(str::to_owned).collect()
}

/// What one rank's plugin is told after `init`.
fn told(masks: &str, calls: &[&str]) -> Vec<String> {
    witnessed(1, masks, calls)[1..].iter().map(|line| line.replace("0/1@node0 ", "")).collect()
}

/// The types of the events that were started.
fn started(masks: &str, calls: &[&str]) -> Vec<String> {
    let type_in = |line: &String| Some(line.split_once(": ")?.1.split(' ').next()?.to_owned());
    told(masks, calls).iter().filter_map(type_in).collect()
}

const GROUP_API: &str =
    r#""call":"start","id":2,"parent":0,"type":"GroupApi","rank":0,"graphCaptured":1,"groupDepth":2"#;
const COLL_API: &str = r#""call":"start","id":3,"parent":2,"type":"CollApi","rank":0,"count":64,"root":3,"graphCaptured":1,"func":"Reduce","datatype":"ncclInt64""#;
const GROUP: &str = r#""call":"start","id":4,"parent":0,"type":"Group","rank":0"#;
const COLL: &str = r#""call":"start","id":5,"parent":3,"type":"Coll","rank":1,"seqNumber":11,"count":512,"root":3,"nChannels":2,"nWarps":16,"parentGroup":4,"func":"Reduce","datatype":"ncclInt8","algo":"RING","proto":"LL""#;
const OP: &str = r#""call":"start","id":6,"parent":5,"type":"ProxyOp","rank":1,"pid":1,"channelId":1,"peer":2,"nSteps":3,"chunkSize":4096,"isSend":1"#;
const STEP: &str = r#""call":"start","id":7,"parent":6,"type":"ProxyStep","rank":1,"step":2"#;
const KERNEL: &str = r#""call":"start","id":8,"parent":5,"type":"KernelCh","rank":0,"channelId":1,"pTimer":1798170771432880544"#;

#[test]
fn every_field_arrives_where_c_expects_it() {
    let others = [
        r#""call":"start","id":9,"parent":2,"type":"P2pApi","rank":0,"count":5,"graphCaptured":1,"func":"Send","datatype":"ncclFloat32""#,
        r#""call":"start","id":10,"parent":9,"type":"P2p","rank":1,"count":20,"peer":3,"nChannels":2,"parentGroup":4,"func":"Send","datatype":"ncclInt8""#,
        r#""call":"start","id":11,"parent":2,"type":"KernelLaunch","rank":0"#,
        r#""call":"state","id":7,"state":9,"arg":4096"#,
        r#""call":"state","id":2,"state":23"#,
        r#""call":"stop","id":7"#,
        r#""call":"finalize""#,
    ];
    let calls = [[GROUP_API, COLL_API, GROUP, COLL, OP, STEP, KERNEL], others].concat();
    let expected = [
        "101 under 0: GroupApi captured=1 depth=2",
        "102 under 101: CollApi Reduce 64 ncclInt64 root=3 captured=1",
        "103 under 0: type 1 in context 7",
        "104 under 102: Coll rank=1 #11 Reduce 512 ncclInt8 root=3 2x16 RING LL group=103",
        "105 under 104: ProxyOp ours=1 channel=1 peer=2 3x4096 send=1",
        "106 under 105: ProxyStep 2",
        "107 under 104: KernelCh channel=1 timer=1798170771432880544",
        "108 under 101: P2pApi Send 5 ncclFloat32 captured=1",
        "109 under 108: P2p Send 20 ncclInt8 peer=3 channels=2 group=103",
        "110 under 101: type 2048 in context 7",
        "106 is 9 (4096)",
        "101 is 23 (-1)",
        "stop 106",
        "finalize 7",
    ];
    assert_eq!(told("4095", &calls), expected);
}

#[test]
fn a_bit_of_the_mask_brings_its_ancestors_and_nothing_else() {
    let calls = [GROUP_API, COLL_API, COLL, OP, STEP, KERNEL];
    assert_eq!(started("16", &calls), ["GroupApi", "CollApi", "Coll", "ProxyOp", "ProxyStep"]);
    assert_eq!(started("64", &calls), ["GroupApi", "CollApi", "Coll", "KernelCh"]);
    assert_eq!(started("0", &calls), [""; 0]);
}

#[test]
fn an_enqueued_operation_keeps_its_mask() {
    assert_eq!(started("16 0", &[COLL, GROUP_API, OP, STEP]), ["Coll", "ProxyOp", "ProxyStep"]);
}

#[test]
fn a_declined_event_gets_no_state_or_stop_but_its_steps_start() {
    let declined = OP.replace(r#""channelId":1"#, r#""channelId":9"#);
    let calls = [&declined, r#""call":"state","id":6,"state":19"#, STEP, r#""call":"stop","id":6"#];
    assert_eq!(told("16", &calls)[1..], ["101 under 0: ProxyStep 2"]);
}

#[test]
fn each_rank_is_a_process_that_knows_its_place() {
    let mut lines = witnessed(2, "0", &[]);
    lines.sort();
    assert_eq!(
        lines,
        ["0/2@node0", "1/2@node1"].map(|at| format!("{at} init a1 unnamed nodes=2 ranks=2 rank=1"))
    );
}
