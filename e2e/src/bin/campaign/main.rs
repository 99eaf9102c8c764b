//! `make campaign`: breaks one thing after another under a running job, and prints what came of each.

mod aftermath;
mod faults;
mod fencing;
mod job;
mod released;
mod rig;
mod steered_job;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};
use ncclscope_e2e::interrupt;

use crate::aftermath::{Aftermath, Judge};
use crate::faults::{FAULTS, churn};
use crate::rig::Rig;

/// Inflicts faults on ncclscope while a job runs on the local cluster, which needs root. After each it checks that the
/// job ran on, that nothing was accused or left behind, that memory is flat, and that a slow link is still named.
#[derive(Parser)]
#[command(name = "campaign")]
struct Arguments {
    /// [default: all]
    #[arg(value_parser = PossibleValuesParser::new(all_faults()))]
    faults: Vec<String>,
    /// Instead, upgrade from the release that `make debug` has built in this checkout
    #[arg(long, value_name = "CHECKOUT", conflicts_with = "faults")]
    upgrade_from: Option<PathBuf>,
    /// Play the kubelets of so many short jobs, from inside the cluster's network
    #[arg(long, hide = true, num_args = 2)]
    play_kubelets: Option<Vec<u32>>,
}

fn all_faults() -> impl Iterator<Item = PossibleValue> {
    let all = FAULTS.iter().map(|it| (it.name, it.what));
    let all = all.chain(fencing::FAULTS.iter().map(|it| (it.name, it.what)));
    all.map(|(name, what)| PossibleValue::new(name).help(what))
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match (arguments.play_kubelets.as_deref(), &arguments.upgrade_from) {
        (Some(&[from, to]), _) => churn::play_kubelets(from..to),
        (_, Some(checkout)) => interrupt::catch().and_then(|()| released::upgrade_from(checkout)),
        _ => interrupt::catch()
            .and_then(|()| campaign(&arguments))
            .and_then(|()| fencing::campaign(&arguments.faults)),
    };
    let failed = |error| {
        eprintln!("\nThe campaign failed: {error:#}\nThe cluster's logs are in target/logs/cluster.");
        ExitCode::FAILURE
    };
    outcome.map_or_else(failed, |()| ExitCode::SUCCESS)
}

/// It stops at the first failure, since what follows could not be told from its effects.
fn campaign(Arguments { faults, .. }: &Arguments) -> Result<()> {
    if !faults.is_empty() && !FAULTS.iter().any(|fault| faults.contains(&fault.name.into())) {
        return Ok(());
    }
    let began = Instant::now();
    eprintln!("Starting a local cluster, ncclscope and a job of four ranks...");
    let rig = Rig::start()?;
    let mut judge = Judge::new(&rig);
    println!("\n| Fault | What was done | Meanwhile | {} |\n{}|", Aftermath::HEADINGS, "| --- ".repeat(8));
    println!("| | Nothing | | {} |", judge.examine().context("before any fault")?);
    for fault in FAULTS.iter().filter(|fault| faults.is_empty() || faults.iter().any(|it| it == fault.name)) {
        let (meanwhile, aftermath) =
            (fault.inflict)(&rig).and_then(|seen| Ok((seen, judge.examine()?))).context(fault.name)?;
        println!("| `{}` | {} | {meanwhile} | {aftermath} |", fault.name, fault.what);
    }
    faults::remove_everything(&rig).and_then(|()| rig.job.finish()).context("at the end")?;
    println!(
        "\nWith the release and the CRDs removed, nothing of ours was left, and the job completed. All passed in {} s.",
        began.elapsed().as_secs()
    );
    Ok(())
}
