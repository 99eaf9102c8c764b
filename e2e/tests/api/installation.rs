//! An API server with the chart installed, and one replica of the operator.

use std::sync::LazyLock;

use anyhow::{Context, Result};
pub(crate) use ncclscope_e2e::restricted_namespace;
use ncclscope_e2e::{ApiServer, Kube, Release, Replica};
use serde_json::Value;

/// Of the release, its namespace and its objects.
pub(crate) const NAME: &str = "ncclscope";
pub(crate) const IMAGE: &str = Release::IMAGE;

pub(crate) struct Installation {
    pub operator: Option<Replica>,
    pub release: Release,
    server: ApiServer,
}

pub(crate) fn shared() -> &'static Installation {
    static SHARED: LazyLock<Installation> = LazyLock::new(|| Installation::start(&[]).unwrap());
    &SHARED
}

impl Installation {
    pub(crate) fn start(helm_flags: &[&str]) -> Result<Self> {
        Self::by(|kube| Release::install(kube, NAME, helm_flags))
    }

    pub(crate) fn by(install: impl FnOnce(&Kube) -> Result<Release>) -> Result<Self> {
        let server = ApiServer::start()?;
        let release = install(server.kube())?;
        Ok(Self { operator: Some(release.serve()?), release, server })
    }

    pub(crate) fn kube(&self) -> &Kube {
        self.server.kube()
    }

    /// Returns the chart's notes. It undoes the detour that [`Self::start_operator`] makes.
    pub(crate) fn helm_upgrade(&self, flags: &[&str]) -> Result<String> {
        self.release.helm_upgrade(flags)
    }

    /// It gives up the Lease, so that the next need not wait.
    pub(crate) fn stop_operator(&mut self) {
        if let Some(operator) = self.operator.take() {
            operator.signal("INT").and_then(|()| operator.ended()).unwrap();
        }
    }

    pub(crate) fn start_operator(&mut self) -> Result<()> {
        self.stop_operator();
        self.operator = Some(self.release.serve()?);
        Ok(())
    }

    pub(crate) fn patch(&self, object: &[&str], patch: &Value) -> Result<()> {
        self.kube().patch(object, patch)
    }

    /// The body of a successful GET from the operator.
    pub(crate) fn http(&self, path: &str) -> Result<String> {
        self.operator.as_ref().context("the operator is stopped")?.http(path)
    }
}
