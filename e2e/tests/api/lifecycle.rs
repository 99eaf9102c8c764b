//! The operator stops, restarts and is uninstalled. Each test has an installation to itself.

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, wait_for};
use serde_json::{Value, json};

use crate::installation::{Installation, NAME};
use crate::job::Agent;
use crate::tenant::{Tenant, condition, gaps, gpu_pod, is_injected, worker};

fn authority(installation: &Installation) -> Result<Value> {
    let configuration = installation.kube().get(&["mutatingwebhookconfiguration", NAME])?;
    Ok(configuration["webhooks"][0]["clientConfig"]["caBundle"].clone())
}

#[test]
fn pods_start_while_the_operator_is_down_and_findings_outlive_it() -> Result<()> {
    let mut installation = Installation::start(&[])?;
    let tenant = Tenant::with_profile(&installation, "restart", json!({}))?;
    tenant.create(&worker("llama", "p"), &[])?;
    tenant.status_when("the job is listed", |status| status["totals"]["jobs"] == 1)?;
    let (dashboard, trusted) = (tenant.provisioned("configmaps", 1)?, authority(&installation)?);

    installation.stop_operator();
    let finding = json!({
        "job": {"kind": "Job", "name": "llama", "uid": "1234", "attempt": 0},
        "id": "1", "kind": "SlowLink", "from": {"node": "node3"}, "to": {"node": "node0"}, "message": "slow",
        "bitsPerSecond": 958_000_000, "expectedBitsPerSecond": 400_000_000_000_u64,
        "since": "2026-01-01T00:00:00Z", "detectedAt": "2026-01-01T00:00:10.123456789Z",
    });
    tenant.set_status("ncclprofile/all", json!({"findings": [finding]}))?;
    tenant.delete("pod/p")?;
    assert!(!is_injected(&tenant.create(&gpu_pod("missed"), &[])?));

    installation.start_operator()?;
    let status = tenant.status_when("the job is over", |status| status["jobs"][0]["phase"] == "Finished")?;
    assert_eq!(status["pods"]["gaps"][0]["reason"], "MissedByWebhook");
    assert_eq!(status["findings"][0]["detectedAt"], finding["detectedAt"]);
    assert_eq!(status["degradedLinks"], Value::Null);
    // The first release kept findings in the status alone.
    let record = status["jobs"][0]["record"].as_str().context("no record")?;
    tenant.record_when(record, |record| record["findings"][0]["id"] == "1")?;
    // The dashboard's time range changes as its job ends.
    assert_eq!(tenant.provisioned("configmaps", 1)?[0]["metadata"]["uid"], dashboard[0]["metadata"]["uid"]);
    assert_eq!(authority(&installation)?, trusted);
    tenant.wait_until_injecting(true)
}

#[test]
fn a_lost_certificate_is_replaced_with_no_failed_call_and_uninstalling_leaves_nothing_in_the_way()
-> Result<()> {
    let mut installation = Installation::start(&[])?;
    let tenant = Tenant::with_profile(&installation, "certificates", json!({}))?;
    let first = authority(&installation)?;
    let authority_that = |what, holds: &dyn Fn(&Value) -> bool| {
        wait_for(what, || {
            ensure!(holds(&authority(&installation)?), "not yet");
            tenant.wait_until_injecting(true)
        })
    };

    let wiped = json!({"webhooks": [{"name": "inject.ncclscope.dev", "clientConfig": {"caBundle": null}}]});
    installation.patch(&["mutatingwebhookconfiguration", NAME], &wiped)?;
    authority_that("the caBundle to be put back", &|now| *now == first)?;

    // Both replicas see the damage, and the pod's agent trusts the key that is lost with it.
    let _agent = Agent::start(&tenant, &worker("llama", "p"))?;
    let replicas = [installation.operator.take().context("no operator")?, installation.release.serve()?];
    tenant.wait_until_injecting(true)?;
    let damage = json!({"data": {"tls.key": "bm9uc2Vuc2U=", "agents.key": null}});
    installation.patch(&["secret", NAME, "--namespace", NAME], &damage)?;
    let (mut calls, mut is_rotated) = (0, false);
    while !is_rotated {
        let changes = |log: Vec<Value>| {
            log.iter().filter(|it| it["message"] == "serving the stored certificate").count()
        };
        is_rotated = replicas.iter().all(|replica| replica.log().is_ok_and(|log| changes(log) == 2));
        // Each change of route has the API server make a new connection.
        installation.release.route_webhook_to(&replicas[calls % 2])?;
        calls += 1;
        assert!(is_injected(&tenant.try_out(&gpu_pod("trial"))?), "call {calls} failed");
        ensure!(calls < 500, "the replicas did not change over");
    }
    assert_ne!(authority(&installation)?, first);
    for replica in replicas {
        replica.signal("INT").and_then(|()| replica.ended())?;
    }
    tenant.set_status("ncclprofile/all", json!({"pods": null}))?;
    installation.start_operator()?;
    tenant.status_when("a new leader is let in", |status| gaps(status) == ["NcclNotStarted p"])?;

    let second = authority(&installation)?;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/priority";
    let outdate = json!([{"op": "remove", "path": field}]);
    installation.patch(&["crd", "ncclprofiles.ncclscope.dev", "--type=json"], &outdate)?;
    installation.helm_upgrade(&["--force-conflicts"])?;
    let crd = installation.kube().get(&["crd", "ncclprofiles.ncclscope.dev"])?;
    assert!(crd.pointer(field).is_some(), "an upgrade must bring the CRD");
    assert_eq!(authority(&installation)?, second, "an upgrade must leave the certificate alone");

    installation.kube().kubectl(&["delete", "mutatingwebhookconfiguration", NAME, "--timeout=2m"]).run()?;
    tenant
        .status_when("it says so", |status| condition(status, "Ready")["reason"] == "WebhookUnavailable")?;

    installation.kube().helm(&["uninstall", NAME, "--namespace", NAME]).run()?;
    tenant.wait_until_injecting(false)?;
    tenant.kubectl(&["delete", "ncclprofile/all", "--timeout=2m"]).run().map(drop)
}
