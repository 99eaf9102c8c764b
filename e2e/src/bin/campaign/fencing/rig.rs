//! A cluster whose links are really shaped, with ncclscope allowed to probe and to fence.

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::{self, NODES, OPERATOR_NAMESPACE, name_of};
use ncclscope_e2e::{Cluster, Kube, Run, condition, items, wait_for};
use serde_json::{Value, json};

use crate::job::Job;
use crate::rig::{PROFILE, apply_profile, upgrade};

const VALUES: &str = "--set=confirm.mode=On,confirm.interval=20s,confirm.probe.expectedRatePerGPU=100M,\
                      fence.mode=On,fence.taint=true";
const PROBES: &str = "--namespace=ncclscope-probes";
const MEMORY: [&str; 3] = ["configmap/ncclscope-placement", "--namespace", OPERATOR_NAMESPACE];
/// In Mbit/s. Every link is held to a rate that a busy machine can still fill.
const WELL: u32 = 100;
const SLOW: u32 = 20;

pub(super) struct Rig(Cluster);

/// For what may take several probes, one after another.
fn wait_long_for(what: &str, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    let mut wait = || wait_for(what, &mut attempt);
    wait().or_else(|_| wait()).or_else(|_| wait())
}

impl Rig {
    pub(super) fn start() -> Result<Self> {
        let cluster = Cluster::start(NODES)?;
        scenario::load_images(&cluster)?;
        scenario::install_chart_with(cluster.kube(), &[VALUES])?;
        apply_profile(cluster.kube()).map(|()| Self(cluster))
    }

    pub(super) fn kube(&self) -> &Kube {
        self.0.kube()
    }

    /// Returns once no replica has the old value.
    pub(super) fn set(&self, value: &str) -> Result<()> {
        upgrade(self.kube(), &format!("--set={value}"))?;
        wait_for("the old replicas to go", || {
            ensure!(self.kube().list(&["pods", "--namespace", OPERATOR_NAMESPACE])?.len() == 2, "not yet");
            Ok(())
        })
    }

    /// Leaves the links that `is_slow` picks slow, and all others well.
    pub(super) fn wire(&self, is_slow: impl Fn(u16, u16) -> bool) -> Result<()> {
        self.0.shape_links(NODES, |from, to| if is_slow(from, to) { SLOW } else { WELL })
    }

    /// Mends the links, and has the last fault forgotten.
    pub(super) fn reset(&self) -> Result<()> {
        let kube = self.kube();
        self.wire(|_, _| false)?;
        wait_long_for("the last fault to be forgotten", || {
            if kube.get(&MEMORY).is_ok() {
                kube.kubectl(&["annotate", "--overwrite"]).args(MEMORY).arg("ncclscope.dev/clear=*").run()?;
            }
            ensure!(kube.list(&["ncclprobes,pods", PROBES])?.is_empty(), "a probe is left");
            Ok(())
        })?;
        kube.kubectl(&["delete", "--raw=/api/v1/namespaces/default/events"]).run().map(drop)
    }

    /// Runs a job until its slow link is named, and ends it. Fails if a probe has not waited for that.
    pub(super) fn run_accusing_job(&self) -> Result<()> {
        let (kube, job) = (self.kube(), Job::start(self.kube())?);
        let until = |what: &str, holds: &dyn Fn(&Value) -> bool| {
            wait_for(what, || {
                let status = &kube.get(&[PROFILE])?["status"];
                ensure!(holds(status), "{status:#}");
                Ok(())
            })
        };
        until("the job to report", &|status| status["pods"]["reporting"] == NODES)?;
        job.slow_the_link(true)?;
        until("the link to be named", &|status| status["degradedLinks"][0]["from"]["node"] == "node3")?;
        self.until_event("NodeSuspect", "node3")?;
        ensure!(kube.list(&["ncclprobes", PROBES])?.is_empty(), "a probe did not wait for the job");
        job.finish()?;
        kube.kubectl(&["delete", "job/train", "--cascade=foreground", "--timeout=2m"]).run().map(drop)
    }

    /// Starts a job that would fill every node, waits until so many of its pods have one and the rest cannot, and ends it.
    pub(super) fn nodes_of_next_job(&self, count: usize) -> Result<Vec<Value>> {
        let kube = self.kube();
        let container = json!({"name": "main", "image": Cluster::BUSYBOX, "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let pod =
            json!({"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0});
        let spec = json!({"parallelism": NODES, "completions": NODES, "template": {"spec": pod}});
        kube.apply(
            &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "next"}, "spec": spec})
                .to_string(),
        )?;
        let nodes = wait_for("the next job to be scheduled", || {
            let pods = kube.list(&["pods", "--selector=job-name=next", "--sort-by=.spec.nodeName"])?;
            let nodes: Vec<_> =
                pods.iter().map(|pod| pod["spec"]["nodeName"].clone()).filter(Value::is_string).collect();
            let is_kept_off = |pod: &&Value| {
                condition(&pod["status"], "PodScheduled")["message"].to_string().contains("taint")
            };
            let waiting = pods.iter().filter(is_kept_off).count();
            ensure!(
                (nodes.len(), nodes.len() + waiting) == (count, NODES.into()),
                "its pods are on {nodes:?}"
            );
            Ok(nodes)
        })?;
        kube.kubectl(&["delete", "job/next", "--cascade=foreground", "--timeout=2m"]).run().map(|_| nodes)
    }

    pub(super) fn nodes_with_event(&self, reason: &str) -> Result<Vec<Value>> {
        let events = self.kube().list(&["events", &format!("--field-selector=reason={reason}")])?;
        Ok(events.iter().map(|event| event["involvedObject"]["name"].clone()).collect())
    }

    pub(super) fn until_event(&self, reason: &str, node: &str) -> Result<()> {
        wait_long_for(&format!("{reason} on {node}"), || {
            ensure!(self.nodes_with_event(reason)?.contains(&json!(node)), "there is none");
            Ok(())
        })
    }

    pub(super) fn until_measuring(&self, node: &str) -> Result<()> {
        wait_long_for(&format!("the probe of {node} to measure"), || {
            let probe = self.kube().get(&["ncclprobe", &format!("confirm-{node}"), PROBES])?;
            ensure!(
                condition(&probe["status"], "Complete")["message"].to_string().contains("measuring"),
                "{probe:#}"
            );
            Ok(())
        })
    }

    /// Fails unless just these have the condition, have the taint, and were said to be fenced.
    pub(super) fn has_fenced(&self, expected: &[&str]) -> Result<()> {
        let nodes = self.kube().list(&["nodes"])?;
        let with =
            |has: &dyn Fn(&Value) -> bool| Vec::from_iter(nodes.iter().filter(|it| has(it)).map(name_of));
        let at_fault = with(&|node| condition(&node["status"], "NcclHardwareFault")["status"] == "True");
        let tainted =
            with(&|node| items(&node["spec"]["taints"]).iter().any(|it| it["key"] == "ncclscope.dev/fenced"));
        let announced = self.nodes_with_event("NodeFenced")?;
        ensure!(
            at_fault == expected && tainted == expected && announced == expected,
            "{at_fault:?} are at fault, {tainted:?} tainted and {announced:?} announced"
        );
        Ok(())
    }

    pub(super) fn kill_leader(&self) -> Result<()> {
        let get = |object: &str| self.kube().get(&[object, "--namespace", OPERATOR_NAMESPACE]);
        let lease = get("lease/ncclscope")?;
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split_once('_'));
        let pod = format!("pod/{}", holder.context("nobody leads")?.0);
        let leader = get(&pod)?;
        let node = leader["spec"]["nodeName"].as_str().context("the leader has no node")?;
        self.0.kill_container(node, &leader["status"]["containerStatuses"][0])?;
        self.kube().kubectl(&["delete", &pod, "--namespace", OPERATOR_NAMESPACE, "--force"]).run().map(drop)
    }

    /// For a failure's message.
    pub(super) fn describe(&self) -> String {
        let events =
            self.kube().kubectl(&["get", "events", "--field-selector=involvedObject.kind=Node"]).run();
        let probes = self.kube().kubectl(&["get", "ncclprobes,pods", PROBES]).run();
        events.unwrap_or_default() + &probes.unwrap_or_default()
    }
}
