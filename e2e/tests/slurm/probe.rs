//! `srun ncclscope probe`, over wires that the kernel's traffic shaper holds to a rate.

use std::sync::PoisonError;

use ncclscope_e2e::Run;

use crate::{QUIET, SLURM, only_finding, run_now};

#[test]
fn a_probe_of_an_allocation_names_the_slow_node() {
    let _alone = QUIET.write().unwrap_or_else(PoisonError::into_inner);
    let on_each_port = |command: &str| {
        let script = format!("for n in 0 1 2 3; do tc qdisc {command} || exit; done");
        SLURM.shell("root", "", &script).run().unwrap()
    };
    on_each_port("add dev node$n root tbf rate $((n == 2 ? 20 : 100))mbit burst 256k limit 512k");
    let ran = run_now("probe", "srun --nodes 4 --ntasks-per-node 2 ncclscope probe --report probe.json");
    on_each_port("delete dev node$n root");

    let result = ran.json("probe.json");
    assert_eq!([&only_finding(&result)["kind"], &only_finding(&result)["at"]["node"]], ["SlowNode", "node2"]);
    assert_eq!((ran.status, ran.printed.matches("Failed: 12 links measured").count()), (Some(1), 1));
}
