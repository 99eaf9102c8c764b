//! `kubectl` and `helm`, as the admin of a server that we started.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::command::Run;
use crate::supervisor::Site;

/// Access to one API server.
#[derive(Clone, Debug)]
pub struct Kube {
    site: Site,
    /// The network namespace that the server is in, if not ours.
    network: Option<PathBuf>,
}

impl Kube {
    pub(crate) fn new(site: &Site, network: Option<PathBuf>) -> Self {
        Self { site: site.clone(), network }
    }

    /// The admin's kubeconfig file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.site.state().join("kubeconfig")
    }

    /// Writes a kubeconfig file with the token of an existing service account, and so with only its rights.
    pub fn kubeconfig_of(&self, namespace: &str, service_account: &str) -> Result<PathBuf> {
        let token = self.kubectl(&["create", "token", service_account, "--namespace", namespace]).run()?;
        let mut config = self.kubectl(&["config", "view", "--raw", "--flatten", "--output=json"]).json()?;
        config["users"][0]["user"] = json!({ "token": token.trim_end() });
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        let path = self.site.state().join(format!("kubeconfig_{namespace}_{service_account}"));
        // Another replica may be reading it.
        let draft = tempfile::NamedTempFile::new_in(self.site.state())?;
        std::fs::write(&draft, config.to_string())?;
        draft.persist(&path)?;
        Ok(path)
    }

    /// A `kubectl` command, ready to [`Run`].
    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        self.command("kubectl", arguments)
    }

    /// A `helm` command, ready to [`Run`].
    pub fn helm(&self, arguments: &[&str]) -> Command {
        self.command("helm", arguments)
    }

    /// Applies a manifest in YAML or JSON.
    pub fn apply(&self, manifest: &str) -> Result<String> {
        self.kubectl(&["apply", "--filename=-"]).run_with(manifest)
    }

    /// Patches the object that `object` names to `kubectl`.
    pub fn patch(&self, object: &[&str], patch: &Value) -> Result<()> {
        self.kubectl(&["patch", "--patch", &patch.to_string()]).args(object).run().map(drop)
    }

    /// What `kubectl get` returns for `arguments`.
    pub fn get(&self, arguments: &[&str]) -> Result<Value> {
        self.kubectl(&["get", "--output=json"]).args(arguments).json()
    }

    /// The items of the list that `kubectl get` returns for `arguments`.
    pub fn list(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(arguments)?["items"].take())?)
    }

    /// The token that the operator has generated, for a release whose name is also that of its namespace.
    pub fn operator_token(&self, release: &str) -> Result<String> {
        let template = "--template={{base64decode .data.token}}";
        self.kubectl(&["get", "secret", release, "--namespace", release, template]).run()
    }

    /// Any program, in the server's network.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = self.site.command(if self.network.is_some() { "nsenter" } else { program });
        if let Some(network) = &self.network {
            command.arg(format!("--net={}", network.display())).arg(program);
        }
        command.args(arguments);
        command
    }
}
