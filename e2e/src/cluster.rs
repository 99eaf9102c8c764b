//! A real cluster of several nodes, each with its own kubelet and containerd, in Linux namespaces.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::checkout::{in_checkout, tools};
use crate::command::Run;
use crate::image::Image;
use crate::kube::Kube;
use crate::supervisor::Supervisor;

/// A cluster of `node0`, `node1` and so on, each with one `nvidia.com/gpu` that is only a number.
///
/// It has no route out, so it runs only the images that are loaded, and [`Cluster::BUSYBOX`]. It stops when it is
/// dropped or the process ends. The logs of its daemons and pods then move to `target/logs/cluster/`.
#[derive(Debug)]
pub struct Cluster {
    kube: Kube,
    supervisor: Supervisor,
}

impl Cluster {
    /// An image that every node has. It sleeps, unless it is given a command.
    pub const BUSYBOX: &str = "busybox:local";

    /// Fails, saying what is missing, on a machine that cannot run kubelets.
    pub fn check_machine() -> Result<()> {
        let script = in_checkout("e2e/cluster/preflight.sh");
        let output =
            Command::new(&script).output().with_context(|| format!("cannot run {}", script.display()))?;
        let lack = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the local cluster cannot run here: {}", lack.trim_end());
        Ok(())
    }

    /// Installs the programs if need be, and returns once 1 to 9 nodes are ready.
    pub fn start(nodes: u16) -> Result<Self> {
        Self::check_machine()?;
        let supervisor = Supervisor::start("cluster", nodes, &[tools("api")?, tools("cluster")?])?;
        let site = supervisor.site();
        Ok(Self { kube: Kube::new(site, Some(site.state().join("network"))), supervisor })
    }

    /// The admin's access to it. Its kubeconfig works only in the cluster's network, where its commands run.
    pub fn kube(&self) -> &Kube {
        &self.kube
    }

    /// Holds each direction between the pods of the first `nodes` to so many Mbit/s, at the bridge that joins them.
    pub fn shape_links(&self, nodes: u16, megabits: impl Fn(u16, u16) -> u32) -> Result<()> {
        let mut commands = String::new();
        for to in 0..nodes {
            // Only another kind of root replaces the last one's classes.
            commands += &format!("qdisc replace dev node{to} root handle 9: pfifo\n");
            commands += &format!("qdisc replace dev node{to} root handle 1: htb\n");
            for from in (0..nodes).filter(|&from| from != to) {
                let (port, class, rate) = (format!("dev node{to}"), format!("1:1{from}"), megabits(from, to));
                commands += &format!(
                    "class add {port} parent 1: classid {class} htb rate {rate}mbit burst 64k cburst 64k quantum 1514\n\
                     qdisc add {port} parent {class} bfifo limit 512k\n\
                     filter add {port} parent 1: protocol ip u32 match ip src 10.244.{from}.0/24 flowid {class}\n"
                );
            }
        }
        self.kube.command("tc", &["-batch", "-"]).run_with(&commands).map(drop)
    }

    /// Kills the API server, and leaves etcd running.
    pub fn kill_api_server(&self) -> Result<()> {
        self.order("kill-api-server")
    }

    /// Starts a killed API server again. It may not be ready yet.
    pub fn start_api_server(&self) -> Result<()> {
        self.order("start-api-server")
    }

    fn order(&self, order: &str) -> Result<()> {
        Ok(std::fs::write(self.supervisor.site().state().join("orders"), format!("{order}\n"))?)
    }

    /// Takes a node's port on the bridge down, or up again. The control plane reaches Services through `node0`.
    pub fn connect(&self, node: &str, is_connected: bool) -> Result<()> {
        self.kube
            .command("ip", &["link", "set", node, if is_connected { "up" } else { "down" }])
            .run()
            .map(drop)
    }

    /// Has a node claim so many GPUs.
    pub fn set_gpus(&self, node: &str, count: u32) -> Result<()> {
        let gpus = json!({"nvidia.com/gpu": count});
        let status = json!({"status": {"capacity": gpus, "allocatable": gpus}});
        self.kube.patch(&["node", node, "--subresource=status"], &status)
    }

    /// Sends SIGKILL to one of a pod's containers, given its status.
    pub fn kill_container(&self, node: &str, container: &Value) -> Result<()> {
        let id = container["containerID"].as_str().and_then(|id| id.strip_prefix("containerd://"));
        let site = self.supervisor.site();
        (site.command("ctr").arg("--address").arg(site.state().join(node).join("containerd.sock")))
            .args([
                "--namespace=k8s.io",
                "tasks",
                "kill",
                "--signal=SIGKILL",
                id.context("it has not started")?,
            ])
            .run()
            .map(drop)
    }

    /// Loads `image` on every node.
    pub fn load(&self, image: &Image) -> Result<()> {
        let site = self.supervisor.site();
        let root = tempfile::tempdir_in(site.state())?;
        image.write_to(root.path()).with_context(|| format!("cannot make the image {}", image.name))?;
        site.script("image")
            .arg(&image.name)
            .arg(root.path())
            .arg(Image::USER)
            .arg(&image.entrypoint)
            .run()?;
        Ok(())
    }

    /// Loads the image in an archive on every node.
    pub fn import(&self, archive: &std::path::Path) -> Result<()> {
        self.supervisor.site().script("import").arg(archive).run().map(drop)
    }
}
