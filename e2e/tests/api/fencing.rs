//! A verdict fences a Node, within the operator's rights and in a form that the recipes match. The test writes the
//! verdicts itself, since loopback cannot be slowed: the fault campaign has real ones.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use ncclscope_e2e::scenario::name_of;
use ncclscope_e2e::{Kube, Run, in_checkout, wait_for};
use serde_json::{Value, json};

use crate::chart::template;
use crate::installation::{IMAGE, Installation, NAME, shared};
use crate::tenant::{Tenant, condition, items};

const OPERATOR: &str = "--as=system:serviceaccount:ncclscope:ncclscope";
const PROBES: &str = "ncclscope-probes";
const CONDITION: &str = "NcclHardwareFault";

fn node(number: usize) -> Value {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "False"}]});
    let spec = json!({"taints": [{"key": "pool", "effect": "NoSchedule"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node{number}")}, "spec": spec, "status": status})
}

/// A probe like the operator's own that has just ended. Its schedule keeps it from really running.
fn write_verdict(kube: &Kube, namespace: &str, node: &str, is_well: bool) -> Result<()> {
    let name = format!("confirm-{node}");
    let metadata =
        json!({"name": name, "namespace": namespace, "labels": {"ncclscope.dev/confirms-for": NAME}});
    let partners = json!({"nodeNames": ["node0", "node1"]});
    let spec = json!({"targets": {"nodeNames": [node]}, "partners": partners, "schedule": "0 3 29 2 *"});
    kube.apply(&json!({"apiVersion": "ncclscope.dev/v1alpha1", "kind": "NcclProbe", "metadata": metadata, "spec": spec}).to_string())?;
    let probe = ["ncclprobe", &name, "--namespace", namespace];
    kube.kubectl(&["wait", "--for=jsonpath={.status.nextRunAt}", "--timeout=2m"]).args(probe).run()?;
    let now = Timestamp::now();
    let finding = json!({
        "id": "1", "kind": "SlowNode", "at": {"node": node}, "message": "It is slow.", "since": now, "detectedAt": now,
        "bitsPerSecond": 20, "expectedBitsPerSecond": 100,
    });
    let (phase, findings) = if is_well { ("Passed", json!([])) } else { ("Failed", json!([finding])) };
    let status = json!({
        "phase": phase, "findings": findings, "network": "TCP", "totals": {"partners": 2},
        "startedAt": now, "finishedAt": now + SignedDuration::from_millis(1),
        "links": [{"from": {"node": "node0"}, "to": {"node": "node1"}, "bitsPerSecond": 100}],
    });
    kube.patch(&[&probe[..], &["--subresource=status", "--type=merge"]].concat(), &json!({"status": status}))
}

fn until_event(kube: &Kube, reason: &str, regarding: &str) -> Result<()> {
    let which = format!("--field-selector=reason={reason},involvedObject.name={regarding}");
    wait_for(reason, || kube.list(&["events", "--all-namespaces", &which])?.pop().map(drop).context("none"))
}

fn fenced(kube: &Kube) -> Result<Vec<String>> {
    let is_fenced = |node: &&Value| {
        condition(&node["status"], CONDITION)["status"] == "True"
            || node["spec"].to_string().contains("fenced")
    };
    Ok(kube.list(&["nodes"])?.iter().filter(is_fenced).map(|node| name_of(node).into()).collect())
}

#[test]
fn only_the_operators_own_probes_fence_and_release_a_node_and_the_breaker_bounds_them() -> Result<()> {
    let installation = Installation::start(&["--set=confirm.mode=On,fence.mode=On,fence.taint=true"])?;
    let (kube, tenant) = (installation.kube(), Tenant::new(&installation, "liar")?);
    let nodes = tenant.create_all(&[0, 1, 2, 3, 4].map(node), &[])?;
    write_verdict(kube, tenant.namespace, "node4", false)?;
    write_verdict(kube, PROBES, "node2", false)?;
    until_event(kube, "NodeFenced", "node2")?;
    let node2 = kube.get(&["node/node2"])?;
    let taint = json!({"key": "ncclscope.dev/fenced", "value": NAME, "effect": "NoSchedule"});
    assert_eq!(items(&node2["spec"]["taints"]), [items(&nodes[2]["spec"]["taints"]), &[taint]].concat());
    assert_eq!(condition(&node2["status"], "Ready")["status"], "True");
    recipes_match(kube, &node2)?;
    nothing_else_may_be_changed(kube)?;

    write_verdict(kube, PROBES, "node3", false)?;
    until_event(kube, "FenceBreakerOpen", NAME)?;
    assert_eq!(fenced(kube)?, ["node2"]);
    write_verdict(kube, PROBES, "node2", true)?;
    until_event(kube, "NodeFenced", "node3")?;
    assert_eq!(
        (fenced(kube)?, &kube.get(&["node/node2"])?["spec"]),
        (vec!["node3".into()], &nodes[2]["spec"])
    );
    Ok(())
}

fn nothing_else_may_be_changed(kube: &Kube) -> Result<()> {
    // kubectl reads before it patches.
    kube.kubectl(&["create", "clusterrole", "get", "--verb=get", "--resource=nodes,nodes/status"]).run()?;
    kube.kubectl(&[
        "create",
        "clusterrolebinding",
        "get",
        "--clusterrole=get",
        "--serviceaccount=ncclscope:ncclscope",
    ])
    .run()?;
    let mut taints = kube.get(&["node/node0"])?["spec"]["taints"].take();
    taints
        .as_array_mut()
        .context("no taints")?
        .push(json!({"key": "ncclscope.dev/fenced", "effect": "NoExecute"}));
    for (subresource, patch) in [
        ("", json!({"spec": {"unschedulable": true}})),
        ("", json!({"spec": {"taints": taints}})),
        ("", json!({"spec": {"taints": null}})),
        ("", json!({"metadata": {"labels": {"ncclscope.dev/degraded": "true"}}})),
        ("status", json!({"metadata": {"finalizers": ["example.com/keep"]}})),
        ("status", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})),
        ("status", json!({"status": {"capacity": {"nvidia.com/gpu": "1"}}})),
    ] {
        let outcome = kube.patch(&["node/node0", OPERATOR, &format!("--subresource={subresource}")], &patch);
        let error = outcome.err().with_context(|| format!("{patch} was allowed"))?.to_string();
        ensure!(error.contains("but its own mark"), "{error}");
    }
    Ok(())
}

/// None of the three tools runs. Their schemas here have only the fields that the recipes use.
fn recipes_match(kube: &Kube, fenced: &Value) -> Result<()> {
    let ours = condition(&fenced["status"], CONDITION);
    ensure!(ours["lastTransitionTime"].is_string(), "both tools count their delay from it");
    kube.apply(include_str!("../../manifests/remediation-crds.yaml"))?;
    for (file, list) in
        [("medik8s", "/spec/unhealthyConditions"), ("cluster-api", "/spec/checks/unhealthyNodeConditions")]
    {
        let mut create =
            kube.kubectl(&["create", "--dry-run=server", "--validate=strict", "--output=json", "--filename"]);
        create.arg(in_checkout(&format!("examples/fencing/{file}.yaml")));
        let check = wait_for("the CRD", || create.json())?;
        let watched = items(check.pointer(list).context("no conditions")?);
        ensure!(
            watched.iter().any(|it| (&it["type"], &it["status"]) == (&ours["type"], &ours["status"])),
            "{check:#}"
        );
    }

    // The API server's CEL stands in for NVSentinel's: a label is refused on the Nodes that the predicate picks.
    let values = std::fs::read_to_string(in_checkout("examples/fencing/nvsentinel-values.yaml"))?;
    let predicate =
        values.lines().find_map(|line| line.trim().strip_prefix("expression: resource")).context("none")?;
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]});
    let constraints = json!({"resourceRules": [rule], "objectSelector": {"matchLabels": {"trial": "1"}}});
    let validation = json!({"expression": format!("!object{predicate}"), "message": "it is picked"});
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", json!({"matchConstraints": constraints, "validations": [validation]})),
        (
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "predicate", "validationActions": ["Deny"]}),
        ),
    ] {
        let version = "admissionregistration.k8s.io/v1";
        kube.apply(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "predicate"}, "spec": spec})
                .to_string(),
        )?;
    }
    let label = |node: &str| kube.kubectl(&["label", "node", node, "trial=1", "--dry-run=server"]).run();
    wait_for("the predicate", || {
        label(name_of(fenced))
            .err()
            .filter(|it| it.to_string().contains("it is picked"))
            .context("it is not picked")
    })?;
    label("node0").map(drop)
}

#[test]
fn the_operator_gets_only_the_rights_that_the_values_need() -> Result<()> {
    let can =
        |action: &[&str]| shared().kube().kubectl(&["auth", "can-i", OPERATOR]).args(action).run().is_ok();
    assert!(can(&["watch", "nodes"]) && !can(&["patch", "nodes"]) && !can(&["create", "ncclprobes"]));
    assert!(!can(&["patch", "nodes", "--subresource=status"]));
    for (values, expected) in [
        ("confirm.mode=DryRun,fence.mode=DryRun,fence.taint=true", [false, false, false]),
        ("confirm.mode=On,fence.mode=DryRun,fence.taint=true", [true, false, false]),
        ("confirm.mode=true,fence.mode=true", [true, true, false]),
        ("confirm.mode=On,fence.mode=On,fence.taint=true", [true, true, true]),
    ] {
        let manifests = template(NAME, &[IMAGE, "--set=installCRDs=false", "--set", values])?;
        let rights = [
            "[ncclprobes]\n    verbs: [create",
            "[nodes/status]\n    verbs",
            "[nodes]\n    verbs: [list, watch, patch]",
        ];
        assert_eq!(rights.map(|right| manifests.contains(right)), expected, "{values}");
    }
    Ok(())
}
