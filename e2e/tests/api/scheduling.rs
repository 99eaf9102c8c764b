//! Pods that wait for a node, with a real scheduler.

use std::process::{Child, Stdio};

use anyhow::Result;
use ncclscope_e2e::{Run, tools, until_dropped};
use serde_json::{Value, json};

use crate::installation::Installation;
use crate::tenant::{Tenant, gaps, is_injected, items, worker};

const DRIVER: &str = "gpu.nvidia.com";

fn start_scheduler(installation: &Installation) -> Result<Child> {
    let mut scheduler = until_dropped(tools("api")?.join("kube-scheduler"));
    scheduler.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
    Ok(scheduler.arg(installation.kube().kubeconfig()).stderr(Stdio::null()).spawn()?)
}

/// Of 96 CPUs. It offers one GPU through DRA, and eight as a resource.
fn add_node(tenant: &Tenant) -> Result<()> {
    let room = json!({"cpu": 96, "memory": "1Ti", "pods": 100, "nvidia.com/gpu": 8});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node0"}, "status": {"allocatable": room}});
    let pool = json!({"name": "node0", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": DRIVER, "nodeName": "node0", "pool": pool, "devices": [{"name": "gpu0"}]});
    tenant.create_all(
        &[node, dra("DeviceClass", DRIVER, json!({})), dra("ResourceSlice", "node0", slice)],
        &[],
    )?;
    tenant.kubectl(&["taint", "node", "node0", "node.kubernetes.io/not-ready-"]).run().map(drop)
}

fn dra(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The one pod of a job.
fn asking(name: &str, cpus: u32) -> Value {
    let mut pod = worker(name, name);
    pod["spec"]["nodeName"] = Value::Null;
    pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!(cpus);
    pod
}

fn claiming(tenant: &Tenant, name: &str, cpus: u32) -> Result<Value> {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": DRIVER}});
    tenant.create(&dra("ResourceClaim", name, json!({"devices": {"requests": [request]}})), &[])?;
    let mut pod = asking(name, cpus);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": cpus}, "claims": [{"name": "gpu"}]});
    Ok(pod)
}

#[test]
fn only_a_pod_that_the_agent_keeps_off_its_node_pauses_injection() -> Result<()> {
    let installation = Installation::start(&[])?;
    let _scheduler = start_scheduler(&installation)?;
    let tenant = Tenant::with_profile(&installation, "queue", json!({}))?;
    add_node(&tenant)?;
    let create = |pod: Value, condition: &str| -> Result<()> {
        let name = format!("pod/{}", tenant.create(&pod, &[])?["metadata"]["name"].as_str().unwrap());
        tenant
            .kubectl(&["wait", &name, "--timeout=2m", &format!("--for=condition=PodScheduled={condition}")])
            .run()?;
        Ok(())
    };
    create(claiming(&tenant, "claims", 40)?, "true")?;
    create(asking("placed", 30), "true")?;

    create(claiming(&tenant, "dra", 64)?, "false")?;
    let refusal = tenant.get(&["pod/dra"])?["status"]["conditions"][0]["message"].to_string();
    assert!(refusal.contains("1 Insufficient cpu."), "{refusal}");
    create(asking("behind", 30), "false")?;
    let mut volcano = asking("volcano", 65);
    volcano["spec"]["schedulerName"] = json!("volcano");
    tenant.create(&volcano, &[])?;
    let message = "0/1 nodes are unavailable: 1 Insufficient cpu.";
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    tenant.set_status("pod/volcano", json!({"conditions": [condition]}))?;

    // It is the last to wait, so by its pause the others have waited long enough for theirs.
    create(asking("whole-node", 96), "false")?;
    let is_paused =
        |status: &Value| items(&status["pauses"]).iter().any(|pause| pause["pod"] == "whole-node");
    let status = tenant.status_when("the last pod is noticed", is_paused)?;
    assert_eq!(items(&status["pauses"]).len(), 1, "{status:#}");
    assert_eq!(gaps(&status), ["AgentDoesNotFit whole-node", "Unscheduled behind", "Starting claims"]);
    assert_eq!(status["pods"]["gaps"][1]["count"], 3);
    assert!(is_injected(&tenant.try_out(&claiming(&tenant, "next", 64)?)?));
    Ok(())
}
