//! Dashboards, alert rules and reading back, on real stores.

mod agreement;
mod exporter;
mod names;
mod replay;
mod rules;
mod schema;

use anyhow::{Context, Result};
use serde_json::Value;

/// The copies in `dashboards/`.
fn importable_dashboards() -> Result<Vec<Value>> {
    let mut dashboards = Vec::new();
    for entry in std::fs::read_dir(ncclscope_e2e::in_checkout("dashboards"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "json") && !path.ends_with("alerts.json") {
            dashboards
                .push(serde_json::from_slice(&std::fs::read(&path)?).with_context(|| format!("{path:?}"))?);
        }
    }
    Ok(dashboards)
}
