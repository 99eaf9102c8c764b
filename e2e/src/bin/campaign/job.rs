//! The job that runs through the whole campaign.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::{self, NODES, name_of};
use ncclscope_e2e::{Kube, Run, items, wait_for};
use serde_json::Value;
use tempfile::TempDir;

/// Seconds of the recording in which one training step was enqueued, before and while node3 to node0 was slow.
const HEALTHY_STEP: &str = "9.95..10.28";
const SLOW_STEP: &str = "13.65..14.3";
/// So that every rank has an order before it is due.
const NOTICE: Duration = Duration::from_millis(200);

/// Defines `$supervisor` and `$agent`. The supervisor's parent is outside the pod's namespace, and so shows as 0.
const PROCESSES: &str = r#"for pid in $(pidof ncclscope); do
    read -r _ _ _ parent _ </proc/$pid/stat; if [ "$parent" = 0 ]; then supervisor=$pid; else agent=$pid; fi
done"#;

pub(crate) struct Job {
    kube: Kube,
    /// In memory, so that no disk holds up a rank.
    folder: TempDir,
}

impl Job {
    pub(crate) fn start(kube: &Kube) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("ncclscope-").tempdir_in("/dev/shm")?;
        let job = Self { kube: kube.clone(), folder };
        job.slow_the_link(false)?;
        let path = job.folder.path().to_string_lossy();
        kube.apply(&include_str!("../../../manifests/long-job.yaml").replace("FOLDER", &path))?;
        let pods = wait_for("the job's pods", || {
            let pods = scenario::job_pods(kube)?;
            ensure!(pods.len() == usize::from(NODES), "there are {}", pods.len());
            Ok(pods)
        })?;
        scenario::release_job(kube, &pods)?;
        Ok(job)
    }

    pub(crate) fn slow_the_link(&self, is_slow: bool) -> Result<()> {
        self.order(if is_slow { SLOW_STEP } else { HEALTHY_STEP })
    }

    fn order(&self, order: &str) -> Result<()> {
        let from = (SystemTime::now() + NOTICE).duration_since(UNIX_EPOCH)?.as_secs_f64();
        let draft = self.folder.path().join("draft");
        fs::write(&draft, format!("{from} {order}"))?;
        Ok(fs::rename(draft, self.folder.path().join("order"))?)
    }

    /// For each step that all ranks have made, the most that a call of it was late, in milliseconds.
    pub(crate) fn lateness(&self) -> Result<Vec<u64>> {
        let of_rank = |rank| {
            let log = fs::read_to_string(self.folder.path().join(format!("rank{rank}")))?;
            Ok(log.lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?)
        };
        let ranks = (0..NODES).map(of_rank).collect::<Result<Vec<_>>>()?;
        let worst = |all: Vec<u64>, its: Vec<u64>| all.into_iter().zip(its).map(|(a, b)| a.max(b)).collect();
        Ok(ranks.into_iter().reduce(worst).unwrap_or_default())
    }

    pub(crate) fn pod(&self, rank: usize) -> Result<Value> {
        scenario::job_pods(&self.kube)?.into_iter().nth(rank).context("a pod is gone")
    }

    /// Runs a script beside a rank. It is told the ids of the `$agent` and its `$supervisor`.
    pub(crate) fn shell(&self, rank: usize, script: &str) -> Result<String> {
        let mut exec = self.kube.kubectl(&["exec", name_of(&self.pod(rank)?), "--container=trainer", "--"]);
        exec.args(["busybox", "sh", "-ec", &format!("{PROCESSES}\n{script}")]).run()
    }

    /// Fails if a trainer has stopped or been started again.
    pub(crate) fn runs_undisturbed(&self) -> Result<()> {
        let pods = scenario::job_pods(&self.kube)?;
        let trainers: Vec<_> =
            pods.iter().flat_map(|pod| items(&pod["status"]["containerStatuses"])).collect();
        let runs = |trainer: &&Value| trainer["state"]["running"].is_object() && trainer["restartCount"] == 0;
        ensure!(
            trainers.len() == usize::from(NODES) && trainers.iter().all(runs),
            "the job was harmed: {trainers:#?}"
        );
        Ok(())
    }

    pub(crate) fn finish(&self) -> Result<()> {
        self.runs_undisturbed().and_then(|()| self.order("end"))?;
        ensure!(scenario::job_outcome(&self.kube)? == "Complete", "the job failed");
        Ok(())
    }
}
