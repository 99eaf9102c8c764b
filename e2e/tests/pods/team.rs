//! The cluster, and a team's namespace in it.

use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use ncclscope_e2e::{Cluster, Image, Run, built, items, scenario, wait_for};
use ncclscope_replay::Recording;
use serde_json::{Value, json};

/// Has the replayer, a long recording, and `sh`, `env` and `sleep`.
pub(crate) const TRAINER: &str = "example.com/long-trainer:local";
/// Nothing else runs there, so that a pod can be cut to its size.
pub(crate) const EMPTY_NODE: &str = "node1";

pub(crate) fn cluster() -> &'static Cluster {
    &started().0
}

/// From the chart's notes.
pub(crate) fn scrape_configs() -> &'static str {
    &started().1
}

fn started() -> &'static (Cluster, String) {
    static CLUSTER: LazyLock<Result<(Cluster, String)>> = LazyLock::new(start);
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("{error:#}\nThe logs are in target/logs/cluster."))
}

fn start() -> Result<(Cluster, String)> {
    let cluster = Cluster::start(2)?;
    let kube = cluster.kube();
    kube.kubectl(&["taint", "node", EMPTY_NODE, "reserved:NoSchedule"]).run()?;
    cluster.set_gpus("node0", 64)?;

    cluster.load(&scenario::product_image()?)?;
    let trainer = Image::running(TRAINER, built("replay")?);
    let trainer = ["sh", "env", "sleep"]
        .iter()
        .fold(trainer, |it, name| it.with_library(format!("/bin/{name}").into(), name));
    cluster.load(&trainer.with_folder(Recording::shipped("ddp-cut-link")?.dir(), "/recording"))?;
    let scrape_configs = scenario::install_chart(kube)?;
    Ok((cluster, scrape_configs))
}

/// A pod's spec that asks for a GPU and passes Pod Security's "restricted" level, changed by a merge patch.
pub(crate) fn spec(image: &str, command: &[&str], more: Value) -> Value {
    let container = json!({
        "name": "main",
        "image": image,
        "command": command,
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true},
    });
    let mut spec = json!({
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    });
    json_patch::merge(&mut spec, &more);
    spec
}

pub(crate) fn sleeper(more: Value) -> Value {
    spec(Cluster::BUSYBOX, &["sleep", "inf"], more)
}

pub(crate) fn is_injected(pod: &Value) -> bool {
    pod["spec"]["initContainers"][1]["name"] == "ncclscope-agent"
}

/// Whether `count` pods, and no others, have a gap, for this reason.
pub(crate) fn only_gap_is(status: &Value, reason: &str, count: usize) -> bool {
    matches!(items(&status["pods"]["gaps"]), [gap] if gap["reason"] == reason && gap["count"] == count)
}

pub(crate) struct Team(&'static str);

impl Team {
    /// A namespace that enforces a level of Pod Security, with a profile that is in force.
    pub(crate) fn new(namespace: &'static str, level: &str, mut spec: Value) -> Result<Self> {
        let team = Self(namespace);
        let metadata = json!({"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": level}});
        team.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
        // A node here has few CPUs to hand out.
        spec["agent"] = json!({"resources": {"requests": {"cpu": "10m"}}});
        team.create("ncclscope.dev/v1alpha1", "NcclProfile", "all", spec)?;
        team.kubectl(&["wait", "ncclprofile/all", "--for=condition=Ready", "--timeout=2m"]).run()?;
        team.when("serviceaccount/default", "it exists", |_| true)?;
        Ok(team)
    }

    pub(crate) fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut kubectl = cluster().kube().kubectl(&["--namespace", self.0]);
        kubectl.args(arguments);
        kubectl
    }

    pub(crate) fn apply(&self, object: &Value) -> Result<Value> {
        let stored =
            self.kubectl(&["apply", "--filename=-", "--output=json"]).run_with(&object.to_string())?;
        Ok(serde_json::from_str(&stored)?)
    }

    pub(crate) fn create(&self, version: &str, kind: &str, name: &str, spec: Value) -> Result<Value> {
        self.apply(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
    }

    pub(crate) fn pod(&self, name: &str, spec: Value) -> Result<Value> {
        self.create("v1", "Pod", name, spec)
    }

    pub(crate) fn patch(&self, object: &str, kind: &str, patch: Value) -> Result<()> {
        self.kubectl(&["patch", object, "--type", kind, "--patch", &patch.to_string()]).run().map(drop)
    }

    pub(crate) fn when(&self, object: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("{object}, until {what}"), || {
            let object = self.kubectl(&["get", "--output=json", object]).json()?;
            ensure!(holds(&object), "{object:#}");
            Ok(object)
        })
    }

    pub(crate) fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        Ok(self.when("ncclprofile/all", what, |profile| holds(&profile["status"]))?["status"].take())
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        let _ = self.kubectl(&["delete", "namespace", self.0, "--wait=false"]).run();
    }
}
