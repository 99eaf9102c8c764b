//! Probes and placement on a real cluster, whose links are really shaped. It is one story, since each step leaves the
//! cluster as the next needs it.

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::{self, name_of};
use ncclscope_e2e::{Cluster, Kube, Run, wait_for};
use serde_json::{Value, json};

const NODES: u16 = 4;
/// In Mbit/s. Every link is held to a rate that a busy machine can still fill.
const WELL: u32 = 100;
const SLOW: u32 = 20;

/// Leaves the links that `is_slow` picks slow, and all others well.
fn wire(cluster: &Cluster, is_slow: impl Fn(u16, u16) -> bool) -> Result<()> {
    cluster.shape_links(NODES, |from, to| if is_slow(from, to) { SLOW } else { WELL })
}

/// One apply and one wait.
fn probe(kube: &Kube, name: &str, spec: Value) -> Result<Value> {
    let metadata = json!({"name": name});
    let probe = json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": "NcclProbe", "metadata": metadata, "spec": spec});
    kube.apply(&probe.to_string())?;
    let state = || kube.kubectl(&["describe", "ncclprobes,pods"]).run().unwrap_or_default();
    kube.kubectl(&["wait", "ncclprobe", name, "--for=condition=Complete", "--timeout=5m"])
        .run()
        .with_context(state)?;
    let status = kube.get(&["ncclprobe", name])?["status"].take();
    println!("{}", kube.kubectl(&["get", "ncclprobe", name]).run()?);
    ensure!(kube.list(&["pods", "--selector=ncclscope.dev/probe-uid"])?.is_empty(), "its pods are left");
    Ok(status)
}

/// The kind and the nodes of the one finding, which must have about the rates that were set.
fn only_finding(status: &Value) -> Value {
    assert_eq!(
        json!([status["phase"], status["totals"]["degradedLinks"]]),
        json!(["Failed", 1]),
        "{status:#}"
    );
    let finding = &status["degradedLinks"][0];
    for (field, megabits) in [("bitsPerSecond", SLOW), ("expectedBitsPerSecond", WELL)] {
        let share = finding[field].as_f64().unwrap_or_default() / (f64::from(megabits) * 1e6);
        assert!((0.7..1.1).contains(&share), "{finding:#}");
    }
    json!([finding["kind"], finding["from"]["node"], finding["to"]["node"], finding["at"]["node"]])
}

fn marked(kube: &Kube) -> Result<Vec<String>> {
    Ok(kube
        .list(&["nodes", "--selector=ncclscope.dev/degraded"])?
        .iter()
        .map(|node| name_of(node).into())
        .collect())
}

/// Each pod takes a node's one GPU, and left to itself would go to node2 first.
fn start_job(kube: &Kube) -> Result<()> {
    let spec = json!({"placement": {"avoidDegradedNodes": true}, "agent": {"resources": {"requests": {"cpu": "10m"}}}});
    let profile = json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": "NcclProfile", "metadata": {"name": "all"}, "spec": spec});
    kube.apply(&profile.to_string())?;
    kube.kubectl(&["wait", "ncclprofile/all", "--for=condition=Ready", "--timeout=2m"]).run()?;

    let node2 = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node2"]}]});
    let preferences =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 20, "preference": node2}]});
    let container =
        json!({"name": "main", "image": Cluster::BUSYBOX, "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let pod = json!({"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "affinity": {"nodeAffinity": preferences}});
    let spec = json!({"parallelism": 3, "completions": 4, "template": {"spec": pod}});
    kube.apply(
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "next"}, "spec": spec})
            .to_string(),
    )
    .map(drop)
}

fn nodes_of_job(kube: &Kube, pods: usize) -> Result<Vec<Value>> {
    wait_for("the job's pods to be scheduled", || {
        let all = kube.list(&["pods", "--selector=job-name=next", "--sort-by=.spec.nodeName"])?;
        let nodes: Vec<_> =
            all.iter().map(|pod| pod["spec"]["nodeName"].clone()).filter(Value::is_string).collect();
        ensure!(nodes.len() == pods, "they are on {nodes:?}");
        Ok(nodes)
    })
}

#[test]
fn a_probe_names_a_shaped_link_or_node_which_jobs_avoid_until_it_is_repaired() -> Result<()> {
    let cluster = Cluster::start(NODES)?;
    let kube = cluster.kube();
    cluster.load(&scenario::product_image()?)?;
    let values = "placement.markNodes=true,placement.evidenceNamespaces={default}";
    scenario::install_chart_with(kube, &["--set", values])?;

    wire(&cluster, |from, to| (from, to) == (3, 1))?;
    let status = probe(kube, "link", json!({}))?;
    assert_eq!(only_finding(&status), json!(["SlowLink", "node3", "node1", null]));
    assert_eq!(status["totals"]["links"], 12);
    assert_eq!(marked(kube)?, [""; 0], "a quarter of four nodes has no room for both of the link's ends");

    wire(&cluster, |from, to| from == 2 || to == 2)?;
    assert_eq!(only_finding(&probe(kube, "node", json!({}))?), json!(["SlowNode", null, null, "node2"]));
    assert_eq!(marked(kube)?, ["node2"]);

    start_job(kube)?;
    assert_eq!(nodes_of_job(kube, 3)?, ["node0", "node1", "node3"]);
    kube.patch(&["job/next"], &json!({"spec": {"parallelism": 4}}))?;
    assert_eq!(nodes_of_job(kube, 4)?[2], "node2", "a pod that fits nowhere else still runs");
    kube.kubectl(&["delete", "job/next", "--cascade=foreground", "--timeout=2m"]).run()?;
    kube.kubectl(&["wait", "ncclprofile/all", "--for=jsonpath={.status.pods.matched}=0", "--timeout=2m"])
        .run()?;

    kube.kubectl(&["cordon", "node2"]).run()?;
    kube.kubectl(&["taint", "node", "node2", "repair:NoSchedule"]).run()?;
    wire(&cluster, |_, _| false)?;
    // An image that the template names gets our binary through a volume, as in NCCL mode.
    let template = json!({"spec": {"containers": [{"image": "example.com/ncclscope:local"}]}});
    let spec = json!({"targets": {"nodeNames": ["node2"]}, "partners": {}, "podTemplate": template});
    let status = probe(kube, "accept", spec)?;
    assert_eq!(json!([status["phase"], status["totals"]["partners"]]), json!(["Passed", 3]), "{status:#}");
    assert_eq!(marked(kube)?, [""; 0]);
    assert_eq!(kube.get(&["node/node2"])?["spec"]["unschedulable"], true);
    Ok(())
}
