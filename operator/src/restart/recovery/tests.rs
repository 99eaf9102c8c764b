use serde_json::json;

use super::*;
use crate::fixtures::{RawPod, gpu_pod};

/// `lack` is part of the refusal, or empty if there must be none.
#[track_caller]
fn expect(outcome: Result<()>, lack: &str) {
    match outcome {
        Ok(()) => assert_eq!(lack, "", "it would be evicted"),
        Err(error) => assert!(!lack.is_empty() && error.to_string().contains(lack), "{error}"),
    }
}

fn object(spec: Value, status: Value) -> Value {
    let labels = json!({"jobset.sigs.k8s.io/replicatedjob-name": "node"});
    json!({"kind": "PyTorchJob", "metadata": {"name": "llama", "labels": labels}, "spec": spec, "status": status})
}

fn rules(rules: Value) -> Value {
    json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}})
}

fn on_disruption(action: &str) -> Value {
    json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]})
}

fn on_codes(action: &str, operator: &str, code: u8) -> Value {
    json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}})
}

#[test]
fn a_job_comes_back_only_if_it_can_bear_the_failure_of_every_pod() {
    let pod = gpu_pod("p").annotation("batch.kubernetes.io/job-index-failure-count", "1").view();
    let ignore = on_disruption("Ignore");
    for (spec, status, pods, lack) in [
        (json!({}), json!({}), 6, ""),
        (json!({}), json!({}), 7, "backoffLimit to 7"),
        (
            json!({"backoffLimit": 4}),
            json!({"failed": 1, "uncountedTerminatedPods": {"failed": ["x"]}}),
            3,
            "to 5",
        ),
        (json!({"backoffLimitPerIndex": 2}), json!({"failed": 64}), 64, ""),
        (json!({"backoffLimitPerIndex": 1}), json!({}), 2, "backoffLimitPerIndex of 2"),
        (json!({}), json!({"succeeded": 1}), 3, "have completed"),
        (json!({}), json!({"succeeded": 1}), 1, ""),
        (rules(json!([ignore])), json!({}), 64, ""),
        (rules(json!([ignore, on_codes("FailJob", "NotIn", 0)])), json!({}), 2, ""),
        (rules(json!([on_codes("FailJob", "In", 42), ignore])), json!({}), 2, ""),
        (rules(json!([on_codes("FailJob", "NotIn", 143), ignore])), json!({}), 2, "FailJob rule"),
        (rules(json!([on_codes("Ignore", "In", 143)])), json!({}), 2, "backoffLimit to 2"),
        (rules(json!([on_disruption("FailIndex")])), json!({}), 2, "FailIndex rule"),
    ] {
        expect(check_job(&object(spec, status), &vec![&*pod; pods]), lack);
    }
}

#[test]
fn a_job_set_comes_back_if_its_jobs_do_or_its_policy_restarts_them() {
    let pod = gpu_pod("p").view();
    let (fails, by_policy) = (json!({"backoffLimit": 0}), rules(json!([on_disruption("FailJob")])));
    let free =
        json!({"action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["PodFailurePolicy"]});
    let one = |rule: Value| json!({"maxRestarts": 3, "rules": [rule]});
    for (job, policy, used, lack) in [
        (&json!({}), Value::Null, 0, ""),
        (&fails, Value::Null, 0, "maxRestarts of 1"),
        (&fails, json!({"maxRestarts": 3}), 2, ""),
        (&fails, json!({"maxRestarts": 3}), 3, "maxRestarts of 4"),
        (&by_policy, json!({"rules": [free]}), 9, ""),
        (&fails, json!({"rules": [free]}), 0, "maxRestarts of 1"),
        (&fails, one(json!({"action": "FailJobSet"})), 0, "with FailJobSet"),
        (&fails, one(json!({"action": "FailJobSet", "targetReplicatedJobs": ["other"]})), 0, ""),
        (
            &fails,
            one(json!({"action": "FailJobSet", "onJobFailureMessagePatterns": ["x"]})),
            0,
            "with FailJobSet",
        ),
        (&fails, one(json!({"action": "RestartJob"})), 0, "maxRestarts of 4"),
        (&json!({"backoffLimitPerIndex": 0}), json!({"maxRestarts": 3}), 0, "backoffLimitPerIndex"),
    ] {
        let set = object(json!({"failurePolicy": policy}), json!({"restartsCountTowardsMax": used}));
        expect(check_job_set(&set, &object(job.clone(), json!({})), &[&pod, &pod], 4), lack);
    }
}

#[test]
fn kubeflows_jobs_come_back_if_every_role_is_retried() {
    for (worker, limit, lack) in [
        (json!({}), Value::Null, ""),
        (json!({"restartPolicy": "Always"}), json!(5), ""),
        (json!({"restartPolicy": "Never"}), Value::Null, "Worker needs the restartPolicy OnFailure"),
        (json!({"restartPolicy": "ExitCode"}), Value::Null, "not ExitCode"),
        (json!({}), json!(0), "backoffLimit above 4"),
    ] {
        let spec = json!({"pytorchReplicaSpecs": {"Master": {}, "Worker": worker}, "runPolicy": {"backoffLimit": limit}});
        expect(check_kubeflow(&object(spec, json!({})), 4), lack);
    }
    expect(
        check_kubeflow(&json!({"kind": "JAXJob", "spec": {"jaxReplicaSpecs": {"Worker": {}}}}), 4),
        "not Never",
    );

    for (limit, restarts, lack) in
        [(Value::Null, 0, ""), (Value::Null, 3, "above 6"), (json!(0), 0, "above 3")]
    {
        let launchers = json!([{"status": {"containerStatuses": [{"restartCount": restarts}]}}]);
        expect(
            check_mpi(&object(json!({"runPolicy": {"backoffLimit": limit}}), json!({})), &launchers),
            lack,
        );
    }
}

#[test]
fn volcanos_jobs_come_back_unless_a_policy_ends_them_or_the_retries_are_spent() {
    let pod = gpu_pod("p").annotation("volcano.sh/task-spec", "worker").view();
    let on = |event, action| json!([{"event": event, "action": action}]);
    for (of_task, of_job, retries, lack) in [
        (Value::Null, Value::Null, 9, ""),
        (on("TaskCompleted", "CompleteJob"), on("PodEvicted", "RestartJob"), 1, ""),
        (Value::Null, on("PodEvicted", "RestartJob"), 2, "maxRetry above 3"),
        (Value::Null, on("PodFailed", "AbortJob"), 0, "PodFailed with AbortJob"),
        (on("*", "RestartJob"), on("PodFailed", "AbortJob"), 0, ""),
        (json!([{"exitCode": 137, "action": "TerminateJob"}]), on("*", "RestartJob"), 0, "TerminateJob"),
        (json!([{"events": ["PodEvicted"], "action": "RestartPod"}]), Value::Null, 0, "maxRetry above 4"),
    ] {
        let spec = json!({"tasks": [{"name": "worker", "policies": of_task}], "policies": of_job});
        expect(check_volcano(&object(spec, json!({"retryCount": retries})), &[&*pod; 4]), lack);
    }
}

#[test]
fn a_controller_that_is_not_known_to_replace_pods_is_refused() {
    for (api_version, kind, lack) in [
        ("apps/v1", "StatefulSet", ""),
        ("kubeflow.org/v1", "TFJob", "Run it as a JobSet"),
        ("kubeflow.org/v1", "MPIJob", "v2beta1"),
        ("ray.io/v1", "RayCluster", "Ray program"),
        ("example.com/v1", "Job", "not known"),
    ] {
        let owner =
            OwnerReference { api_version: api_version.into(), kind: kind.into(), ..Default::default() };
        expect(Controller::of(&owner).map(drop), lack);
    }
}

#[test]
fn a_budget_must_let_all_the_pods_go_that_it_covers() {
    let pods = ["a", "a", "b"].map(|team| gpu_pod("p").label("team", team));
    let pods: Vec<Pod> = pods.iter().map(RawPod::view).map(|pod| (*pod).clone()).collect();
    let team = json!({"matchLabels": {"team": "a"}});
    for (selector, allowed, lack) in
        [(&team, 2, ""), (&team, 1, "2 pods"), (&json!({}), 2, "3 pods"), (&Value::Null, 0, "")]
    {
        let budget = object(json!({"selector": selector}), json!({"disruptionsAllowed": allowed}));
        expect(check_budget(&budget, &pods), lack);
    }
}
