//! A replayed job, through the real plugin and agents, to its profile's status and Events.

use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use ncclscope_e2e::{Run, built, free_port, in_checkout, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::installation::{Installation, until_dropped};
use crate::tenant::{Tenant, condition, items, worker};

/// A pod's processes, which end when this is dropped.
struct Rank {
    _processes: [Child; 2],
    _journals: TempDir,
}

/// Rank N runs on nodeN, which is in the pool `fast`.
fn start_rank(tenant: &Tenant, rank: u32, rendezvous: u16) -> Result<Rank> {
    let metadata = json!({"name": format!("node{rank}"), "labels": {"pool": "fast"}});
    tenant.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}), &[])?;
    let mut pod = worker("llama", &format!("rank{rank}"));
    pod["spec"]["nodeName"] = metadata["name"].clone();
    let address = tenant.run_pod(&pod)?.local_addr()?.to_string();

    let journals = tempfile::tempdir()?;
    let agent = until_dropped(built("ncclscope")?)
        .args(["agent", "serve", "--listen", &address, "--dir"])
        .arg(journals.path())
        .stderr(Stdio::null())
        .spawn()?;
    let trainer = until_dropped(built("replay")?)
        .arg(in_checkout("e2e/recordings/ddp-recovers"))
        .args([format!("--rank={rank}"), format!("--rendezvous=127.0.0.1:{rendezvous}")])
        .env("NCCL_PROFILER_PLUGIN", built("libnccl_profiler_scope.so")?)
        .env("NCCL_SCOPE_DIR", journals.path())
        .stdout(Stdio::null())
        .spawn()?;
    Ok(Rank { _processes: [agent, trainer], _journals: journals })
}

fn event(tenant: &Tenant, reason: &str) -> Result<Value> {
    wait_for(&format!("an Event for {reason}"), || {
        let selector = format!("--field-selector=involvedObject.kind=NcclProfile,reason={reason}");
        let events = tenant.get(&["events", &selector])?;
        ensure!(!items(&events["items"]).is_empty(), "there is none");
        Ok(events["items"][0].clone())
    })
}

/// The recording's wires carry 2 Gbit/s, so however busy this machine is, all fall short of the profile's rate.
#[test]
fn a_fabric_slower_than_expected_is_one_finding_with_events_as_it_opens_and_closes() -> Result<()> {
    let mut installation = Installation::start(&["--set=nodes.readLabels=true,nodes.topologyLabels={pool}"])?;
    let expected = json!([{"nodeSelector": {"matchLabels": {"pool": "fast"}}, "ratePerGPU": "50GB/s"}]);
    let spec = json!({"detection": {"links": {"slowFor": "2s", "expected": expected}}});
    let tenant = Tenant::with_profile(&installation, "fabric", spec)?;
    let rendezvous = free_port()?;
    let _ranks = (0..4).map(|rank| start_rank(&tenant, rank, rendezvous)).collect::<Result<Vec<_>>>()?;

    let status = tenant.status_when("a shared cause is named", |status| {
        status["degradedLinks"][0]["shared"].is_string() && status["totals"]["degradedLinks"] == 1
    })?;
    let table = tenant.kubectl(&["get", "ncclprofile"]).run()?;
    // A label that every node has says no more than the fabric does.
    assert!(table.contains("the whole fabric: node") && table.contains("of 360 Gbit/s"), "{table}");
    assert_eq!(condition(&status, "RatesApplied")["status"], "True");
    // The ring's four links carry the gradients. Four others carry one operation each: too little to time, or for a note.
    let job = &status["jobs"][0];
    assert_eq!([&job["links"], &job["unmeasuredLinks"]], [8, 4], "{job:#}");
    assert!(!job["notes"].to_string().contains("unmeasured"), "{job:#}");
    let opened = event(&tenant, "SlowLink")?;
    assert_eq!([&opened["type"], &opened["involvedObject"]["name"]], ["Warning", "all"]);

    // A restart closes it whether or not the replay is still running.
    tenant.apply_profile(json!({}))?;
    installation.start_operator()?;
    assert_eq!(event(&tenant, "FindingClosed")?["type"], "Normal");
    Ok(())
}
