use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, from_value, json};

use super::access::Unread;
use super::checkup::Check::*;
use super::leftovers::Leftover;
use super::observe::Release;
use super::pod_under_check::PodUnderCheck;
use super::trial::{DryRun, pod_to_try};
use super::*;
use ncclscope_operator::fixtures::{NAMESPACE, RawPod, at, gpu_pod};
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::Run;

fn worker(name: &str) -> RawPod {
    gpu_pod(name).owner("Job", "llama").admitted(json!({})).running()
}

/// A cluster in which all is well, as JSON that a case can edit.
fn healthy() -> RawPod {
    let metadata = json!({"name": "ncclscope", "namespace": "ncclscope"});
    let excluded =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]});
    let condition = |name, reason| {
        json!({"type": name, "status": "True", "reason": reason, "message": "its message",
               "lastTransitionTime": at(0), "observedGeneration": 1})
    };
    RawPod(json!({
        "version": "v1.34.3-eks-1",
        "resources": ["ncclprofiles", "ncclprofiles/status"],
        "webhook": {"metadata": metadata, "webhooks": [{
            "clientConfig": {"caBundle": "Y2E="}, "namespaceSelector": {"matchExpressions": [excluded]},
        }]},
        "deployment": {"metadata": metadata, "status": {"readyReplicas": 2}, "spec": {
            "replicas": 2, "template": {"spec": {"containers": [{"args": ["--replica-selector=a=b"]}]}},
        }},
        "replica": {"metadata": {"name": "replica"}},
        "lease": {"spec": {"holderIdentity": "replica_10.0.0.1:8080", "renewTime": at(99)}},
        "service": {},
        "answered": true,
        "dashboard": Run::of(&worker("p").view()).job_id(NAMESPACE),
        "profile": {
            "metadata": {"name": "all", "namespace": NAMESPACE, "generation": 1, "creationTimestamp": at(0)},
            "spec": {},
            "status": {
                "observedGeneration": 1,
                "conditions": [condition("Ready", "Injecting"), condition("Provisioned", "Provisioned")],
                "pods": {"matched": 8, "injected": 8, "reporting": 8},
                "jobs": [{"kind": "Job", "name": "llama", "phase": "Running", "ranks": 8, "nodes": 8,
                          "scrape": "Up", "dashboardUID": "D"}],
            },
        },
    }))
}

fn seen(RawPod(world): RawPod) -> ClusterView {
    fn part<T: serde::de::DeserializeOwned>(world: &Value, name: &str) -> Option<T> {
        from_value(world[name].clone()).unwrap()
    }
    let release = |deployment| Release {
        deployment,
        pods: Ok(Vec::from_iter(part(&world, "replica"))),
        lease: Ok(part(&world, "lease")),
        service: Ok(part(&world, "service")),
    };
    let under_check =
        |pod| PodUnderCheck { pod, metrics: part(&world, "metrics").ok_or(forbidden("ask its agent")) };
    ClusterView {
        now: at(100),
        version: part(&world, "version").unwrap(),
        resources: part(&world, "resources").unwrap(),
        namespace: part(&world, "namespace"),
        webhooks: Ok(Vec::from_iter(part(&world, "webhook"))),
        releases: Ok(Vec::from_iter(part(&world, "deployment").map(release))),
        profiles: Ok(Vec::from_iter(part(&world, "profile").map(profiles::with_fleet_mode))),
        under_check: part(&world, "pod").map(under_check),
        trial: part(&world, "answered").map(|it| DryRun { namespace: NAMESPACE.into(), outcome: Ok(it) }),
        dashboards: BTreeMap::from([(NAMESPACE.into(), Ok(BTreeSet::from_iter(part(&world, "dashboard"))))]),
        leftovers: Vec::new(),
    }
}

fn forbidden(action: &str) -> Unread {
    Unread::Forbidden(action.into())
}

fn with_gap(reason: &str, count: usize, injected: usize) -> RawPod {
    let gap =
        json!({"reason": reason, "message": format!("{reason}'s message"), "count": count, "example": "a"});
    let pods = json!({"matched": 8, "injected": injected, "reporting": 8 - count, "gaps": [gap]});
    healthy().with("/profile/status/pods", pods)
}

/// Each check's word.
fn table(seen: &ClusterView) -> String {
    decide(seen).checks.iter().map(|(_, state)| state.words().0).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_first_broken(world: RawPod, expected: Check, words: &str) {
    let checkup = decide(&seen(world));
    let is_right = |(check, what, fix)| check == expected && format!("{what} | {fix}").contains(words);
    assert!(checkup.first_broken().is_some_and(is_right), "not {expected:?} with {words:?}:\n{checkup}");
}

#[test]
fn a_healthy_cluster_passes_every_check() {
    let expected = "\
Checking the cluster

ok       Cluster     Kubernetes v1.34.3-eks-1
ok       Operator    ncclscope/ncclscope has 2 of 2 replicas ready, and replica leads
ok       Webhook     it answered the dry run of a pod in team
ok       Profile     team/all is in force
ok       Injection   the plugin and the agent were added to 8 of 8 pods
ok       Plugin      NCCL has loaded it in 8 of 8 pods
ok       Agent       the operator reads it in 8 of 8 pods
ok       Prometheus  it has the metrics of 1 running job
ok       Dashboard   that of Job team/llama is stored, for Grafana to load as /d/D

No check is broken.
";
    assert_eq!(decide(&seen(healthy())).to_string(), expected);
}

#[test]
fn each_fault_is_named_at_its_own_check_with_its_fix() {
    let null = Value::Null;
    let pause = json!([{"reason": "ImagePullFailed", "message": "cannot pull", "pod": "a", "podUID": "u",
                        "since": at(0), "settings": ""}]);
    for (pointer, value, check, words) in [
        ("/version", json!("v1.28.9"), Cluster, "upgrade to 1.29"),
        ("/resources", json!([]), Cluster, "installCRDs"),
        ("/deployment", null.clone(), Operator, "Deployment is missing"),
        (
            "/deployment/spec/replicas",
            json!(0),
            Operator,
            "scale --replicas=2 deployment/ncclscope -n ncclscope",
        ),
        ("/lease/spec/renewTime", json!(at(0)), Operator, "none leads"),
        ("/lease", null.clone(), Operator, "none leads"),
        ("/webhook", null.clone(), Webhook, "MutatingWebhookConfiguration ncclscope is missing"),
        ("/service", null.clone(), Webhook, "Service ncclscope is missing"),
        ("/webhook/webhooks/0/clientConfig", json!({}), Webhook, "no caBundle"),
        ("/namespace", json!("kube-system"), Webhook, "excludedNamespaces"),
        ("/answered", json!(false), Webhook, "port 10250"),
        ("/profile", null.clone(), Profile, "has no NcclProfile"),
        ("/profile/spec/detail", json!("All"), Profile, "kubectl edit ncclprofile/all -n team"),
        ("/profile/metadata/generation", json!(2), Profile, "no operator has seen"),
        ("/profile/status/pauses", pause, Injection, "cannot pull | mend that"),
        ("/profile/status/jobs/0/scrape", json!("Missing"), Prometheus, "Job team/llama are Missing"),
        ("/profile/status/conditions/1/status", json!("False"), Dashboard, "refused"),
        ("/dashboard", null.clone(), Dashboard, "has no dashboard"),
    ] {
        assert_first_broken(healthy().with(pointer, value), check, words);
    }
}

#[test]
fn an_operator_that_cannot_start_is_named_before_all_that_follows_from_it() {
    let waiting = json!([{"name": "operator", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]);
    let down = healthy().with("/deployment/status", json!({})).with("/answered", json!(false));
    let down = down.with("/replica/status/containerStatuses", waiting);
    assert_eq!(table(&seen(down.clone())), "ok BROKEN BROKEN ok unknown unknown unknown unknown unknown");
    assert_first_broken(down, Operator, "operator: ImagePullBackOff | push the image");
}

#[test]
fn a_webhook_that_a_status_calls_unavailable_is_broken_unless_it_has_just_answered() {
    let world = healthy().with("/profile/status/conditions/0/reason", json!("WebhookUnavailable"));
    assert!(!decide(&seen(world.clone())).is_broken());
    assert_first_broken(world.with("/answered", Value::Null), Webhook, "its message");
}

#[test]
fn a_gap_breaks_its_check_and_a_common_one_only_if_no_pod_gets_past() {
    for (reason, injected, check, is_common) in [
        ("StartedBeforeProfile", false, Injection, true),
        ("DryRun", false, Injection, true),
        ("MissedByWebhook", false, Injection, false),
        ("ResourceQuota", false, Injection, false),
        ("OfALaterRelease", false, Injection, false),
        ("ImagePullFailed", true, Injection, false),
        ("NcclNotStarted", true, Plugin, true),
        ("NcclTooOld", true, Plugin, false),
        ("NetworkBlocked", true, Agent, false),
    ] {
        let world = |count| with_gap(reason, count, if injected { 8 } else { 8 - count });
        assert_first_broken(world(8), check, &format!("pod team/a and 7 others: {reason}'s message"));
        assert_eq!(decide(&seen(world(2))).is_broken(), !is_common, "{reason}");
    }
    assert_eq!(table(&seen(with_gap("Starting", 8, 8))), "ok ok ok ok ok idle idle ok ok");
    assert_eq!(table(&seen(with_gap("NetworkBlocked", 8, 8))), "ok ok ok ok ok unknown BROKEN ok ok");
    assert_eq!(table(&seen(with_gap("NcclNotStarted", 8, 8))), "ok ok ok ok ok BROKEN ok ok ok");
}

#[test]
fn what_the_user_may_not_read_is_said_and_not_guessed() {
    let mut seen = seen(healthy());
    (seen.webhooks, seen.releases) = (Err(forbidden("list webhooks")), Err(forbidden("list Deployments")));
    seen.trial = Some(DryRun { namespace: NAMESPACE.into(), outcome: Err("pods is forbidden".into()) });
    seen.dashboards.insert(NAMESPACE.into(), Err(forbidden("list ConfigMaps")));
    let printed = decide(&seen).to_string();
    assert!(printed.contains("unknown  Operator    you may not list Deployments\n"), "{printed}");
    assert!(printed.ends_with("Not checked: Operator, Webhook, Dashboard.\n"), "{printed}");

    (seen.profiles, seen.trial) = (Err(forbidden("list NcclProfiles")), None);
    assert_eq!(table(&seen), format!("ok{}", " unknown".repeat(8)));
}

#[test]
fn one_pod_is_explained_by_what_it_shows_itself() {
    let of = |pod: RawPod| healthy().with("/pod", pod.0);
    let old = gpu_pod("p").with("/metadata/creationTimestamp", json!(at(-1)));
    assert_first_broken(of(old), Injection, "older than the profile");
    assert_first_broken(of(gpu_pod("p").label("ncclscope.dev/inject", "false")), Profile, "opts out");
    let fleet_is_dry = of(gpu_pod("p")).with("/profile/status/conditions/0/reason", json!("DryRun"));
    assert_first_broken(fleet_is_dry, Injection, "is DryRun");
    let crashing = json!([{"name": "ncclscope-agent", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    assert_first_broken(
        of(worker("p").with("/status/initContainerStatuses", crashing)),
        Agent,
        "keeps ending",
    );
    assert_eq!(table(&seen(of(worker("p").finished(5)))), "ok ok ok ok ok idle idle ok ok");
}

#[test]
fn one_pod_is_not_blamed_for_its_neighbours_gap() {
    let (idle, busy) = ("ncclscope_processes 0\n", "ncclscope_processes{cluster=\"a b\"} 8.0\n");
    let too_old = "ncclscope_processes 0\nncclscope_blind_spot{reason=\"nccl_too_old\"} 1\n";
    for (reason, count, name, metrics, plugin_and_agent) in [
        ("NcclNotStarted", 1, "a", None, "BROKEN ok"),
        ("NcclNotStarted", 1, "b", None, "ok ok"),
        ("NcclNotStarted", 8, "b", None, "BROKEN ok"),
        ("NcclNotStarted", 2, "b", None, "unknown unknown"),
        ("NcclNotStarted", 2, "b", Some(idle), "BROKEN ok"),
        ("NcclNotStarted", 2, "b", Some(busy), "ok ok"),
        ("NcclTooOld", 2, "b", Some(too_old), "BROKEN ok"),
        ("NetworkBlocked", 2, "b", Some(busy), "unknown unknown"),
        ("StartedBeforeProfile", 2, "b", None, "ok ok"),
    ] {
        let world = with_gap(reason, count, 8).with("/pod", worker(name).0).with("/metrics", json!(metrics));
        let expected = format!("ok ok ok ok ok {plugin_and_agent} ok ok");
        assert_eq!(table(&seen(world)), expected, "{count} {reason}, {name}, {metrics:?}");
    }
}

#[test]
fn the_trial_pod_is_one_that_the_profile_injects() {
    let expressions = json!([{"key": "a", "operator": "In", "values": ["x", "y"]}, {"key": "b", "operator": "Exists"},
                             {"key": "c", "operator": "NotIn", "values": ["z"]}]);
    let spec = json!({"jobPercent": 1, "containers": ["main"],
                      "podSelector": {"matchLabels": {"team": "llm"}, "matchExpressions": expressions}});
    let (_, pod) = pod_to_try(&seen(healthy().with("/profile/spec", spec.clone()))).unwrap();
    assert!(Pod::deserialize(RawPod(pod).admitted(spec).0).unwrap().is_injected());

    for spec in [json!({"mode": "DryRun"}), json!({"jobPercent": 0})] {
        assert_eq!(pod_to_try(&seen(healthy().with("/profile/spec", spec))), None);
    }
}

#[test]
fn after_an_uninstall_what_remains_is_listed() {
    let mut seen = seen(healthy().with("/webhook", Value::Null).with("/deployment", Value::Null));
    let pods = ["a", "b", "c", "d\x1b"].map(|name| gpu_pod(name).view().metadata.clone());
    let leftover = |noun, objects| Leftover { noun, objects, advice: "advice".into() };
    seen.leftovers = vec![
        leftover("injected pod", Ok(pods.into_iter().rev().collect())),
        leftover("dashboard", Ok(Vec::new())),
        leftover("marked Node", Err(forbidden("list Nodes"))),
    ];
    let expected = "
What remains of an earlier installation:
- 4 injected pods: team/d , team/c, team/b, ...
    advice
- marked Nodes were not looked for
    you may not list Nodes
- 1 CRD, with which every namespace's profiles and probes go
    kubectl delete crd ncclprofiles.ncclscope.dev
";
    assert_eq!(table(&seen), "ok BROKEN");
    assert!(decide(&seen).to_string().ends_with(expected), "{}", decide(&seen));
}
