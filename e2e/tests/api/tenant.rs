//! A team's namespace, and what the team and the kubelet would do in it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Kube, Run, wait_for};
pub(crate) use ncclscope_e2e::{condition, items};
use serde_json::{Value, json};

use crate::installation::{Installation, restricted_namespace};

pub(crate) struct Tenant {
    kube: Kube,
    pub namespace: &'static str,
}

/// A pod that asks for a GPU and passes Pod Security's "restricted" level.
pub(crate) fn gpu_pod(name: &str) -> Value {
    let security = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let resources = json!({"limits": {"nvidia.com/gpu": 1, "cpu": 2, "memory": "1Gi"}});
    let trainer =
        json!({"name": "trainer", "image": "torch", "resources": resources, "securityContext": security});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"nodeName": "node0", "restartPolicy": "Never", "containers": [trainer]},
    })
}

/// A pod of the batch Job `job`.
pub(crate) fn worker(job: &str, name: &str) -> Value {
    let mut pod = gpu_pod(name);
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": "1234", "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod
}

pub(crate) fn profile(spec: Value) -> Value {
    json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": "NcclProfile", "metadata": {"name": "all"}, "spec": spec})
}

pub(crate) fn is_injected(pod: &Value) -> bool {
    items(&pod["spec"]["initContainers"]).iter().any(|container| container["name"] == "ncclscope-agent")
}

/// Each gap's reason and example.
pub(crate) fn gaps(status: &Value) -> Vec<String> {
    let gaps = items(&status["pods"]["gaps"]).iter();
    gaps.map(|gap| format!("{} {}", gap["reason"].as_str().unwrap(), gap["example"].as_str().unwrap()))
        .collect()
}

/// One that no other pod has.
pub(crate) fn loopback_address() -> Ipv4Addr {
    static PODS: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high | 0x80, low, PODS.fetch_add(1, Ordering::Relaxed))
}

impl Tenant {
    /// Makes a namespace that enforces Pod Security's "restricted" level.
    pub(crate) fn new(installation: &Installation, namespace: &'static str) -> Result<Self> {
        installation.kube().apply(&restricted_namespace(namespace).to_string())?;
        Ok(Self { kube: installation.kube().clone(), namespace })
    }

    pub(crate) fn with_profile(
        installation: &Installation,
        namespace: &'static str,
        spec: Value,
    ) -> Result<Self> {
        let tenant = Self::new(installation, namespace)?;
        tenant.apply_profile(spec)?;
        tenant.wait_until_injecting(true)?;
        Ok(tenant)
    }

    pub(crate) fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut kubectl = self.kube.kubectl(&["--namespace", self.namespace]);
        kubectl.args(arguments);
        kubectl
    }

    pub(crate) fn get(&self, arguments: &[&str]) -> Result<Value> {
        self.kubectl(&["get", "--output=json"]).args(arguments).json()
    }

    /// Returns the object as it was stored.
    pub(crate) fn create(&self, object: &Value, flags: &[&str]) -> Result<Value> {
        let stored = self
            .kubectl(&["create", "--filename=-", "--output=json"])
            .args(flags)
            .run_with(&object.to_string())?;
        Ok(serde_json::from_str(&stored)?)
    }

    /// Returns those that were stored, in order.
    pub(crate) fn create_all(&self, objects: &[Value], flags: &[&str]) -> Result<Vec<Value>> {
        let list = tempfile::NamedTempFile::new()?;
        std::fs::write(&list, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
        let mut create = self.kubectl(&["create", "--output=json", "--filename"]);
        let printed = create.arg(list.path()).args(flags).output()?.stdout;
        Ok(serde_json::Deserializer::from_slice(&printed).into_iter().collect::<Result<_, _>>()?)
    }

    /// Lets its pods break Pod Security's rules.
    pub(crate) fn unrestricted(self) -> Result<Self> {
        self.kubectl(&["label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce-"]).run()?;
        Ok(self)
    }

    /// What would be stored, after admission and validation.
    pub(crate) fn try_out(&self, object: &Value) -> Result<Value> {
        self.create(object, &["--dry-run=server"])
    }

    /// Returns once the operator has seen it.
    pub(crate) fn apply_profile(&self, spec: Value) -> Result<Value> {
        let generation = self
            .kubectl(&["apply", "--filename=-", "--output=jsonpath={.metadata.generation}"])
            .run_with(&profile(spec).to_string())?;
        self.status_when("the spec is seen", |status| {
            status["observedGeneration"].as_i64() == generation.parse().ok()
        })
    }

    /// The API server takes a moment to notice a change to a webhook.
    pub(crate) fn wait_until_injecting(&self, expected: bool) -> Result<()> {
        wait_for("the webhook", || {
            ensure!(
                is_injected(&self.try_out(&gpu_pod("trial"))?) == expected,
                "injecting is not {expected}"
            );
            Ok(())
        })
    }

    pub(crate) fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("a status in which {what}"), || {
            let status = self.get(&["ncclprofile/all"])?["status"].take();
            ensure!(holds(&status), "{status:#}");
            Ok(status)
        })
    }

    /// Waits until there are exactly `count` objects of ours of a kind.
    pub(crate) fn provisioned(&self, kind: &str, count: usize) -> Result<Vec<Value>> {
        wait_for(&format!("{count} {kind}"), || {
            let list = self.get(&[kind, "--selector=app.kubernetes.io/managed-by=ncclscope"])?;
            ensure!(items(&list["items"]).len() == count, "{list:#}");
            Ok(items(&list["items"]).to_vec())
        })
    }

    /// Waits for an Event on an object of this kind.
    pub(crate) fn event(&self, kind: &str, reason: &str) -> Result<Value> {
        wait_for(&format!("an Event for {reason}"), || {
            let selector = format!("--field-selector=involvedObject.kind={kind},reason={reason}");
            items(&self.get(&["events", &selector])?["items"]).first().cloned().context("there is none")
        })
    }

    /// A job's record, from the ConfigMap of this name.
    pub(crate) fn record_when(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for("the job's record", || {
            let text =
                self.kubectl(&["get", "configmap", name, r"--output=jsonpath={.data.record\.json}"]).run()?;
            let record = serde_json::from_str(&text)?;
            ensure!(holds(&record), "{text}");
            Ok(record)
        })
    }

    /// Creates a pod and says that it runs, at a loopback address of its own. The listener holds the place
    /// of its agent, and answers nothing.
    pub(crate) fn run_pod(&self, pod: &Value) -> Result<TcpListener> {
        let pod = self.create(pod, &[])?;
        let port =
            pod["metadata"]["annotations"]["ncclscope.dev/agent-port"].as_str().context("not injected")?;
        let ip = loopback_address();
        let listener = TcpListener::bind(SocketAddr::from((ip, port.parse()?)))?;
        let name = pod["metadata"]["name"].as_str().context("no name")?;
        self.set_status(
            &format!("pod/{name}"),
            json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}),
        )?;
        Ok(listener)
    }

    pub(crate) fn set_status(&self, object: &str, status: Value) -> Result<()> {
        let patch = json!({"status": status}).to_string();
        self.kubectl(&["patch", object, "--subresource=status", "--type=merge", "--patch", &patch])
            .run()
            .map(drop)
    }

    /// The object is gone when the server answers. kubectl would wait by name, and so for one that is put back.
    pub(crate) fn delete(&self, object: &str) -> Result<()> {
        self.kubectl(&["delete", "--force", "--wait=false"]).args(object.split(' ')).run().map(drop)
    }
}
