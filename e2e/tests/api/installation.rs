//! An API server with the chart installed, and the operator running beside it as the Deployment describes.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{ApiServer, Kube, Run, built, free_port, in_checkout, wait_for};
use serde_json::{Value, json};

/// Of the release, its namespace and its objects.
pub(crate) const NAME: &str = "ncclscope";
pub(crate) const IMAGE: &str = "--set=image.repository=example.com/ncclscope";

pub(crate) struct Installation {
    operator: Option<Operator>,
    server: ApiServer,
}

struct Operator {
    shell: Child,
    http_port: u16,
}

pub(crate) fn shared() -> &'static Installation {
    static SHARED: LazyLock<Installation> = LazyLock::new(|| Installation::start(&[]).unwrap());
    &SHARED
}

impl Installation {
    pub(crate) fn start(helm_flags: &[&str]) -> Result<Self> {
        let mut installation = Self { operator: None, server: ApiServer::start()? };
        installation.kube().apply(&restricted_namespace(NAME).to_string())?;
        installation.helm_upgrade(helm_flags)?;
        installation.start_operator()?;
        Ok(installation)
    }

    pub(crate) fn kube(&self) -> &Kube {
        self.server.kube()
    }

    /// Returns the chart's notes. It undoes the detour that [`Self::start_operator`] makes.
    pub(crate) fn helm_upgrade(&self, flags: &[&str]) -> Result<String> {
        let mut helm = self.kube().helm(&["upgrade", "--install", NAME, "--namespace", NAME, IMAGE]);
        helm.arg(in_checkout("charts/ncclscope")).args(flags).run()
    }

    pub(crate) fn stop_operator(&mut self) {
        self.operator = None;
    }

    pub(crate) fn start_operator(&mut self) -> Result<()> {
        self.stop_operator();
        let kube = self.kube();
        let (webhook_port, http_port) = (free_port()?, free_port()?);
        self.route_webhook_to(webhook_port)?;
        let deployment = kube.get(&["deployment", NAME, "--namespace", NAME])?;
        let pod = &deployment["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().context("no service account")?;
        let arguments: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone())?;

        let logs = built("ncclscope")?.with_file_name("../logs");
        std::fs::create_dir_all(&logs)?;
        let test = std::thread::current().name().unwrap_or("main").replace("::", "-");
        let shell = until_dropped(built("ncclscope")?)
            .args(arguments)
            .args([format!("--webhook-port={webhook_port}"), format!("--http-port={http_port}")])
            .envs([("POD_NAMESPACE", NAME), ("POD_IP", "127.0.0.1")])
            .env("KUBECONFIG", kube.kubeconfig_of(NAME, account)?)
            .stderr(File::create(logs.join(format!("operator-{test}.log")))?)
            .spawn()?;
        self.operator = Some(Operator { shell, http_port });
        wait_for("the operator to be ready", || self.http("/readyz")).map(drop)
    }

    /// The API server still calls the Service by its name, and checks the certificate against that.
    fn route_webhook_to(&self, port: u16) -> Result<()> {
        let detour = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
        self.patch(&["service", NAME, "--namespace", NAME], &detour)?;
        let webhook = json!({"name": "inject.ncclscope.dev", "clientConfig": {"service": {"port": port}}});
        self.patch(&["mutatingwebhookconfiguration", NAME], &json!({"webhooks": [webhook]}))
    }

    pub(crate) fn patch(&self, object: &[&str], patch: &Value) -> Result<()> {
        self.kube().kubectl(&["patch", "--patch", &patch.to_string()]).args(object).run().map(drop)
    }

    /// The body of a successful GET from the operator.
    pub(crate) fn http(&self, path: &str) -> Result<String> {
        let port = self.operator.as_ref().context("the operator is stopped")?.http_port;
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        ensure!(response.starts_with("HTTP/1.0 200"), "{response}");
        Ok(response.split_once("\r\n\r\n").context("no body")?.1.into())
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}

/// A program that is killed when its standard input closes, as it does at `wait`, at drop, or if we die.
pub(crate) fn until_dropped(program: std::path::PathBuf) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" "$@" & read -r _; kill -KILL $!; wait"#]).arg(program).stdin(Stdio::piped());
    shell
}

pub(crate) fn restricted_namespace(name: &str) -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}
