//! Pods that run, in the ways that have broken under other injectors.

use anyhow::Result;
use ncclscope_e2e::scenario::OPERATOR_NAMESPACE;
use ncclscope_e2e::{Cluster, Run};
use serde_json::{Value, json};

use crate::team::{TRAINER, Team, is_injected, only_gap_is, sleeper, spec};

fn runs_undisturbed(pod: &Value) -> bool {
    let main = &pod["status"]["containerStatuses"][0];
    main["state"]["running"].is_object() && main["restartCount"] == 0
}

/// `env -i` does to its ranks what sshd does.
#[test]
fn ranks_with_no_variables_report_under_any_uid_and_stop_recording_at_off() -> Result<()> {
    let team = Team::new("ssh", "restricted", json!({"detail": "Operations"}))?;
    let command = ["env", "-i", "/usr/local/bin/replay", "/recording"];
    let mut pod = spec(TRAINER, &command, json!({"securityContext": {"runAsUser": 1_000_680_000}}));
    pod["containers"][0]["ports"] = json!([{"containerPort": 2222}]);
    team.pod("p", pod)?;
    team.status_when("its ranks report", |status| {
        status["pods"]["reporting"] == 1 && status["jobs"][0]["ranks"] == 4
    })?;
    let look = |script| team.kubectl(&["exec", "p", "--container=main", "--", "sh", "-c", script]).run();
    assert_eq!(look("read -r detail </ncclscope/detail; echo $detail")?, "operations\n");

    team.patch("ncclprofile/all", "merge", json!({"spec": {"mode": "Off"}}))?;
    team.status_when("they have stopped", |status| only_gap_is(status, "Off", 1))?;
    assert_eq!(look("cd /ncclscope/journals; echo *")?, "off\n");
    team.when("pod/p", "it is seen to run on", runs_undisturbed).map(drop)
}

#[test]
fn a_job_completes_and_a_rank_of_its_last_instant_is_counted() -> Result<()> {
    let team = Team::new("brief", "restricted", json!({}))?;
    let script = r#"sleep 5; replay /recording &
        until set -- /ncclscope/journals/*.journal && [ -e "$1" ]; do sleep 0.05; done; sleep 0.1"#;
    team.create(
        "batch/v1",
        "Job",
        "brief",
        json!({"template": {"spec": spec(TRAINER, &["sh", "-c", script], json!({}))}}),
    )?;
    team.kubectl(&["wait", "job/brief", "--for=condition=Complete", "--timeout=2m"]).run()?;
    let has_ranks = |job: &Value| job["phase"] == "Finished" && job["ranks"].as_u64() > Some(0);
    team.status_when("the rank is counted", |status| has_ranks(&status["jobs"][0])).map(drop)
}

#[test]
fn two_pods_on_the_network_of_one_host_both_run_and_are_heard() -> Result<()> {
    let team = Team::new("on-the-host", "privileged", json!({}))?;
    // As root too, which our containers do not inherit.
    let security = json!({"runAsUser": 0, "runAsNonRoot": null});
    for name in ["a", "b"] {
        team.pod(
            name,
            sleeper(json!({"hostNetwork": true, "nodeName": "node0", "securityContext": security})),
        )?;
    }
    team.status_when("both agents answer", |status| only_gap_is(status, "NcclNotStarted", 2)).map(drop)
}

#[test]
fn a_profiler_that_a_secret_names_is_the_one_that_the_job_sees() -> Result<()> {
    let team = Team::new("secret", "restricted", json!({"env": [{"name": "NCCL_DEBUG", "value": "WARN"}]}))?;
    let values = ["--from-literal=NCCL_PROFILER_PLUGIN=inspector", "--from-literal=NCCL_DEBUG=INFO"];
    team.kubectl(&["create", "secret", "generic", "own"]).args(values).run()?;
    let mut pod = spec(Cluster::BUSYBOX, &["sh", "-c", "echo $NCCL_PROFILER_PLUGIN $NCCL_DEBUG"], json!({}));
    pod["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "own"}}]);
    assert!(is_injected(&team.pod("p", pod)?));
    team.when("pod/p", "it has ended", |pod| pod["status"]["phase"] == "Succeeded")?;
    assert_eq!(team.kubectl(&["logs", "p", "--container=main"]).run()?, "inspector INFO\n");
    Ok(())
}

/// This cluster enforces no NetworkPolicy, so the pod drops the operator's packets itself.
#[test]
fn a_pod_whose_network_drops_our_connections_is_named_for_it() -> Result<()> {
    let team = Team::new("walled-in", "privileged", json!({}))?;
    let addresses = ["get", "pods", "--namespace", OPERATOR_NAMESPACE, "--output=jsonpath={..status.podIP}"];
    let addresses = team.kubectl(&addresses).run()?;
    let script = format!("for ip in {addresses}; do ip route add blackhole $ip || exit; done");
    let security = json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": ["NET_ADMIN"]}});
    let wall = json!({"name": "wall", "image": Cluster::BUSYBOX, "command": ["sh", "-c", script], "securityContext": security});
    team.pod("p", sleeper(json!({"initContainers": [wall]})))?;
    team.status_when("it is named", |status| only_gap_is(status, "NetworkBlocked", 1)).map(drop)
}
