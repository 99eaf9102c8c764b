//! The product's main job as a user meets it, in the steps that the demo shows and the cluster's tests check.
//!
//! A step returns what it saw, and leaves judging it to the caller.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use ncclscope_replay::Recording;
use serde_json::{Value, json};

use crate::checkout::{built, in_checkout};
use crate::cluster::Cluster;
use crate::command::Run;
use crate::image::Image;
use crate::kube::Kube;
use crate::prometheus::Prometheus;
use crate::wait::wait_for;
use crate::watch::Watch;

/// The recording that the job replays.
pub const RECORDING: &str = "ddp-recovers";
/// One node for each of the recording's ranks.
pub const NODES: u16 = 4;
/// The manifest of the profile that is applied.
pub const PROFILE: &str = include_str!("../manifests/profile.yaml");
/// Where the chart is installed.
pub const OPERATOR_NAMESPACE: &str = "ncclscope";

const JOB: &str = include_str!("../manifests/job.yaml");
const JOBS_PODS: &str = "--selector=batch.kubernetes.io/job-name=train";

/// The image that [`install_chart`] names.
pub fn product_image() -> Result<Image> {
    let product = Image::running("example.com/ncclscope:local", built("ncclscope")?);
    Ok(product.with_library(built("libnccl_profiler_scope.so")?, "libnccl-profiler-scope.so"))
}

/// Gives every node the product's image, and the job's, which holds nothing of the product.
pub fn load_images(cluster: &Cluster) -> Result<()> {
    cluster.load(&product_image()?).and_then(|()| load_trainer(cluster))
}

/// Gives every node the job's image alone.
pub fn load_trainer(cluster: &Cluster) -> Result<()> {
    let trainer = Image::running("example.com/trainer:local", built("replay")?);
    cluster.load(&trainer.with_folder(Recording::shipped(RECORDING)?.dir(), "/recording"))
}

/// Installs the chart, and returns the configuration that its notes give for Prometheus.
pub fn install_chart(kube: &Kube) -> Result<String> {
    install_chart_with(kube, &[])
}

/// The same, with more of Helm's flags.
pub fn install_chart_with(kube: &Kube, flags: &[&str]) -> Result<String> {
    let notes = (kube.helm(&["install", "ncclscope"]).arg(in_checkout("charts/ncclscope")))
        .args(["--namespace", OPERATOR_NAMESPACE, "--create-namespace", "--wait", "--timeout=2m"])
        .args(["--set", "image.repository=example.com/ncclscope,image.tag=local"])
        .args(flags)
        .run()?;
    scrape_configs(&notes)
}

/// The configuration for Prometheus in the chart's notes.
pub fn scrape_configs(notes: &str) -> Result<String> {
    let from_heading = notes.lines().skip_while(|line| *line != "scrape_configs:");
    let configuration: Vec<_> = from_heading.take_while(|line| !line.trim().is_empty()).collect();
    ensure!(!configuration.is_empty(), "the chart's notes have no scrape_configs:\n{notes}");
    Ok(configuration.join("\n"))
}

/// Applies the profile, and waits until it says that it is in force.
pub fn apply_profile(kube: &Kube) -> Result<()> {
    kube.apply(PROFILE)?;
    kube.kubectl(&["wait", "ncclprofile/llm", "--for=condition=Ready", "--timeout=2m"]).run()?;
    Ok(())
}

/// Creates the Job, and returns its pods as they were admitted, by rank. They wait for [`release_job`].
pub fn create_job(kube: &Kube) -> Result<Vec<Value>> {
    kube.apply(JOB)?;
    wait_for("the Job's pods", || {
        let pods = job_pods(kube)?;
        ensure!(pods.len() == usize::from(NODES), "there are {}", pods.len());
        Ok(pods)
    })
}

/// The Job's pods, by rank.
pub fn job_pods(kube: &Kube) -> Result<Vec<Value>> {
    kube.list(&["pods", JOBS_PODS, "--sort-by=.spec.hostname"])
}

/// Lets rank N run on nodeN. Returns the time of the recording's t=0, once the ranks have agreed on it.
pub fn release_job(kube: &Kube, pods: &[Value]) -> Result<SystemTime> {
    for (rank, pod) in pods.iter().enumerate() {
        let node = json!({"kubernetes.io/hostname": format!("node{rank}")});
        let patch = json!({"spec": {"nodeSelector": node, "schedulingGates": null}});
        kube.kubectl(&["patch", "pod", name_of(pod), "--patch", &patch.to_string()]).run()?;
    }
    let first = name_of(pods.first().context("the Job has no pods")?);
    wait_for("the ranks to start", || {
        start_of_replay(&kube.kubectl(&["logs", first, "--container=trainer"]).run()?)
    })
}

/// The job's dashboard, from the one ConfigMap that Grafana's sidecar would find.
pub fn dashboard(kube: &Kube) -> Result<Value> {
    wait_for("the job's dashboard", || {
        let config_maps = kube.list(&["configmaps", "--selector=grafana_dashboard=1"])?;
        let [config_map] = &config_maps[..] else { bail!("there are {} ConfigMaps", config_maps.len()) };
        let file = config_map["data"].as_object().and_then(|files| files.values().next()?.as_str());
        Ok(serde_json::from_str(file.context("the ConfigMap is empty")?)?)
    })
}

/// Waits until Prometheus has scraped every pod of the job, and returns their `up` series.
pub fn scraped_pods(prometheus: &Prometheus) -> Result<Vec<Value>> {
    wait_for("Prometheus to scrape the job", || {
        let up = prometheus.query(r#"up{pod=~"train-.*"} == 1"#)?;
        ensure!(up.len() >= usize::from(NODES), "its targets are {}", Value::from(prometheus.query("up")?));
        Ok(up)
    })
}

/// Starts to note each status that the profile has from now on, for [`statuses_until_finished`].
pub fn watch_status(kube: &Kube) -> Result<Watch> {
    Watch::start(&mut kube.kubectl(&[
        "get",
        "ncclprofile/llm",
        "--watch",
        r#"--output=jsonpath={.status}{"\n"}"#,
    ]))
}

/// Passes each status to `observe`, with when it was written, up to the one in which the job has finished.
pub fn statuses_until_finished(
    watch: &Watch,
    mut observe: impl FnMut(SystemTime, Value) -> Result<()>,
) -> Result<()> {
    watch.until("the job to finish", |at, line| {
        let status: Value = serde_json::from_str(line)?;
        let has_finished = status["jobs"][0]["phase"] == "Finished";
        observe(at, status).map(|()| has_finished)
    })
}

/// Waits for Kubernetes' verdict on the Job: `Complete` or `Failed`.
pub fn job_outcome(kube: &Kube) -> Result<String> {
    wait_for("the Job to end", || {
        let status = &kube.get(&["job/train"])?["status"];
        let mut types =
            status["conditions"].as_array().into_iter().flatten().filter_map(|it| it["type"].as_str());
        Ok(types
            .find(|name| ["Complete", "Failed"].contains(name))
            .with_context(|| status.to_string())?
            .to_owned())
    })
}

/// The exit status of `ncclscope doctor`, and all that it printed.
pub fn doctor(kube: &Kube, arguments: &[&str]) -> Result<(i32, String)> {
    let output =
        kube.command(&built("ncclscope")?.to_string_lossy(), &["doctor"]).args(arguments).output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok((output.status.code().with_context(|| said.clone())?, said))
}

/// The same job with no cluster: `ncclscope run`, with `flags`, around the replayer.
pub fn without_a_cluster(flags: &[&str]) -> Result<Command> {
    let mut command = Command::new(built("ncclscope")?);
    command.args(["run", "--slow-for", "3s"]).args(flags).arg("--");
    command.arg(built("replay")?).arg(Recording::shipped(RECORDING)?.dir());
    Ok(command)
}

/// The time of the recording's t=0, from what the replayer printed.
pub fn start_of_replay(printed: &str) -> Result<SystemTime> {
    let seconds =
        printed.lines().find_map(|line| serde_json::from_str::<Value>(line).ok()?["startsAt"].as_f64());
    Ok(UNIX_EPOCH
        + Duration::from_secs_f64(seconds.with_context(|| format!("the replay printed {printed:?}"))?))
}

/// An object's name.
pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
