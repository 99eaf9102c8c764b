use serde_json::{Value, json};

use super::*;
use crate::fixtures::{RawPod, at, gpu_pod, injector, profile};
use crate::job_index::JobIndex;

const NO_CPU: &str =
    "0/1 nodes are available: 1 Insufficient cpu. preemption: 0/1 nodes are available: 1 No victims.";

fn sized(name: &str, cpus: u32) -> RawPod {
    gpu_pod(name).with("/spec/containers/0/resources/requests", json!({"cpu": cpus}))
}

fn installing(name: &str, state: Value) -> RawPod {
    let statuses = json!([{"name": "ncclscope-install", "state": state}]);
    gpu_pod(name).admitted(json!({})).with("/status/initContainerStatuses", statuses)
}

fn unpulled(name: &str) -> RawPod {
    installing(name, json!({"waiting": {"reason": "ImagePullBackOff"}}))
}

fn unplaced(words: &str) -> RawPod {
    let condition = json!({"reason": "Unschedulable", "message": words, "lastTransitionTime": at(0)});
    sized("a", 96).admitted(json!({})).with("/status/conditions", json!([condition]))
}

/// The profile with its next status.
fn step(profile: &Profile, pods: &[RawPod], image: &str) -> Profile {
    let (profiles, pods) = ([Arc::new(profile.clone())], pods.iter().map(RawPod::view).collect::<Vec<_>>());
    let image = Image { reference: image.into(), ..injector().image };
    let mut next = profile.clone();
    next.status.pauses =
        pauses(profile, &JobIndex::of(&profiles, &pods).injected_pods(profile), &image, at(60));
    next
}

fn after(pods: &[RawPod]) -> Profile {
    step(&profile("all", json!({})), pods, "ncclscope:test")
}

fn stops(profile: &Profile, pod: &RawPod) -> bool {
    covers(&[Arc::new(profile.clone())], &pod.view())
}

#[test]
fn only_our_own_containers_failures_are_pause_reasons() {
    let own = json!([{"name": "fetch", "state": {"waiting": {"reason": "ErrImagePull"}}}]);
    for (pod, expected) in [
        (unpulled("a"), Some(PauseReason::ImagePullFailed)),
        (installing("a", json!({"terminated": {"exitCode": 255}})), Some(PauseReason::InstallFailed)),
        (installing("a", json!({"terminated": {"exitCode": 137}})), None),
        (installing("a", json!({"terminated": {"exitCode": 128}})), None),
        (unpulled("a").with("/metadata/deletionTimestamp", json!(at(50))), None),
        (installing("a", json!({"terminated": {"exitCode": 0}})), None),
        (installing("a", json!({"waiting": {"reason": "PodInitializing"}})), None),
        (unpulled("a").with("/status/initContainerStatuses", own), None),
    ] {
        assert_eq!(PauseReason::of(&pod.view(), at(60)), expected, "{}", pod.0["status"]);
    }
}

#[test]
fn a_pod_that_waits_for_gpus_or_a_suitable_node_is_not_blocked_by_us() {
    let tainted = "2 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }";
    for (reasons, is_ours) in [
        ("4 Insufficient memory".into(), true),
        ("4 Insufficient cpu, 3 Insufficient nvidia.com/gpu".into(), true),
        ("3 Insufficient cpu, 4 Insufficient nvidia.com/gpu".into(), false),
        (format!("2 Insufficient cpu, 1 Insufficient nvidia.com/gpu, {tainted}"), true),
        (format!("2 Insufficient cpu, 2 Insufficient nvidia.com/gpu, {tainted}"), false),
        ("4 Insufficient cpu, 4 Too many pods".into(), false),
        ("4 node(s) didn't match Pod's node affinity/selector".to_owned(), false),
    ] {
        let pod = unplaced(&format!("0/4 nodes are available: {reasons}. preemption: not helpful."));
        assert_eq!(PauseReason::of(&pod.view(), at(60)).is_some(), is_ours, "{reasons}");
    }
    assert_eq!(PauseReason::of(&unplaced(NO_CPU).view(), at(9)), None);
}

#[test]
fn a_scheduler_that_does_not_count_the_gpus_is_no_witness() {
    let claims = |name| unplaced(NO_CPU).with("/spec/resourceClaims", json!([{"name": name}]));
    let by = |scheduler| unplaced(NO_CPU).with("/spec/schedulerName", json!(scheduler));
    let class = json!({"deviceclass.resource.kubernetes.io/gpu.nvidia.com": 1});
    for (pod, is_ours) in [
        (claims("gpu"), false),
        (claims("rdma"), true),
        (unplaced(NO_CPU).with("/spec/containers/0/resources/limits", class), false),
        (by("volcano"), false),
        (by("default-scheduler"), true),
        (by("gke.io/optimize-utilization-scheduler"), true),
        (unplaced("0/8 nodes are unavailable: 8 Insufficient cpu."), false),
    ] {
        assert_eq!(PauseReason::of(&pod.view(), at(60)).is_some(), is_ours, "{}", pod.0);
    }
}

#[test]
fn a_pod_that_waits_behind_another_jobs_pod_of_its_size_only_queues() {
    let placed = |name, cpus, job| sized(name, cpus).owner("Job", job).admitted(json!({})).running();
    for (others, is_paused) in [
        (vec![placed("b", 96, "first")], false),
        (vec![placed("b", 95, "first")], true),
        (vec![placed("b", 96, "first").finished(30)], true),
        (vec![placed("b", 96, "first"), placed("c", 96, "second")], true),
    ] {
        let waiting = unplaced(NO_CPU).owner("Job", "second");
        let pauses = after(&[others, vec![waiting.clone()]].concat()).status.pauses;
        assert_eq!(
            [!pauses.is_empty(), blockage(&waiting.view(), &pauses, at(60)).is_some()],
            [is_paused; 2]
        );
    }
}

#[test]
fn a_kubelets_refusal_is_ours_if_the_agent_made_the_difference() {
    for (used, is_ours) in [(0, true), (1, false)] {
        let words =
            format!("Node didn't have enough resource: cpu, requested: 2200, used: {used}, capacity: 2000");
        let status = json!({"phase": "Failed", "reason": "OutOfcpu", "message": words});
        let pod = sized("a", 2).admitted(json!({})).with("/status", status);
        assert_eq!(PauseReason::of(&pod.view(), at(0)).is_some(), is_ours, "{words}");
    }
}

#[test]
fn a_pause_outlasts_its_pod_and_other_pods_that_start() {
    let paused = after(&[unpulled("a")]);
    let later = step(&paused, &[gpu_pod("b").admitted(json!({})).running()], "ncclscope:test");
    assert_eq!(later.status.pauses, paused.status.pauses);
    assert!(stops(&later, &sized("other", 1)));
}

#[test]
fn a_pause_ends_when_its_pod_starts_the_image_changes_or_someone_asks() {
    let paused = after(&[unpulled("a")]);
    let is_over = |profile, pods, image| step(profile, pods, image).status.pauses.is_empty();
    let (started, stuck) = ([installing("a", json!({"terminated": {"exitCode": 0}}))], [unpulled("a")]);
    let half_started = [unpulled("a").running(), unpulled("b")];
    assert!(is_over(&paused, &started, "ncclscope:test"));
    assert!(!is_over(&paused, &half_started, "ncclscope:test"));
    assert!(is_over(&paused, &stuck, "ncclscope:mended"));
    assert!(is_over(&paused, &stuck, "mended.example.com/ncclscope:test"));

    let mut retried = paused.clone();
    retried.annotations_mut().insert(RETRY_ANNOTATION.into(), "1".into());
    assert!(is_over(&retried, &[], "ncclscope:test"));
    assert!(!is_over(&retried, &stuck, "ncclscope:test"));
}

#[test]
fn lack_of_room_stops_pods_of_that_size_until_the_agent_asks_for_less() {
    let mut paused = after(&[unplaced(NO_CPU)]);
    assert_eq!(paused.status.pauses[0].requests.as_deref(), Some("cpu=96, nvidia.com/gpu=8"));
    assert_eq!([96, 95].map(|cpus| stops(&paused, &sized("next", cpus))), [true, false]);

    paused.spec = profile("all", json!({"agent": {"resources": {"requests": {"cpu": 0}}}})).spec.clone();
    assert_eq!(step(&paused, &[unplaced(NO_CPU)], "ncclscope:test").status.pauses, []);
}
