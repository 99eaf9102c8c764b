//! One of the operator's replicas, as a process on loopback with only its service account's rights.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api_server::free_port;
use crate::checkout::build_dir;
use crate::kube::Kube;
use crate::process::signal;
use crate::wait::wait_for;

/// It is killed when this is dropped. Its log is in `target/logs/`.
#[derive(Debug)]
pub struct Replica {
    process: Child,
    pub(crate) webhook_port: u16,
    http_port: u16,
    log: PathBuf,
    kube: Kube,
    release: &'static str,
    token: OnceLock<String>,
}

impl Replica {
    pub(crate) fn spawn(operator: &mut Command, kube: &Kube, release: &'static str) -> Result<Self> {
        let (webhook_port, http_port) = (free_port()?, free_port()?);
        let logs = build_dir()?.with_file_name("logs");
        fs::create_dir_all(&logs)?;
        let test = std::thread::current().name().unwrap_or("main").replace("::", "-");
        let path = |number| logs.join(format!("operator-{test}-{number}.log"));
        thread_local!(static STARTED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
        let log = path(STARTED.replace(STARTED.get() + 1));
        operator.args([format!("--webhook-port={webhook_port}"), format!("--http-port={http_port}")]);
        let process = operator.stderr(File::create(&log)?).spawn()?;
        Ok(Self {
            process,
            webhook_port,
            http_port,
            log,
            kube: kube.clone(),
            release,
            token: OnceLock::new(),
        })
    }

    /// Waits until its readiness probe would pass.
    pub fn ready(self) -> Result<Self> {
        wait_for("the operator to be ready", || http(self.address(), "GET /readyz", "")).map(|_| self)
    }

    /// Where it serves probes, metrics and service discovery.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.http_port).into()
    }

    /// Where it serves the webhook.
    pub fn webhook_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.webhook_port).into()
    }

    /// The token in its Secret, as it was when first asked for.
    pub fn token(&self) -> Result<&str> {
        if let Some(token) = self.token.get() {
            return Ok(token);
        }
        let token = self.kube.operator_token(self.release)?;
        Ok(self.token.get_or_init(|| token))
    }

    /// The body of a successful GET, with that token.
    pub fn http(&self, path: &str) -> Result<String> {
        http(self.address(), &format!("GET {path}"), &format!("Authorization: Bearer {}\r\n", self.token()?))
    }

    /// The value of a series, written as its metrics write it.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let page = self.http("/metrics")?;
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("there is no {series}"))?.parse()?)
    }

    /// The whole lines that it has logged. Fails if one is not JSON.
    pub fn log(&self) -> Result<Vec<Value>> {
        let log = fs::read_to_string(&self.log)?;
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).with_context(|| line.to_owned())).collect()
    }

    /// Sends it a signal, such as `TERM`.
    pub fn signal(&self, name: &str) -> Result<()> {
        signal(&self.process, name)
    }

    /// Waits until it has ended by itself, and fails unless it ended well.
    pub fn ended(mut self) -> Result<()> {
        wait_for("the operator to end", || {
            ensure!(self.proc("status")?.contains("(zombie)"), "it runs");
            Ok(())
        })?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the operator ended with {status}");
        Ok(())
    }

    /// One of its files in `/proc`.
    pub fn proc(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(Path::new("/proc").join(self.process.id().to_string()).join(file))?)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// The body of the answer to a request such as `GET /metrics`, if that is a 200. Each of `headers` ends in CRLF.
pub fn http(address: SocketAddr, request: &str, headers: &str) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    ensure!(response.starts_with("HTTP/1.0 200"), "{response}");
    Ok(response.split_once("\r\n\r\n").context("no body")?.1.into())
}
