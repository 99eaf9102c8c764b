//! The collector is a process of its own, so that nothing that befalls it, such as a lack of memory, befalls the
//! command's parent. It is this program again, and blocks every signal as its parent does.
//!
//! Its standard input is the connection to its parent, and its standard output is the port that others call.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use ncclscope_model::{CoverageGap, Snapshot};
use ncclscope_rendezvous::messages::Member;
use ncclscope_rendezvous::{Host, Secret, Tasks, receive, send};
use ncclscope_report::Job;
use serde::{Deserialize, Serialize};

use crate::report::ReportFile;

/// All that a collector is told at its start. It is sent, and not in arguments, which anyone on a node can read.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::run) struct Config {
    /// The parent.
    pub own: Member,
    pub tasks: Tasks,
    /// Without one, nobody calls.
    pub secret: Option<Secret>,
    pub slow_for: Duration,
    pub stall_after: Duration,
    pub end_hung_after: Option<Duration>,
    pub on_finding: Option<OsString>,
    pub report: Option<ReportFile>,
    pub trace: Option<ReportFile>,
    pub job: Job,
    /// What to say if no rank is seen.
    pub container_advice: Option<String>,
    /// What the parent knows that this collector cannot see.
    pub gaps: Vec<CoverageGap>,
    /// What the collector before it had concluded.
    pub earlier: Snapshot,
}

/// The child ends when the connection is dropped.
pub(in crate::run) async fn spawn(
    config: &Config,
    host: Option<&Host>,
) -> Result<(Child, tokio::net::UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let port = host.map(|host| host.listener.try_clone()).transpose()?;
    // The file under our name may have been replaced by another release since.
    let child = Command::new("/proc/self/exe")
        .arg0("ncclscope")
        .arg("collector")
        .stdin(OwnedFd::from(theirs))
        .stdout(port.map_or(Stdio::null(), |port| OwnedFd::from(port).into()))
        .spawn()?;
    ours.set_nonblocking(true)?;
    let mut stream = tokio::net::UnixStream::from_std(ours)?;
    send(&mut stream, &Config { secret: host.map(|host| host.secret.clone()), ..config.clone() }, &[])
        .await?;
    Ok((child, stream))
}

/// The child's `main`.
pub(crate) fn serve() -> Result<()> {
    let _ = rustix::thread::set_name(c"collector");
    crate::launch::allow_many_connections();
    // Diagnosis has this thread, and the other notes when answers come.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        parent.set_nonblocking(true)?;
        let mut parent = tokio::net::UnixStream::from_std(parent)?;
        // A parent whose command could not be started is gone at once.
        let Ok((config, _)) = receive::<Config>(&mut parent).await else { return Ok(()) };
        let port = TcpListener::from(io::stdout().as_fd().try_clone_to_owned()?);
        super::Session::start(config, Box::new(parent), port)?.run().await;
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}
