//! Recorded faults, with each rank in a task of its own.

use serde_json::json;

use crate::{only_finding, run_alone};

#[test]
fn a_slow_link_is_named_once_in_one_report_and_one_timeline() {
    // The variable is as in an interactive shell, from which steps are often started.
    let ran = run_alone(
        "link",
        "SLURM_PTY_PORT=1 srun --nodes 4 ncclscope run --slow-for 3s --report job-%j.json --trace trace.json -- ./rank 7001 ddp-recovers",
    );
    let [name] = &ran.files("job-")[..] else { panic!("{:?}", ran.files("job-")) };
    let report = ran.json(name);
    assert_eq!(*name, format!("job-{}.json", report["job"]["ids"][0]["value"].as_str().unwrap()));
    let link = only_finding(&report);
    assert_eq!([&link["kind"], &link["from"]["node"], &link["to"]["node"]], ["SlowLink", "node3", "node0"]);
    assert!((850e6..=1150e6).contains(&link["bitsPerSecond"].as_f64().unwrap()), "{link:#}");
    assert_eq!(json!([ran.status, report["ranks"], report["nodes"], report["gaps"]]), json!([0, 4, 4, null]));
    assert_eq!(["ncclscope: SlowLink: ", "ncclscope: Faulty: 4 ranks"].map(|it| ran.times_said(it)), [1, 1]);

    let counted: u64 =
        report["operations"].as_array().unwrap().iter().filter_map(|it| it["count"].as_u64()).sum();
    let trace = ran.json("trace.json");
    let slices = Vec::from_iter(
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["args"]["sequence"].is_u64()),
    );
    assert_eq!(slices.len() as u64, counted, "the trace has each rank's part of each operation");
    assert_eq!(ran.files(".ncclscope"), [""; 0], "the job's secret is removed");
}

#[test]
fn a_hang_and_a_straggler_in_two_jobs_on_one_node_are_each_named_once_in_their_own_report() {
    let ran = run_alone(
        "two",
        "srun --nodes 4 ncclscope run --stall-after 5s --report hang.json -- ./rank 7002 ddp-stall 2>hang.log &
         srun --nodelist node0 --ntasks 4 ncclscope run --slow-for 2s --report late.json -- \
           ./rank 7003 one-node-straggler 2>late.log &
         until_true 'grep -qs Hang hang.json'
         ncclscope watch --once --job $(jq --raw-output .job.ids[0].value hang.json) >watched
         wait
         cat hang.log late.log >&2",
    );
    for (name, kind, rank, node, nodes) in
        [("hang", "Hang", 1, "node1", 4), ("late", "Straggler", 2, "node0", 1)]
    {
        let report = ran.json(&format!("{name}.json"));
        let finding = only_finding(&report);
        let found = json!([
            finding["kind"],
            finding["at"]["rank"],
            finding["at"]["node"],
            report["ranks"],
            report["nodes"]
        ]);
        assert_eq!(found, json!([kind, rank, node, 4, nodes]));
        assert_eq!(ran.times_said(&format!("ncclscope: {kind}: ")), 1);
    }
    assert_eq!(ran.files(".json"), ["hang.json", "late.json"]);
    let watched = ran.text("watched");
    assert!(
        watched.contains("\tRunning\t4 ranks on 4 nodes, Faulty") && watched.contains("\tHang\t"),
        "{watched}"
    );
}
