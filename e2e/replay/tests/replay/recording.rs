use std::time::Duration;

use ncclscope_replay::{Action, Cause, Recording};

use crate::{INIT, recording_of};

#[test]
fn shipped_recording_has_its_fault_and_all_its_calls() {
    let recording = Recording::shipped("ddp-recovers").unwrap();
    let truth = recording.truth();
    assert_eq!(truth.faults[0].cause, Cause::Link { src: 3, dst: 0, mbit: 1000.0 });
    assert_eq!(truth.time_of(truth.faults[0].from), Duration::from_nanos(11_998_732_572));

    let calls = recording.calls(3).unwrap();
    assert_eq!(calls.len(), 67_537);
    assert!(calls.is_sorted_by_key(|call| call.at));
    let Action::Init { communicator, .. } = &calls[0].action else { panic!("{:?} came first", calls[0]) };
    assert_eq!((communicator.id, communicator.name, communicator.rank), (0xa164_a32f_ef7b_f3f6, None, 3));
}

#[test]
fn bad_line_is_named_with_its_file_and_number() {
    let dir = recording_of(1, &[INIT, r#"{"t":1,"thread":0,"call":"stop"}"#]);
    let error = Recording::open(dir.path()).unwrap().calls(0).unwrap_err();
    assert!(format!("{error:#}").ends_with("rank0.jsonl.xz: line 2: missing field `id`"), "{error:#}");
}

#[test]
fn rank_beyond_the_job_is_refused() {
    let error = Recording::shipped("moe-healthy").unwrap().calls(4).unwrap_err();
    assert!(error.to_string().starts_with("there is no rank 4"), "{error}");
}
