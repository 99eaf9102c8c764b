//! What people do to an installation, and what time does.

use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use ncclscope_e2e::scenario::OPERATOR_NAMESPACE;
use ncclscope_e2e::{Run, in_checkout, tools, wait_for};
use serde_json::{Value, json};

use crate::rig::{self, PROFILE, Rig};

const SECRET: [&str; 3] = ["secret/ncclscope", "--namespace", OPERATOR_NAMESPACE];

pub(super) fn delete_objects(rig: &Rig) -> Result<String> {
    for label in ["ncclscope.dev/job-id", "ncclscope.dev/record"] {
        let deleted =
            rig.kube().kubectl(&["delete", "configmaps", "--wait=false", "--selector", label]).run()?;
        ensure!(deleted.contains("deleted"), "nothing has the label {label}");
    }
    rig.admin(&["delete", "lease/ncclscope", "--wait=false"]).run()?;
    rig.provisioned_when(2).and_then(|()| rig.leader()).map(|_| "All come back".into())
}

pub(super) fn delete_profile(rig: &Rig) -> Result<String> {
    rig.kube().kubectl(&["delete", PROFILE, "--timeout=2m"]).run()?;
    rig.provisioned_when(0)?;
    let new_job = rig.short_jobs(1)?;
    rig::apply_profile(rig.kube())?;
    Ok(format!("Its objects go with it; a new job runs {new_job}"))
}

/// A running operator renews its certificate weeks ahead, so only one that was off can find it expired.
pub(super) fn expire_certificate(rig: &Rig) -> Result<String> {
    let scale = |replicas| rig.admin(&["scale", "deployment/ncclscope", "--replicas", replicas]).run();
    scale("0")?;
    rig.admin(&["wait", "pods", "--all", "--for=delete", "--timeout=2m"]).run()?;
    let mut data = expired_certificate(rig)?;
    data["ca.crt"] = data["tls.crt"].clone();
    rig.kube().patch(&SECRET, &json!({"data": data}))?;
    let webhook = json!({"name": "inject.ncclscope.dev", "clientConfig": {"caBundle": data["ca.crt"]}});
    rig.kube().patch(&["mutatingwebhookconfiguration/ncclscope"], &json!({"webhooks": [webhook]}))?;
    let new_job = rig.short_jobs(1)?;
    scale("2")?;
    wait_for("a new certificate", || {
        ensure!(rig.kube().get(&SECRET)?["data"]["tls.crt"] != data["tls.crt"], "it is still there");
        Ok(format!("A new job runs {new_job}; the operator issues another"))
    })
}

/// As a Secret's data.
fn expired_certificate(rig: &Rig) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=expired -keyout key -out crt \
               -not_before 20200101000000Z -not_after 20210101000000Z -addext basicConstraints=CA:FALSE -addext";
    let name = format!("subjectAltName=DNS:ncclscope.{OPERATOR_NAMESPACE}.svc");
    Command::new(tools("api")?.join("openssl")).current_dir(&folder).args(new.split(' ')).arg(name).run()?;
    let mut secret = rig.admin(&["create", "secret", "tls", "expired", "--cert=crt", "--key=key"]);
    Ok(secret.args(["--dry-run=client", "--output=json"]).current_dir(&folder).json()?["data"].take())
}

pub(super) fn upgrade_and_roll_back(rig: &Rig) -> Result<String> {
    let kube = rig.kube();
    thread::scope(|scope| {
        let there_and_back = scope.spawn(|| {
            rig::upgrade(kube, "--set=nodes.readLabels=false")?;
            rig::helm(kube, "rollback").run()
        });
        let (mut tried, mut injected) = (0, 0);
        while !there_and_back.is_finished() {
            (tried, injected) = (tried + 1, injected + u32::from(rig::injects(kube)?));
        }
        there_and_back.join().expect("running Helm does not panic")?;
        Ok(format!("Of {tried} pods, all are admitted and {injected} injected"))
    })
}

pub(super) fn reinstall(rig: &Rig) -> Result<String> {
    let key = rig.kube().get(&SECRET)?["data"]["agents.key"].take();
    uninstall(rig)?;
    let new_job = rig.short_jobs(1)?;
    rig::install(rig.kube())?;
    let seen = rig.admits_to("AgentUnreachable")?;
    rig.kube().patch(&SECRET, &json!({"data": {"agents.key": key}}))?;
    Ok(format!("{seen} until the key is back; a new job runs {new_job}"))
}

pub(crate) fn remove_everything(rig: &Rig) -> Result<()> {
    uninstall(rig)?;
    rig.kube().kubectl(&["delete", "--timeout=1m", "--filename"]).arg(in_checkout("crds")).run()?;
    rig.provisioned_when(0)
}

/// Fails if anything stays but the CRDs, and the profile with its objects.
fn uninstall(rig: &Rig) -> Result<()> {
    const KINDS: &str = "all,configmaps,secrets,serviceaccounts,leases,roles,rolebindings,poddisruptionbudgets,clusterroles,\
        clusterrolebindings,mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings";
    rig::helm(rig.kube(), "uninstall").run()?;
    wait_for("all that was the release's to go", || {
        let names = rig.admin(&["get", KINDS, "--output=name"]).run()?;
        let left: Vec<_> = names.lines().filter(|name| name.contains("ncclscope")).collect();
        ensure!(left.is_empty(), "{left:?} are left");
        Ok(())
    })
}
