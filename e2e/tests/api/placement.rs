//! A job's finding marks nodes and outlives the leader, and a probe or an admin clears it. The release has rights in
//! only one namespace, and starts with no NcclProbe CRD.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use ncclscope_e2e::scenario::name_of;
use ncclscope_e2e::{
    Kube, Release, Replica, Run, Store, free_port, in_checkout, restricted_namespace, wait_for,
};
use serde_json::{Value, json};

use crate::installation::{Installation, NAME};
use crate::job::Job;
use crate::kubelet::{Kubelet, probe};
use crate::tenant::{Tenant, condition, gpu_pod, items};

const MEMORY: [&str; 3] = ["configmap/ncclscope-placement", "--namespace", NAME];
const VALUES: &str = "--set=watchNamespaces={gpus},installCRDs=false,\
    placement.markNodes=true,placement.evidenceNamespaces={gpus},placement.maxMarkedPercent=50";

fn marked(kube: &Kube) -> Result<Vec<String>> {
    Ok(kube
        .list(&["nodes", "--selector=ncclscope.dev/degraded"])?
        .iter()
        .map(|node| name_of(node).into())
        .collect())
}

fn until_marked(kube: &Kube, expected: &[&str]) -> Result<()> {
    wait_for("the marks", || {
        let marked = marked(kube)?;
        ensure!(marked == expected, "{marked:?} are marked");
        Ok(())
    })
}

fn memory(kube: &Kube) -> Result<Value> {
    Ok(serde_json::from_str(kube.get(&MEMORY)?["data"]["memory.json"].as_str().context("no memory")?)?)
}

fn install_crd(kube: &Kube, kind: &str) -> Result<()> {
    kube.kubectl(&["create", "--filename"]).arg(in_checkout(&format!("crds/{kind}.yaml"))).run().map(drop)
}

/// As an earlier job would have left them: one more than the share has room for, and one that is not believed.
fn add_faults_of_rdma(kube: &Kube) -> Result<()> {
    let (mut memory, now) = (memory(kube)?, Timestamp::now());
    let fault = |(node, namespace, rate): (&str, &str, u64)| {
        let finding = json!({
            "id": node, "kind": "SlowNode", "at": {"node": node}, "message": "", "since": now, "detectedAt": now,
            "bitsPerSecond": rate, "expectedBitsPerSecond": 1000,
        });
        json!({"namespace": namespace, "source": "Job old", "fabric": "RDMA", "lastSeenAt": now, "finding": finding})
    };
    let faults = [("node0", "gpus", 100), ("node3", "gpus", 200), ("node4", "others", 1)].map(fault);
    memory["faults"].as_array_mut().context("no faults")?.extend(faults);
    kube.patch(&MEMORY, &json!({"data": {"memory.json": memory.to_string()}}))
}

#[test]
fn a_jobs_finding_marks_nodes_until_a_probe_or_an_admin_clears_it() -> Result<()> {
    let mut installation = Installation::by(|kube| {
        kube.apply(&restricted_namespace("gpus").to_string())?;
        install_crd(kube, "ncclprofiles")?;
        Release::install(kube, NAME, &[VALUES])
    })?;
    let kube = &installation.kube().clone();
    let detection =
        json!({"stalls": {"after": "2s"}, "links": {"slowFor": "1h"}, "stragglers": {"enabled": false}});
    let spec = json!({"detection": detection, "placement": {"avoidDegradedNodes": true}});
    let tenant = Tenant::with_profile(&installation, "gpus", spec)?;
    let affinity = tenant.try_out(&gpu_pod("next"))?["spec"]["affinity"].to_string();
    assert!(
        affinity.contains("preferredDuring") && affinity.contains("ncclscope.dev/degraded"),
        "{affinity}"
    );
    assert_eq!(
        installation.operator.as_ref().context("none")?.metric("ncclscope_operator_watch_errors_total")?,
        0.0
    );
    install_crd(kube, "ncclprobes")?;

    let node = |n| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node{n}")}});
    let nodes = tenant.create_all(&[0, 1, 2, 3, 4, 5].map(node), &[])?;
    let job = Job::start(&tenant, "ddp-cut-link")?;
    until_marked(kube, &["node1", "node2"])?;
    // The recording's link would come back.
    job.signal_trainers("STOP")?;
    assert_eq!(kube.get(&["node/node1"])?["spec"], nodes[1]["spec"]);
    only_marks_are_allowed(kube)?;

    let ends = json!({"targets": {"nodeNames": ["node1", "node2"]}, "expectedRatePerGPU": "1M"});
    let mut kubelet = Kubelet::of(&tenant);
    assert_eq!(condition(&kubelet.run(ends)?, "Passed")["reason"], "Busy");
    assert!(kubelet.pods.is_empty());
    partners_keep_off_the_job(&tenant)?;
    tenant.delete("pods --all")?;
    drop(job);
    let status = tenant.status_when("the job is over", |status| status["jobs"][0]["phase"] == "Finished")?;
    assert_eq!(marked(kube)?, ["node1", "node2"], "the marks outlive the job: {status:#}");
    let described = kube.kubectl(&["describe", "node/node1"]).run()?;
    assert!(
        described.contains("NodeDegraded") && described.contains("StalledLink at node1→node2 over TCP"),
        "{described}"
    );

    // The leader stops with a run under way, and the next has only what is stored.
    let targets = json!({"nodeNames": ["node0", "node1", "node2"]});
    let spec =
        |percent: u8| json!({"targets": targets, "expectedRatePerGPU": "1M", "slowBelowPercent": percent});
    tenant.kubectl(&["apply", "--filename=-"]).run_with(&probe(spec(1)).to_string())?;
    wait_for("the probe's pods", || {
        ensure!(items(&tenant.get(&["pods"])?["items"]).len() == 3, "not yet");
        Ok(())
    })?;
    let standby = installation.release.spawn(&[])?.ready()?;
    add_faults_of_rdma(kube)?;
    installation.stop_operator();
    // The one place that is left goes to neither end of the link.
    until_marked(kube, &["node0", "node3"])?;
    let unmarked =
        |node| standby.metric(&format!(r#"ncclscope_node_degraded{{node="{node}",marked="false"}}"#));
    wait_for("the link's ends to be listed", || {
        ensure!(unmarked("node1")? + unmarked("node2")? == 2.0, "not yet");
        Ok(())
    })?;

    let store = scrape(&standby)?;
    let mut status = kubelet.until_complete()?;
    // On a busy machine one pair's latency can stand out, which rightly keeps a run from passing. An edit starts another.
    for percent in 2..6 {
        if status["phase"] == "Inconclusive" {
            status = kubelet.run(spec(percent))?;
        }
    }
    assert_eq!(
        json!([status["phase"], status["totals"]["tested"], status["totals"]["links"]]),
        json!(["Passed", 3, 6])
    );
    let left = memory(kube)?["faults"].take();
    let fabrics = Vec::from_iter(items(&left).iter().map(|fault| &fault["fabric"]));
    assert_eq!(fabrics, ["RDMA", "RDMA"], "TCP clears TCP at once, and never RDMA");
    kubelet.sync()?;
    assert_eq!(tenant.get(&["pods"])?["items"], json!([]));
    tenant.event("NcclProbe", "Passed")?;
    dashboard_has_data(&store)?;

    kube.kubectl(&["label", "node/node0", "ncclscope.dev/degraded-"]).run()?;
    kube.kubectl(&["annotate"]).args(MEMORY).arg("ncclscope.dev/clear=node3, node5").run()?;
    wait_for("the admin's word to be taken", || {
        let left = json!([memory(kube)?["faults"], kube.get(&MEMORY)?["metadata"]["annotations"]]);
        let nodes = kube.get(&["nodes"])?.to_string();
        ensure!(left == json!([[], null]) && !nodes.contains("ncclscope.dev/degraded"), "{left} {nodes}");
        Ok(())
    })
}

fn partners_keep_off_the_job(tenant: &Tenant) -> Result<()> {
    let spec = json!({"targets": {"nodeNames": ["node5"]}, "partners": {}});
    tenant.kubectl(&["apply", "--filename=-"]).run_with(&probe(spec).to_string())?;
    let pods = wait_for("the probe's pods", || {
        let mut pods = tenant.get(&["pods", "--selector=ncclscope.dev/probe-uid"])?;
        ensure!(items(&pods["items"]).len() == 4, "not yet");
        Ok(pods["items"].take())
    })?;
    let partner =
        items(&pods).iter().find(|pod| pod["metadata"]["labels"]["ncclscope.dev/probe-role"] == "partner");
    let affinity = &partner.context("no partner")?["spec"]["affinity"]["nodeAffinity"];
    let term = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
    let avoided: Vec<_> = items(&term["matchFields"]).iter().map(|field| &field["values"][0]).collect();
    assert_eq!(avoided, ["node5", "node0", "node1", "node2", "node3"]);
    tenant.delete("ncclprobe/check").map(drop)
}

fn only_marks_are_allowed(kube: &Kube) -> Result<()> {
    // kubectl reads before it patches.
    let account = format!("{NAME}:{NAME}");
    kube.kubectl(&["create", "clusterrole", "get", "--verb=get", "--resource=nodes"]).run()?;
    kube.kubectl(&["create", "clusterrolebinding", "get", "--clusterrole=get", "--serviceaccount", &account])
        .run()?;
    for patch in [json!({"spec": {"unschedulable": true}}), json!({"metadata": {"labels": {"pool": "x"}}})] {
        let error = kube.patch(&["node/node5", &format!("--as=system:serviceaccount:{account}")], &patch);
        let error = error.err().context("it was allowed")?.to_string();
        ensure!(error.contains("but its own mark"), "{error}");
    }
    Ok(())
}

fn scrape(replica: &Replica) -> Result<Store> {
    let job = json!({"job_name": "operator", "scrape_interval": "1s", "bearer_token": replica.token()?, "static_configs": [{"targets": [replica.address()]}]});
    Store::prometheus(free_port()?, &json!({"scrape_configs": [job]}))
}

/// A probe that has passed has no findings to list.
fn dashboard_has_data(store: &Store) -> Result<()> {
    let dashboard: Value =
        serde_json::from_str(&std::fs::read_to_string(in_checkout("dashboards/probes.json"))?)?;
    let panels = items(&dashboard["panels"]).iter().filter(|panel| panel["title"] != "Findings");
    for target in panels.flat_map(|panel| items(&panel["targets"])) {
        let query = target["expr"].as_str().context("no query")?.to_owned();
        let query =
            ["$cluster", "$namespace", "$probe"].iter().fold(query, |query, name| query.replace(name, ".*"));
        wait_for(&query, || store.instant(&query, None)?.pop().context("no data"))?;
    }
    Ok(())
}
