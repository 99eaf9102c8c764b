//! A second job is at fault, and its profile asks for restarts.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::name_of;
use ncclscope_e2e::{Run, items, wait_for};
use serde_json::{Value, json};

use super::outage;
use crate::rig::{self, Rig};
use crate::steered_job::SteeredJob;

const HUNG_FOR: Duration = Duration::from_secs(10);
/// From then until the job trains again.
const RUNS_AGAIN_WITHIN: Duration = Duration::from_secs(30);
/// By then a restart would have been made.
const WELL_PAST_DUE: Duration = Duration::from_secs(20);

/// A job that is restarted when it hangs, with the installer's mode.
fn start<'a>(rig: &'a Rig, mode: &str, retries: Value) -> Result<SteeredJob<'a>> {
    rig::upgrade(rig.kube(), &format!("--set=restart.mode={mode}"))?;
    SteeredJob::start(rig, json!({"hungFor": format!("{}s", HUNG_FOR.as_secs()), "lostPercent": 20}), retries)
}

/// With one count for the whole Job, Kubernetes would wait twice as long for each pod before it replaced any.
fn retries_per_index() -> Value {
    json!({"backoffLimitPerIndex": 3})
}

/// Waits for the second attempt to run for longer than a hang may last. Returns the Event's message.
fn was_restarted_once(job: &SteeredJob<'_>) -> Result<Value> {
    job.reaches_step(2, 75)?;
    let status = job.status_when("nothing is wrong", |status| status["totals"]["openFindings"] == 0)?;
    let (restart, mut events) = (&status["restarts"][0], job.events("Restarting")?);
    let seen = json!([restart["phase"], restart["count"], job.starts(), events.len()]);
    ensure!(seen == json!(["Evicted", 1, [2, 2], 1]), "{seen} in {status:#}");
    Ok(events.remove(0))
}

fn was_left_alone(job: &SteeredJob<'_>) -> Result<()> {
    let pods = job.pods()?;
    let is_untouched =
        |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] == "Running";
    ensure!(job.starts() == [1, 1] && pods.len() == 2 && pods.iter().all(is_untouched), "{pods:#?}");
    Ok(())
}

pub(super) fn hang(rig: &Rig) -> Result<String> {
    let job = start(rig, "On", retries_per_index())?;
    job.order("hang")?;
    let began = Instant::now();
    job.decision("Evicted", "Hang rank 1")?;
    let evicted = began.elapsed().as_secs();
    job.reaches_step(2, 2)?;
    let took = began.elapsed();
    ensure!(
        evicted >= HUNG_FOR.as_secs() && took <= HUNG_FOR + RUNS_AGAIN_WITHIN,
        "{evicted} s, and {took:?}"
    );

    let event = was_restarted_once(&job)?;
    let status = job.get(&["ncclprofile/steered"])?;
    let is_no_crash = |finding: &Value| finding["kind"] != "Crash";
    ensure!(items(&status["status"]["findings"]).iter().all(is_no_crash), "a false finding: {status:#}");
    let records = job.get(&["configmaps", "--selector=ncclscope.dev/record"])?;
    ensure!(
        [&status, &records].iter().all(|it| it.to_string().contains("read_shard (")),
        "no stack: {status:#} {records:#}"
    );
    job.remove()?;
    Ok(format!(
        "It is evicted after {evicted} s and trains after {} s, and its stack is kept: {event}",
        took.as_secs()
    ))
}

pub(super) fn dry_run(rig: &Rig) -> Result<String> {
    let job = start(rig, "DryRun", retries_per_index())?;
    let versions = || -> Result<Vec<Value>> {
        let objects = job.get(&["jobs,pods"])?;
        Ok(items(&objects["items"]).iter().map(|it| it["metadata"]["resourceVersion"].clone()).collect())
    };
    let before = versions()?;
    job.order("hang")?;
    let decision = job.decision("DryRun", "2 pods would be evicted")?;
    sleep(WELL_PAST_DUE);
    let events = job.events("WouldRestart")?;
    ensure!(
        versions()? == before && events.len() == 1 && decision["count"] == 0,
        "{events:?} after {decision}"
    );
    was_left_alone(&job).and_then(|()| job.remove())?;
    Ok(format!("Neither the Job nor a pod changes: {}", events[0]))
}

pub(super) fn refusal(rig: &Rig) -> Result<String> {
    let job = start(rig, "On", json!({"backoffLimit": 1}))?;
    job.apply("policy/v1", "PodDisruptionBudget", json!({"selector": {}, "minAvailable": 1}))?;
    job.order("hang")?;
    job.decision("Refused", "backoffLimit to 2")?;
    job.kubectl(&["patch", "job/steered", r#"--patch={"spec": {"backoffLimit": 2}}"#]).run()?;
    job.decision("Refused", "PodDisruptionBudget steered")?;
    was_left_alone(&job)?;
    job.kubectl(&["delete", "poddisruptionbudget/steered"]).run()?;
    was_restarted_once(&job).and_then(|_| job.remove())?;
    Ok("It is told what it lacks, and is restarted once it has that".into())
}

pub(super) fn checkpoint(rig: &Rig) -> Result<String> {
    let job = start(rig, "On", retries_per_index())?;
    let mut lengths = Vec::new();
    for order in ["save", "write"] {
        let began = job.order(order).map(|()| Instant::now())?;
        job.status_when("it is called a hang", |status| status["totals"]["openFindings"] == 1)?;
        sleep(WELL_PAST_DUE);
        lengths.push(began.elapsed().as_secs());
        job.order("").and_then(|()| job.reaches_step(1, job.step(1)? + 10))?;
        let status = job.status_when("it has cleared", |status| status["totals"]["openFindings"] == 0)?;
        ensure!(status["restarts"].is_null(), "{status:#}");
    }
    was_left_alone(&job).and_then(|()| job.remove())?;
    Ok(format!("It waits {} s for storage and writes for {} s, and is left alone", lengths[0], lengths[1]))
}

pub(super) fn leader_midway(rig: &Rig) -> Result<String> {
    let job = start(rig, "On", retries_per_index())?;
    // This holds the restart at its middle.
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"], "operations": ["CREATE"]});
    let validation = json!({"expression": "request.dryRun || !request.name.startsWith('steered-0')"});
    let (api, policy) = ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
    job.apply(
        api,
        policy,
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
    )?;
    job.apply(
        api,
        &format!("{policy}Binding"),
        json!({"policyName": "steered", "validationActions": ["Deny"]}),
    )?;
    job.order("hang")?;
    wait_for("one pod to be replaced", || (job.starts() == [1, 2]).then_some(()).context("it is not"))?;
    job.decision("Evicting", "2 pods")?;

    let leader = rig.leader()?;
    outage::kill(rig, &leader)?;
    rig.admin(&["delete", "pod", name_of(&leader), "--force", "--timeout=2m"]).run()?;
    job.kubectl(&["delete", &format!("{policy},{policy}Binding"), "steered"]).run()?;
    was_restarted_once(&job).and_then(|_| job.remove())?;
    Ok("The next leader evicts the other pod, and not the first one's replacement".into())
}

pub(super) fn fenced_node(rig: &Rig) -> Result<String> {
    rig.cluster.set_gpus("node1", 3)?;
    let job = start(rig, "On", retries_per_index())?;
    let node = job.pods()?[1]["spec"]["nodeName"].as_str().context("rank 1 has no node")?.to_owned();
    job.order("lag")?;
    job.status_when("it has lost 40 s", |status| status["findings"][0]["lostSeconds"].as_f64() > Some(40.0))?;
    was_left_alone(&job)?;

    let taint = |taint| rig.kube().kubectl(&["taint", "node", &node, taint]).run();
    taint("ncclscope.dev/fenced:NoSchedule")?;
    let event = was_restarted_once(&job)?;
    ensure!(job.pods()?.iter().all(|pod| pod["spec"]["nodeName"] != node), "it is back on {node}");
    taint("ncclscope.dev/fenced-").and_then(|_| job.remove())?;
    rig.cluster.set_gpus("node1", 1)?;
    Ok(format!("It is moved only once the node is fenced: {event}"))
}
