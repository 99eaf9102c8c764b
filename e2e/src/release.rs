//! The chart on an API server that has no kubelets, and the operator running beside it as the Deployment describes.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::checkout::{built, in_checkout};
use crate::command::Run;
use crate::kube::Kube;
use crate::process::until_dropped;
use crate::replica::Replica;

/// One installation of the chart.
#[derive(Debug)]
pub struct Release {
    kube: Kube,
    name: &'static str,
}

impl Release {
    /// The one value that the chart needs.
    pub const IMAGE: &str = "--set=image.repository=example.com/ncclscope";

    /// Installs nothing. `name` starts with `ncclscope`, and is also that of its namespace and its objects.
    pub fn named(kube: &Kube, name: &'static str) -> Self {
        Self { kube: kube.clone(), name }
    }

    /// Installs it with Helm, in a namespace that enforces Pod Security's "restricted" level.
    pub fn install(kube: &Kube, name: &'static str, flags: &[&str]) -> Result<Self> {
        kube.apply(&restricted_namespace(name).to_string())?;
        let release = Self::named(kube, name);
        release.helm_upgrade(flags).map(|_| release)
    }

    /// Returns the chart's notes. It undoes the detour that [`Self::route_webhook_to`] makes.
    pub fn helm_upgrade(&self, flags: &[&str]) -> Result<String> {
        let mut helm =
            self.kube.helm(&["upgrade", "--install", self.name, "--namespace", self.name, Self::IMAGE]);
        helm.arg(in_checkout("charts/ncclscope")).args(flags).run()
    }

    /// Starts a replica, which may not be ready yet. `flags` come after the Deployment's.
    pub fn spawn(&self, flags: &[&str]) -> Result<Replica> {
        let deployment = self.kube.get(&["deployment", self.name, "--namespace", self.name])?;
        let pod = &deployment["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().context("no service account")?;
        let arguments: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone())?;
        let mut operator = until_dropped(built("ncclscope")?);
        let variables = pod["containers"][0]["env"].as_array().into_iter().flatten();
        operator.envs(variables.filter_map(|it| it["name"].as_str().zip(it["value"].as_str())));
        operator.args(arguments).args(flags).envs([("POD_NAMESPACE", self.name), ("POD_IP", "127.0.0.1")]);
        operator.env("KUBECONFIG", self.kube.kubeconfig_of(self.name, account)?);
        Replica::spawn(&mut operator, &self.kube, self.name)
    }

    /// Starts a replica that the API server calls, and waits until it is ready.
    pub fn serve(&self) -> Result<Replica> {
        let replica = self.spawn(&[])?;
        self.route_webhook_to(&replica)?;
        replica.ready()
    }

    /// The API server still calls the Service by its name, and checks the certificate against that.
    pub fn route_webhook_to(&self, replica: &Replica) -> Result<()> {
        let detour = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
        self.kube.patch(&["service", self.name, "--namespace", self.name], &detour)?;
        let client = json!({"service": {"port": replica.webhook_port}});
        let webhooks = json!({"webhooks": [{"name": "inject.ncclscope.dev", "clientConfig": client}]});
        self.kube.patch(&["mutatingwebhookconfiguration", self.name], &webhooks)
    }
}

/// A namespace that enforces Pod Security's "restricted" level.
pub fn restricted_namespace(name: &str) -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}
