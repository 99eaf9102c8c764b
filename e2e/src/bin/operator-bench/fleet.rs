//! Teams, their profiles and their pods, made through the real API server and webhook.

use std::net::Ipv4Addr;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use ncclscope_e2e::{Kube, Run, StandIn};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(crate) const PODS_PER_JOB: u32 = 10;
const AT_ONCE: usize = 8;

/// Its agents run until it is dropped.
pub(crate) struct Fleet {
    teams: u32,
    client: Client,
    runtime: Runtime,
}

impl Fleet {
    /// Each team has a namespace with a profile.
    pub(crate) fn new(kube: &Kube, teams: u32) -> Result<Self> {
        for team in (0..teams).map(namespace) {
            kube.kubectl(&["create", "namespace", &team]).run()?;
            let metadata = json!({"name": "all", "namespace": team});
            kube.apply(
                &json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": "NcclProfile", "metadata": metadata})
                    .to_string(),
            )?;
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let kubeconfig = Kubeconfig::read_from(kube.kubeconfig())?;
        Ok(Self { teams, client: runtime.block_on(async { Client::try_from(kubeconfig) })?, runtime })
    }

    /// Pods with no GPU, in the teams' own namespaces, where the operator cannot help seeing them.
    pub(crate) fn add_unrelated_pods(&self, count: u32) -> Result<()> {
        self.for_each(0..count, async |number| self.create(number, "web", 0).await.map(drop)).map(drop)
    }

    pub(crate) fn add_profiled_pods(&self, count: u32) -> Result<()> {
        // All are created before any runs, since agents and the operator would leave the API server little time.
        let created = self.for_each(0..count, async |number| {
            let (api, pod) = self.create(number, "train", 8).await?;
            let [.., high, low] = number.to_be_bytes();
            let ip = Ipv4Addr::new(127, 1 + (std::process::id() % 100) as u8, high, low);
            let agent = StandIn::of(&pod, ip.into(), number % PODS_PER_JOB, PODS_PER_JOB)?;
            Ok((api, pod["metadata"]["name"].as_str().unwrap_or_default().to_owned(), agent))
        })?;
        let start = async |(api, name, agent): (Api<Pod>, String, StandIn)| {
            let status = Patch::Merge(agent.running());
            tokio::spawn(async move {
                agent.serve().await.map_err(|error| eprintln!("an agent failed: {error}"))
            });
            Ok(api.patch_status(&name, &PatchParams::default(), &status).await.map(drop)?)
        };
        self.for_each(created, start).map(drop)
    }

    fn for_each<T, U>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl AsyncFn(T) -> Result<U>,
    ) -> Result<Vec<U>> {
        self.runtime.block_on(stream::iter(items).map(|item| work(item)).buffered(AT_ONCE).try_collect())
    }

    async fn create(&self, number: u32, prefix: &str, gpus: u32) -> Result<(Api<Pod>, Value)> {
        let api = Api::namespaced(self.client.clone(), &namespace(number / PODS_PER_JOB % self.teams));
        let pod = serde_json::from_value(pod(number, prefix, gpus))?;
        let stored = json!(api.create(&PostParams::default(), &pod).await?);
        Ok((api, stored))
    }
}

fn namespace(team: u32) -> String {
    format!("team-{team}")
}

/// About as large as a training job's pods are.
fn pod(number: u32, prefix: &str, gpus: u32) -> Value {
    let (job, index) = (number / PODS_PER_JOB, (number % PODS_PER_JOB).to_string());
    let (name, uid) = (format!("{prefix}-{job}"), format!("00000000-0000-4000-8000-{job:012}"));
    let labels = json!({
        "batch.kubernetes.io/job-name": name, "job-name": name,
        "batch.kubernetes.io/controller-uid": uid, "controller-uid": uid,
        "batch.kubernetes.io/job-completion-index": index,
    });
    let variables: Vec<_> =
        (0..20).map(|n| json!({"name": format!("SETTING_{n}"), "value": "some value"})).collect();
    let volumes = ["data", "checkpoints", "shm"];
    let trainer = json!({
        "name": "trainer",
        "image": "registry.example.com/team/trainer:2026.01",
        "command": ["torchrun", "--nnodes=10", "--nproc-per-node=8", "train.py"],
        "env": variables,
        "resources": {"limits": {"nvidia.com/gpu": gpus.to_string(), "cpu": "96", "memory": "1Ti"}},
        "volumeMounts": volumes.map(|name| json!({"name": name, "mountPath": format!("/{name}")})),
    });
    json!({
        "metadata": {
            "name": format!("{name}-{index}"),
            "labels": labels,
            "annotations": {"batch.kubernetes.io/job-completion-index": index},
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true}],
        },
        "spec": {
            "nodeName": format!("gpu-node-{number}"),
            "restartPolicy": "Never",
            "containers": [trainer],
            "volumes": volumes.map(|name| json!({"name": name, "emptyDir": {}})),
        },
    })
}
