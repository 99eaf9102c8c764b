//! Goes through the scenario on a real cluster, and keeps what was seen.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use ncclscope_e2e::scenario::{self, OPERATOR_NAMESPACE};
use ncclscope_e2e::{Cluster, Kube, Prometheus, Run, dashboard_queries, wait_for};
use serde_json::{Value, json};

pub(crate) struct Evidence {
    /// Each status that the profile had, after the seconds of the replay at which it was written.
    pub statuses: Vec<(f64, Value)>,
    pub job_outcome: String,
    /// By rank.
    pub finished_pods: Vec<Value>,
    /// Prometheus's `up` series while the job ran.
    pub up: Vec<Value>,
    pub checkups: [(i32, String); 2],
    pub replicas_scraped: Vec<Value>,
    pub ranks_with_all_reduces: Vec<Value>,
    pub dashboard: Value,
    /// Each query of the dashboard's sections that this job fills, and the series that it gave over the job's run.
    pub dashboard_answers: Vec<(String, Vec<Value>)>,
    pub pod_of_another_team: Value,
    pub pod_without_a_gpu: Value,
    pub pod_with_the_operator_down: Value,
    /// Whether view, edit and admin may each list profiles, create one, and write its status.
    pub rights: Vec<[bool; 3]>,
}

pub(crate) fn evidence() -> &'static Evidence {
    static EVIDENCE: LazyLock<Result<Evidence>> = LazyLock::new(gather);
    EVIDENCE.as_ref().unwrap_or_else(|error| panic!("{error:#}\nThe logs are in target/logs/cluster."))
}

fn gather() -> Result<Evidence> {
    let cluster = Cluster::start(scenario::NODES)?;
    let kube = cluster.kube();
    scenario::load_images(&cluster)?;
    let prometheus = Prometheus::start(&cluster, &scenario::install_chart(kube)?)?;
    scenario::apply_profile(kube)?;

    let watch = scenario::watch_status(kube)?;
    let pods = scenario::create_job(kube)?;
    let dashboard = scenario::dashboard(kube)?;
    let start = scenario::release_job(kube, &pods)?;
    let up = scenario::scraped_pods(&prometheus)?;
    let checkups = crate::doctor::consult(kube, &pods[1])?;
    let mut statuses = Vec::new();
    scenario::statuses_until_finished(&watch, |at, status| {
        statuses.push((at.duration_since(start).unwrap_or_default().as_secs_f64(), status));
        Ok(())
    })?;

    let all_reduces = r#"sum by (rank) (ncclscope_operations_total{operation="AllReduce"}) > 0"#;
    let rank_of = |series: &Value| series["metric"]["rank"].clone();
    let answer = |query: String| prometheus.query_since(&query, start).map(|series| (query, series));
    let sections = ["/Health", "/Findings", "Links/", "Who waits for whom/Wait", "Operations/"];
    let queries = dashboard_queries(&dashboard, &[]).into_iter();
    let queries = queries.filter(|query| sections.iter().any(|section| query.name.starts_with(section)));
    Ok(Evidence {
        statuses,
        job_outcome: scenario::job_outcome(kube)?,
        finished_pods: scenario::job_pods(kube)?,
        up,
        checkups,
        replicas_scraped: prometheus.query_since(r#"up{job="ncclscope-operator"} == 1"#, start)?,
        ranks_with_all_reduces: prometheus.query_since(all_reduces, start)?.iter().map(rank_of).collect(),
        dashboard_answers: queries.map(|query| answer(query.expression)).collect::<Result<_>>()?,
        dashboard,
        pod_of_another_team: run_pod(kube, "another-team", "vision", 1)?,
        pod_without_a_gpu: run_pod(kube, "no-gpu", "llm", 0)?,
        pod_with_the_operator_down: stop_operator(kube)
            .and_then(|()| run_pod(kube, "operator-down", "llm", 1))?,
        rights: ["view", "edit", "admin"]
            .into_iter()
            .map(|role| rights(kube, role))
            .collect::<Result<_>>()?,
    })
}

/// Runs a pod that does nothing, and returns it once it has ended.
fn run_pod(kube: &Kube, name: &str, team: &str, gpus: u32) -> Result<Value> {
    let resources = json!({"limits": {"nvidia.com/gpu": gpus}});
    let container =
        json!({"name": "main", "image": Cluster::BUSYBOX, "command": ["true"], "resources": resources});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"team": team}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    });
    kube.apply(&pod.to_string())?;
    wait_for("the pod to end", || {
        let pod = kube.get(&["pod", name])?;
        ensure!(
            pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed",
            "{}",
            pod["status"]
        );
        Ok(pod)
    })
}

fn rights(kube: &Kube, role: &str) -> Result<[bool; 3]> {
    let user = format!("--user={role}");
    kube.kubectl(&["create", "rolebinding", role, &format!("--clusterrole={role}"), &user]).run()?;
    let can =
        |action: &str| kube.kubectl(&["auth", "can-i", "--as", role]).args(action.split(' ')).run().is_ok();
    Ok(["list ncclprofiles", "create ncclprofiles", "update ncclprofiles --subresource=status"].map(can))
}

fn stop_operator(kube: &Kube) -> Result<()> {
    kube.kubectl(&["scale", "deployments", "--all", "--replicas=0", "--namespace", OPERATOR_NAMESPACE])
        .run()?;
    wait_for("the operator to stop", || {
        let pods = kube.list(&["pods", "--namespace", OPERATOR_NAMESPACE])?;
        ensure!(pods.is_empty(), "{} of its pods are left", pods.len());
        Ok(())
    })
}
