//! The manual's batch script, as it stands there.

use ncclscope_e2e::in_checkout;

use crate::{only_finding, run};

#[test]
fn the_manuals_batch_script_requeues_a_hung_job_without_its_bad_node() {
    let page = std::fs::read_to_string(in_checkout("docs/slurm.md")).unwrap();
    let script = page.split("```").find_map(|block| block.strip_prefix("sh\n#!/bin/bash\n")).unwrap();
    let script = script.lines().filter(|line| !line.contains("--gpus")).collect::<Vec<_>>().join("\n");
    let script = script.replace("--end-hung-after 10m", "--end-hung-after 15s").replace(".html", ".json");
    let ran = run(
        "requeue",
        &format!(
            r#"cat >train.sbatch <<'END'
#!/bin/bash
{script}
END
             cat >torchrun <<'END'
#!/bin/sh
echo $SLURMD_NODENAME >>nodes${{SLURM_RESTART_COUNT:-0}}
[ -n "$SLURM_RESTART_COUNT" ] || ./stuck 200
END
             chmod +x torchrun
             job=$(PATH=$PWD:$PATH sbatch --parsable --nodes 3 --output log train.sbatch)
             until_true "! squeue --noheader --format %i | grep -qx $job"
             cat log >&2"#
        ),
    );
    let [earlier, last] = &ran.files(".json")[..] else { panic!("{:?}", ran.files(".json")) };
    assert_eq!(*earlier, last.replace(".json", ".attempt0.json"));
    let earlier = ran.json(earlier);
    let bad = only_finding(&earlier)["at"]["node"].as_str().unwrap();
    let [first, second] = ["nodes0", "nodes1"].map(|name| ran.text(name));
    assert!(
        first.contains(bad) && !second.contains(bad) && second.lines().count() == 3,
        "{bad}\n{first}\n{second}"
    );
    assert_eq!((ran.times_said("ncclscope: Hang: "), &ran.json(last)["job"]["exitStatus"]), (1, &0.into()));
}
