//! Grafana publishes its schema as TypeScript types, so a dashboard is checked by compiling it.

use std::process::Command;

use anyhow::{Result, ensure};
use ncclscope_dashboards::{DashboardOptions, ExternalProfiler, JobDashboard};
use ncclscope_e2e::{in_checkout, tools};
use serde_json::{Value, json};

/// What the compiler objects to, a line for each.
fn objections(dashboards: &[Value]) -> Result<Vec<String>> {
    let (bin, folder) = (tools("grafana")?, tempfile::tempdir()?);
    std::os::unix::fs::symlink(bin.with_file_name("lib/node_modules"), folder.path().join("node_modules"))?;
    let mut source = std::fs::read_to_string(in_checkout("dashboards/tests/schema.ts"))?;
    source.extend(dashboards.iter().map(|dashboard| format!("check({dashboard:#});\n")));
    std::fs::write(folder.path().join("dashboards.ts"), source)?;
    let mut compiler = Command::new(bin.join("node"));
    compiler.arg(bin.join("tsc")).args([
        "--noEmit",
        "--strict",
        "--skipLibCheck",
        "--lib",
        "es2020",
        "--module",
        "preserve",
    ]);
    let output = compiler.arg("dashboards.ts").current_dir(&folder).output()?;
    ensure!(output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?
        .lines()
        .filter(|line| !line.starts_with(' '))
        .map(String::from)
        .collect())
}

#[test]
fn every_dashboard_fits_grafanas_schema_which_refuses_mistakes() -> Result<()> {
    let external_profiler = ExternalProfiler { inspector: true, mosaic: true, ..ExternalProfiler::default() };
    let circumstances = DashboardOptions {
        external_profiler: Some(external_profiler.into()),
        finished_at: Some(Default::default()),
        ..DashboardOptions::default()
    };
    let mut dashboards = super::importable_dashboards()?;
    dashboards.push(JobDashboard { uid: "u", namespace: "n", kind: "k", name: "j" }.under(&circumstances));
    let mistakes = [
        json!({"type": "stat", "options": {"colorMode": "mistaken1"}}),
        json!({"type": "table", "fieldConfig": {"defaults": {"custom": {"mistaken2": 1}}, "overrides": []}}),
        json!({"type": "timeseries", "mistaken3": 1}),
    ];
    dashboards.extend(mistakes.iter().map(|panel| json!({"schemaVersion": 39, "panels": [panel]})));
    let objections = objections(&dashboards)?;
    let are_those = objections.iter().zip(1..).all(|(line, n)| line.contains(&format!("mistaken{n}")));
    assert!(are_those && objections.len() == mistakes.len(), "{objections:#?}");
    Ok(())
}
