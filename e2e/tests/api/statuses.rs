//! Every status that a profile has, so that none is missed however short it was.

use std::time::SystemTime;

use anyhow::{Context, Result};
use ncclscope_e2e::Watch;
use serde_json::Value;

use crate::tenant::Tenant;

pub(crate) struct Statuses {
    watch: Watch,
    /// Each with when it came.
    pub seen: Vec<(SystemTime, Value)>,
}

impl Statuses {
    pub(crate) fn of(tenant: &Tenant) -> Result<Self> {
        let watch = ["get", "ncclprofile/all", "--watch", r#"--output=jsonpath={.status}{"\n"}"#];
        Ok(Self { watch: Watch::start(&mut tenant.kubectl(&watch))?, seen: Vec::new() })
    }

    /// The next one of which this holds.
    pub(crate) fn next(&mut self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<(SystemTime, Value)> {
        self.watch.until(what, |at, line| {
            self.seen.push((at, serde_json::from_str(line)?));
            Ok(self.seen.last().is_some_and(|(_, status)| holds(status)))
        })?;
        self.seen.last().cloned().context("there was none")
    }
}
