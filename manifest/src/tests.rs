use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::*;

/// One of each kind, in which `GPU` stands for a template that asks for one and `CPU` for one that does not.
const WORKLOADS: &str = "
{kind: Deployment, spec: {template: GPU}}
{kind: StatefulSet, spec: {template: GPU, volumeClaimTemplates: [{spec: {}}]}}
{kind: Job, apiVersion: batch/v1, spec: {template: GPU}}
{kind: CronJob, spec: {jobTemplate: {spec: {template: GPU}}}}
{kind: PyTorchJob, spec: {pytorchReplicaSpecs: {Master: {template: GPU}, Worker: {template: GPU}}}}
{kind: MPIJob, spec: {mpiReplicaSpecs: {Launcher: {template: CPU}, Worker: {template: GPU}}}}
{kind: JobSet, spec: {replicatedJobs: [{name: launcher, template: {spec: {template: CPU}}}, {name: node, template: {spec: {template: GPU}}}]}}
{kind: ClusterTrainingRuntime, spec: {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template: GPU}}}]}}}}
{kind: LeaderWorkerSet, spec: {leaderWorkerTemplate: {leaderTemplate: GPU, workerTemplate: GPU}}}
{kind: RayCluster, spec: {headGroupSpec: {template: CPU}, workerGroupSpecs: [{groupName: a, template: GPU}]}}
{kind: RayJob, spec: {rayClusterSpec: {headGroupSpec: {template: GPU}, workerGroupSpecs: [{template: GPU}]}}}
{kind: RayService, spec: {rayClusterConfig: {workerGroupSpecs: [{template: GPU}]}}}
{kind: Job, apiVersion: batch.volcano.sh/v1alpha1, spec: {tasks: [{name: mpimaster, template: CPU}, {template: GPU}]}}
{kind: Rollout, spec: {template: GPU}}";
const JOB_KINDS: [&str; 14] = [
    "Deployment",
    "StatefulSet",
    "Job",
    "Job",
    "PyTorchJob",
    "MPIJob",
    "JobSet",
    "JobSet",
    "LeaderWorkerSet",
    "RayCluster",
    "RayCluster",
    "RayCluster",
    "VolcanoJob",
    "Rollout",
];
const GPU: &str = "{spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}";
const CPU: &str = "{spec: {containers: [{name: main}]}}";

const POD: &str = "# A trainer.
apiVersion: v1
kind: Pod
metadata:
  name: llama
  annotations:
spec:
  containers:
    - name: main
      args:
        - |
          echo é
          train
      env:
      resources: {limits: {nvidia.com/gpu: 1}}
";

const RUNTIME: &str =
    "{kind: ClusterTrainingRuntime, metadata: {name: torch}, spec: {template: {spec: {replicatedJobs:
    [{name: node, template: {spec: {template: {spec: {containers: [{name: node, env: [name: OWN]}]}}}}}]}}}}";
const EIGHT_GPUS: &str = "resourcesPerNode: {limits: {nvidia.com/gpu: 8}}";

/// With its runtime.
fn train_job(trainer: &str) -> String {
    format!("{RUNTIME}\n---\n{{kind: TrainJob, spec: {{runtimeRef: {{name: torch}}, trainer: {trainer}}}}}")
}

fn preview(profile: Option<&str>) -> Result<Preview> {
    let preview = Preview::new("ncclscope:test")?;
    match profile {
        Some(profile) => preview.with_profiles(profile.as_bytes()),
        None => Ok(preview),
    }
}

fn run(profile: Option<&str>, manifest: impl AsRef<[u8]>) -> (Value, Vec<String>) {
    let Injected { manifest, notes } =
        preview(profile).unwrap().inject(manifest.as_ref(), Format::Json).unwrap();
    (serde_json::from_str(&manifest).unwrap(), notes)
}

fn agents(object: &Value) -> usize {
    object.to_string().matches(r#""name":"ncclscope-agent""#).count()
}

#[test]
fn each_kinds_templates_are_injected_as_one_job_and_only_once() {
    for (line, job_kind) in WORKLOADS.trim().lines().zip(JOB_KINDS) {
        let manifest =
            line.replacen('{', "{metadata: {name: llama}, ", 1).replace("GPU", GPU).replace("CPU", CPU);
        for profile in [None, Some("spec: {containers: [main]}")] {
            let (object, notes) = run(profile, &manifest);
            let (text, ranks) = (object.to_string(), line.matches("GPU").count());
            let marks = format!(r#""ncclscope.dev/job-kind":"{job_kind}","ncclscope.dev/job-name":"llama""#);
            assert_eq!((agents(&object), text.matches(&marks).count()), (ranks, ranks), "{object:#}");
            let controllers = ["ownerReferences", "kubeflow.org/", "k8s.io/", "kubernetes.io/", "ray.io/"];
            assert!(!controllers.iter().any(|mark| text.contains(mark)), "{text}");
            assert_eq!(notes.len(), line.matches("CPU").count(), "{notes:?}");
            assert!(notes.iter().all(|note| note.contains("holds no rank")), "{notes:?}");
            assert_eq!(run(profile, &text).0, object);
        }
    }
}

#[test]
fn pods_are_found_wherever_an_unknown_kind_keeps_them() {
    let spec = GPU.replacen("{spec: ", "{podSpec: ", 1);
    let wrapped =
        format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: a}}, spec: {{template: {GPU}}}}}");
    for (fields, pods, mark) in [
        (
            format!("{{podSets: [{{name: a, template: {GPU}}}, {{name: b, template: {GPU}}}]}}"),
            2,
            r#"job-kind":"New""#,
        ),
        (format!("{{cliques: [{{name: decode, spec: {spec}}}]}}"), 1, r#""podSpec":{"containers""#),
        (format!("{{roles: {{a/b: {GPU}, c~d: {spec}}}}}"), 2, r#"job-kind":"New""#),
        (format!("{{components: [template: {wrapped}]}}"), 1, r#"job-kind":"Job""#),
    ] {
        let manifest =
            format!("{{kind: New, metadata: {{name: a}}, spec: {fields}, status: {{last: {GPU}}}}}");
        let (object, notes) = run(None, manifest);
        assert_eq!(
            (agents(&object["spec"]), agents(&object["status"]), notes),
            (pods, 0, vec![]),
            "{object:#}"
        );
        assert!(object.to_string().contains(mark), "{object:#}");
        assert_eq!(run(None, object.to_string()).0, object);
    }
}

#[test]
fn a_runtime_is_injected_for_its_train_jobs_gpus_and_is_given_nothing_else_of_the_job() {
    let (list, notes) = run(None, train_job(&format!("{{{EIGHT_GPUS}, env: [name: THEIRS]}}")));
    let runtime = list["items"][0].to_string();
    assert_eq!((agents(&list), notes), (1, vec![]));
    assert_eq!(["OWN", "THEIRS", "nvidia.com"].map(|text| runtime.contains(text)), [true, false, false]);
    assert_eq!(run(None, list.to_string()).0, list);
}

#[test]
fn a_selector_sees_the_labels_that_the_controller_would_add() {
    let job = format!(
        "{{kind: PyTorchJob, metadata: {{name: a}}, spec: {{pytorchReplicaSpecs: {{Master: {{template: {GPU}}}, Worker: {{template: {GPU}}}}}}}}}"
    );
    let (object, notes) =
        run(Some("spec: {podSelector: {matchLabels: {training.kubeflow.org/replica-type: worker}}}"), job);
    assert_eq!(notes, ["PyTorchJob/a (Master): not profiled: its labels do not match spec.podSelector"]);
    let labels = &object["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["metadata"]["labels"];
    assert_eq!(Vec::from_iter(labels.as_object().unwrap().keys()), ["ncclscope.dev/job-id"]);
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let (expected, notes) = run(None, POD);
    assert_eq!((agents(&expected), notes.len()), (1, 0));
    let as_json = yaml::read(POD).unwrap().remove(0);
    let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{POD}").encode_utf16().flat_map(order).collect();
    let files: [Vec<u8>; 9] = [
        POD.replace('\n', "\r\n").into(),
        format!("\u{feff}{POD}").into(),
        format!("---\n\u{feff}{POD}---\n# The end.").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("\u{feff}{as_json:#}").replace("  ", "\t").replace('\n', "\r\n").into(),
        format!("# JSON.\n{as_json:#}").into(),
        format!("[{as_json}]").into(),
        preview(None).unwrap().inject(POD.as_bytes(), Format::Yaml).unwrap().manifest.into(),
    ];
    for file in files {
        assert_eq!(run(None, &file).0, expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn lists_are_looked_into_and_other_objects_are_kept_in_their_places() {
    let pod = yaml::read(POD).unwrap().remove(0);
    let service = json!({"kind": "Service", "spec": {"ports": [{"port": 80}]}, "on": "off"});
    let list = json!({"kind": "List", "items": [service, pod]});
    let (alone, _) = run(None, list.to_string());
    assert_eq!(alone, json!({"kind": "List", "items": [service, run(None, POD).0]}));

    let (all, notes) = run(None, format!("{list}{service}\n{pod}"));
    let kinds: Vec<_> =
        all["items"].as_array().unwrap().iter().map(|it| (it["kind"].as_str(), agents(it))).collect();
    assert_eq!(kinds, [(Some("Service"), 0), (Some("Pod"), 1)].repeat(2));
    assert_eq!(notes, [""; 0]);
    assert_eq!(agents(&run(None, format!("{{kind: PodList, items: [{GPU}]}}")).0), 1);
}

#[test]
fn what_is_left_alone_is_printed_as_it_came_with_the_reason() {
    let labelled = |label| POD.replace("  annotations:", &format!("  {label}"));
    let inspector = "---\n{kind: ConfigMap, metadata: {name: c}, data: {NCCL_PROFILER_PLUGIN: inspector}}";
    let opted_out = "---\n{kind: Namespace, metadata: {name: a, labels: {ncclscope.dev/inject: 'false'}}}";
    for (profile, manifest, reason) in [
        (None, labelled("labels: {ncclscope.dev/inject: 'false'}"), "opts out"),
        (None, labelled("labels: {version: 1}"), "metadata.labels.version: invalid type"),
        (None, labelled("namespace: kube-system"), "not called for kube-system"),
        (None, POD.replace("gpu: 1", "gpu: 0"), "no container asks for a GPU"),
        (None, POD.replace("env:", "envFrom: [configMapRef: {name: c}]") + inspector, "(OtherProfiler)"),
        (None, POD.replace("kind: Pod", "kind: Job"), "check its indentation"),
        (None, "{kind: TrainJob, spec: {trainer: {numNodes: 2}}}".into(), "in its runtime"),
        (None, POD.replace("nvidia.com", "amd.com"), "it asks for amd.com/gpu, and only NVIDIA's"),
        (
            None,
            POD.replace("  containers:", "  containers: [name: a]\n  initContainers:"),
            "only an init container",
        ),
        (None, labelled("namespace: a") + opted_out, "its namespace opts out"),
        (
            None,
            "{apiVersion: argoproj.io/v1alpha1, kind: Workflow, spec: {}}".into(),
            "holds no pod template",
        ),
        (None, "{apiVersion: slinky.slurm.net/v1beta1, kind: NodeSet, spec: {}}".into(), "a Slurm node"),
        (
            None,
            format!("{{kind: Spark, spec: {{executor: {{gpu: 1, template: {CPU}}}}}}}"),
            "unchanged: its containers name no GPU",
        ),
        (
            None,
            format!("{{kind: Spark, spec: {{executor: {{template: {CPU}}}}}}}"),
            "no container asks for a GPU",
        ),
        (None, RUNTIME.into(), "unchanged: a TrainJob's resourcesPerNode"),
        (None, train_job("{numNodes: 2}"), "no container asks for a GPU"),
        (None, train_job("{resourcesPerNode: {limits: {amd.com/gpu: 8}}}"), "amd.com/gpu"),
        (
            None,
            train_job(&format!("{{{EIGHT_GPUS}, env: [{{name: NCCL_PROFILER_PLUGIN, value: x}}]}}")),
            "(OtherProfiler)",
        ),
        (Some("spec:\n  mode: Off"), POD.into(), "(Off)"),
        (Some("spec: {mode: DryRun}"), POD.into(), "(DryRun)"),
        (Some("spec: {jobPercent: 0}"), POD.into(), "(OutsideJobPercent)"),
        (Some("spec: {containers: [other]}"), POD.into(), "none of the containers"),
        (Some("{kind: NcclProfile, metadata: {namespace: a}}"), labelled("namespace: b"), "no profile is in"),
    ] {
        let Injected { manifest: printed, notes } =
            preview(profile).unwrap().inject(manifest.as_bytes(), Format::Yaml).unwrap();
        assert_eq!(yaml::read(&printed).unwrap(), yaml::read(&manifest).unwrap());
        assert!(matches!(&notes[..], [note] if note.contains(reason)), "{reason}: {notes:?}");
    }
}

#[test]
fn a_file_that_is_not_a_manifest_is_refused_by_what_is_wrong() {
    let deep = format!("{}{}", "[".repeat(120), "]".repeat(120));
    let files: [(&[u8], &str); 11] = [
        (b"kind: Pod\nspec: {{ .Values.spec }}", "Line 2 is a template's: render it first"),
        ("kind:\u{a0}Pod\nspec: {}".as_bytes(), "Line 1 has a no-break space"),
        (b"```yaml\nkind: Pod", "Line 1 is Markdown's fence"),
        (b"# Nothing.\n---\n", "holds no Kubernetes object"),
        (b"kind: Pod\n---\nhello", "document 2: it is not a Kubernetes object"),
        (b"replicas: 1", "document 1: it has no kind"),
        (b"kind: Pod\n# caf\xe9", "line 2 is not UTF-8"),
        (b"k\0i\0n\0d\0", "UTF-16 with no byte order mark"),
        (b"{\"kind\": \"Pod\",\n", "as JSON, EOF while parsing"),
        (deep.as_bytes(), "nested more than 64 deep"),
        (&vec![b' '; MAX_BYTES + 1], "larger than 16 MiB"),
    ];
    for (file, expected) in files {
        let error = format!("{:#}", preview(None).unwrap().inject(file, Format::Yaml).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_profile_that_the_api_server_would_refuse_is_refused_by_its_field() {
    for (profile, expected) in [
        ("spec: {env: [{name: LD_PRELOAD, value: x}]}", "spec.env[0].name: LD_PRELOAD: this would replace"),
        ("spec: {jobPercent: 101}", "spec.jobPercent: must be from 0 to 100"),
        ("spec: {mode: On}", "spec.mode: true is not a mode"),
        ("spec: {detection: {links: {slowBelowPercent: 100}}}", "slowBelowPercent: must be at most 99"),
        (
            "spec: {detection: {links: {expected: [ratePerGPU: 50GB]}}}",
            "expected[0].ratePerGPU: the rate \"50GB\"",
        ),
        ("spec: {podSelector: {matchExpressions: [{key: a, operator: In}]}}", "need values"),
        ("spec: {agent: {resources: {limits: {memory: 128m}}}}", "memory is 128m"),
        (POD, "it holds no NcclProfile"),
    ] {
        let error = format!("{:#}", preview(Some(profile)).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
    let (pod, notes) = run(Some("spec:\n  podSelectr: {}\n  env:"), POD);
    assert_eq!(
        (agents(&pod), notes),
        (1, vec!["NcclProfile/default: spec.podSelectr is unknown, and is ignored".into()])
    );
}

#[test]
fn a_mangled_manifest_is_refused_or_comes_out_as_one_that_needs_nothing_more() {
    const JUNK: [&str; 16] = [
        "", "~", "1", "[]", "{}", "[~]", "[[a]]", "{a: b}", "&a a", "*a", "<<", "'", "\n", "\n---\n", "- ",
        "é\u{85}",
    ];
    let marks = "{metadata: {labels: {a: b}, annotations: {c: d}}, spec: {initContainers: [], volumes: [], ";
    let gpu = GPU.replacen("{spec: {", marks, 1);
    let workloads = WORKLOADS.trim().lines().map(|line| line.replace("GPU", &gpu).replace("CPU", CPU));
    let manifests = Vec::from_iter(
        workloads.chain([POD.to_owned(), train_job(&format!("{{{EIGHT_GPUS}, env: [name: A]}}"))]),
    );
    let damage = proptest::collection::vec((any::<Index>(), 0..24_usize, select(&JUNK[..])), 1..3);
    let config =
        Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let (preview, read) = (preview(None).unwrap(), Cell::new(0));
    let outcome = TestRunner::new(config).run(&(select(manifests), damage), |(mut text, damage)| {
        for (at, length, junk) in damage {
            let values = Vec::from_iter(text.match_indices(": ").map(|(at, _)| at + 2).chain([0]));
            let at = *at.get(&values);
            // Either some bytes go, or the value stays whole under another key, which is still YAML.
            match length < 8 {
                true => text.replace_range(at..text.ceil_char_boundary(at + length), junk),
                false => text.insert_str(at, &format!("{junk}, other{length}: ")),
            }
        }
        if let Ok(Injected { manifest, .. }) = preview.inject(text.as_bytes(), Format::Yaml) {
            read.set(read.get() + 1);
            let again = preview.inject(manifest.as_bytes(), Format::Yaml).map(|again| again.manifest);
            prop_assert_eq!(again.ok(), Some(manifest), "{}", text);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(read.get() > 150, "only {} were manifests at all", read.get());
}
