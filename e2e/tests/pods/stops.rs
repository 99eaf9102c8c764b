//! Jobs that hang or crash in `restricted` pods, whose agents see none of their processes.

use std::process::Command;

use anyhow::{Context, Result};
use ncclscope_e2e::{Image, Run, built, in_checkout};
use serde_json::json;

use crate::team::{TRAINER, Team, cluster, spec};

const PYTHON: &str = "example.com/python:local";
const LIST_FILES: &str = "import ctypes, encodings.utf_8, os, signal, struct, sys
print(os.path.realpath(sys.executable), *filter(None, (getattr(it, '__file__', None) for it in sys.modules.values())))";

#[test]
fn a_hung_ranks_python_stack_arrives_in_the_status_and_in_no_event() -> Result<()> {
    let files = Command::new("python3").args(["-I", "-S", "-c", LIST_FILES]).run()?;
    let (python, script) =
        (files.split(' ').next().context("no Python")?, in_checkout("e2e/tests/stuck_job.py"));
    // The replayer brings the libraries that the plugin needs.
    let image = files
        .split_whitespace()
        .fold(Image::running(PYTHON, built("replay")?), |it, file| it.with_file(file.into()));
    cluster().load(&image.with_file(script.clone()))?;

    let team = Team::new("stuck", "restricted", json!({"detection": {"stalls": {"after": "5s"}}}))?;
    team.pod("p", spec(PYTHON, &[python, "-I", "-S", &script.to_string_lossy(), "35"], json!({})))?;
    let has_stack = |status: &serde_json::Value| status["findings"][0]["evidence"][0]["lines"][0].is_string();
    let log = || team.kubectl(&["logs", "p", "--container=main"]).run().unwrap_or_default();
    let hang = team.status_when("it has a stack", has_stack).with_context(log)?["findings"][0].take();
    assert_eq!(json!([hang["kind"], hang["at"]["rank"], hang["at"]["pod"]]), json!(["Hang", 2, "p"]));
    assert!(hang["evidence"][0]["lines"][0].to_string().contains("load_next_shard"), "{hang:#}");

    team.when("pod/p", "it has noticed nothing", |pod| pod["status"]["phase"] == "Succeeded")?;
    let events = team.kubectl(&["get", "events", "--output=json"]).run()?;
    assert!(events.contains("never entered") && !events.contains("load_next_shard"), "{events}");
    Ok(())
}

#[test]
fn a_container_that_fails_is_a_crash_and_a_pod_that_is_deleted_is_none() -> Result<()> {
    let team = Team::new("crashing", "restricted", json!({}))?;
    team.pod("deleted", spec(TRAINER, &["replay", "/recording"], json!({})))?;
    let script = r#"replay /recording & until [ -e /ncclscope/journals/fail ]; do sleep 0.1; done; exit 3"#;
    team.pod("failing", spec(TRAINER, &["sh", "-c", script], json!({})))?;
    team.status_when("all ranks run", |status| [0, 1].iter().all(|&job| status["jobs"][job]["ranks"] == 4))?;
    team.kubectl(&["delete", "pod/deleted", "--wait=false"]).run()?;
    team.kubectl(&["exec", "failing", "--container=main", "--", "sh", "-c", ": >/ncclscope/journals/fail"])
        .run()
        .ok();

    let status = team.status_when("both have ended", |status| {
        [0, 1].iter().all(|&job| status["jobs"][job]["phase"] == "Finished")
            && status["findings"][0].is_object()
    })?;
    let [crash] = ncclscope_e2e::items(&status["findings"]) else { panic!("{status:#}") };
    assert_eq!([&crash["kind"], &crash["job"]["name"]], ["Crash", "failing"]);
    assert!(crash["message"].to_string().contains("The container exited with status 3."), "{crash:#}");
    assert!(status["jobs"][0]["goodput"]["starting"].as_f64() > Some(0.0), "{status:#}");
    Ok(())
}
