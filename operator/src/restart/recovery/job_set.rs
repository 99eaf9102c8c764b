//! JobSet, and so Kubeflow's TrainJob. If a Job of the set fails, the set's `failurePolicy` decides.

use anyhow::{Result, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

use super::job::{Failure, check_job, failures};
use super::{items, name, number};
use crate::pod::Pod;

const REPLICATED_JOB_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-name";

pub(in crate::restart) fn job_set_of(job: &Value) -> Option<OwnerReference> {
    let is_set = |it: &&Value| {
        it["apiVersion"] == "jobset.x-k8s.io/v1alpha2" && it["kind"] == "JobSet" && it["controller"] == true
    };
    OwnerReference::deserialize(items(&job["metadata"]["ownerReferences"]).iter().find(is_set)?).ok()
}

/// For one of the `jobs` whose pods are to be evicted.
pub(in crate::restart) fn check_job_set(set: &Value, job: &Value, pods: &[&Pod], jobs: usize) -> Result<()> {
    let (policy, status, name) = (&set["spec"]["failurePolicy"], &set["status"], name(set));
    let failures = failures(job, pods);
    if failures.is_empty() {
        return check_job(job, pods);
    }
    let of_jobs =
        items(&status["replicatedJobsStatus"]).iter().flat_map(|it| items(&it["jobRestartsCountTowardsMax"]));
    let used: i64 =
        of_jobs.chain([&status["restartsCountTowardsMax"]]).map(number).fold(0, i64::saturating_add);
    for Failure { reason, advice } in failures {
        let Some(reason) = reason else { bail!("{advice}") };
        for action in
            actions(items(&policy["rules"]), reason, &job["metadata"]["labels"][REPLICATED_JOB_LABEL])
        {
            let needed = match action {
                "RestartJobSetAndIgnoreMaxRestarts" | "RestartJobAndIgnoreMaxRestarts" => continue,
                "RestartJobSet" => used.saturating_add(1),
                "RestartJob" => used.saturating_add(jobs as i64),
                _ => bail!(
                    "the JobSet {name} can answer {reason} with {action}. Put a RestartJobSet rule for that first"
                ),
            };
            let is_allowed = needed <= number(&policy["maxRestarts"]);
            ensure!(
                is_allowed,
                "the JobSet {name} would fail. It needs a failurePolicy.maxRestarts of {needed} or more"
            );
        }
    }
    Ok(())
}

/// Those that a Job can meet when it fails for this reason. The first rule that matches wins.
fn actions<'a>(rules: &'a [Value], reason: &str, replicated_job: &Value) -> Vec<&'a str> {
    let allows = |list: &Value, it: &Value| items(list).is_empty() || items(list).contains(it);
    let mut actions = Vec::new();
    for rule in rules {
        if allows(&rule["onJobFailureReasons"], &reason.into())
            && allows(&rule["targetReplicatedJobs"], replicated_job)
        {
            actions.push(rule["action"].as_str().unwrap_or("FailJobSet"));
            // The message is not known beforehand.
            if items(&rule["onJobFailureMessagePatterns"]).is_empty() {
                return actions;
            }
        }
    }
    [actions, vec!["RestartJobSet"]].concat()
}
