//! Many short jobs. One machine's kubelets start about a pod a second, so most are run by none: each is a real pod
//! that goes through the real webhook, and we say what becomes of it and answer in place of its agent.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use ncclscope_e2e::{Run, StandIn};
use serde_json::json;
use tokio::time::timeout;

use crate::rig::{Rig, short_pod};

const JOBS: u32 = 1000;
/// Of those, so many are Jobs on a real kubelet.
const REAL: u32 = 10;
/// By then the operator keeps as many finished jobs as it ever will.
const WARM_AFTER: u32 = 400;
/// A leak of 5 kB for each job would show.
const MAY_GROW_MB: f64 = 3.0;
const AT_ONCE: u32 = 40;
/// On the nodes' own network, and answered by the control plane.
const ADDRESSES: &str = "10.200.0.128/25";
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) fn churn(rig: &Rig) -> Result<String> {
    rig.kube().command("ip", &["route", "add", "local", ADDRESSES, "dev", "lo"]).run()?;
    rig.edit_profile(json!({"keepFinishedJobs": "1h"}))?;
    ensure!(rig.short_jobs(REAL as usize)? == "profiled", "a job was missed");
    let program = std::env::current_exe()?;
    let megabytes_after = |jobs: Range<u32>| {
        let (from, to) = (jobs.start.to_string(), jobs.end.to_string());
        rig.kube().command(&program.to_string_lossy(), &["--play-kubelets", &from, &to]).run()?;
        // The 200 that are kept, and the long job with its record.
        rig.status_when("they have ended", |it| it["pods"]["matched"] == 4 && it["totals"]["jobs"] == 201)?;
        rig.provisioned_when(202).and_then(|()| rig.operator_megabytes())
    };
    let (warm, last) = (megabytes_after(REAL..WARM_AFTER)?, megabytes_after(WARM_AFTER..JOBS)?);
    ensure!(last < warm + MAY_GROW_MB, "the operator grew from {warm:.1} to {last:.1} MB");
    rig.edit_profile(json!({"keepFinishedJobs": "0s"}))?;
    Ok(format!(
        "Each is injected; the operator has {warm:.1} MB after {WARM_AFTER}, and {last:.1} MB after all"
    ))
}

pub(crate) fn play_kubelets(jobs: Range<u32>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let pods = Api::default_namespaced(Client::try_default().await?);
        let one_after_another = async |lane| {
            for number in jobs.clone().filter(|number| number % AT_ONCE == lane) {
                let ended = timeout(PATIENCE, run(&pods, number)).await;
                ended.with_context(|| format!("the agent of job {number} was not read"))??;
            }
            anyhow::Ok(())
        };
        try_join_all((0..AT_ONCE).map(one_after_another)).await.map(drop)
    })
}

/// A job lasts until its agent has been read twice. Addresses are soon used again, as a node's are.
async fn run(pods: &Api<Pod>, number: u32) -> Result<()> {
    let name = format!("churn-{number}");
    let mut pod = short_pod(&name);
    pod["spec"]["nodeName"] = json!(format!("absent-{number}"));
    let pod = json!(pods.create(&PostParams::default(), &serde_json::from_value(pod)?).await?);
    let ip = Ipv4Addr::new(10, 200, 0, 128 + (number % (3 * AT_ONCE)) as u8);
    let agent = StandIn::of(&pod, ip.into(), 0, 1)?;
    let report =
        async |status| pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await;
    report(agent.running()).await?;
    tokio::select! {
        Err(error) = agent.serve() => return Err(error),
        () = agent.has_answered(2) => {}
    }
    report(json!({"status": {"phase": "Succeeded"}})).await?;
    Ok(pods.delete(&name, &DeleteParams::default()).await.map(drop)?)
}
