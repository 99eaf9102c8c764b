//! The cluster, with ncclscope installed and the job running.

use std::cell::RefCell;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::{self, NODES, OPERATOR_NAMESPACE};
use ncclscope_e2e::{Cluster, Image, Kube, Run, built, condition, in_checkout, items, tools, wait_for};
use ncclscope_replay::Recording;
use serde_json::{Value, json};

use crate::job::Job;

pub(crate) const PROFILE: &str = "ncclprofile/llm";
/// The operator keeps off node0, by which the control plane reaches Services, so that its node can be cut off.
const OFF_NODE0: &str = "--set=nodeSelector.pool=system";

pub(crate) struct Rig {
    pub cluster: Cluster,
    pub job: Job,
    /// The findings as they stood when the link was last seen to be well again.
    earlier_findings: RefCell<Value>,
}

impl Rig {
    pub(crate) fn start() -> Result<Self> {
        Self::start_with(|cluster| install(cluster.kube()))
    }

    pub(crate) fn start_with(install: impl FnOnce(&Cluster) -> Result<()>) -> Result<Self> {
        let cluster = Cluster::start(NODES)?;
        let kube = cluster.kube();
        cluster.set_gpus("node0", 16)?;
        kube.kubectl(&["label", "nodes", "node1", "node2", "node3", "pool=system"]).run()?;
        cluster.load(&scenario::product_image()?)?;
        let trainer = Image::running("example.com/trainer:local", built("replay")?)
            .with_library(tools("cluster")?.join("busybox"), "busybox");
        cluster.load(&trainer.with_folder(Recording::shipped(scenario::RECORDING)?.dir(), "/recording"))?;

        install(&cluster)?;
        apply_profile(kube)?;
        let job = Job::start(kube)?;
        Ok(Self { job, cluster, earlier_findings: RefCell::default() })
    }

    pub(crate) fn kube(&self) -> &Kube {
        self.cluster.kube()
    }

    /// `kubectl` in the operator's namespace.
    pub(crate) fn admin(&self, arguments: &[&str]) -> Command {
        self.kube().kubectl(&[&["--namespace", OPERATOR_NAMESPACE], arguments].concat())
    }

    pub(crate) fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("a status in which {what}"), || {
            let status = self.kube().get(&[PROFILE])?["status"].take();
            ensure!(holds(&status), "{status:#}");
            Ok(status)
        })
    }

    /// The same for a status that was written from now on: an edit of the spec tells it from an old one.
    pub(crate) fn fresh_status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let generation = wait_for("the API server", || {
            let generation = self.kube().get(&[PROFILE])?["metadata"]["generation"].as_u64();
            self.edit_profile(json!({"priority": generation})).map(|()| generation)
        })?;
        self.status_when(what, |status| status["observedGeneration"].as_u64() > generation && holds(status))
    }

    pub(crate) fn edit_profile(&self, spec: Value) -> Result<()> {
        self.kube().patch(&[PROFILE, "--type=merge"], &json!({"spec": spec}))
    }

    /// Waits until pods are said to be unheard for a reason, and the job is not said to be healthy.
    pub(crate) fn admits_to(&self, gap: &str) -> Result<String> {
        self.status_when(gap, |status| {
            items(&status["pods"]["gaps"]).iter().any(|it| it["reason"] == gap)
                && condition(status, "Degraded")["status"] == "Unknown"
        })?;
        Ok(format!("The status says `{gap}`"))
    }

    /// Fails if anything was accused since the link was last slow. Closed findings stay listed.
    pub(crate) fn accuses_nothing(&self, status: &Value) -> Result<()> {
        let earlier = self.earlier_findings.borrow();
        let is_known = |finding: &Value| {
            items(&earlier).iter().any(|it| ["id", "until"].iter().all(|field| it[field] == finding[field]))
        };
        ensure!(items(&status["findings"]).iter().all(is_known), "a false finding: {:#}", status["findings"]);
        Ok(())
    }

    /// Slows the link, and returns its finding.
    pub(crate) fn slow_link_named(&self) -> Result<Value> {
        self.job.slow_the_link(true)?;
        let mut status = self.status_when("a link is named", |status| status["degradedLinks"].is_array())?;
        let link = status["degradedLinks"][0].take();
        ensure!(is_the_slow_link(&link), "the wrong finding: {link:#}");
        Ok(link)
    }

    pub(crate) fn slow_link_cleared(&self) -> Result<()> {
        self.job.slow_the_link(false)?;
        let mut status =
            self.status_when("the link is clear", |status| status["totals"]["openFindings"] == 0)?;
        let findings = status["findings"].take();
        ensure!(
            matches!(items(&findings), [only] if is_the_slow_link(only)),
            "not one finding: {findings:#}"
        );
        self.earlier_findings.replace(findings);
        Ok(())
    }

    /// The ConfigMaps that the operator has made for jobs.
    pub(crate) fn provisioned_when(&self, count: usize) -> Result<()> {
        wait_for(&format!("{count} dashboards and records"), || {
            let names = self.kube().kubectl(&["get", "configmaps", "--no-headers"]).run()?;
            ensure!(names.lines().filter(|line| line.starts_with("ncclscope-")).count() == count, "{names}");
            Ok(())
        })
    }

    /// The leader's pod.
    pub(crate) fn leader(&self) -> Result<Value> {
        wait_for("a leader", || {
            let lease = self.admin(&["get", "lease/ncclscope", "--output=json"]).json()?;
            let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split_once('_'));
            self.admin(&["get", "pod", holder.context("nobody leads")?.0, "--output=json"]).json()
        })
    }

    /// What the leader has resident.
    pub(crate) fn operator_megabytes(&self) -> Result<f64> {
        // The API server's proxy passes on no Authorization, so the job's pod asks.
        let (leader, token) = (self.leader()?, self.kube().operator_token(OPERATOR_NAMESPACE)?);
        let ip = leader["status"]["podIP"].as_str().context("the leader has no address")?;
        let script = format!("wget -qO - --header 'Authorization: Bearer {token}' http://{ip}:8080/metrics");
        let page = wait_for("its metrics", || self.job.shell(0, &script))?;
        let bytes =
            page.lines().find_map(|line| line.strip_prefix("ncclscope_operator_resident_memory_bytes "));
        Ok(bytes.context("it does not tell its memory")?.parse::<f64>()? / 1e6)
    }

    /// Runs real Jobs that do nothing, and says whether they were profiled.
    pub(crate) fn short_jobs(&self, count: usize) -> Result<&'static str> {
        const SHORT: &str = "--selector=length=short";
        let mut template = short_pod("");
        template["metadata"]["labels"]["length"] = json!("short");
        let job = |number| {
            let metadata = json!({"name": format!("short-{number}"), "labels": {"length": "short"}});
            let spec = json!({"backoffLimit": 0, "template": {"metadata": template["metadata"], "spec": template["spec"]}});
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
        };
        let kube = self.kube();
        kube.apply(
            &json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..count).map(job))})
                .to_string(),
        )?;
        let mut wait = kube.kubectl(&["wait", "jobs", SHORT, "--for=condition=Complete", "--timeout=2m"]);
        wait.run().context("a new job did not complete")?;
        let were_injected = kube.list(&["pods", SHORT])?.iter().all(is_injected);
        kube.kubectl(&["delete", "jobs,pods", SHORT, "--timeout=2m"]).run()?;
        Ok(if were_injected { "profiled" } else { "unprofiled" })
    }
}

fn is_the_slow_link(finding: &Value) -> bool {
    [&finding["kind"], &finding["from"]["node"], &finding["to"]["node"]] == ["SlowLink", "node3", "node0"]
        && finding["bitsPerSecond"].as_f64().is_some_and(|rate| (850e6..1150e6).contains(&rate))
}

pub(crate) fn short_pod(name: &str) -> Value {
    let resources = json!({"limits": {"nvidia.com/gpu": "1"}});
    let container =
        json!({"name": "main", "image": Cluster::BUSYBOX, "command": ["true"], "resources": resources});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"team": "llm"}},
        "spec": {"nodeName": "node0", "restartPolicy": "Never", "containers": [container]},
    })
}

fn is_injected(pod: &Value) -> bool {
    pod["spec"]["initContainers"].is_array()
}

/// Whether a pod would be injected now. Fails if it would be refused.
pub(crate) fn injects(kube: &Kube) -> Result<bool> {
    let mut create = kube.kubectl(&["create", "--filename=-", "--dry-run=server", "--output=json"]);
    Ok(is_injected(&serde_json::from_str(&create.run_with(&short_pod("trial").to_string())?)?))
}

pub(crate) fn wait_until_injecting(kube: &Kube) -> Result<()> {
    wait_for("the webhook", || injects(kube)?.then_some(()).context("a pod is not injected"))
}

pub(crate) fn apply_profile(kube: &Kube) -> Result<()> {
    let spec = json!({
        "podSelector": {"matchLabels": {"team": "llm"}},
        // Far more eager than the defaults, so that a short fault of ours would be long enough to be taken for the job's.
        "detection": {"links": {"slowFor": "2s"}, "stragglers": {"slowFor": "2s"}, "stalls": {"after": "5s"}},
        "agent": {"resources": {"requests": {"cpu": "10m"}}},
        "keepFinishedJobs": "0s",
    });
    let kind = "NcclProfile";
    let profile = json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": kind, "metadata": {"name": "llm"}, "spec": spec});
    kube.apply(&profile.to_string()).and_then(|_| wait_until_injecting(kube))
}

pub(crate) fn helm(kube: &Kube, verb: &str) -> Command {
    kube.helm(&[verb, "ncclscope", "--namespace", OPERATOR_NAMESPACE, "--wait", "--timeout=2m"])
}

pub(crate) fn install(kube: &Kube) -> Result<()> {
    scenario::install_chart_with(kube, &[OFF_NODE0]).map(drop)
}

pub(crate) fn upgrade(kube: &Kube, flag: &str) -> Result<()> {
    helm(kube, "upgrade").arg(in_checkout("charts/ncclscope")).args(["--reuse-values", flag]).run().map(drop)
}
