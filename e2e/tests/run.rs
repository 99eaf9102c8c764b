//! `ncclscope run` around the replayer and around Python: the real binary and plugin, in real time.

use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_e2e::{built, in_checkout, scenario};
use serde_json::{Value, json};

#[test]
fn link_that_slows_and_recovers_is_reported_with_its_rate_and_times() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [path, trace] = ["report.json", "trace.json"].map(|name| dir.path().join(name));
    let output = scenario::without_a_cluster(&[
        "--report",
        &path.to_string_lossy(),
        "--trace",
        &trace.to_string_lossy(),
    ])?
    .output()?;
    let (printed, shown) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    assert!(output.status.success(), "{shown}");
    assert_eq!(printed.lines().count(), 1, "standard output is the job's alone: {printed}");
    assert!(shown.contains("node3") && shown.contains("node0"), "{shown}");

    let report: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    assert_eq!(json!([report["version"], report["ranks"], report["nodes"]]), json!([1, 4, 4]));
    let commonest = report["operations"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["bytes"].as_u64() > Some(1 << 20))
        .max_by_key(|it| it["count"].as_u64())
        .unwrap();
    assert_eq!(
        [&commonest["name"], &commonest["algorithm"], &commonest["protocol"]],
        ["AllReduce", "RING", "SIMPLE"]
    );
    let figure = |name: &str| commonest[name].as_f64().unwrap();
    assert!((figure("busBytesPerSecond") - 1.5 * figure("bytes") / figure("medianSeconds")).abs() <= 1.0);
    let findings = &report["findings"];
    assert_eq!(findings.as_array().map(Vec::len), Some(1), "{findings:#}");
    let link = &findings[0];
    assert_eq!([&link["kind"], &link["from"]["node"], &link["to"]["node"]], ["SlowLink", "node3", "node0"]);
    assert!((850e6..=1150e6).contains(&link["bitsPerSecond"].as_f64().unwrap()), "{link:#}");

    let trace: Value = serde_json::from_slice(&std::fs::read(trace)?)?;
    let events = trace["traceEvents"].as_array().unwrap();
    let like_it =
        events.iter().filter(|it| it["name"] == "AllReduce" && it["args"]["bytes"] == commonest["bytes"]);
    assert_eq!(
        json!(like_it.count()),
        commonest["count"],
        "the trace has each rank's part of each operation"
    );
    assert_eq!(events.iter().filter(|it| it["ph"] == "X" && it["name"] == "SlowLink").count(), 1);

    // The link was slow from 12 s to 22 s of the recording.
    let start = scenario::start_of_replay(&printed)?;
    for (field, expected) in [("since", 10.0..14.0), ("detectedAt", 12.0..22.0), ("until", 20.0..28.0)] {
        let time: Timestamp = serde_json::from_value(link[field].clone())?;
        let seconds = SystemTime::from(time).duration_since(start)?.as_secs_f64();
        assert!(expected.contains(&seconds), "{field} is {seconds} s into the replay");
    }
    Ok(())
}

#[test]
fn a_rank_that_never_comes_to_the_first_call_is_named_with_its_stack_and_the_job_does_not_notice()
-> Result<()> {
    let dir = tempfile::tempdir()?;
    let (path, script) = (dir.path().join("report.json"), in_checkout("e2e/tests/stuck_job.py"));
    let mut run = Command::new(built("ncclscope")?);
    run.args(["run", "--stall-after=4s", "--report"])
        .arg(&path)
        .args(["--", "python3"])
        .arg(script)
        .arg("26");
    let output = run.output()?;
    let shown = String::from_utf8(output.stderr)?;
    assert!(output.status.success() && shown.contains("load_next_shard ("), "{shown}");

    let report: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let [hang] = &report["findings"].as_array().unwrap()[..] else { panic!("{shown}") };
    let message = hang["message"].as_str().unwrap();
    assert!(message.starts_with("2 ranks wait in AllReduce #0 (4 bytes). Rank 2 on "), "{message}");
    assert!(hang["evidence"][0]["lines"][0].as_str().unwrap().starts_with("load_next_shard ("), "{hang:#}");
    assert!(!format!("{message}{}", hang["remedy"]).contains("load_next_shard"));
    assert!(hang["evidence"].as_array().unwrap().iter().any(|it| it["kind"] == "Threads"), "{hang:#}");
    Ok(())
}

#[test]
fn a_hang_is_handed_to_a_command_as_json_and_ended_even_if_the_job_ignores_that() -> Result<()> {
    let (dir, script) = (tempfile::tempdir()?, in_checkout("e2e/tests/stuck_job.py"));
    let mut run = Command::new(built("ncclscope")?);
    run.current_dir(&dir).env("NCCL_HOSTID", "$(touch injected)'");
    run.args([
        "run",
        "--end-hung-after=3s",
        "--on-finding",
        "cat >>findings; exec grep SigBlk /proc/self/status >mask",
    ]);
    // The output ends only when every process has.
    let output =
        run.args(["sh", "-c", r#"trap "" TERM; python3 "$0" 600; touch finished"#]).arg(script).output()?;
    assert_eq!(output.status.code(), Some(122), "{}", String::from_utf8_lossy(&output.stderr));

    let hang: Value = serde_json::from_slice(&std::fs::read(dir.path().join("findings"))?)?;
    assert_eq!(json!([hang["kind"], hang["at"]["node"]]), json!(["Hang", "$(touch injected)"]));
    assert_eq!(std::fs::read_to_string(dir.path().join("mask"))?, "SigBlk:\t0000000000000000\n");
    assert!(["injected", "finished"].iter().all(|name| !dir.path().join(name).exists()));
    Ok(())
}

#[test]
fn a_run_that_is_killed_leaves_a_report_that_does_not_say_healthy() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut run = Command::new(built("ncclscope")?);
    let script = r#"python3 "$0" 600 & until grep -qs '"ranks": *3' job.json; do sleep 0.2; done
                    kill -KILL $PPID $(cat /proc/$!/task/*/children) $!"#;
    run.current_dir(&dir).args(["run", "--report=job.json", "sh", "-c", script]);
    // The output ends only when the collector has.
    run.arg(in_checkout("e2e/tests/stuck_job.py")).output()?;
    let report: Value = serde_json::from_slice(&std::fs::read(dir.path().join("job.json"))?)?;
    assert_eq!([&report["health"], &report["gaps"][0]["reason"]], ["Unknown", "nodes_missing"]);
    Ok(())
}
