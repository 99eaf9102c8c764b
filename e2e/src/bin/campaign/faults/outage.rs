//! A part dies, or cannot be reached.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::{OPERATOR_NAMESPACE, name_of};
use ncclscope_e2e::{Run, items};
use serde_json::Value;

use crate::rig::Rig;

/// Longer than a leader leads without it, and than the Lease lasts.
const API_OUTAGE: Duration = Duration::from_secs(20);

fn node_of(pod: &Value) -> Result<&str> {
    pod["spec"]["nodeName"].as_str().context("the pod has no node")
}

pub(super) fn kill(rig: &Rig, replica: &Value) -> Result<()> {
    rig.cluster.kill_container(node_of(replica)?, &replica["status"]["containerStatuses"][0])
}

pub(super) fn api_server(rig: &Rig) -> Result<String> {
    let before = rig.job.lateness()?.len();
    rig.cluster.kill_api_server()?;
    sleep(API_OUTAGE);
    ensure!(rig.kube().kubectl(&["get", "--raw=/readyz"]).run().is_err(), "it was not killed");
    let steps = rig.job.lateness()?.len() - before;
    rig.cluster.start_api_server().map(|()| format!("The job makes {steps} steps"))
}

pub(super) fn node(rig: &Rig) -> Result<String> {
    let leader = rig.leader()?;
    rig.cluster.connect(node_of(&leader)?, false)?;
    let new_job = rig.short_jobs(1)?;
    let seen = rig.admits_to("NetworkBlocked")?;
    rig.cluster.connect(node_of(&leader)?, true)?;
    Ok(format!("{seen}; a new job runs {new_job}"))
}

pub(super) fn leader(rig: &Rig) -> Result<String> {
    let (leader, opened) = (rig.leader()?, rig.slow_link_named()?);
    kill(rig, &leader)?;
    let killed = Instant::now();
    rig.admin(&["delete", "pod", name_of(&leader), "--force", "--timeout=2m"]).run()?;
    let new_job = rig.short_jobs(1)?;
    let status = rig.fresh_status_when("the other leads", |status| status["pods"]["reporting"] == 4)?;
    let outage = killed.elapsed().as_secs();
    let is_same =
        |link: &Value| ["id", "since", "detectedAt"].iter().all(|field| link[field] == opened[field]);
    ensure!(items(&status["degradedLinks"]).iter().any(is_same), "{opened:#} is not open in {status:#}");
    rig.slow_link_cleared()?;
    Ok(format!("The other takes over in {outage} s, with the finding open; a new job runs {new_job}"))
}

pub(super) fn operator(rig: &Rig) -> Result<String> {
    let replicas = rig.kube().list(&["pods", "--namespace", OPERATOR_NAMESPACE])?;
    replicas.iter().try_for_each(|replica| kill(rig, replica))?;
    Ok(format!("A new job runs {}", rig.short_jobs(1)?))
}
