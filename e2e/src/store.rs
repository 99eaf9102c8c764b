//! A real Prometheus or VictoriaMetrics on loopback, read with the product's own client.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use ncclscope_prometheus::{Access, Client, Series};
use serde_json::Value;
use tempfile::TempDir;

use crate::checkout::tools;
use crate::command::Run;
use crate::process::until_dropped;
use crate::wait::{PATIENCE, wait_for};

/// It is killed, and its data removed, when this is dropped.
#[derive(Debug)]
pub struct Store {
    process: Child,
    address: SocketAddr,
    folder: TempDir,
}

impl Store {
    /// Starts Prometheus with this whole configuration, and waits until it answers.
    pub fn prometheus(port: u16, configuration: &Value) -> Result<Self> {
        Self::prometheus_in(tempfile::tempdir()?, port, configuration)
    }

    /// Starts a Prometheus that scrapes nothing, and holds these samples, which are in OpenMetrics text.
    pub fn prometheus_holding(port: u16, samples: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("samples"), samples)?;
        let mut promtool = Command::new(tools("stores")?.join("promtool"));
        promtool.args([
            "tsdb",
            "create-blocks-from",
            "--max-block-duration=200h",
            "openmetrics",
            "samples",
            "data",
        ]);
        promtool.current_dir(&folder).run()?;
        Self::prometheus_in(folder, port, &Value::Object(Default::default()))
    }

    fn prometheus_in(folder: TempDir, port: u16, configuration: &Value) -> Result<Self> {
        let flags = ["--config.file=configuration.yml", "--storage.tsdb.path=data"];
        Self::start(folder, "prometheus", &flags, "--web.listen-address", port, configuration)
    }

    /// The same for VictoriaMetrics, which then shows samples at once and not after 30 s.
    pub fn victoria_metrics(port: u16, configuration: &Value) -> Result<Self> {
        let flags = [
            "-promscrape.config=configuration.yml",
            "-promscrape.httpSDCheckInterval=1s",
            "-search.latencyOffset=1s",
            "-search.disableCache",
            "-storageDataPath=data",
        ];
        Self::start(tempfile::tempdir()?, "victoria-metrics", &flags, "-httpListenAddr", port, configuration)
    }

    /// Such as `http://127.0.0.1:9090`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The series that `query` gives at a time, or now.
    pub fn instant(&self, query: &str, at: Option<Timestamp>) -> Result<Vec<Series>> {
        self.ask(async |client| client.instant(query, at).await).with_context(|| query.to_owned())
    }

    /// The series that `query` gives in each second from `start` to `end`.
    pub fn range(&self, query: &str, start: Timestamp, end: Timestamp) -> Result<Vec<Series>> {
        let step = Duration::from_secs(1);
        self.ask(async |client| client.range(query, start, end, step).await).with_context(|| query.to_owned())
    }

    fn start(
        folder: TempDir,
        program: &str,
        flags: &[&str],
        listen: &str,
        port: u16,
        configuration: &Value,
    ) -> Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        fs::write(folder.path().join("configuration.yml"), configuration.to_string())?;
        let mut command = until_dropped(tools("stores")?.join(program));
        command.args(flags).arg(format!("{listen}={address}")).current_dir(&folder);
        let process = command.stderr(File::create(folder.path().join("log"))?).spawn()?;
        let store = Self { process, address, folder };
        let log = || fs::read_to_string(store.folder.path().join("log")).unwrap_or_default();
        wait_for(program, || store.instant("vector(1)", None).with_context(log))?;
        Ok(store)
    }

    fn ask(
        &self,
        question: impl AsyncFnOnce(Client) -> Result<Vec<Series>, ncclscope_prometheus::Error>,
    ) -> Result<Vec<Series>> {
        let address = self.url().parse().map_err(anyhow::Error::msg)?;
        let client = Client::new(&address, &Access::default(), PATIENCE)?;
        Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(question(client))?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
