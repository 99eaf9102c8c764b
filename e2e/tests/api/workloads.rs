//! The example workloads. Their controllers do not run, so this makes of each template the pod that they would.

use std::process::Command;

use anyhow::Result;
use ncclscope_e2e::{built, in_checkout};
use serde_json::{Value, json};

use crate::gitops::example;
use crate::installation::shared;
use crate::tenant::{Tenant, is_injected, items};

fn pod(template: &Value, labels: Value) -> Value {
    let metadata = json!({"generateName": "pod-", "labels": labels});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

type Example = (&'static str, Vec<Value>, Vec<Value>);

/// For each file, its pods that hold ranks and those that do not.
fn examples() -> Result<[Example; 4]> {
    let kube = shared().kube();
    let ([set], [runtime, job]) =
        (example(kube, "workloads/jobset.yaml")?, example(kube, "workloads/trainjob.yaml")?);
    let ([group], [ray]) =
        (example(kube, "workloads/leaderworkerset.yaml")?, example(kube, "workloads/rayservice.yaml")?);

    let of_set = |spec: &Value, name: &Value| {
        pod(
            &spec["replicatedJobs"][0]["template"]["spec"]["template"],
            json!({"jobset.sigs.k8s.io/jobset-name": name}),
        )
    };
    let mut trainer = of_set(&runtime["spec"]["template"]["spec"], &job["metadata"]["name"]);
    trainer["spec"]["containers"][0]["resources"] = job["spec"]["trainer"]["resourcesPerNode"].clone();
    let of_group = |role| {
        pod(
            &group["spec"]["leaderWorkerTemplate"][role],
            json!({"leaderworkerset.sigs.k8s.io/name": group["metadata"]["name"]}),
        )
    };
    let cluster = &ray["spec"]["rayClusterConfig"];
    let of_ray = |spec: &Value, role| {
        pod(&spec["template"], json!({"ray.io/cluster": "chat-x7k2p", "ray.io/node-type": role}))
    };
    Ok([
        ("jobset", vec![of_set(&set["spec"], &set["metadata"]["name"])], vec![]),
        ("trainjob", vec![trainer], vec![]),
        ("leaderworkerset", vec![of_group("leaderTemplate"), of_group("workerTemplate")], vec![]),
        (
            "rayservice",
            vec![of_ray(&cluster["workerGroupSpecs"][0], "worker")],
            vec![of_ray(&cluster["headGroupSpec"], "head")],
        ),
    ])
}

#[test]
fn each_examples_gpu_pods_are_injected_as_the_preview_says_and_make_the_job_that_it_names() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "examples", json!({}))?.unrestricted()?;
    let mut injected = 0;
    for (file, ranks, others) in examples()? {
        let mut inject = Command::new(built("ncclscope")?);
        let preview =
            inject.arg("inject").arg(in_checkout(&format!("examples/workloads/{file}.yaml"))).output()?;
        let [printed, notes] = [&preview.stdout, &preview.stderr].map(|it| String::from_utf8_lossy(it));
        assert_eq!(
            [printed.matches("name: ncclscope-agent").count(), notes.lines().count()],
            [ranks.len(), others.len()],
            "{notes}"
        );
        for (pods, expected) in [(&ranks, true), (&others, false)] {
            for pod in pods {
                assert_eq!(is_injected(&tenant.create(pod, &[])?), expected, "{file}");
            }
        }
        injected += ranks.len();
    }
    let status = tenant.status_when("all are seen", |status| status["pods"]["injected"] == injected)?;
    let mut jobs = Vec::from_iter(
        items(&status["jobs"]).iter().map(|it| format!("{} {}", it["kind"], it["name"]).replace('"', "")),
    );
    jobs.sort();
    assert_eq!(jobs, ["JobSet llama", "JobSet tune", "LeaderWorkerSet chat", "RayCluster chat-x7k2p"]);
    Ok(())
}
