//! Two tenants behind one slow switch, on a real cluster with the chart's defaults.

use anyhow::{Result, ensure};
use ncclscope_e2e::scenario::{self, OPERATOR_NAMESPACE};
use ncclscope_e2e::{Cluster, Image, Kube, Run, built, items, wait_for};
use ncclscope_replay::Recording;
use serde_json::{Value, json};

const TRAINER: &str = "example.com/pair:local";
const SWITCH: &str = "fabric.topograph.run/tier-0=leaf-7";
const TENANTS: [(&str, [&str; 2]); 2] = [("llm", ["node0", "node1"]), ("vision", ["node2", "node3"])];

/// Two ranks repeat a recorded step. Its wires carry a tenth of the declared rate, however busy this machine is.
fn start_job(kube: &Kube, namespace: &str, nodes: [&str; 2]) -> Result<()> {
    let create = |version: &str, kind: &str, mut metadata: Value, spec: Value| {
        metadata["namespace"] = json!(namespace);
        kube.apply(
            &json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}).to_string(),
        )
    };
    create("v1", "Namespace", json!({"name": namespace}), json!({}))?;
    let links = json!({"slowFor": "2s", "expected": [{"ratePerGPU": "10G"}]});
    create(
        "ncclscope.dev/v1alpha1",
        "NcclProfile",
        json!({"name": "all"}),
        json!({"detection": {"links": links}}),
    )?;
    kube.kubectl(&["wait", "ncclprofile/all", "-n", namespace, "--for=condition=Ready", "--timeout=2m"])
        .run()?;

    let service =
        json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {"job": "train"}});
    create("v1", "Service", json!({"name": "train"}), service)?;
    for (rank, node) in nodes.into_iter().enumerate() {
        let script = format!(
            "printf '0 9.95..10.3' >/laps/order; exec replay /recording --rank={rank} --rendezvous=rank0.train:29500 --laps=/laps"
        );
        let trainer = json!({
            "name": "trainer",
            "image": TRAINER,
            "command": ["sh", "-c", script],
            "resources": {"limits": {"nvidia.com/gpu": 1}},
            "volumeMounts": [{"name": "laps", "mountPath": "/laps"}],
        });
        let (name, group) = (format!("rank{rank}"), json!({"kueue.x-k8s.io/pod-group-name": "train"}));
        let volumes = json!([{"name": "laps", "emptyDir": {}}]);
        let spec = json!({"nodeName": node, "hostname": name, "subdomain": "train", "containers": [trainer], "volumes": volumes});
        let metadata = json!({"name": name, "labels": {"job": "train"}, "annotations": group});
        wait_for("the namespace to take pods", || create("v1", "Pod", metadata.clone(), spec.clone()))?;
    }
    Ok(())
}

/// The lines of one metric, from all replicas.
fn series(kube: &Kube, metric: &str) -> Result<Vec<String>> {
    let header = format!("Authorization: Bearer {}", kube.operator_token(OPERATOR_NAMESPACE)?);
    let mut lines = Vec::new();
    for pod in kube.list(&["pods", "-n", OPERATOR_NAMESPACE])? {
        let url = format!("http://{}:8080/metrics", pod["status"]["podIP"].as_str().unwrap_or_default());
        let page =
            kube.command("busybox", &["wget", "-Y", "off", "-qO-", "--header", &header, &url]).run()?;
        lines.extend(page.lines().filter_map(|line| line.strip_prefix(metric)).map(String::from));
    }
    Ok(lines)
}

#[test]
fn two_namespaces_jobs_behind_one_slow_switch_give_one_finding_for_the_fleet() -> Result<()> {
    let cluster = Cluster::start(4)?;
    let kube = cluster.kube();
    kube.kubectl(&["label", "nodes", "--all", SWITCH, "fabric.topograph.run/tier-1=spine-1"]).run()?;
    cluster.load(&scenario::product_image()?)?;
    let trainer = Image::running(TRAINER, built("replay")?).with_library("/bin/sh".into(), "sh");
    cluster.load(&trainer.with_folder(Recording::shipped("pair-slow-link")?.dir(), "/recording"))?;
    scenario::install_chart(kube)?;
    TENANTS.into_iter().try_for_each(|(namespace, nodes)| start_job(kube, namespace, nodes))?;

    let events = wait_for("the admin's Event", || {
        let events =
            kube.list(&["events", "-n", OPERATOR_NAMESPACE, "--field-selector=reason=FabricFault"])?;
        ensure!(!events.is_empty(), "{}", kube.kubectl(&["get", "ncclprofiles,pods", "-A"]).run()?);
        Ok(events)
    })?;
    let [event] = &events[..] else { panic!("{events:#?}") };
    let note = format!("SlowLink at {SWITCH} has hit 2 jobs: PodGroup llm/train, PodGroup vision/train.");
    assert!(event["message"].to_string().contains(&note), "{event:#}");
    assert_eq!(
        series(kube, "ncclscope_fabric_finding_jobs")?,
        [format!(r#"{{kind="SlowLink",component="switch",place="{SWITCH}",transport="tcp"}} 2"#)]
    );

    wait_for("one NcclFault, with both jobs", || {
        let table = kube.kubectl(&["get", "ncclfaults", "--no-headers"]).run()?;
        let cells = Vec::from_iter(table.split_whitespace());
        let is_it = cells.first().is_some_and(|name| name.starts_with("leaf-7-"));
        ensure!(is_it && table.lines().count() == 1 && cells[1..4] == ["SlowLink", "Active", "2"], "{table}");
        Ok(())
    })?;

    // The installer has listed no namespace, so neither job's word reaches the other.
    for ((namespace, _), (other, [first, second])) in TENANTS.into_iter().zip(TENANTS.into_iter().rev()) {
        let status = kube.get(&["ncclprofile/all", "-n", namespace])?["status"].take();
        assert_eq!(items(&status["degradedLinks"]).len(), 1, "{status:#}");
        let readable = kube.get(&["ncclprofiles,events,configmaps", "-n", namespace])?.to_string();
        for theirs in [&format!("{other}/"), first, second, SWITCH] {
            assert!(!readable.contains(theirs), "{namespace} can read of {theirs}");
        }
    }
    Ok(())
}
