use serde_json::{Value, json};

use super::{Decision, NamespaceFacts, SkipReason};
use crate::fixtures::{RawPod, gpu_pod};

pub(super) fn agent(pod: &RawPod) -> &Value {
    let containers = pod.0["spec"]["initContainers"].as_array().unwrap();
    containers.iter().find(|container| container["name"] == "ncclscope-agent").unwrap()
}

pub(super) fn variables(pod: &RawPod, index: usize) -> Vec<String> {
    pod.view().spec.containers[index].env.iter().map(|env| format!("{}={}", env.name, env.value)).collect()
}

#[test]
fn a_gpu_pod_gets_the_plugin_its_variables_and_the_agent() {
    let pod = gpu_pod("p").with("/spec/containers/1", json!({"name": "proxy"})).admitted(json!({}));
    let spec = &pod.0["spec"];
    assert_eq!(
        variables(&pod, 0),
        ["NCCL_PROFILER_PLUGIN=libnccl-profiler-scope.so", "NCCL_SCOPE_DIR=/ncclscope/journals"]
    );
    assert_eq!(
        spec["containers"][0]["volumeMounts"][0],
        json!({"name": "ncclscope", "mountPath": "/ncclscope"})
    );
    assert_eq!(spec["containers"][1], json!({"name": "proxy"}));
    assert_eq!(spec["volumes"][0]["emptyDir"]["medium"], "Memory");
    assert_eq!(spec["initContainers"][0]["args"], json!(["agent", "install", "/ncclscope"]));
    let serve = json!(["agent", "serve", "--dir", "/ncclscope/journals", "--listen", "0.0.0.0:61000"]);
    assert_eq!(agent(&pod)["args"], serve);
    assert_eq!(agent(&pod)["restartPolicy"], "Always");
    assert_eq!(pod.running().view().agent_address(), "10.0.0.5:61000".parse().ok());
}

#[test]
fn only_a_real_request_for_a_gpu_matches() {
    for (resources, matches) in [
        (json!({"requests": {"nvidia.com/gpu": 1}}), true),
        (json!({"limits": {"nvidia.com/mig-1g.10gb": "1"}}), true),
        (json!({"limits": {"nvidia.com/gpu.shared": "1"}}), true),
        (json!({"limits": {"deviceclass.resource.kubernetes.io/gpu.nvidia.com": "1"}}), true),
        (json!({"limits": {"nvidia.com/gpu": "0"}}), false),
        (json!({"limits": {"nvidia.com/hostdev": "1"}}), false),
        (json!({}), false),
    ] {
        let pod = gpu_pod("p").with("/spec/containers/0/resources", resources.clone());
        assert_eq!(pod.decision(json!({})) != Decision::Unmatched, matches, "{resources}");
        assert!(pod.admitted(json!({"containers": ["trainer"]})).view().is_injected());
    }
}

#[test]
fn a_pod_can_opt_out() {
    for value in ["false", "False"] {
        assert_eq!(
            gpu_pod("p").label("ncclscope.dev/inject", value).decision(json!({})),
            Decision::Unmatched
        );
    }
}

#[test]
fn the_users_variables_win() {
    let spec = json!({
        "detail": "Operations",
        "nvtx": true,
        "env": [{"name": "NCCL_DEBUG", "value": "WARN"}, {"name": "NCCL_ALGO", "value": "Ring"}],
    });
    let own = json!([{"name": "NCCL_DEBUG", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}]);
    let pod = gpu_pod("p").with("/spec/containers/0/env", own.clone()).admitted(spec);
    assert_eq!(pod.0["spec"]["containers"][0]["env"][0], own[0]);
    assert_eq!(
        variables(&pod, 0)[3..],
        ["NCCL_SCOPE_DETAIL=operations", "NCCL_SCOPE_NVTX=1", "NCCL_ALGO=Ring"]
    );
}

#[test]
fn a_profiler_named_in_a_config_map_wins() {
    let maps = json!({"full": {"NCCL_PROFILER_PLUGIN": "none"}, "short": {"PROFILER_PLUGIN": "inspector"}});
    let namespace_facts =
        NamespaceFacts { config_maps: serde_json::from_value(maps).unwrap(), ..NamespaceFacts::default() };
    for (name, prefix, wins) in
        [("full", "", true), ("short", "NCCL_", true), ("full", "A_", false), ("short", "", false)]
    {
        let source = json!([{"prefix": prefix, "configMapRef": {"name": name}}]);
        let decision =
            gpu_pod("p").with("/spec/containers/0/envFrom", source).decision_in(json!({}), &namespace_facts);
        let is_skipped = matches!(decision, Decision::Skip { skip_reason: SkipReason::OtherProfiler, .. });
        assert_eq!(is_skipped, wins, "{name} {prefix}");
    }
}

#[test]
fn a_pod_that_we_could_break_is_left_alone() {
    let left_alone = |skip_reason| Decision::Skip { skip_reason, patch: Default::default() };
    let with = |pointer, value| gpu_pod("p").with(pointer, value);
    let mount = |path| with("/spec/containers/0/volumeMounts", json!([{"name": "data", "mountPath": path}]));
    let plugin = json!([{"name": "NCCL_PROFILER_PLUGIN", "value": "none"}]);
    for (pod, skip_reason) in [
        (with("/spec/containers/0/env", plugin), SkipReason::OtherProfiler),
        (mount("/ncclscope/"), SkipReason::NameInUse),
        (mount("/ncclscope/data"), SkipReason::NameInUse),
        (with("/spec/volumes", json!([{"name": "ncclscope", "secret": {}}])), SkipReason::NameInUse),
        (with("/spec/containers/1", json!({"name": "ncclscope-agent"})), SkipReason::NameInUse),
        (with("/spec/initContainers", json!([{"name": "ncclscope-agent"}])), SkipReason::NameInUse),
        (with("/spec/os", json!({"name": "windows"})), SkipReason::UnsupportedPod),
        (gpu_pod("p").annotation("kubernetes.io/config.mirror", "x"), SkipReason::UnsupportedPod),
        (gpu_pod("p").annotation("big", &"x".repeat(262_100)), SkipReason::UnsupportedPod),
        (gpu_pod("p").label("nodeset.slinky.slurm.net/pod-name", "gpu-0"), SkipReason::SlurmNode),
        (with("/spec/containers/0/name", json!("slurmd")), SkipReason::SlurmNode),
    ] {
        assert_eq!(pod.decision(json!({})), left_alone(skip_reason), "{}", pod.0["spec"]);
    }
    assert!(mount("/ncclscope-data").admitted(json!({})).view().is_injected());
    let named = with("/spec/containers/0/name", json!("slurmd")).label("ncclscope.dev/job", "llama");
    assert!(named.admitted(json!({})).view().is_injected());
    let starved = json!({"agent": {"resources": {"limits": {"memory": "1Mi"}}}});
    assert_eq!(gpu_pod("p").decision(starved), left_alone(SkipReason::InvalidProfile));
}

#[test]
fn pods_on_the_hosts_network_declare_no_port_and_listen_on_different_ones() {
    let [a, b] =
        ["a", "b"].map(|name| gpu_pod(name).with("/spec/hostNetwork", json!(true)).admitted(json!({})));
    assert_eq!(agent(&a).get("ports"), None);
    assert_ne!(a.running().view().agent_address().unwrap(), b.running().view().agent_address().unwrap());
}

#[test]
fn an_agent_that_came_without_its_pods_metadata_is_found_at_its_port() {
    let pod = gpu_pod("a").with("/spec/hostNetwork", json!(true)).admitted(json!({}));
    let bare = gpu_pod("b").with("/spec", pod.0["spec"].clone()).admitted(json!({}));
    assert_eq!(bare.running().view().agent_address().unwrap(), pod.running().view().agent_address().unwrap());
}

#[test]
fn the_agent_avoids_the_users_ports() {
    let pod = gpu_pod("p").with("/spec/containers/0/ports", json!([{"containerPort": 61000}]));
    assert_eq!(agent(&pod.admitted(json!({})))["ports"][0]["containerPort"], 61001);
}

#[test]
fn a_pod_cannot_send_the_operator_to_another_service_on_its_address() {
    let pod = gpu_pod("p").admitted(json!({})).running().annotation("ncclscope.dev/agent-port", "10250");
    assert_eq!(pod.view().agent_address(), None);
}

#[test]
fn a_pod_with_its_own_budget_is_asked_for_no_more() {
    let pod = gpu_pod("p").with("/spec/resources/limits/cpu", json!("4")).admitted(json!({}));
    assert_eq!(agent(&pod).get("resources"), None);
}

#[test]
fn a_claim_counts_as_a_gpu_unless_it_is_named_for_something_else() {
    for (claim, matches) in [
        (json!({"name": "gpus", "resourceClaimTemplateName": "gpu-and-nic"}), true),
        (json!({"name": "accelerator", "resourceClaimName": "h100"}), true),
        (json!({"name": "rdma0", "resourceClaimTemplateName": "gpu-job-fabric"}), false),
        (json!({"name": "device", "resourceClaimTemplateName": "sriov-vf"}), false),
    ] {
        let pod = gpu_pod("p")
            .with("/spec/containers/0/resources", json!({"claims": [{"name": claim["name"]}]}))
            .with("/spec/containers/1", json!({"name": "logger"}))
            .with("/spec/resourceClaims", json!([claim]))
            .admitted(json!({}));
        assert_eq!((pod.view().is_injected(), variables(&pod, 1).len()), (matches, 0), "{claim}");
    }
}

#[test]
fn a_launcher_is_profiled_only_if_it_has_a_gpu() {
    let named = json!({"containers": ["trainer"]});
    let with_gpus = gpu_pod("p").label("training.kubeflow.org/job-role", "launcher");
    let seeing = |devices| {
        let env = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": devices}]);
        with_gpus.clone().with("/spec/containers/0", json!({"name": "trainer", "env": env}))
    };
    assert_eq!(seeing("").decision(named.clone()), Decision::Unmatched);
    assert!(seeing("all").admitted(named.clone()).view().is_injected());
    assert!(with_gpus.admitted(named).view().is_injected());
}

#[test]
fn job_percent_takes_whole_jobs_and_raising_it_only_adds_some() {
    let chosen = |percent: u32, pod| -> Vec<_> {
        let member = |job: &u32| gpu_pod(pod).owner("Job", &format!("job-{job}"));
        (0..400)
            .filter(|job| member(job).admitted(json!({"jobPercent": percent})).view().is_injected())
            .collect()
    };
    let (tenth, half) = (chosen(10, "a"), chosen(50, "a"));
    assert_eq!(tenth, chosen(10, "b"));
    assert!((25..55).contains(&tenth.len()) && (170..230).contains(&half.len()), "{tenth:?} {half:?}");
    assert!(tenth.iter().all(|job| half.contains(job)));
    assert_eq!([0, 100].map(|percent| chosen(percent, "a").len()), [0, 400]);
}

#[test]
fn a_meshs_proxy_is_told_to_leave_the_agents_port_alone() {
    let (istio, linkerd) =
        ("traffic.sidecar.istio.io/excludeInboundPorts", "config.linkerd.io/skip-inbound-ports");
    for (pod, expected) in [
        (gpu_pod("p"), [None, None]),
        (gpu_pod("p").with("/spec/containers/1", json!({"name": "istio-proxy"})), [Some("61000"), None]),
        (gpu_pod("p").annotation(istio, "29500, 22"), [Some("29500, 22,61000"), None]),
        (gpu_pod("p").annotation("linkerd.io/inject", "enabled"), [None, Some("61000")]),
        (gpu_pod("p").label("sidecar.istio.io/inject", "false"), [None, None]),
    ] {
        let pod = pod.admitted(json!({})).admitted(json!({})).view();
        assert_eq!([istio, linkerd].map(|key| pod.annotation(key)), expected);
    }
}

/// The autoscaler keeps a node for a volume on its disk, and evicts a pod that says that it may.
#[test]
fn the_autoscaler_sees_no_difference() {
    let pod = gpu_pod("p").admitted(json!({}));
    let volumes = pod.0["spec"]["volumes"].as_array().unwrap();
    assert!(volumes.iter().all(|volume| volume["emptyDir"]["medium"] == "Memory"));
    assert!(!pod.0.to_string().contains("safe-to-evict"));
}

/// vLLM copies its driver's environment over its workers'.
#[test]
fn variables_say_nothing_of_their_pod_so_that_ray_may_copy_them() {
    let [head, worker] = ["head", "worker"].map(|name| {
        let pod = gpu_pod(name).label("ray.io/cluster", "llama").label("ray.io/node-type", name);
        pod.with("/spec/hostNetwork", json!(true)).admitted(json!({"detail": "Operations"})).0
    });
    let env = &head["spec"]["containers"][0]["env"];
    assert_eq!(env, &worker["spec"]["containers"][0]["env"]);
    assert!(!env.to_string().contains("valueFrom"));
}
