//! Faults of the hardware, and what the operator does about them. A probe needs free nodes, so these have a cluster of
//! their own. Its job only replays a slow link from node3 to node0: whether that is true depends on the wires.

mod rig;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::Run;

use self::rig::Rig;

pub(crate) struct Fault {
    pub name: &'static str,
    pub what: &'static str,
    inflict: fn(&Rig) -> Result<String>,
}

pub(crate) const FAULTS: &[Fault] = &[
    Fault { name: "fence-dry-run", what: "A NIC is slow, in a dry run", inflict: dry_run },
    Fault { name: "slow-nic", what: "A NIC is slow, and is repaired", inflict: slow_nic },
    Fault { name: "liar", what: "A job says that a healthy link is slow", inflict: liar },
    Fault { name: "slow-fabric", what: "Every link is slow", inflict: slow_fabric },
    Fault { name: "fence-leader", what: "The leader is killed while it probes a slow NIC", inflict: leader },
];

/// Of those that are named, or of all if none is.
pub(crate) fn campaign(names: &[String]) -> Result<()> {
    let chosen: Vec<_> =
        FAULTS.iter().filter(|it| names.is_empty() || names.contains(&it.name.into())).collect();
    if chosen.is_empty() {
        return Ok(());
    }
    eprintln!("Starting a local cluster, and ncclscope with fencing on...");
    let rig = Rig::start()?;
    println!("\n| Fault | What was done | What came of it |\n| --- | --- | --- |");
    for Fault { name, what, inflict } in chosen {
        let seen = rig.reset().and_then(|()| inflict(&rig));
        println!("| `{name}` | {what} | {} |", seen.with_context(|| format!("{name}\n{}", rig.describe()))?);
    }
    Ok(())
}

fn is_of_node3(from: u16, to: u16) -> bool {
    from == 3 || to == 3
}

fn dry_run(rig: &Rig) -> Result<String> {
    rig.set("fence.mode=DryRun")?;
    let mut may = rig.kube().kubectl(&["auth", "can-i", "--as=system:serviceaccount:ncclscope:ncclscope"]);
    ensure!(may.args(["patch", "nodes", "--subresource=status"]).run().is_err(), "it has the right to fence");
    rig.wire(is_of_node3).and_then(|()| rig.run_accusing_job())?;
    rig.until_event("NodeWouldBeFenced", "node3")?;
    rig.has_fenced(&[])?;
    rig.wire(|_, _| false).and_then(|()| rig.until_event("NodeWouldBeReleased", "node3"))?;
    rig.has_fenced(&[]).and_then(|()| rig.set("fence.mode=On"))?;
    Ok("Events say that node3 would be fenced and released, and no Node changes".into())
}

fn slow_nic(rig: &Rig) -> Result<String> {
    rig.wire(is_of_node3).and_then(|()| rig.run_accusing_job())?;
    let ended = Instant::now();
    rig.until_event("NodeFenced", "node3")?;
    let fenced_in = ended.elapsed().as_secs();
    rig.has_fenced(&["node3"])?;
    ensure!(rig.nodes_of_next_job(3)? == ["node0", "node1", "node2"], "the next job did not avoid node3");

    rig.wire(|_, _| false)?;
    let repaired = Instant::now();
    rig.until_event("NodeReleased", "node3")?;
    let released_in = repaired.elapsed().as_secs();
    rig.nodes_of_next_job(4)?;
    Ok(format!(
        "node3 is fenced {fenced_in} s after its job, the next job avoids it, and it is released {released_in} s after its repair"
    ))
}

fn liar(rig: &Rig) -> Result<String> {
    rig.run_accusing_job()?;
    rig.until_event("NodeProbePassed", "node0")?;
    rig.until_event("NodeProbePassed", "node3")?;
    rig.has_fenced(&[]).map(|()| "Both ends pass their probes, and none is fenced".into())
}

fn slow_fabric(rig: &Rig) -> Result<String> {
    rig.wire(|_, _| true).and_then(|()| rig.run_accusing_job())?;
    rig.until_event("NodeProbeInconclusive", "node0")?;
    rig.until_event("NodeProbeInconclusive", "node3")?;
    rig.has_fenced(&[]).map(|()| "Neither end is slower than its partners, and none is fenced".into())
}

fn leader(rig: &Rig) -> Result<String> {
    rig.wire(is_of_node3).and_then(|()| rig.run_accusing_job())?;
    rig.until_measuring("node3").and_then(|()| rig.kill_leader())?;
    rig.until_event("NodeFenced", "node3")?;
    rig.kill_leader().and_then(|()| rig.has_fenced(&["node3"]))?;
    rig.wire(|_, _| false).and_then(|()| rig.until_event("NodeReleased", "node3"))?;
    ensure!(rig.nodes_with_event("NodeFenced")? == ["node3"], "it was not fenced just once");
    Ok("The next leader fences node3 once, and a third releases it".into())
}
