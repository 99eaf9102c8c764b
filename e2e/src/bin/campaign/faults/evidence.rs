//! A Job hangs, and is restarted and then deleted. Whoever may view its namespace still gets its stack.

use std::fs;

use anyhow::{Result, ensure};
use ncclscope_e2e::secretive_job::{self, STUCK_IN, User};
use ncclscope_e2e::{Run, in_checkout, items, wait_for};
use serde_json::{Value, json};

use crate::rig::{Rig, short_pod};

const NAMESPACE: &str = "evidence";

pub(super) fn delete_hung_pod(rig: &Rig) -> Result<String> {
    let kubectl = |arguments: &[&str]| rig.kube().kubectl(&[&["--namespace", NAMESPACE], arguments].concat());
    let create = |version: &str, kind: &str, name: &str, spec: Value| {
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        kubectl(&["create", "--filename=-"]).run_with(&object.to_string())
    };
    let status_when = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        wait_for(what, || {
            let status = kubectl(&["get", "ncclprofile/all", "--output=json"]).json()?["status"].take();
            ensure!(holds(&status), "{status:#}");
            Ok(())
        })
    };
    rig.cluster.load(&secretive_job::image()?)?;
    create("v1", "Namespace", NAMESPACE, json!({}))?;
    let detection = json!({"stalls": {"after": "5s"}, "stragglers": {"enabled": false}});
    let spec = json!({"detection": detection, "agent": {"resources": {"requests": {"cpu": "10m"}}}});
    create("ncclscope.dev/v1alpha1", "NcclProfile", "all", spec)?;
    kubectl(&["wait", "ncclprofile/all", "--for=condition=Ready", "--timeout=2m"]).run()?;
    let user = User::new(rig.kube(), NAMESPACE, "--clusterrole=view")?;

    let mut template = json!({"spec": short_pod("")["spec"]});
    template["spec"]["terminationGracePeriodSeconds"] = json!(1);
    secretive_job::plant(&mut template)?;
    create("batch/v1", "Job", "llama", json!({"template": template}))?;
    status_when("the hang's stack", &|it| it["findings"][0]["evidence"][0].to_string().contains(STUCK_IN))?;
    kubectl(&["delete", "pods", "--all"]).run()?;
    status_when("the second attempt", &|it| it["jobs"][0]["attempt"] == 1 && it["jobs"][0]["ranks"] == 4)?;

    // The pages are left for a look.
    let folder = in_checkout("target/logs/evidence");
    fs::create_dir_all(&folder)?;
    user.report(&folder, &["llama", "-o", "restarted.html"])?;
    let page = fs::read_to_string(folder.join("restarted.html"))?;
    ensure!(page.contains(STUCK_IN) && page.contains("The job was restarted"), "the restart lost the stack");

    kubectl(&["delete", "job/llama", "--cascade=foreground"]).run()?;
    status_when("the job's end", &|it| items(&it["jobs"]).iter().all(|job| job["phase"] == "Finished"))?;
    wait_for("the evidence", || user.finds_the_evidence(&folder, "llama"))?;
    kubectl(&["delete", "namespace", NAMESPACE, "--timeout=2m"]).run()?;
    Ok("A viewer's page and bundle have its stack".into())
}
