//! An upgrade from an earlier release, under a job that has an open finding.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Image, Run, in_checkout, items};
use serde_json::Value;

use crate::rig::{self, Rig};

const IMAGE: &str = "example.com/ncclscope";

/// `checkout` is that release's, after `make debug`.
pub(crate) fn upgrade_from(checkout: &Path) -> Result<()> {
    let built = |name| checkout.join("target/debug").join(name);
    let image = Image::running(&format!("{IMAGE}:released"), built("ncclscope"))
        .with_library(built("libnccl_profiler_scope.so"), "libnccl-profiler-scope.so");
    let rig = Rig::start_with(|cluster| {
        cluster.load(&image).with_context(|| format!("run `make debug` in {}", checkout.display()))?;
        let mut install = rig::helm(cluster.kube(), "install");
        install.arg(checkout.join("charts/ncclscope")).arg("--create-namespace");
        install.arg(format!("--set=image.repository={IMAGE},image.tag=released")).run().map(drop)
    })?;
    rig.slow_link_named()?;
    let before =
        rig.status_when("it is listed", |status| status["findings"].is_array())?["findings"][0].take();
    let steps_before = rig.job.lateness()?.len();

    let mut upgrade = rig::helm(rig.kube(), "upgrade");
    upgrade
        .arg(in_checkout("charts/ncclscope"))
        .args(["--reset-then-reuse-values", "--set=image.tag=local"])
        .run()?;
    let status = rig.fresh_status_when("the old agents are said to be unread", |status| {
        items(&status["pods"]["gaps"]).iter().any(|gap| gap["reason"] == "AgentOutdated")
    })?;
    let is_same =
        |it: &Value| ["id", "kind", "since", "from", "to"].iter().all(|field| it[field] == before[field]);
    ensure!(items(&status["findings"]).iter().any(is_same), "{before:#} is lost: {status:#}");

    rig::wait_until_injecting(rig.kube())?;
    let new_job = rig.short_jobs(1)?;
    let late_millis =
        rig.job.lateness()?.into_iter().skip(steps_before).max().context("the job made no step")?;
    rig.job.finish()?;
    println!("The finding was kept, and the status says `AgentOutdated`. A new job runs {new_job}.");
    println!("The running job completed, and its latest call was {late_millis} ms late.");
    Ok(())
}
