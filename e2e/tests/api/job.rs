//! A replayed job: the real plugin, and real agents started as their pods' specs say.

use std::net::SocketAddr;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use ncclscope_e2e::{built, free_port, in_checkout, signal, until_dropped};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::tenant::{Tenant, items, worker};

/// Its processes end when this is dropped.
pub(crate) struct Job(Vec<(Agent, Child)>);

pub(crate) struct Agent {
    pub address: SocketAddr,
    _process: Child,
    pub journals: TempDir,
}

impl Job {
    /// The Job `llama`. Rank N is the pod rankN on nodeN.
    pub(crate) fn start(tenant: &Tenant, recording: &str) -> Result<Self> {
        let pod = |rank| {
            let mut pod = worker("llama", &format!("rank{rank}"));
            pod["spec"]["nodeName"] = json!(format!("node{rank}"));
            pod
        };
        Self::replay(tenant, recording, &[0, 1, 2, 3].map(pod))
    }

    /// Creates the pods, which hold one rank each.
    pub(crate) fn replay(tenant: &Tenant, recording: &str, pods: &[Value]) -> Result<Self> {
        let rendezvous = free_port()?;
        let start = |(rank, pod)| {
            let agent = Agent::start(tenant, pod)?;
            let trainer = until_dropped(built("replay")?)
                .arg(in_checkout("e2e/recordings").join(recording))
                .args([format!("--rank={rank}"), format!("--rendezvous=127.0.0.1:{rendezvous}")])
                .env("NCCL_PROFILER_PLUGIN", built("libnccl_profiler_scope.so")?)
                .env("NCCL_SCOPE_DIR", agent.journals.path())
                .stdout(Stdio::null())
                .spawn()?;
            Ok((agent, trainer))
        };
        pods.iter().enumerate().map(start).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn signal_trainers(&self, name: &str) -> Result<()> {
        self.0.iter().try_for_each(|(_, trainer)| signal(trainer, name))
    }
}

impl Agent {
    /// Creates the pod, and does what a kubelet would for its agent.
    pub(crate) fn start(tenant: &Tenant, pod: &Value) -> Result<Self> {
        let address = tenant.run_pod(pod)?.local_addr()?;
        let pod = tenant.get(&["pod", pod["metadata"]["name"].as_str().context("no name")?])?;
        let sidecar = items(&pod["spec"]["initContainers"]).iter().find(|it| it["name"] == "ncclscope-agent");
        let variables = items(&sidecar.context("not injected")?["env"]).iter().filter_map(|variable| {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            let value = field.map_or(Some(&variable["value"]), |path| match path.split('\'').nth(1) {
                Some(annotation) => pod["metadata"]["annotations"].get(annotation),
                None => pod.pointer(&format!("/{}", path.replace('.', "/"))),
            });
            Some((variable["name"].as_str()?, value?.as_str()?))
        });
        let journals = tempfile::tempdir()?;
        let mut agent = until_dropped(built("ncclscope")?);
        agent.args(["agent", "serve", "--listen", &address.to_string(), "--dir"]).arg(journals.path());
        Ok(Self { address, _process: agent.envs(variables).stderr(Stdio::null()).spawn()?, journals })
    }
}
