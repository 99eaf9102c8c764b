//! Generated pods, through real admission twice: once opted out, and once not.

use std::collections::BTreeMap;

use anyhow::Result;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::installation::shared;
use crate::room::{admitted, object, set_quota};
use crate::tenant::{Tenant, gpu_pod, is_injected, items};

const PODS: usize = 80;

/// Changes to a plain GPU pod, as JSON merge patches of its first container (`main`) and of itself. Many are
/// refused in some namespace, or together.
fn quirks() -> Vec<Value> {
    let container = gpu_pod("")["spec"]["containers"][0].take();
    let like_main = |name, more| merged(merged(container.clone(), &json!({"name": name})), &more);
    let small = json!({"resources": {"limits": {"nvidia.com/gpu": null, "cpu": "300m", "memory": "256Mi"}}});
    let volume = |name, path| json!({"main": {"volumeMounts": [{"name": name, "mountPath": path}]}, "spec": {"volumes": [{"name": name, "emptyDir": {}}]}});
    let budget = json!({"cpu": 2, "memory": "1Gi"});
    let quirks = json!([
        {"main": {"resources": {"requests": {"cpu": "500m"}}}},
        {"main": {"resources": {"limits": {"cpu": null, "memory": null}}}},
        {"main": {"resources": {"limits": {"cpu": 4}}}},
        {"main": {"resources": {"limits": {"nvidia.com/gpu": null, "nvidia.com/mig-1g.10gb": 1}}}},
        {"main": {"resources": {"limits": {"nvidia.com/gpu": null}, "claims": [{"name": "gpu"}]}},
         "spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}},
        {"main": {"securityContext": {"runAsUser": 1_000_680_000, "readOnlyRootFilesystem": true}}},
        {"main": {"securityContext": {"privileged": true, "allowPrivilegeEscalation": null}}},
        {"main": {"securityContext": {"runAsNonRoot": null, "seccompProfile": null}},
         "spec": {"securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}}},
        {"main": {"securityContext": {"seccompProfile": {"type": "Localhost", "localhostProfile": "own.json"}}}},
        {"main": {"env": [{"name": "NCCL_DEBUG", "value": "INFO"}, {"name": "NCCL_SCOPE_DIR", "value": "/x"}]}},
        {"main": {"envFrom": [{"secretRef": {"name": "token"}}, {"configMapRef": {"name": "absent"}}]}},
        {"main": {"ports": [{"containerPort": 61000, "name": "ncclscope"}]}},
        {"main": {"ports": [{"containerPort": 22}]}},
        volume("data", "/usr/lib64/libnccl-profiler.so"),
        volume("keys", "/root/.ssh"),
        volume("data", "/ncclscope"),
        volume("ncclscope", "/data"),
        {"spec": {"securityContext": {"runAsUser": 0}}},
        {"spec": {"hostNetwork": true}},
        {"spec": {"hostUsers": false, "os": {"name": "linux"}}},
        {"spec": {"shareProcessNamespace": true, "restartPolicy": "OnFailure", "activeDeadlineSeconds": 60}},
        {"spec": {"resources": {"requests": budget, "limits": budget}}},
        {"spec": {"resources": {"limits": {"memory": "1Gi"}}}},
        {"spec": {"initContainers": [like_main("fetch", json!({}))]}},
        {"spec": {"initContainers": [like_main("istio-proxy", merged(small.clone(), &json!({"restartPolicy": "Always"})))]}},
        {"spec": {"initContainers": [like_main("ncclscope-install", small)]}},
        {"metadata": {"annotations": {"big": "x".repeat(262_100)}}},
        {"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-name": "é".repeat(300)}}},
        {"metadata": {"annotations": {"container.apparmor.security.beta.kubernetes.io/trainer": "runtime/default"}}},
        {"metadata": {"ownerReferences": [{"apiVersion": "a/v1", "kind": "MPIJob", "name": "j", "uid": "1", "controller": true}]}},
    ]);
    items(&quirks).to_vec()
}

fn merged(mut into: Value, patch: &Value) -> Value {
    json_patch::merge(&mut into, patch);
    into
}

fn pods(runner: &mut TestRunner) -> Vec<Value> {
    let chosen = select(vec![1, 2, 2, 3, 4]).prop_flat_map(|count| subsequence(quirks(), count));
    let pod = |number| {
        let mut pod = gpu_pod(&format!("p{number}"));
        for mut quirk in chosen.new_tree(runner).unwrap().current() {
            let main = quirk.as_object_mut().unwrap().remove("main").unwrap_or(json!({}));
            json_patch::merge(&mut pod["spec"]["containers"][0], &main);
            json_patch::merge(&mut pod, &quirk);
        }
        pod
    };
    (0..PODS).map(pod).collect()
}

/// Those that the API server would store, by name.
fn accepted(tenant: &Tenant, pods: &[Value]) -> Result<BTreeMap<String, Value>> {
    let stored = tenant.create_all(pods, &["--dry-run=server"])?;
    Ok(stored.into_iter().map(|pod| (pod["metadata"]["name"].to_string(), pod)).collect())
}

/// Whether all of `before` is in `after`, in the same places.
fn survives(before: &Value, after: &Value) -> bool {
    match before {
        Value::Object(fields) => fields.iter().all(|(key, value)| survives(value, &after[key])),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| survives(item, &after[index])),
        scalar => scalar == after,
    }
}

fn check(tenant: &Tenant, runner: &mut TestRunner) -> Result<()> {
    let pods = pods(runner);
    let opt_out = json!({"metadata": {"labels": {"ncclscope.dev/inject": "false"}}});
    let without_us = accepted(tenant, &Vec::from_iter(pods.iter().map(|pod| merged(pod.clone(), &opt_out))))?;
    let with_us = accepted(tenant, &pods)?;
    let again = accepted(tenant, &Vec::from_iter(with_us.values().cloned()))?;

    for (name, before) in &without_us {
        let place = format!("in {}: {:#}", tenant.namespace, before["spec"]);
        let after = with_us.get(name).unwrap_or_else(|| panic!("only with us is it refused {place}"));
        // The API server fills in a pod's own requests from its containers'.
        let kept = merged(before["spec"].clone(), &json!({"resources": {"requests": null}}));
        assert!(survives(&kept, &after["spec"]), "it was changed {place}");
        assert_eq!(again[name]["spec"], after["spec"], "a second pass changed it {place}");
        if before["status"]["qosClass"] == "Guaranteed" {
            assert_eq!(after["status"]["qosClass"], "Guaranteed", "{place}");
        }
    }
    let injected = with_us.values().filter(|pod| is_injected(pod)).count();
    println!(
        "{}: of {PODS} pods {} were accepted and {injected} injected",
        tenant.namespace,
        without_us.len()
    );
    assert!(injected >= PODS / 5, "only {injected} pods were injected in {}", tenant.namespace);
    Ok(())
}

#[test]
fn what_the_api_server_accepts_without_us_it_accepts_with_us() -> Result<()> {
    let mut runner = TestRunner::deterministic();
    let spec = json!({"env": [{"name": "NCCL_DEBUG", "value": "WARN"}], "agent": {"resources": {"requests": {"cpu": "10m"}}}});
    check(&Tenant::with_profile(shared(), "any-restricted", spec)?, &mut runner)?;

    let unrestricted =
        |name| Tenant::with_profile(shared(), name, json!({"loadBy": "DefaultName"}))?.unrestricted();
    let ranged = unrestricted("any-limit-range")?;
    let each =
        json!({"type": "Container", "min": {"cpu": "100m"}, "max": {"cpu": 4, "ephemeral-storage": "1Ti"}});
    ranged.create(
        &object("LimitRange", json!({"limits": [each, {"type": "Pod", "max": {"cpu": "4100m"}}]})),
        &[],
    )?;
    admitted(&ranged, &gpu_pod("p"), |pod| {
        pod["spec"]["initContainers"][1]["resources"]["limits"]["ephemeral-storage"] == "0"
    })?;
    check(&ranged, &mut runner)?;

    let counted = unrestricted("any-quota")?;
    set_quota(&counted, "4")?;
    let mut large = gpu_pod("p");
    large["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!(4);
    admitted(&counted, &large, |pod| !is_injected(pod))?;
    check(&counted, &mut runner)
}
