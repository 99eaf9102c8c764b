//! A real kube-apiserver and etcd on loopback.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Result;

use crate::checkout::tools;
use crate::kube::Kube;
use crate::supervisor::Supervisor;

/// An API server with RBAC and service-account tokens, which can call a webhook at a loopback URL.
///
/// Nothing else runs: pods are never scheduled, Jobs make no pods, and owners' garbage is not collected. It stops
/// when it is dropped or the process ends, so tests can share one in a `LazyLock`. Its logs then move to
/// `target/logs/api-server/`.
#[derive(Debug)]
pub struct ApiServer {
    kube: Kube,
    _supervisor: Supervisor,
}

impl ApiServer {
    /// Installs the programs if need be, and returns once the server is ready.
    pub fn start() -> Result<Self> {
        let tools = [tools("api")?];
        let supervisor = Supervisor::start("api-server", free_port()?, &tools)?;
        Ok(Self { kube: Kube::new(supervisor.site(), None), _supervisor: supervisor })
    }

    /// The admin's access to it.
    pub fn kube(&self) -> &Kube {
        &self.kube
    }
}

/// A loopback port that was free just now.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
