//! What went wrong for other injectors, each with the report that tells of it. Those that only a cluster can show
//! are in `e2e/`.

use serde_json::{Value, json};

use super::tests::{agent, variables};
use super::{Decision, NamespaceFacts};
use crate::fixtures::{RawPod, gpu_pod};

const DEFAULT_PATHS: [&str; 2] = ["/usr/lib/libnccl-profiler.so", "/usr/lib64/libnccl-profiler.so"];

fn added(pod: &RawPod) -> &[Value] {
    let all = pod.0["spec"]["initContainers"].as_array().unwrap();
    &all[all.len() - 2..]
}

/// Where the plugin's file is mounted by itself.
fn mounted_files(pod: &RawPod) -> Vec<&str> {
    let mounts = pod.0["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().iter();
    let files = mounts.filter(|mount| mount["subPath"] == "libnccl-profiler-scope.so");
    files.map(|mount| mount["mountPath"].as_str().unwrap()).collect()
}

/// doitintl/kube-secrets-init#53
#[test]
fn fields_newer_than_our_types_are_kept() {
    let sidecar =
        json!({"name": "proxy", "restartPolicy": "Always", "restartPolicyRules": [{"action": "X"}]});
    let pod =
        gpu_pod("p").with("/spec/initContainers", json!([sidecar])).with("/spec/ofTheFuture", json!([null]));
    let spec = &pod.admitted(json!({})).0["spec"];
    assert_eq!((&spec["initContainers"][0], &spec["ofTheFuture"]), (&sidecar, &json!([null])));
}

/// open-telemetry/opentelemetry-operator#4848
#[test]
fn each_added_container_is_restricted_by_itself() {
    let expected = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = gpu_pod("p").with("/spec/containers/0/securityContext", expected.clone()).admitted(json!({}));
    assert!(added(&pod).iter().all(|container| container["securityContext"] == expected));
}

/// OpenShift's anyuid, nonroot and hostnetwork allow no profile, and other SCCs only those that they list.
#[test]
fn no_seccomp_profile_is_set_that_the_pod_does_not_have() {
    let (none, default) = (Value::Null, json!({"type": "RuntimeDefault"}));
    let (own, unconfined) =
        (json!({"type": "Localhost", "localhostProfile": "a"}), json!({"type": "Unconfined"}));
    for (pods, containers, expected) in [
        (&none, &none, &none),
        (&none, &default, &default),
        (&none, &own, &own),
        (&none, &unconfined, &none),
        (&own, &none, &none),
        (&default, &own, &none),
    ] {
        let pod = gpu_pod("p")
            .with("/spec/securityContext/seccompProfile", pods.clone())
            .with("/spec/containers/0/securityContext/seccompProfile", containers.clone())
            .admitted(json!({}));
        for container in added(&pod) {
            assert_eq!(&container["securityContext"]["seccompProfile"], expected, "{pods} {containers}");
        }
    }
}

/// open-feature/open-feature-operator#786
#[test]
fn a_uid_is_set_only_to_follow_the_workload_or_to_avoid_root() {
    for (pods, containers, expected) in [
        (None, None, None),
        (Some(1000), None, None),
        (None, Some(1_000_680_000), Some(1_000_680_000)),
        (None, Some(0), Some(65532)),
        (Some(1000), Some(0), None),
        (Some(0), None, Some(65532)),
    ] {
        let pod = gpu_pod("p")
            .with("/spec/securityContext/runAsUser", json!(pods))
            .with("/spec/containers/0/securityContext/runAsUser", json!(containers))
            .admitted(json!({}));
        assert_eq!(agent(&pod)["securityContext"]["runAsUser"].as_i64(), expected, "{pods:?} {containers:?}");
    }
}

/// bank-vaults/bank-vaults#515
#[test]
fn each_added_container_has_the_requests_and_limits_that_a_quota_demands() {
    let amounts = json!({"cpu": "200m", "memory": "128Mi"});
    let pod = gpu_pod("p").admitted(json!({}));
    assert!(added(&pod).iter().all(|it| it["resources"] == json!({"requests": amounts, "limits": amounts})));
}

/// SparebankenVest/akv2k8s-website#46
#[test]
fn a_guaranteed_pod_stays_guaranteed_whatever_the_profile_requests() {
    let resources =
        json!({"requests": {"cpu": "4000m"}, "limits": {"nvidia.com/gpu": 1, "cpu": 4, "memory": "1Gi"}});
    let pod = gpu_pod("p").with("/spec/containers/0/resources", resources);
    let pod = pod.admitted(json!({"agent": {"resources": {"requests": {"cpu": 0}}}}));
    assert!(added(&pod).iter().all(|it| it["resources"]["requests"] == it["resources"]["limits"]));
}

/// open-telemetry/opentelemetry-operator#1393
#[test]
fn nothing_hides_a_value_that_env_from_may_hold() {
    let spec = json!({"env": [{"name": "NCCL_DEBUG", "value": "WARN"}]});
    let taking = |source| gpu_pod("p").with("/spec/containers/0/envFrom", json!([source]));
    for unseen in [json!({"secretRef": {"name": "token"}}), json!({"configMapRef": {"name": "later"}})] {
        let Decision::Inject { warnings, .. } = taking(unseen.clone()).decision(spec.clone()) else {
            panic!()
        };
        assert_eq!(warnings, ["container trainer has envFrom, which may set NCCL_DEBUG: not added"]);
        let pod = taking(unseen).admitted(spec.clone());
        assert_eq!(variables(&pod, 0), ["NCCL_SCOPE_DIR=/ncclscope/journals"]);
        assert_eq!(mounted_files(&pod), DEFAULT_PATHS);
    }
    let prefixed = taking(json!({"prefix": "AWS_", "secretRef": {"name": "token"}})).admitted(spec.clone());
    assert_eq!((variables(&prefixed, 0).len(), mounted_files(&prefixed).len()), (3, 4));

    for (data, is_added) in [(json!({"NCCL_DEBUG": "INFO"}), false), (json!({"EPOCHS": "3"}), true)] {
        let config_maps = serde_json::from_value(json!({"seen": data})).unwrap();
        let namespace_facts = NamespaceFacts { config_maps, ..NamespaceFacts::default() };
        let decision =
            taking(json!({"configMapRef": {"name": "seen"}})).decision_in(spec.clone(), &namespace_facts);
        let Decision::Inject { patch, warnings } = decision else { panic!() };
        assert_eq!((patch.to_string().contains("NCCL_DEBUG"), warnings.len()), (is_added, 0));
        assert!(patch.to_string().contains("NCCL_PROFILER_PLUGIN"));
    }
}

#[test]
fn loading_by_the_default_name_leaves_the_choice_to_the_image() {
    let pod = gpu_pod("p").admitted(json!({"loadBy": "DefaultName"}));
    assert_eq!(variables(&pod, 0), ["NCCL_SCOPE_DIR=/ncclscope/journals"]);
    assert_eq!(mounted_files(&pod), DEFAULT_PATHS);
}

/// odigos-io/odigos#1083
#[test]
fn no_search_path_is_set_even_if_a_profile_asks() {
    for name in ["LD_LIBRARY_PATH", "LD_PRELOAD", "PATH", "PYTHONPATH"] {
        assert!(!gpu_pod("p").admitted(json!({})).0.to_string().contains(name));
        assert_eq!(gpu_pod("p").admitted(json!({"env": [{"name": name, "value": "/x"}]})), gpu_pod("p"));
    }
}

/// Azure/azure-workload-identity#1744
#[test]
fn a_renamed_pod_gets_nothing_twice() {
    let spec = json!({"loadBy": "DefaultName"});
    let first = gpu_pod("p")
        .label("ncclscope.dev/job", "a")
        .with("/spec/hostNetwork", json!(true))
        .admitted(spec.clone());
    let renamed = first.clone().with("/metadata/name", json!("q"));
    assert_eq!(renamed.admitted(spec).0["spec"], first.0["spec"]);
}

/// aws/amazon-eks-pod-identity-webhook#61
#[test]
fn a_second_pass_mends_what_other_webhooks_did() {
    let first = gpu_pod("p").admitted(json!({}));
    let late = gpu_pod("p").with("/spec/containers/0/name", json!("late")).0["spec"]["containers"][0].take();
    let second = first
        .clone()
        .with("/spec/containers/1", late)
        .with("/spec/initContainers/1/restartPolicy", Value::Null)
        .admitted(json!({}));
    assert_eq!(variables(&second, 1), variables(&first, 0));
    assert_eq!(second.0["spec"]["initContainers"], first.0["spec"]["initContainers"]);
}

/// NVIDIA/cluster-readiness-engine#68
#[test]
fn ranks_that_lose_their_variables_and_nccl_2_27_3_find_the_plugin_with_no_setting() {
    let pod = gpu_pod("p").admitted(json!({}));
    assert_eq!(variables(&pod, 0)[0], "NCCL_PROFILER_PLUGIN=libnccl-profiler-scope.so");
    let by_name = ["/usr/lib/libnccl-profiler-scope.so", "/usr/lib64/libnccl-profiler-scope.so"];
    assert_eq!(mounted_files(&pod), [DEFAULT_PATHS, by_name].concat());
}

#[test]
fn the_variable_holds_a_path_where_the_loader_may_not_find_a_name() {
    let covered = json!([{"name": "host", "mountPath": "/usr/lib64"}]);
    for pod in [
        gpu_pod("p").admitted(json!({"loadBy": "Path"})),
        gpu_pod("p").with("/spec/containers/0/volumeMounts", covered).admitted(json!({})),
    ] {
        assert_eq!(variables(&pod, 0)[0], "NCCL_PROFILER_PLUGIN=/ncclscope/libnccl-profiler-scope.so");
    }
}

#[test]
fn the_plugin_is_not_mounted_inside_a_volume_of_the_users() {
    for (path, expected) in [
        ("/usr/lib64/", &DEFAULT_PATHS[..1]),
        ("/lib", &DEFAULT_PATHS[1..]),
        (DEFAULT_PATHS[0], &DEFAULT_PATHS[1..]),
        ("/usr/lib/x86_64-linux-gnu", &DEFAULT_PATHS[..]),
        ("/usr", &[]),
    ] {
        let mounts = json!([{"name": "host", "mountPath": path}]);
        let pod = gpu_pod("p").with("/spec/containers/0/volumeMounts", mounts);
        assert_eq!(mounted_files(&pod.admitted(json!({"loadBy": "DefaultName"}))), expected, "{path}");
    }
}
