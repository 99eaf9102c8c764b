//! A second job hangs, and the chart's rules take that through Prometheus to Alertmanager.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Image, Prometheus, Run, in_checkout, items, scenario, tools, wait_for};
use serde_json::{Value, json};

use crate::rig::{self, Rig};
use crate::steered_job::SteeredJob;

const DOCS: &str = "https://git.example.com/ncclscope/docs";
const ALERTS: &str = "/api/v1/namespaces/monitoring/pods/alertmanager:9093/proxy/api/v2/alerts";
const ALERTING: &str = "
global: {evaluation_interval: 5s}
rule_files: [rules.yaml]
alerting: {alertmanagers: [{static_configs: [{targets: ['alertmanager.monitoring:9093']}]}]}";

pub(super) fn hang(rig: &Rig) -> Result<String> {
    let kube = rig.kube();
    rig::upgrade(kube, &format!("--set=alerts.docsURL={DOCS}"))?;
    start_monitoring(rig)?;
    let job = SteeredJob::start(rig, Value::Null, json!({}))?;
    let began = job.order("hang").map(|()| Instant::now())?;
    let alert = wait_for("the alert", || {
        let alerts = kube.kubectl(&["get", "--raw", ALERTS]).json()?;
        let is_hang = |alert: &&Value| alert["labels"]["alertname"] == "NcclHang";
        items(&alerts).iter().find(is_hang).cloned().with_context(|| alerts.to_string())
    })?;
    let (took, says) = (began.elapsed().as_secs(), &alert["annotations"]);
    let names_it =
        alert["labels"]["job_name"] == "steered" && says["description"].to_string().contains("Rank 1");
    ensure!(names_it, "{alert:#}");

    let link = says["runbook_url"].as_str().and_then(|url| url.strip_prefix(DOCS)?.split_once('#'));
    let (page, anchor) = link.with_context(|| format!("{alert:#}"))?;
    let text = fs::read_to_string(in_checkout(&format!("docs{page}")))?;
    let mut headings = text.lines().filter_map(|line| line.strip_prefix("## "));
    ensure!(
        headings.any(|it| it.to_lowercase().replace(' ', "-") == anchor),
        "docs{page} has no heading {anchor}"
    );
    job.remove()?;
    kube.kubectl(&["delete", "pods", "--all", "--namespace=monitoring", "--timeout=2m"]).run()?;
    Ok(format!("Alertmanager has `NcclHang` after {took} s, with a link to docs{page}#{anchor}"))
}

fn start_monitoring(rig: &Rig) -> Result<()> {
    let notes =
        rig.kube().helm(&["get", "notes", "ncclscope", "--namespace", scenario::OPERATOR_NAMESPACE]).run()?;
    let files = rig.admin(&["get", "configmap/ncclscope-alerts", "--output=json"]).json()?["data"].take();
    Prometheus::start_with(&rig.cluster, &(scenario::scrape_configs(&notes)? + ALERTING), files)?;

    // Debian's build reads its templates from files.
    let (package, templates) =
        (tools("alerts")?.with_file_name("debian"), "usr/share/prometheus/alertmanager");
    let image =
        Image::running("example.com/alertmanager:local", package.join("usr/bin/prometheus-alertmanager"));
    let copies = tempfile::tempdir()?;
    for name in ["default.tmpl", "email.tmpl"] {
        fs::copy(package.join(templates).join(name), copies.path().join(name))?;
    }
    rig.cluster.load(&image.with_folder(copies.path(), &format!("/{templates}")))?;
    let mut apply = rig.kube().kubectl(&["apply", "--filename=-", "--namespace=monitoring"]);
    apply.run_with(include_str!("../../../../manifests/alertmanager.yaml"))?;
    wait_for("Alertmanager", || rig.kube().kubectl(&["get", "--raw", ALERTS]).run().map(drop))
}
