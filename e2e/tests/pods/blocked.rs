//! The two ways in which we can keep a pod from starting.

use anyhow::Result;
use ncclscope_e2e::Run;
use serde_json::{Value, json};

use crate::team::{EMPTY_NODE, Team, is_injected, only_gap_is, sleeper};

fn condition<'a>(status: &'a Value, name: &str) -> [&'a Value; 2] {
    let found = ncclscope_e2e::condition(status, name);
    [&found["status"], &found["reason"]]
}

#[test]
fn an_image_that_cannot_be_pulled_stops_injection_until_it_can() -> Result<()> {
    let team = Team::new("no-image", "restricted", json!({}))?;
    let use_image = |image: &str| {
        let install = json!({"name": "ncclscope-install", "image": image});
        team.patch(
            "pod/stuck",
            "strategic",
            json!({"spec": {"initContainers": [install], "schedulingGates": null}}),
        )
    };
    let stuck = team.pod("stuck", sleeper(json!({"schedulingGates": [{"name": "example.com/wait"}]})))?;
    // As a webhook might that sends pulls to a mirror. Nothing listens there, on the node's own loopback.
    use_image("localhost:1/ncclscope:local")?;
    let status = team.status_when("it is noticed", |status| only_gap_is(status, "ImagePullFailed", 1))?;
    assert_eq!(condition(&status, "Ready"), ["False", "ImagePullFailed"]);

    assert_eq!(
        team.pod("next", sleeper(json!({})))?["metadata"]["annotations"]["ncclscope.dev/skipped"],
        "Paused"
    );
    team.when("pod/next", "it runs", |pod| pod["status"]["phase"] == "Running")?;

    use_image(stuck["spec"]["initContainers"][0]["image"].as_str().unwrap())?;
    team.status_when("the pause is over", |status| condition(status, "Ready") == ["True", "Injecting"])?;
    assert!(is_injected(&team.pod("last", sleeper(json!({})))?));
    Ok(())
}

#[test]
fn a_job_cut_to_its_nodes_size_runs_once_its_blocked_pod_is_deleted() -> Result<()> {
    let team = Team::new("no-room", "restricted", json!({}))?;
    let node = team.kubectl(&["get", "node", EMPTY_NODE, "--output=json"]).json()?;
    let there =
        json!({"nodeSelector": {"kubernetes.io/hostname": EMPTY_NODE}, "tolerations": [{"key": "reserved"}]});
    let mut whole_node = sleeper(there);
    whole_node["containers"][0]["resources"]["requests"] =
        json!({"cpu": node["status"]["allocatable"]["cpu"]});
    team.create("batch/v1", "Job", "large", json!({"template": {"spec": whole_node}}))?;

    let status = team.status_when("it is noticed", |status| only_gap_is(status, "AgentDoesNotFit", 1))?;
    assert_eq!(condition(&status, "Paused"), ["True", "AgentDoesNotFit"]);
    team.kubectl(&["delete", "pod", status["pauses"][0]["pod"].as_str().unwrap(), "--timeout=2m"]).run()?;
    team.when("job/large", "its next pod runs", |job| job["status"]["ready"] == 1)?;
    team.status_when("that pod is explained", |status| only_gap_is(status, "Paused", 1))?;
    assert!(is_injected(&team.pod("small", sleeper(json!({})))?));

    team.kubectl(&["annotate", "ncclprofile/all", "ncclscope.dev/retry=1"]).run()?;
    team.status_when("the pause is over", |status| status["pauses"].is_null()).map(drop)
}
