//! `make demo`: a slow link appears in an NcclProfile's status and clears, on a real local cluster.

mod narrator;
mod on_a_cluster;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use ncclscope_e2e::{Cluster, interrupt, scenario};

use crate::narrator::Narrator;

/// What a shell reports of a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

const INTRODUCTION: &str = "\
The job in this demo is a REPLAY, so it needs no GPU. It makes, in real time, the NCCL profiler calls that a real
four-node PyTorch job made. In that job, the link from node3 to node0 was slowed from 2000 to 1000 Mbit/s between
12 s and 22 s. ncclscope is not told so, and everything but the job is real. Ctrl-C stops the demo and cleans up.";

const FULL_DEMO_NEEDS: &str = "\
The full demo starts a four-node Kubernetes cluster with Helm and Prometheus. It needs root on Linux 5.14 or later
with apt-get, and 4 GB of free memory. After this run has built the programs, start it with:

    sudo target/debug/demo";

fn main() -> ExitCode {
    match interrupt::catch().and_then(|()| show()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if interrupt::check().is_err() => {
            eprintln!("\nInterrupted. Nothing is left running.");
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            eprintln!("\nThe demo failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn show() -> Result<()> {
    println!("{INTRODUCTION}");
    let narrator = Narrator::new();
    narrator.step("Starting a local cluster of four nodes (your own kube context is not touched)");
    match Cluster::start(scenario::NODES) {
        Ok(cluster) => on_a_cluster::show(&narrator, cluster),
        Err(obstacle) => interrupt::check().and_then(|()| without_a_cluster(&narrator, &obstacle)),
    }
}

fn without_a_cluster(narrator: &Narrator, obstacle: &anyhow::Error) -> Result<()> {
    narrator.say(&format!("{obstacle:#}"));
    narrator.step("Showing the same recording through `ncclscope run` instead, which takes 33 s");
    narrator.say(&format!("$ ncclscope run --slow-for 3s -- replay e2e/recordings/{}", scenario::RECORDING));
    let status = scenario::without_a_cluster(&[])?.status()?;
    ensure!(status.success(), "ncclscope run failed ({status})");
    println!("\nThat was the short demo, because {obstacle:#}.\n{FULL_DEMO_NEEDS}");
    Ok(())
}
