//! Which job a pod belongs to, with the controllers that Kubernetes comes with.

use anyhow::Result;
use ncclscope_e2e::{Run, items};
use serde_json::{Value, json};

use crate::team::{Team, sleeper};

/// Each job's kind, name, attempt and whether it is over, in order.
fn runs(status: &Value) -> Vec<String> {
    let text = |job: &Value, field: &str| job[field].as_str().unwrap().to_owned();
    let run = |job: &Value| {
        let over = if job["phase"] == "Finished" { " over" } else { "" };
        format!("{} {} {}{over}", text(job, "kind"), text(job, "name"), job["attempt"])
    };
    let mut runs: Vec<_> = items(&status["jobs"]).iter().map(run).collect();
    runs.sort();
    runs
}

#[test]
fn resizing_keeps_a_run_and_a_restart_or_a_name_used_again_begins_another() -> Result<()> {
    let team = Team::new("identity", "restricted", json!({}))?;
    // Identity needs no pod to start.
    let gated =
        |policy| sleeper(json!({"restartPolicy": policy, "schedulingGates": [{"name": "example.com/wait"}]}));
    let replicated = |kind, name| {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": gated("Always")});
        team.create(
            "apps/v1",
            kind,
            name,
            json!({"selector": {"matchLabels": {"app": name}}, "template": template}),
        )
    };
    let job = || team.create("batch/v1", "Job", "train", json!({"template": {"spec": gated("Never")}}));
    replicated("Deployment", "serve")?;
    replicated("StatefulSet", "shards")?;
    job()?;
    let first = ["Deployment serve 0", "Job train 0", "StatefulSet shards 0"];
    team.status_when("each is a job", |status| runs(status) == first)?;

    team.kubectl(&["scale", "deployment/serve", "--replicas=3"]).run()?;
    let status = team.status_when("it has grown", |status| status["pods"]["injected"] == 5)?;
    assert_eq!(runs(&status), first);

    // kubectl waits by name, so it could take the pod's successor for the pod.
    team.kubectl(&["delete", "pod/shards-0", "--wait=false"]).run()?;
    team.kubectl(&["delete", "job/train", "deployment/serve", "--cascade=foreground", "--timeout=2m"])
        .run()?;
    replicated("Deployment", "serve")?;
    job()?;
    let expected = [
        "Deployment serve 0 over",
        "Deployment serve 1",
        // These two differ in their UIDs.
        "Job train 0",
        "Job train 0 over",
        "StatefulSet shards 0 over",
        "StatefulSet shards 1",
    ];
    team.status_when("each has a second run", |status| runs(status) == expected).map(drop)
}
