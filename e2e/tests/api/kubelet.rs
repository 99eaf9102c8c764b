//! What a scheduler and kubelets would do for a probe's pods, with real listeners on loopback.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::name_of;
use ncclscope_e2e::{Run, built, until_dropped, wait_for};
use serde_json::{Value, json};

use crate::tenant::{Tenant, condition, items, loopback_address};

pub(crate) fn probe(spec: Value) -> Value {
    json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": "NcclProbe", "metadata": {"name": "check"}, "spec": spec})
}

pub(crate) struct Kubelet<'a> {
    tenant: &'a Tenant,
    /// By the pod's name. Each ends when it is dropped.
    listeners: BTreeMap<String, Child>,
    /// As they were created.
    pub pods: Vec<Value>,
}

impl<'a> Kubelet<'a> {
    pub(crate) fn of(tenant: &'a Tenant) -> Self {
        Self { tenant, listeners: BTreeMap::new(), pods: Vec::new() }
    }

    /// Applies the probe `check`, and returns its status once that spec's run is complete.
    pub(crate) fn run(&mut self, spec: Value) -> Result<Value> {
        self.tenant.kubectl(&["apply", "--filename=-"]).run_with(&probe(spec).to_string())?;
        self.until_complete()
    }

    pub(crate) fn until_complete(&mut self) -> Result<Value> {
        wait_for("the probe to be complete", || {
            self.sync()?;
            let mut probe = self.tenant.get(&["ncclprobe/check"])?;
            let complete = condition(&probe["status"], "Complete");
            let is_current = complete["observedGeneration"] == probe["metadata"]["generation"];
            ensure!(is_current && complete["status"] == "True", "{probe:#}");
            Ok(probe["status"].take())
        })
    }

    /// Starts the pods that are new, and lets those go that were deleted.
    pub(crate) fn sync(&mut self) -> Result<()> {
        let pods = self.tenant.get(&["pods", "--selector=ncclscope.dev/probe-uid"])?;
        for pod in items(&pods["items"]) {
            if pod["metadata"]["deletionTimestamp"].is_string() {
                self.listeners.remove(name_of(pod));
                self.tenant.delete(&format!("pod/{}", name_of(pod)))?;
            } else if !self.listeners.contains_key(name_of(pod)) {
                self.start(pod)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, pod: &Value) -> Result<()> {
        let (name, container, ip) = (name_of(pod), &pod["spec"]["containers"][0], loopback_address());
        let required =
            &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let node =
            required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str().context("no node")?;
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": node}});
        self.tenant.kubectl(&["create", "--filename=-"]).run_with(&binding.to_string())?;

        // The one variable with no value is the node's name.
        let variables = items(&container["env"]).iter();
        let variables =
            variables.filter_map(|it| Some((it["name"].as_str()?, it["value"].as_str().unwrap_or(node))));
        let mut listener = until_dropped(built("ncclscope")?);
        listener
            .args(items(&container["args"]).iter().filter_map(Value::as_str))
            .arg(format!("--address={ip}"));
        let listener = listener.envs(variables).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        self.listeners.insert(name.into(), listener);
        self.pods.push(pod.clone());
        self.tenant.set_status(
            &format!("pod/{name}"),
            json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}),
        )
    }
}
