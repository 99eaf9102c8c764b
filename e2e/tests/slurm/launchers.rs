//! Other ways to start a job's tasks.

use serde_json::json;

use crate::{gap, run};

#[test]
fn the_tasks_of_mpirun_find_each_other_with_two_on_one_node() {
    for (folder, mpirun, rank) in [
        ("openmpi", "mpirun.openmpi --map-by node --bind-to none", "OMPI_COMM_WORLD_RANK"),
        ("mpich", "mpirun.mpich", "PMI_RANK"),
    ] {
        let ran = run(
            folder,
            &format!(
                "salloc --nodes 2 --ntasks 3 {mpirun} -np 3 ncclscope run --report job.json -- sh -c './stuck 5 ${rank}'"
            ),
        );
        let report = ran.json("job.json");
        assert_eq!(
            json!([ran.status, report["ranks"], report["nodes"], ran.files(".json")]),
            json!([0, 3, 2, ["job.json"]])
        );
    }
}

#[test]
fn two_steps_of_one_job_at_once_have_a_report_each() {
    let ran = run(
        "steps",
        "salloc --nodes 3 sh -c 'for _ in 1 2; do srun --overlap ncclscope run --report step%s.json -- ./stuck 5 & done; wait'",
    );
    assert_eq!(ran.files(".json"), ["step0.json", "step1.json"]);
    assert_eq!(ran.times_said(": 3 ranks on 3 nodes"), 2);
}

#[test]
fn a_command_that_enters_a_container_without_our_folders_is_told_what_to_bind() {
    let ran = run(
        "container",
        r"printf '#!/bin/sh\n' >enroot && chmod +x enroot
          srun --nodes 2 ncclscope run --report job.json -- ./enroot start image",
    );
    assert!(
        gap(&ran.json("job.json"), "no_ranks")
            .contains("--mount /dev/shm:/dev/shm --env NCCL_PROFILER_PLUGIN")
    );
    assert_eq!(ran.times_said("--mount /run/home/shared:/run/home/shared"), 1);
}
