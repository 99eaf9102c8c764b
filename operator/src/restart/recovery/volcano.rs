//! Volcano's Job. An evicted pod raises the event PodEvicted, and often PodFailed before it. With no policy for those,
//! the pod is replaced.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::{EXIT_CODES, items, name, number};
use crate::pod::Pod;

const TASK_ANNOTATION: &str = "volcano.sh/task-spec";
const DEFAULT_MAX_RETRY: i64 = 3;

pub(in crate::restart) fn check_volcano(job: &Value, pods: &[&Pod]) -> Result<()> {
    let (spec, name) = (&job["spec"], name(job));
    let limit = spec["maxRetry"].as_i64().filter(|&limit| limit > 0).unwrap_or(DEFAULT_MAX_RETRY);
    let tasks = pods.iter().map(|pod| pod.annotation(TASK_ANNOTATION)).unique();
    for (task, event) in tasks.cartesian_product(["PodEvicted", "PodFailed"]) {
        let task = items(&spec["tasks"]).iter().filter(|it| it["name"].as_str() == task);
        for action in actions(task.chain([spec]).flat_map(|it| items(&it["policies"])), event) {
            let retries = match action {
                "RestartJob" => 1,
                "RestartTask" | "RestartPartition" | "RestartPod" => pods.len() as i64,
                _ => bail!(
                    "the Job {name} can answer {event} with {action}. It needs a policy that answers with RestartJob"
                ),
            };
            // The retry that reaches the limit fails the job.
            let needed = number(&job["status"]["retryCount"]).saturating_add(retries);
            ensure!(needed < limit, "the Job {name} would fail. It needs a maxRetry above {needed}");
        }
    }
    Ok(())
}

/// Those that the event can meet. The first policy that matches wins.
fn actions<'a>(policies: impl Iterator<Item = &'a Value>, event: &str) -> Vec<&'a str> {
    let mut actions = Vec::new();
    for policy in policies {
        let mut events = items(&policy["events"]).iter().chain([&policy["event"]]);
        let is_certain = events.any(|it| it == event || it == "*");
        let is_possible = event == "PodFailed" && EXIT_CODES.contains(&number(&policy["exitCode"]));
        actions.extend(policy["action"].as_str().filter(|_| is_certain || is_possible));
        if is_certain {
            break;
        }
    }
    actions
}
