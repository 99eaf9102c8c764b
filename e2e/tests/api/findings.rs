//! A replayed job, through the real plugin and agents, to its profile's status and Events.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use ncclscope_e2e::{Run, wait_for};
use serde_json::{Value, json};

use crate::installation::Installation;
use crate::job::Job;
use crate::statuses::Statuses;
use crate::tenant::{Tenant, condition, items};

/// All that is no mere figure.
fn news(status: &Value) -> Value {
    let each = |list: &str, fields: &[&str]| -> BTreeSet<_> {
        let gist = |item: &Value| fields.iter().map(|field| item[field].to_string()).collect::<String>();
        items(&status[list]).iter().map(gist).collect()
    };
    json!([
        [&status["observedGeneration"], &status["pods"], &status["totals"]],
        each("conditions", &["type", "status", "reason"]),
        each("jobs", &["phase", "ranks", "nodes"]),
        each("findings", &["id", "kind", "since", "until", "shared"]),
    ])
}

/// The recording's wires carry 2 Gbit/s, so however busy this machine is, all fall short of the profile's rate.
#[test]
fn a_fabric_slower_than_expected_is_one_finding_that_is_announced_and_outlives_a_restart() -> Result<()> {
    let mut installation = Installation::start(&["--set=nodes.topologyLabels={pool}"])?;
    let expected = json!([{"nodeSelector": {"matchLabels": {"pool": "fast"}}, "ratePerGPU": "50GB/s"}]);
    let spec = json!({"detection": {"links": {"slowFor": "2s", "expected": expected}}, "prometheus": {"interval": "1s"}});
    let tenant = Tenant::with_profile(&installation, "fabric", spec)?;
    let node = |n| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node{n}"), "labels": {"pool": "fast"}}});
    tenant.create_all(&[0, 1, 2, 3].map(node), &[])?;
    let mut statuses = Statuses::of(&tenant)?;
    let _job = Job::start(&tenant, "ddp-recovers")?;

    let status = tenant.status_when("a shared cause is named", |status| {
        status["degradedLinks"][0]["shared"].is_string() && status["totals"]["degradedLinks"] == 1
    })?;
    let mut rates = BTreeSet::new();
    wait_for("the rates to move a few times", || {
        let metrics = installation.http("/metrics")?;
        let lines = metrics.lines().filter(|line| line.starts_with("ncclscope_link_rate_bytes_per_second"));
        rates.insert(lines.map(String::from).collect::<BTreeSet<_>>());
        ensure!(rates.len() > 3, "{rates:?}");
        Ok(())
    })?;
    let table = tenant.kubectl(&["get", "ncclprofile"]).run()?;
    // A label that every node has says no more than the fabric does.
    assert!(table.contains("the whole fabric: node") && table.contains("of 360 Gbit/s"), "{table}");
    assert_eq!(condition(&status, "RatesApplied")["status"], "True");
    // The ring's four links carry the gradients. Four others carry one operation each: too little to time, or for a note.
    let job = &status["jobs"][0];
    assert_eq!([&job["links"], &job["unmeasuredLinks"]], [8, 4], "{job:#}");
    assert!(!job["notes"].to_string().contains("unmeasured"), "{job:#}");
    let opened = tenant.event("NcclProfile", "SlowLink")?;
    assert_eq!([&opened["type"], &opened["involvedObject"]["name"]], ["Warning", "all"]);
    let pod = tenant.event("Pod", "SlowLink")?["involvedObject"]["name"].take();
    let described = tenant.kubectl(&["describe", "pod", pod.as_str().unwrap()]).run()?;
    assert!(described.contains("Warning  SlowLink"), "{described}");

    // A new leader writes what it finds at once. The edit makes that news.
    installation.stop_operator();
    tenant
        .kubectl(&["patch", "ncclprofile/all", "--type=merge", r#"--patch={"spec": {"priority": 1}}"#])
        .run()?;
    installation.start_operator()?;
    let (_, later) = statuses.next("the edit", |status| status["observedGeneration"] == 2)?;
    for field in ["id", "since", "detectedAt", "until"] {
        assert_eq!(later["degradedLinks"][0][field], status["degradedLinks"][0][field], "{later:#}");
    }

    for pair in statuses.seen.windows(2).filter(|pair| pair[0].1 != pair[1].1) {
        let [(earlier, old), (later, new)] = pair else { continue };
        let is_due = later.duration_since(*earlier)? > Duration::from_secs(29);
        assert!(is_due || news(old) != news(new), "only figures moved from {old:#} to {new:#}");
    }
    Ok(())
}
