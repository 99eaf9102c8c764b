//! Kubernetes' Job. An evicted pod is a failed one, unless `podFailurePolicy` says otherwise.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{EXIT_CODES, items, name, number};
use crate::pod::Pod;

const DEFAULT_BACKOFF_LIMIT: i64 = 6;
const INDEX_FAILURES_ANNOTATION: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORE_ADVICE: &str = "begin podFailurePolicy with a rule that ignores the condition DisruptionTarget";

/// A way in which the eviction can fail a Job.
pub(super) struct Failure {
    /// Of the Job's condition. `None` if only some indexes fail, and the Job may linger.
    pub reason: Option<&'static str>,
    pub advice: String,
}

pub(in crate::restart) fn check_job(job: &Value, pods: &[&Pod]) -> Result<()> {
    if let Some(failure) = failures(job, pods).first() {
        bail!("{}", failure.advice);
    }
    let is_whole = pods.len() == 1 || number(&job["status"]["succeeded"]) == 0;
    ensure!(is_whole, "some pods of the Job {} have completed, and would not join the new ones", name(job));
    Ok(())
}

pub(super) fn failures(job: &Value, pods: &[&Pod]) -> Vec<Failure> {
    let (spec, status, name) = (&job["spec"], &job["status"], name(job));
    let actions = actions(items(&spec["podFailurePolicy"]["rules"]));
    let mut failures = Vec::new();
    let mut fail = |reason, advice| failures.push(Failure { reason, advice });
    for (action, reason) in [("FailJob", Some("PodFailurePolicy")), ("FailIndex", None)] {
        if actions.contains(&action) {
            fail(
                reason,
                format!(
                    "an evicted pod can meet a {action} rule of the Job {name}. To mend that, {IGNORE_ADVICE}"
                ),
            );
        }
    }
    if !actions.contains(&"Count") {
        return failures;
    }
    let limit_per_index = spec["backoffLimitPerIndex"].as_i64();
    let limit = spec["backoffLimit"].as_i64().or(limit_per_index.is_none().then_some(DEFAULT_BACKOFF_LIMIT));
    let uncounted = items(&status["uncountedTerminatedPods"]["failed"]).len();
    let needed = number(&status["failed"]) + (uncounted + pods.len()) as i64;
    if limit.is_some_and(|limit| needed > limit) {
        let advice = format!(
            "the Job {name} would fail. Raise its backoffLimit to {needed} or more, or {IGNORE_ADVICE}"
        );
        fail(Some("BackoffLimitExceeded"), advice);
    }
    let earlier =
        pods.iter().filter_map(|pod| pod.annotation(INDEX_FAILURES_ANNOTATION)?.parse::<i64>().ok());
    let needed = earlier.max().unwrap_or(0).saturating_add(1);
    if limit_per_index.is_some_and(|limit| needed > limit) {
        fail(
            None,
            format!(
                "an index of the Job {name} would fail. It needs a backoffLimitPerIndex of {needed} or more"
            ),
        );
    }
    failures
}

/// Those that an evicted pod can meet. The first rule that matches wins.
fn actions(rules: &[Value]) -> Vec<&str> {
    let mut actions = Vec::new();
    for rule in rules {
        let (codes, action) = (&rule["onExitCodes"], rule["action"].as_str().unwrap_or("Count"));
        let is_disruption = |it: &Value| it["type"] == "DisruptionTarget" && it["status"] != "False";
        if items(&rule["onPodConditions"]).iter().any(is_disruption) {
            return [actions, vec![action]].concat();
        }
        let is_met =
            |&code: &i64| items(&codes["values"]).contains(&code.into()) == (codes["operator"] == "In");
        // Another condition may be true of the pod.
        actions.extend((codes.is_null() || EXIT_CODES.iter().any(is_met)).then_some(action));
    }
    [actions, vec!["Count"]].concat()
}
