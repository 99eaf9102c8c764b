//! Two replicas, of which the leader dies during a hang.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use ncclscope_e2e::secretive_job::User;
use ncclscope_e2e::{Replica, Run, wait_for};
use ncclscope_report::Report;
use serde_json::{Value, json};

use crate::installation::{Installation, NAME};
use crate::job::Job;
use crate::statuses::Statuses;
use crate::tenant::{Tenant, gpu_pod, is_injected, items};

const LEADER: &str = "ncclscope_operator_leader";

/// Fails if `shown` is over `limit` seconds after the replica first logged `message`.
fn within(limit: u64, shown: SystemTime, replica: &Replica, message: &str) -> Result<()> {
    let line =
        replica.log()?.into_iter().find(|line| line["message"] == message).context("it is not logged")?;
    let logged: Timestamp = serde_json::from_value(line["timestamp"].clone())?;
    let delay = shown.duration_since(logged.into())?;
    println!("\"{message}\" was in the status after {delay:.1?}");
    ensure!(delay < Duration::from_secs(limit), "\"{message}\" was in the status only after {delay:?}");
    Ok(())
}

fn agents_listed_by(replica: &Replica) -> Result<Vec<Value>> {
    wait_for("service discovery", || {
        let mut groups: Vec<Value> = serde_json::from_str(&replica.http("/v1/targets")?)?;
        groups.retain(|group| group["labels"]["job"] == "ncclscope-agent");
        ensure!(groups.len() == 4, "{groups:#?}");
        Ok(groups)
    })
}

#[test]
fn a_hang_outlives_the_leader_and_its_evidence_outlives_the_pods() -> Result<()> {
    let mut installation = Installation::start(&[])?;
    // Frozen ranks look like stragglers when they thaw.
    let spec = json!({"detection": {"stalls": {"after": "3s"}, "stragglers": {"enabled": false}}});
    let tenant = Tenant::with_profile(&installation, "failover", spec)?;
    let first = installation.operator.take().context("no operator")?;
    let second = installation.release.serve()?;
    let mut statuses = Statuses::of(&tenant)?;
    // The webhook is now the second's, so the key in these pods comes from a replica that does not lead.
    let job = Job::start(&tenant, "ddp-stall")?;

    let (shown, opened) = statuses.next("a hang", |status| status["findings"][0]["kind"] == "Hang")?;
    // The recording's hang would end by itself.
    job.signal_trainers("STOP")?;
    within(3, shown, &first, "a finding is open")?;
    let (hang, from) = (&opened["findings"][0], statuses.seen.len());
    assert_eq!(hang["whereabouts"][0], "rank 1: not seen in any operation", "{hang:#}");
    assert_eq!([first.metric(LEADER)?, second.metric(LEADER)?], [1.0, 0.0]);
    let targets = agents_listed_by(&first)?;
    assert_eq!(agents_listed_by(&second)?, targets);
    let name = opened["jobs"][0]["record"].as_str().context("the job has no record")?;
    let stored = tenant.record_when(name, |record| record["baselines"]["links"].is_object())?;

    drop(first);
    let killed = SystemTime::now();
    assert!(second.http("/v1/targets").is_err(), "an empty list would have Prometheus drop its targets");
    assert!(is_injected(&tenant.create(&gpu_pod("meanwhile"), &[])?));
    let (current, status) = statuses.next("the new pod", |status| status["pods"]["injected"] == 5)?;
    let outage = current.duration_since(killed)?;
    println!("the status was current {outage:.1?} after the leader was killed");
    assert!(outage < Duration::from_secs(30));
    assert_eq!((&status["pods"]["reporting"], second.metric(LEADER)?), (&json!(4), 1.0));
    assert_eq!(agents_listed_by(&second)?, targets);

    wait_for("the new leader to hear the stopped ranks", || {
        ensure!(second.metric("ncclscope_operator_answers_total")? >= 40.0, "it has made few rounds");
        Ok(())
    })?;
    // It has seen no traffic, so the baselines that it writes can only be the first's.
    tenant.delete(&format!("configmap/{name}"))?;
    assert_eq!(tenant.record_when(name, |_| true)?["baselines"], stored["baselines"]);

    let (thawed, before_thaw) = (Timestamp::now(), statuses.seen.len());
    job.signal_trainers("CONT")?;
    let of = |status: &Value| items(&status["findings"]).iter().find(|it| it["id"] == hang["id"]).cloned();
    let (shown, closed) =
        statuses.next("its end", |status| of(status).is_some_and(|it| it["until"].is_string()))?;
    within(3, shown, &second, "a finding has closed")?;
    let ended = of(&closed).context("it is gone")?;
    assert!(serde_json::from_value::<Timestamp>(ended["until"].clone())? > thawed - Duration::from_secs(1));
    for (_, status) in &statuses.seen[from..before_thaw] {
        assert_eq!((items(&status["findings"]).len(), &status["totals"]["openFindings"]), (1, &json!(1)));
    }
    for field in ["since", "detectedAt", "at", "whereabouts"] {
        assert_eq!(ended[field], hang[field], "{field}");
    }
    for reason in ["Hang", "FindingClosed"] {
        assert_eq!(tenant.event("NcclProfile", reason)?["involvedObject"]["name"], "all");
    }
    let announced =
        tenant.get(&["events", "--field-selector=involvedObject.kind=NcclProfile,reason=Hang"])?;
    assert_eq!(items(&announced["items"]).len(), 1, "{announced:#}");

    tenant.delete("pods --all")?;
    let is_over = |job: &Value| job["name"] == "llama" && job["phase"] == "Finished";
    let (_, status) = statuses.next("the job's end", |status| items(&status["jobs"]).iter().any(is_over))?;
    let record = tenant.record_when(name, |record| record["phase"] == "Finished")?;
    assert_eq!(of(&record).context("it is not in the record")?["whereabouts"], hang["whereabouts"]);
    // Its page begins under the first leader.
    let (user, folder) = (
        User::new(installation.kube(), tenant.namespace, "--clusterrole=cluster-admin")?,
        tempfile::tempdir()?,
    );
    user.report(folder.path(), &["llama", "-o", "llama.json"])?;
    let report = Report::from_json(&std::fs::read(folder.path().join("llama.json"))?)?;
    assert!(report.job.is_some_and(|job| SystemTime::from(job.since) < killed && !job.is_running));
    assert!(report.places.len() == 4 && report.links.iter().any(|link| link.bits_per_second.is_some()));

    // Told to stop, the leader hands over at once and answers the webhook for a moment longer.
    second.signal("TERM")?;
    tenant.wait_until_injecting(true)?;
    second.ended()?;
    assert_eq!(
        installation.kube().get(&["lease", NAME, "--namespace", NAME])?["spec"]["holderIdentity"],
        Value::Null
    );

    // As if the status had had no room for it.
    tenant.set_status("ncclprofile/all", json!({"jobs": null, "findings": null}))?;
    installation.start_operator()?;
    let restored = tenant.status_when("the hang is back", |status| of(status).is_some())?;
    assert_eq!(of(&restored), of(&status));
    tenant.apply_profile(json!({"keepFinishedJobs": "0s"}))?;
    tenant.kubectl(&["wait", "configmap", name, "--for=delete", "--timeout=2m"]).run().map(drop)
}
