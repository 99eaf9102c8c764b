//! The alert rules, as they are imported by hand and as the chart installs them.

use std::process::Command;

use anyhow::{Context, Result};
use ncclscope_e2e::{Run, in_checkout, tools};
use serde_json::{Value, json};

use crate::chart::template;
use crate::installation::{IMAGE, NAME, shared};
use crate::tenant::items;

const WITH_CRD: &str = "--api-versions=monitoring.coreos.com/v1/PrometheusRule";

#[test]
fn the_rules_pass_their_unit_tests() -> Result<()> {
    let mut promtool = Command::new(tools("stores")?.join("promtool"));
    let output =
        promtool.args(["test", "rules"]).arg(in_checkout("dashboards/tests/alerts.yaml")).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}

#[test]
fn the_chart_sets_severity_delay_labels_and_links_for_each_kind() -> Result<()> {
    let values = [
        IMAGE,
        "--set=alerts.labels.team=hpc,alerts.rules.SlowNode.enabled=false,alerts.rules.SlowLink.for=0",
        "--set=alerts.rules.Straggler.severity=info,alerts.rules.Straggler.for=1h,alerts.rules.Straggler.labels.team=ml",
        "--set=grafana.url=https://grafana.example/,alerts.docsURL=https://docs.example/scope",
        "--show-only=templates/alerts.yaml",
    ];
    let read = ["create", "--filename=-", "--dry-run=client", "--output=json"];
    let config_map: Value =
        serde_json::from_str(&shared().kube().kubectl(&read).run_with(&template(NAME, &values)?)?)?;
    let file = config_map["data"]["rules.yaml"].as_str().context("no rule file")?;
    let checked = Command::new(tools("stores")?.join("promtool"))
        .args(["check", "rules", "/dev/stdin"])
        .run_with(file)?;
    assert!(checked.contains("10 rules found"), "{checked}");

    let resource = template(NAME, &[&values[..], &[WITH_CRD]].concat())?;
    let label = ["label", "--local", "--filename=-", "read=yes", "--output=json"];
    let resource: Value = serde_json::from_str(&shared().kube().kubectl(&label).run_with(&resource)?)?;
    let rules = items(&resource["spec"]["groups"][0]["rules"]);
    let gist: Vec<_> =
        rules.iter().take(3).map(|rule| json!([rule["alert"], rule["for"], rule["labels"]])).collect();
    let expected = [
        json!(["NcclSlowLink", "0", {"severity": "warning", "team": "hpc"}]),
        json!(["NcclStraggler", "1h", {"severity": "info", "team": "ml"}]),
        json!(["NcclHang", "0s", {"severity": "critical", "team": "hpc"}]),
    ];
    assert_eq!(gist, expected);
    let links = &rules[0]["annotations"];
    assert_eq!(links["runbook_url"], "https://docs.example/scope/runbook.md#slowlink");
    assert!(links["dashboard_url"].to_string().starts_with("\"https://grafana.example/d/"), "{links}");
    Ok(())
}

#[test]
fn a_second_release_has_no_rules_or_fleet_dashboard_unless_it_asks() -> Result<()> {
    let has = |values: &str| {
        let manifests = template("second", &[IMAGE, "--set=installCRDs=false", values])?;
        anyhow::Ok(["NcclHang", "NCCL fleet"].map(|text| manifests.contains(text)))
    };
    assert_eq!(has(WITH_CRD)?, [false, false]);
    assert_eq!(has("--set=alerts.enabled=true,grafana.fleet.enabled=true")?, [true, true]);
    Ok(())
}
