//! How the `replay` command starts, and how it fails.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;
use tempfile::TempDir;

use crate::{INIT, recording_of, write_rank};

fn replay(recording: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_replay"));
    command.arg(recording.path()).env_remove("NCCL_PROFILER_PLUGIN").stdout(Stdio::piped());
    command
}

#[test]
fn job_runs_its_full_length_when_the_plugin_does_not_load() {
    let recording = recording_of(1, &[INIT, r#"{"t":200000000,"thread":0,"call":"finalize","ctx":1}"#]);
    let output = replay(&recording).env("NCCL_PROFILER_PLUGIN", "/no/such.so").output().unwrap();
    let ended = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();

    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("running on without a profiler: /no/such.so"));
    let started = serde_json::from_slice::<Value>(&output.stdout).unwrap()["startsAt"].as_f64().unwrap();
    assert!(ended - started > 0.199, "it ended after {} s", ended - started);
}

#[test]
fn ranks_started_apart_agree_on_one_start() {
    let recording = recording_of(3, &[INIT]);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let spawn = |rank| replay(&recording).args(["--rank", rank, "--rendezvous", &address]).spawn().unwrap();
    let outputs = ["2", "1", "0"].map(spawn).map(|rank| rank.wait_with_output().unwrap());

    assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    assert!(outputs[0].stdout.starts_with(br#"{"startsAt":"#));
    assert!(outputs.iter().all(|output| output.stdout == outputs[0].stdout), "{outputs:?}");
}

#[test]
fn one_unreadable_rank_fails_the_job_before_it_starts() {
    let recording = recording_of(2, &[INIT]);
    write_rank(recording.path(), 1, &["not JSON"]);
    let output = replay(&recording).output().unwrap();

    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("rank1.jsonl.xz: line 1"), "{output:?}");
}
