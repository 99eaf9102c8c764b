//! What must hold for any pod.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::Decision;
use crate::fixtures::RawPod;

/// A map in which each field is absent or takes one of its values.
fn fields(choices: Vec<(&'static str, BoxedStrategy<Value>)>) -> BoxedStrategy<Value> {
    let fields: Vec<_> = choices
        .into_iter()
        .map(|(key, values)| proptest::option::weighted(0.7, values.prop_map(move |value| (key, value))))
        .collect();
    fields.prop_map(|fields| fields.into_iter().flatten().collect()).boxed()
}

fn one_of(values: Value) -> BoxedStrategy<Value> {
    select(values.as_array().unwrap().clone()).boxed()
}

fn few_of(values: Value) -> BoxedStrategy<Value> {
    subsequence(values.as_array().unwrap().clone(), 0..=2).prop_map(Value::Array).boxed()
}

fn containers(prefix: &'static str, least: usize) -> BoxedStrategy<Value> {
    let guaranteed = json!({"limits": {"nvidia.com/gpu": "1", "cpu": "2", "memory": "1Gi"}});
    let container = fields(vec![
        ("resources", one_of(json!([{}, {"limits": {"nvidia.com/gpu": 8}}, guaranteed, guaranteed]))),
        (
            "env",
            few_of(json!([
                {"name": "NCCL_DEBUG", "value": "INFO"},
                {"name": "NCCL_SCOPE_DIR", "valueFrom": {}},
                {"name": "NCCL_PROFILER_PLUGIN", "value": "inspector"},
                {"name": "HOME"},
            ])),
        ),
        ("envFrom", few_of(json!([{"secretRef": {}}, {"prefix": "AWS_"}]))),
        ("ports", few_of(json!([{"containerPort": 61000}, {"containerPort": 80, "name": "ncclscope"}]))),
        (
            "volumeMounts",
            few_of(json!([
                {"name": "data", "mountPath": "/root/.ssh"},
                {"name": "data", "mountPath": "/usr/lib/libnccl-profiler.so"},
                {"name": "ncclscope", "mountPath": "/ncclscope"},
                {"name": "ncclscope", "mountPath": "/elsewhere"},
            ])),
        ),
        ("securityContext", one_of(json!([{}, {"runAsUser": 0}, {"runAsUser": 7}]))),
        ("fieldOfTheFuture", one_of(json!([{"a/b~c": [1]}]))),
    ]);
    proptest::collection::vec(container, least..3)
        .prop_map(move |mut containers| {
            for (index, container) in containers.iter_mut().enumerate() {
                container["name"] = json!(format!("{prefix}{index}"));
            }
            Value::Array(containers)
        })
        .boxed()
}

fn pods() -> impl Strategy<Value = RawPod> {
    let metadata = fields(vec![
        ("generateName", one_of(json!(["train-"]))),
        ("labels", one_of(json!([null, {}, {"ncclscope.dev/job": "llama"}]))),
        ("annotations", one_of(json!([null, {}, {"a/b": "c"}, {"linkerd.io/inject": "enabled"}]))),
    ]);
    let volumes = json!([{"name": "data"}, {"name": "ncclscope", "emptyDir": {"medium": "Memory"}}]);
    let spec = fields(vec![
        ("initContainers", containers("init", 0)),
        ("volumes", few_of(volumes)),
        ("hostNetwork", one_of(json!([true, false]))),
        ("securityContext", one_of(json!([{}, {"runAsUser": 0}]))),
    ]);
    (metadata, spec, containers("main", 1)).prop_map(|(metadata, spec, containers)| {
        RawPod(json!({"metadata": metadata, "spec": spec})).with("/spec/containers", containers)
    })
}

fn specs() -> BoxedStrategy<Value> {
    let env =
        json!([{"name": "NCCL_DEBUG", "value": "WARN"}, {"name": "NCCL_SCOPE_DETAIL", "value": "links"}]);
    fields(vec![
        ("detail", one_of(json!(["Links", "Operations"]))),
        ("loadBy", one_of(json!(["Variable", "DefaultName", "Path"]))),
        ("containers", few_of(json!(["main0", "main1"]))),
        ("env", few_of(env)),
        ("agent", one_of(json!([{"resources": {"requests": {"cpu": "10m"}}}]))),
    ])
}

/// Whether all of `before` is in `after`, in the same places.
fn survives(before: &Value, after: &Value) -> bool {
    match before {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, value)| survives(value, &after[key])),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| survives(item, &after[index])),
        scalar => scalar == after,
    }
}

fn are_unique(list: &Value, key: &str) -> bool {
    let mut seen = HashSet::new();
    list.as_array().into_iter().flatten().all(|item| seen.insert(item[key].to_string()))
}

fn is_guaranteed(pod: &RawPod) -> bool {
    pod.view().all_containers().map(|container| &container.resources).all(|resources| {
        resources.limits.contains_key("cpu")
            && (resources.requests.is_empty() || resources.requests == resources.limits)
    })
}

#[test]
fn a_patch_applies_only_adds_and_is_needed_once() {
    let config =
        Config { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let (injected, guaranteed) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let outcome = TestRunner::new(config).run(&(pods(), specs()), |(before, spec)| {
        let Decision::Inject { patch, .. } = before.decision(spec.clone()) else { return Ok(()) };
        injected.update(|count| count + 1);
        let after = before.clone().admitted(spec.clone());

        prop_assert!(json!(patch).as_array().unwrap().iter().all(|operation| operation["op"] == "add"));
        prop_assert!(survives(&before.0, &after.0));
        let again = after.decision(spec);
        prop_assert!(matches!(&again, Decision::Inject { patch, .. } if patch.0.is_empty()), "{again:?}");
        prop_assert!(are_unique(&after.0["spec"]["volumes"], "name"));
        prop_assert!(are_unique(&after.0["spec"]["initContainers"], "name"));
        for container in after.0["spec"]["containers"].as_array().unwrap() {
            prop_assert!(are_unique(&container["env"], "name"));
            prop_assert!(are_unique(&container["volumeMounts"], "mountPath"));
        }
        if is_guaranteed(&before) {
            guaranteed.update(|count| count + 1);
            prop_assert!(is_guaranteed(&after));
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(
        injected.get() > 200 && guaranteed.get() > 10,
        "too few cases got far: {injected:?} {guaranteed:?}"
    );
}
