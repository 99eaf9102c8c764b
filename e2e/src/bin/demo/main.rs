//! `make demo`: a slow link is found, on a real local cluster if there can be one, and then a hang with its stack.

mod narrator;
mod on_a_cluster;
mod pages;
mod under_run;

use std::process::ExitCode;

use anyhow::Result;
use ncclscope_e2e::{Cluster, interrupt, scenario};

use crate::narrator::Narrator;
use crate::pages::Pages;

/// What a shell reports of a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

const INTRODUCTION: &str = "\
This demo needs no GPU. Its first job is a REPLAY: it makes, in real time, the NCCL profiler calls that a real
four-node PyTorch job made. In that job, the link from node3 to node0 was slowed from 2000 to 1000 Mbit/s between
12 s and 22 s. Its second job hangs. ncclscope is told of neither fault, and everything but the jobs is real.
Ctrl-C stops the demo and cleans up.";

const CLUSTER_NEEDS: &str = "\
To see the slow link found in Kubernetes, on four local nodes with Helm and Prometheus, you need root on Linux 5.14
or later with apt-get, and 4 GB of free memory. Then run: sudo target/debug/demo";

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
    let (narrator, pages) = (Narrator::new(), Pages::new()?);
    narrator.step("Starting a local cluster of four nodes (your own kube context is not touched)");
    let cluster = Cluster::start(scenario::NODES);
    let has_cluster = cluster.is_ok();
    match cluster {
        Ok(cluster) => on_a_cluster::show(&narrator, cluster, &pages.slow_link)?,
        Err(obstacle) => {
            interrupt::check()?;
            narrator.say(&format!("{obstacle:#}"));
            under_run::slow_link(&narrator, &pages.slow_link)?;
        }
    }
    under_run::hang(&narrator, &pages.hang)?;

    if !has_cluster {
        println!("\n{CLUSTER_NEEDS}");
    }
    narrator.step("Each job has left a report. Open them in a browser:");
    narrator.say(&format!("file://{}\nfile://{}", pages.slow_link.display(), pages.hang.display()));
    pages.check()
}
