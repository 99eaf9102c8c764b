//! `ncclscope doctor`, with an admin's rights and a tenant's, while one check after another is broken.

use anyhow::{Result, ensure};
use ncclscope_e2e::{Run, scenario, wait_for};
use serde_json::json;

use crate::installation::{Installation, NAME};
use crate::job::Agent;
use crate::tenant::{Tenant, gpu_pod, worker};

#[test]
fn doctor_names_each_broken_check_and_what_remains_after_an_uninstall() -> Result<()> {
    let mut installation = Installation::start(&[])?;
    let kube = installation.kube().clone();
    let says = |arguments: &[&str], expected: i32, lines: &[&str]| {
        wait_for(&format!("doctor {arguments:?} to exit with {expected} and say {lines:#?}"), || {
            let (status, said) = scenario::doctor(&kube, arguments)?;
            ensure!(status == expected && lines.iter().all(|line| said.contains(line)), "{status}: {said}");
            println!("{said}");
            Ok(())
        })
    };
    says(&[], 1, &["ok       Operator", "check is Profile: the cluster has no NcclProfile"])?;

    let tenant = Tenant::with_profile(&installation, "ward", json!({}))?;
    says(&[], 0, &["ok       Webhook     it answered the dry run of a pod in ward", "No check is broken."])?;
    says(&["-n", "kube-system"], 1, &["check is Webhook: no release's webhook is called"])?;
    says(&["-n", "ward", "nobody"], 2, &["the namespace ward has no pod nobody"])?;
    assert_eq!(tenant.get(&["pods"])?["items"], json!([]), "the dry run must store nothing");

    let _agent = Agent::start(&tenant, &worker("llama", "idle"))?;
    let idle =
        ["check is Plugin: pod ward/idle: no process has loaded", "ok       Agent", "ok       Dashboard"];
    says(&["-n", "ward", "pod/idle"], 1, &idle)?;

    tenant.kubectl(&["create", "serviceaccount", "reader"]).run()?;
    let as_reader = format!("--kubeconfig={}", kube.kubeconfig_of("ward", "reader")?.display());
    says(&[&as_reader], 0, &["unknown  Profile     you may not list NcclProfiles in the namespace ward"])?;
    let role = ["--clusterrole=ncclscope-view", "--serviceaccount=ward:reader"];
    tenant.kubectl(&["create", "rolebinding", "reader"]).args(role).run()?;
    let unread = ["unknown  Operator    you may not list Deployments", "you may not list ConfigMaps"];
    says(&[&as_reader], 1, &[idle[0], unread[0], unread[1], "unknown  Webhook"])?;

    // Nothing listens on this port of the API server's own loopback.
    let astray =
        json!({"webhooks": [{"name": "inject.ncclscope.dev", "clientConfig": {"service": {"port": 1}}}]});
    installation.patch(&["mutatingwebhookconfiguration", NAME], &astray)?;
    says(
        &[],
        1,
        &["check is Webhook: the dry run of a matching pod in ward came back unchanged", "port 10250"],
    )?;
    tenant.create(&gpu_pod("missed"), &[])?;
    says(&["-n", "ward", "missed"], 1, &["BROKEN   Injection   pod ward/missed: when the pod was created"])?;

    installation.stop_operator();
    says(&[], 1, &["check is Operator", "unknown  Plugin"])?;

    let marked = json!({"name": "gpu-17", "labels": {"ncclscope.dev/degraded": "true"}});
    kube.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": marked}).to_string())?;
    kube.helm(&["uninstall", NAME, "--namespace", NAME]).run()?;
    let remains =
        ["1 injected pod: ward/idle", "1 NcclProfile: ward/all", "1 dashboard", "1 marked Node: gpu-17"];
    says(&[], 1, &[&remains[..], &["ncclscope is not installed", "3 CRDs"]].concat())?;

    let (_, said) = scenario::doctor(&kube, &[])?;
    let commands = said.lines().filter(|line| line.starts_with("    kubectl ")).flat_map(|it| it.split("&&"));
    for command in commands {
        kube.kubectl(&[]).args(command.split_whitespace().skip(1)).run()?;
    }
    tenant.delete("pod/idle")?;
    says(&[], 1, &["Nothing of an earlier installation remains."])
}
