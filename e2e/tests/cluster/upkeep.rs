//! What a platform team does to the installation while jobs run, once the main job is over.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::{self, OPERATOR_NAMESPACE, name_of};
use ncclscope_e2e::{Cluster, Image, Kube, Run, built, in_checkout, wait_for};
use serde_json::{Value, json};

use crate::evidence::{evidence, run_pod};
use crate::items;

/// A job hangs, and its leader's pod is deleted.
pub(crate) struct Failover {
    /// Before and after.
    leaders: [String; 2],
    /// The job's findings in each status from the first that had one.
    findings: Vec<Vec<Value>>,
    /// Until a status had counted a pod that was created after the deletion.
    outage: Duration,
    pod_created_meanwhile: Value,
    job_outcome: String,
}

/// The release is uninstalled under a running job, and then the CRD is deleted.
pub(crate) struct Removal {
    /// Whether view, edit and admin may each list profiles, create one, and write its status.
    rights: Vec<[bool; 3]>,
    survivor: Value,
}

fn leader(kube: &Kube) -> Result<String> {
    let lease = kube.get(&["lease/ncclscope", "--namespace", OPERATOR_NAMESPACE])?;
    let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split_once('_'));
    Ok(holder.context("nobody leads")?.0.into())
}

/// Matches the profile once that names its container, and needs none of the nodes' GPUs.
fn sleeper(name: &str) -> Value {
    let container = json!({"name": "trainer", "image": Cluster::BUSYBOX});
    let metadata = json!({"name": name, "labels": {"team": "llm"}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

pub(crate) fn fail_over(cluster: &Cluster) -> Result<Failover> {
    let kube = cluster.kube();
    let trainer = Image::running("example.com/trainer:local", built("replay")?);
    cluster.load(&trainer.with_folder(&in_checkout("e2e/recordings/ddp-stall"), "/recording"))?;
    let detection = json!({"stalls": {"after": "3s"}, "stragglers": {"enabled": false}});
    let spec = json!({"spec": {"containers": ["trainer"], "detection": detection}});
    kube.patch(&["ncclprofile/llm", "--type=merge"], &spec)?;
    kube.kubectl(&["delete", "job/train", "--cascade=foreground"]).run()?;
    let pods = scenario::create_job(kube)?;
    let job = &pods[0]["metadata"]["ownerReferences"][0]["uid"];
    let watch = scenario::watch_status(kube)?;
    scenario::release_job(kube, &pods)?;

    let (first, mut findings) = (leader(kube)?, Vec::new());
    let (mut deleted_at, mut outage) = (None, None);
    watch.until("the job to finish", |at, line| {
        let status: Value = serde_json::from_str(line)?;
        let its: Vec<_> =
            items(&status["findings"]).iter().filter(|it| it["job"]["uid"] == *job).cloned().collect();
        if deleted_at.is_none() && !its.is_empty() {
            deleted_at = Some(SystemTime::now());
            kube.kubectl(&["delete", "pod", &first, "--force", "--namespace", OPERATOR_NAMESPACE]).run()?;
            kube.apply(&sleeper("meanwhile").to_string())?;
        }
        findings.extend(deleted_at.map(|_| its));
        let job_where = |holds: &dyn Fn(&Value) -> bool| items(&status["jobs"]).iter().any(holds);
        if status["pods"]["matched"] == 5 || job_where(&|it| it["name"] == "meanwhile") {
            outage = outage.or(deleted_at.and_then(|deleted_at| at.duration_since(deleted_at).ok()));
        }
        Ok(job_where(&|it| it["uid"] == *job && it["phase"] == "Finished"))
    })?;
    Ok(Failover {
        leaders: [first, leader(kube)?],
        findings,
        outage: outage.context("no hang was found, or no status counted the new pod")?,
        pod_created_meanwhile: running(kube, "meanwhile")?,
        job_outcome: scenario::job_outcome(kube)?,
    })
}

/// Starts the pod that [`remove`] is to leave alone.
pub(crate) fn start_survivor(kube: &Kube) -> Result<()> {
    kube.apply(&sleeper("survivor").to_string()).and_then(|_| running(kube, "survivor")).map(drop)
}

/// Fails if anything of ours stays behind.
pub(crate) fn remove(kube: &Kube) -> Result<Removal> {
    let rights = |role: &str| {
        let user = format!("--user={role}");
        kube.kubectl(&["create", "rolebinding", role, &format!("--clusterrole={role}"), &user]).run()?;
        let can = |action: &str| {
            kube.kubectl(&["auth", "can-i", "--as", role]).args(action.split(' ')).run().is_ok()
        };
        Ok(["list ncclprofiles", "create ncclprofiles", "update ncclprofiles --subresource=status"].map(can))
    };
    let rights = ["view", "edit", "admin"].into_iter().map(rights).collect::<Result<_>>()?;

    kube.helm(&["uninstall", "ncclscope", "--namespace", OPERATOR_NAMESPACE]).run()?;
    kube.kubectl(&["delete", "crd/ncclprofiles.ncclscope.dev", "--timeout=1m"]).run()?;
    wait_for("all that was ours to go", || {
        let kinds =
            "configmaps,secrets,leases,clusterroles,clusterrolebindings,mutatingwebhookconfigurations";
        let objects = kube.list(&[kinds, "--all-namespaces"])?;
        let left: Vec<_> = objects.iter().map(name_of).filter(|name| name.contains("ncclscope")).collect();
        ensure!(left.is_empty(), "{left:?} are left");
        Ok(())
    })?;
    run_pod(kube, "afterwards", "llm", 1)?;
    Ok(Removal { rights, survivor: kube.get(&["pod", "survivor"])? })
}

fn running(kube: &Kube, name: &str) -> Result<Value> {
    kube.kubectl(&["wait", "pod", name, "--for=condition=Ready", "--timeout=2m"]).run()?;
    kube.get(&["pod", name])
}

#[test]
fn prometheus_scrapes_both_replicas() {
    assert_eq!(evidence().replicas_scraped.len(), 2);
}

#[test]
fn deleting_the_leader_during_a_hang_loses_no_finding_and_fails_no_pod() {
    let Failover { leaders, findings, outage, pod_created_meanwhile, job_outcome } = &evidence().failover;
    assert_ne!(leaders[0], leaders[1]);
    println!("the status was current {outage:.1?} after the leader's pod was deleted");
    assert!(*outage < Duration::from_secs(30), "{outage:?}");
    assert_eq!((&**job_outcome, &pod_created_meanwhile["status"]["phase"]), ("Complete", &json!("Running")));

    let (first, last) = (&findings[0][0], &findings[findings.len() - 1][0]);
    assert_eq!((&first["kind"], &first["at"]["node"]), (&json!("Hang"), &json!("node1")));
    assert!(findings.iter().all(|listed| listed.iter().any(|it| it["id"] == first["id"])), "{findings:#?}");
    assert!(last["until"].is_string() && !last["message"].to_string().contains("restarted"), "{last:#}");
    assert!(first["whereabouts"].is_array() && last["whereabouts"] == first["whereabouts"], "{last:#}");
}

#[test]
fn viewers_read_profiles_editors_write_them_and_nobody_forges_a_status() {
    assert_eq!(evidence().removal.rights, [[true, false, false], [true, true, false], [true, true, false]]);
}

#[test]
fn a_profiled_pod_runs_on_after_everything_is_uninstalled() {
    let status = &evidence().removal.survivor["status"];
    let agent =
        items(&status["initContainerStatuses"]).iter().find(|it| it["name"] == "ncclscope-agent").unwrap();
    for container in [agent, &status["containerStatuses"][0]] {
        assert!(container["state"]["running"].is_object() && container["restartCount"] == 0, "{container:#}");
    }
}
