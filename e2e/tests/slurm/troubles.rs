//! What befalls a job, or us.

use ncclscope_e2e::{Run, wait_for};
use serde_json::json;

use crate::{SLURM, gap, only_finding, run};

#[test]
fn scancel_and_its_signals_reach_each_task_once_and_leave_a_report() {
    let ran = run(
        "signals",
        r#"cat >listen.py <<'END'
import os, signal
wanted = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
with open("heard" + os.environ["SLURM_PROCID"], "w", buffering=1) as log:
    patience = 120
    while heard := signal.sigtimedwait(wanted, patience):
        print(signal.Signals(heard.si_signo).name, file=log)
        patience = 2 if heard.si_signo == signal.SIGTERM else patience
END
         job=$(sbatch --parsable --nodes 4 --output log --wrap 'srun ncclscope run --report job.json -- python3 listen.py')
         until_true '[[ -e job.json && $(ls heard? 2>/dev/null | wc -l) == 4 ]]'
         scancel --signal USR1 $job
         until_true '(( $(cat heard? | wc -l) >= 4 ))'
         scancel $job
         until_true "! squeue --noheader --format %i | grep -qx $job"
         cat log >&2"#,
    );
    for task in 0..4 {
        assert_eq!(ran.text(&format!("heard{task}")), "SIGUSR1\nSIGTERM\n");
    }
    assert_eq!(ran.json("job.json")["job"]["isRunning"], false);
    assert_eq!(ran.times_said("ncclscope: Unknown: 0 ranks"), 1);
}

#[test]
fn a_collector_that_is_killed_harms_no_rank_and_its_report_says_so() {
    let ran = run(
        "killed",
        r#"srun --nodes 3 ncclscope run --report job.json -- sh -c 'echo $PPID >run$SLURM_PROCID; ./stuck 20 && exit 7' &
         until_true '[[ $(jq .ranks job.json 2>/dev/null) == 3 ]]'
         for pid in $(cat /proc/$(<run0)/task/*/children); do [[ $(</proc/$pid/comm) != collector ]] || kill -KILL $pid; done
         wait $!"#,
    );
    assert_eq!((ran.status, ran.times_said("Exited with exit code 7")), (Some(7), 3));
    assert_eq!(ran.files(".json"), ["job.earlier.json", "job.json"]);
    let report = ran.json("job.json");
    assert_eq!(json!([report["health"], report["ranks"], report["nodes"]]), json!(["Unknown", 3, 3]));
    assert!(gap(&report, "collector_failed").contains("on node"));
}

#[test]
fn a_first_task_that_is_killed_leaves_its_report_and_the_others_write_their_parts() {
    let ran = run(
        "headless",
        r#"srun --nodelist 'node[0-2]' ncclscope run --report job.json -- \
             sh -c 'echo $PPID >run$SLURM_PROCID; echo $$ >rank$SLURM_PROCID; exec ./stuck 200' &
         until_true '[[ $(jq .ranks job.json 2>/dev/null) == 3 ]]'
         kill -KILL $(<run0)
         until_true '[[ -e job.node1.task1.json && -e job.node2.task2.json ]]'
         kill $(cat rank1 rank2)
         wait"#,
    );
    assert_eq!(ran.json("job.node2.task2.json")["ranks"], 1);
    assert_eq!(
        ran.times_said("cannot reach task 0: calling node0:"),
        4,
        "each says so at once, and in its summary"
    );
    assert_eq!(
        json!([ran.json("job.json")["ranks"], ran.json("job.json")["job"]["isRunning"]]),
        json!([3, true])
    );
}

#[test]
fn a_node_that_cannot_find_the_others_is_named_and_writes_its_own_part() {
    let ran = run(
        "missing",
        r#"srun --nodelist 'node[0-2]' sh -c '[ $SLURM_PROCID != 1 ] || export HOME=/run/none SLURM_SUBMIT_DIR=/run/none
             exec ncclscope run --report job.json -- ./stuck 6'"#,
    );
    assert_eq!(
        (ran.status, ran.files(".json")),
        (Some(0), ["job.json", "job.node1.task1.json"].map(String::from).into())
    );
    let [whole, part] = ["job.json", "job.node1.task1.json"].map(|name| ran.json(name));
    assert_eq!(
        json!([whole["health"], whole["ranks"], part["health"], part["ranks"]]),
        json!(["Unknown", 2, "Unknown", 1])
    );
    assert!(gap(&whole, "nodes_missing").starts_with("Nothing has come from node1,"));
    assert!(gap(&part, "one_task_only").contains("give --rendezvous"));
}

#[test]
fn a_crash_is_in_the_report_though_slurm_kills_every_task_for_it() {
    let ran = run(
        "crash",
        r#"srun --nodelist 'node[0-2]' --kill-on-bad-exit ncclscope run --report job.json -- \
             sh -c 'echo $$ >rank$SLURM_PROCID; exec ./stuck 100' &
         until_true '[[ $(jq .ranks job.json 2>/dev/null) == 3 ]]'
         kill -SEGV $(<rank2)
         wait"#,
    );
    let report = ran.json("job.json");
    assert_eq!([&only_finding(&report)["kind"], &only_finding(&report)["at"]["node"]], ["Crash", "node2"]);
}

#[test]
fn another_user_with_the_jobs_variables_can_neither_watch_it_nor_join_it() {
    let folder = SLURM.home("alice").join("private");
    let _shared = crate::QUIET.read().unwrap_or_else(std::sync::PoisonError::into_inner);
    let alices = std::thread::spawn(|| {
        crate::run_now(
            "private",
            r#"srun --nodes 2 bash -c 'if ((SLURM_PROCID)); then export -p | grep " SLURM" >new && mv new variables; else
                 exec ncclscope run --report job.json -- sh -c "until [ -e done ]; do sleep 0.2; done"; fi'"#,
        )
    });
    wait_for("the job", || {
        Ok(folder.join("job.json").metadata().and(folder.join("variables").metadata())?)
    })
    .unwrap();
    let script = "cd ~alice/private; source variables
                  ncclscope watch --once --job $SLURM_JOB_ID 2>&1; ncclscope run -- true 2>&1";
    let said = SLURM.shell("bob", "", script).run();
    std::fs::write(folder.join("done"), "").unwrap();
    let said = said.unwrap();
    assert!(said.contains("there is no sign of job") && said.contains("Permission denied"), "{said}");
    assert!(
        gap(&alices.join().unwrap().json("job.json"), "nodes_missing").starts_with("Nothing has come from")
    );
}
