//! The slow link in Kubernetes: each step of the scenario, and what it saw.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use ncclscope_e2e::scenario::{self, name_of};
use ncclscope_e2e::{Cluster, Kube, Prometheus, Run, Watch, built, items};
use serde_json::Value;

use crate::narrator::Narrator;

pub(crate) fn show(narrator: &Narrator, cluster: Cluster, page: &Path) -> Result<()> {
    let outcome = tour(narrator, &cluster, page);
    narrator.step("Taking the cluster down; its logs move to target/logs/cluster");
    drop(cluster);
    outcome
}

fn tour(narrator: &Narrator, cluster: &Cluster, page: &Path) -> Result<()> {
    let kube = cluster.kube();
    narrator.kubectl(kube, &["get", "nodes"])?;

    narrator.step("Installing ncclscope with Helm");
    scenario::load_images(cluster)?;
    let scrape_configs = scenario::install_chart(kube)?;
    narrator.kubectl(kube, &["get", "pods", "--namespace", scenario::OPERATOR_NAMESPACE])?;

    narrator.step("Starting a plain Prometheus, told only what the chart's notes say");
    let prometheus = Prometheus::start(cluster, &scrape_configs)?;

    narrator.step("Applying a profile");
    narrator.say(scenario::PROFILE);
    scenario::apply_profile(kube)?;

    narrator.step("Creating an ordinary Job that knows nothing of ncclscope (e2e/manifests/job.yaml)");
    let statuses = scenario::watch_status(kube)?;
    let pods = scenario::create_job(kube)?;
    show_injection(narrator, &pods[0]);

    narrator.step("The job has its own Grafana dashboard");
    show_dashboard(narrator, kube)?;

    narrator.step("Running the job, a rank on each node, until Prometheus scrapes it");
    let start = scenario::release_job(kube, &pods)?;
    for up in scenario::scraped_pods(&prometheus)? {
        let label = |name| text(&up["metric"][name]);
        narrator.say(&format!("up: pod {} on {}, at {}", label("pod"), label("node"), label("instance")));
    }

    narrator.step("Watching the profile. The link slows 12 s into the replay, and recovers at 22 s");
    follow_the_link(narrator, kube, &statuses, start)?;

    narrator.step("The job was none the wiser");
    let outcome = scenario::job_outcome(kube)?;
    narrator.kubectl(kube, &["get", "job", "train"])?;
    ensure!(outcome == "Complete", "the Job failed");

    narrator.step("Reading the finished job's report from Prometheus");
    let url = prometheus.url()?;
    let arguments = ["report", "--prometheus", &url, "--job", "train", "-o", &page.to_string_lossy()];
    let verdict = kube.command(&built("ncclscope")?.to_string_lossy(), &arguments).run()?;
    narrator.say(&format!("$ ncclscope {}\n{verdict}", arguments.join(" ")));
    Ok(())
}

fn show_injection(narrator: &Narrator, pod: &Value) {
    narrator.say(&format!("Its pods were injected as they were created. {} now has:", name_of(pod)));
    for container in items(&pod["spec"]["initContainers"]) {
        let role = if container["restartPolicy"] == "Always" { "sidecar" } else { "init container" };
        narrator.say(&format!("  {role:15}{}", text(&container["name"])));
    }
    for variable in
        items(&pod["spec"]["containers"][0]["env"]).iter().filter(|it| text(&it["name"]).starts_with("NCCL_"))
    {
        narrator.say(&format!("  {:15}{}={}", "variable", text(&variable["name"]), text(&variable["value"])));
    }
}

fn show_dashboard(narrator: &Narrator, kube: &Kube) -> Result<()> {
    let dashboard = scenario::dashboard(kube)?;
    narrator.kubectl(kube, &["get", "configmaps", "--selector", "grafana_dashboard=1"])?;
    narrator.say(&format!("Grafana's sidecar would load it as {}.", dashboard["title"]));
    Ok(())
}

/// Shows the profile each time that the link named in its status changes.
fn follow_the_link(narrator: &Narrator, kube: &Kube, statuses: &Watch, start: SystemTime) -> Result<()> {
    narrator.kubectl(kube, &["get", "ncclprofile"])?;
    let (mut shown, mut changes) = (Value::Null, 0);
    scenario::statuses_until_finished(statuses, |at, status| {
        let link = &status["degradedLinks"][0];
        if link["id"] == shown {
            return Ok(());
        }
        (shown, changes) = (link["id"].clone(), changes + 1);
        let seconds = at.duration_since(start).unwrap_or_default().as_secs_f64();
        let news = link["message"].as_str().unwrap_or("the link has recovered");
        narrator.say(&format!("\n{seconds:.1} s into the replay: {news}"));
        narrator.kubectl(kube, &["get", "ncclprofile"])
    })?;
    ensure!(changes > 0, "the status never named a slow link");
    ensure!(shown.is_null(), "the slow link never cleared");
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("?")
}
