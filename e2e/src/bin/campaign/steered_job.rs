//! A second job, in a namespace of its own, which hangs or saves a checkpoint when it is told to.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Image, Run, built, condition, in_checkout, items, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::Rig;

const IMAGE: &str = "example.com/steered:local";
/// Python itself, and then all that the job imports.
const LIST_FILES: &str = "import sys; sys.path.insert(0, sys.argv[1]); import encodings.utf_8, os, steered_job
print(os.path.realpath(sys.executable), *filter(None, (getattr(it, '__file__', None) for it in sys.modules.values())))";
/// Enough for diagnosis to know how long a step takes.
const FIRST_STEPS: u64 = 30;

pub(crate) struct SteeredJob<'a> {
    rig: &'a Rig,
    /// A new one each time, since this cluster can take minutes to delete one.
    namespace: String,
    folder: TempDir,
}

impl<'a> SteeredJob<'a> {
    /// Returns once it trains. `retries` are fields of the Job's spec.
    pub(crate) fn start(rig: &'a Rig, restart: Value, retries: Value) -> Result<Self> {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let namespace = format!("steered-{}", JOBS.fetch_add(1, Relaxed));
        let python = load_image(rig)?;
        let job = Self {
            rig,
            namespace,
            folder: tempfile::Builder::new().prefix("ncclscope-").tempdir_in("/dev/shm")?,
        };
        job.order("")?;
        rig.kube().kubectl(&["create", "namespace", &job.namespace]).run()?;
        let spec = json!({
            "restart": restart,
            "detection": {"stalls": {"after": "3s"}},
            "agent": {"resources": {"requests": {"cpu": "10m"}}},
        });
        job.apply("ncclscope.dev/v1alpha1", "NcclProfile", spec)?;
        job.status_when("it is ready", |status| condition(status, "Ready")["status"] == "True")?;

        let container = json!({
            "name": "trainer",
            "image": IMAGE,
            "command": [python, "-B", "-S", in_checkout("e2e/demo/steered_job.py"), "/folder"],
            "resources": {"limits": {"nvidia.com/gpu": 1}},
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [{"name": "folder", "mountPath": "/folder"}, {"name": "shm", "mountPath": "/dev/shm"}],
        });
        let volumes = json!([
            {"name": "folder", "hostPath": {"path": job.folder.path()}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ]);
        let mut spec = retries;
        spec["template"]["spec"] =
            json!({"restartPolicy": "Never", "containers": [container], "volumes": volumes});
        (spec["completionMode"], spec["completions"], spec["parallelism"]) =
            (json!("Indexed"), json!(2), json!(2));
        job.apply("batch/v1", "Job", spec)?;
        job.reaches_step(1, FIRST_STEPS)?;
        job.status_when("it reports", |status| status["pods"]["reporting"] == 2)?;
        Ok(job)
    }

    /// An object that is called `steered`.
    pub(crate) fn apply(&self, api_version: &str, kind: &str, spec: Value) -> Result<()> {
        let metadata = json!({"name": "steered", "namespace": self.namespace});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        self.rig.kube().apply(&object.to_string()).map(drop)
    }

    pub(crate) fn kubectl(&self, arguments: &[&str]) -> Command {
        self.rig.kube().kubectl(&[&["--namespace", &self.namespace], arguments].concat())
    }

    pub(crate) fn get(&self, arguments: &[&str]) -> Result<Value> {
        self.kubectl(&["get", "--output=json"]).args(arguments).json()
    }

    /// To rank 1: `hang`, `write`, `save`, `lag` or nothing.
    pub(crate) fn order(&self, order: &str) -> Result<()> {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, order)?;
        Ok(fs::rename(draft, self.folder.path().join("order"))?)
    }

    pub(crate) fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("a status in which {what}"), || {
            let status = self.get(&["ncclprofile/steered"])?["status"].take();
            ensure!(holds(&status), "{status:#}");
            Ok(status)
        })
    }

    /// Its entry in the status, once that is in this phase and has these words.
    pub(crate) fn decision(&self, phase: &str, words: &str) -> Result<Value> {
        let holds = |it: &Value| it["phase"] == phase && it["message"].to_string().contains(words);
        let status =
            self.status_when(&format!("it is {phase}: {words}"), |status| holds(&status["restarts"][0]));
        Ok(status?["restarts"][0].take())
    }

    /// That of the rank which is behind. The first attempt is 1.
    pub(crate) fn step(&self, attempt: u32) -> Result<u64> {
        let of = |rank| -> Result<u64> {
            Ok(fs::read_to_string(self.folder.path().join(format!("step-{attempt}-{rank}")))?.parse()?)
        };
        Ok(of(0)?.min(of(1)?))
    }

    pub(crate) fn reaches_step(&self, attempt: u32, step: u64) -> Result<()> {
        wait_for(&format!("step {step} of attempt {attempt}"), || {
            let reached = self.step(attempt)?;
            ensure!(reached >= step, "it is at {reached}");
            Ok(())
        })
    }

    /// How often each rank has been started.
    pub(crate) fn starts(&self) -> [usize; 2] {
        let log = |rank| fs::read_to_string(self.folder.path().join(format!("starts-{rank}")));
        [0, 1].map(|rank| log(rank).unwrap_or_default().lines().count())
    }

    /// By rank.
    pub(crate) fn pods(&self) -> Result<Vec<Value>> {
        Ok(items(&self.get(&["pods", "--sort-by=.spec.hostname"])?["items"]).to_vec())
    }

    /// The messages of the Job's Events that have this reason.
    pub(crate) fn events(&self, reason: &str) -> Result<Vec<Value>> {
        let events =
            self.get(&["events", &format!("--field-selector=involvedObject.kind=Job,reason={reason}")])?;
        Ok(items(&events["items"]).iter().map(|event| event["message"].clone()).collect())
    }

    pub(crate) fn remove(self) -> Result<()> {
        self.kubectl(&["delete", "jobs,pods,ncclprofiles", "--all", "--timeout=2m"]).run().map(drop)
    }
}

/// Returns the path of its Python.
fn load_image(rig: &Rig) -> Result<String> {
    let files = Command::new("python3")
        .args(["-B", "-I", "-S", "-c", LIST_FILES])
        .arg(in_checkout("e2e/demo"))
        .run()?;
    // The replayer brings the libraries that the plugin needs.
    let image = Image::running(IMAGE, built("replay")?);
    rig.cluster.load(&files.split_whitespace().fold(image, |image, file| image.with_file(file.into())))?;
    Ok(files.split(' ').next().context("no Python")?.into())
}
