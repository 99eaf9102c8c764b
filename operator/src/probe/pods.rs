//! A probe's pods: its author's template, with our listener in the first container. They are given no right, identity or
//! secret that the template does not name, and the namespace admits them like any other.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use ncclscope_probe::{NODE_VARIABLE, SECRET_VARIABLE};
use serde_json::{Value, json};

use super::Probe;
use super::spec::{Spec, Transport};
use crate::config::Image;
use crate::inject::{healthy_nodes_preferred, security_context};
pub use crate::names::PROBE_LABEL;
use crate::names::{INJECT_LABEL, INSTALL_CONTAINER, JOB_ID_LABEL, MOUNT_PATH, VOLUME, clip};
use crate::pod::{Pod, without_nulls};
use crate::profile::Selector;

const ROLE_LABEL: &str = "ncclscope.dev/probe-role";
const HOSTNAME: &str = "kubernetes.io/hostname";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// What we index into, which would panic if it were anything else.
const MAPS: [&str; 6] = [
    "/metadata/labels",
    "/metadata/annotations",
    "/spec/containers/0",
    "/spec/containers/0/resources",
    "/spec/containers/0/resources/requests",
    "/spec/containers/0/resources/limits",
];

/// Where a pod is to go.
#[derive(Clone, Copy, Debug)]
pub(super) enum PodSlot<'a> {
    /// `is_named` if the spec names it, and does not just select it.
    Target {
        node: &'a str,
        is_named: bool,
    },
    NamedPartner(&'a str),
    /// The scheduler picks a node that is none of these.
    AnyPartner {
        selector: &'a Selector,
        taken: &'a [&'a str],
    },
}

/// What all pods of a probe have in common.
#[derive(Clone, Debug)]
pub(super) struct PodTemplate(Value);

impl PodTemplate {
    /// Fails with what the probe's author must mend.
    pub(super) fn new(probe: &Probe, spec: &Spec, ours: &Image) -> Result<Self> {
        let mut pod = read_template(spec)?;
        let view = Pod::read(&pod)?;
        let has_own_image = pod["spec"]["containers"][0]["image"].is_string();
        let first = &view.spec.containers[0];
        if spec.transport == Transport::Nccl {
            ensure!(has_own_image, "transport NCCL needs a first container with an image that has NCCL");
            let has_gpus = view.asks_for_gpu(first) || first.sees_gpus();
            ensure!(has_gpus, "transport NCCL needs a first container that asks for the node's GPUs");
        }

        let mut ours_to_run = json!({
            "image": ours.reference,
            "imagePullPolicy": ours.pull_policy,
            "securityContext": security_context(&view, first),
        });
        if has_own_image {
            bring_binary(&mut pod["spec"], &ours_to_run)?;
        } else {
            if needs_seccomp_profile(&pod["spec"]) {
                ours_to_run["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
            }
            let container = &mut pod["spec"]["containers"][0];
            fill(container, &ours_to_run);
            container["command"] = Value::Null;
        }
        // A quota may ask for both. The limit is high, since a throttled listener would read as a slow link.
        let resources = &mut pod["spec"]["containers"][0]["resources"];
        for (name, request, limit) in [("cpu", "100m", "4"), ("memory", "128Mi", "1Gi")] {
            let is_unsaid = resources["requests"][name].is_null() && resources["limits"][name].is_null();
            if is_unsaid && spec.transport == Transport::Tcp {
                (resources["requests"][name], resources["limits"][name]) = (json!(request), json!(limit));
            }
        }
        for secret in &ours.pull_secrets {
            push(&mut pod["spec"]["imagePullSecrets"], json!({"name": secret}))?;
        }
        push(&mut pod["spec"]["tolerations"], json!({"key": "nvidia.com/gpu", "operator": "Exists"}))?;
        fill(&mut pod["spec"], &json!({"automountServiceAccountToken": false, "enableServiceLinks": false}));
        let seconds = spec.timeout.duration().as_secs();
        let fixed = json!({"restartPolicy": "Never", "activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 2, "nodeName": null});
        json_patch::merge(&mut pod["spec"], &fixed);
        identify(&mut pod["metadata"], probe)?;

        let mut arguments = vec![json!("probe"), json!("listen"), json!(format!("--for={seconds}s"))];
        arguments.extend(spec.interface.iter().map(|name| json!(format!("--interface={name}"))));
        pod["spec"]["containers"][0]["args"] = json!(arguments);
        let pod_template = Self(without_nulls(&pod));
        // So that what seating would trip over is told before any run.
        pod_template.pod(PodSlot::AnyPartner { selector: &Selector::default(), taken: &["a"] }, 0, "")?;
        Ok(pod_template)
    }

    pub(super) fn pod(&self, pod_slot: PodSlot<'_>, port: u16, secret: &str) -> Result<Value> {
        let mut pod = self.0.clone();
        let role = if matches!(pod_slot, PodSlot::Target { .. }) { "target" } else { "partner" };
        pod["metadata"]["labels"][ROLE_LABEL] = json!(role);
        let fellows = json!({PROBE_LABEL: pod["metadata"]["labels"][PROBE_LABEL], ROLE_LABEL: role});
        let container = &mut pod["spec"]["containers"][0];
        push(&mut container["args"], json!(format!("--port={port}")))?;
        let node_name = json!({"fieldRef": {"fieldPath": "spec.nodeName"}});
        push(&mut container["env"], json!({"name": NODE_VARIABLE, "valueFrom": node_name}))?;
        push(&mut container["env"], json!({"name": SECRET_VARIABLE, "value": secret}))?;

        if let PodSlot::Target { is_named: true, .. } = pod_slot {
            push(&mut pod["spec"]["tolerations"], json!({"operator": "Exists"}))?;
        }
        let affinity = &mut pod["spec"]["affinity"];
        let by_name =
            |operator, node| json!({"key": "metadata.name", "operator": operator, "values": [node]});
        match pod_slot {
            PodSlot::Target { node, .. } | PodSlot::NamedPartner(node) => {
                require(affinity, "matchFields", &[by_name("In", node)])?;
            }
            PodSlot::AnyPartner { selector, taken } => {
                require(affinity, "matchExpressions", &selector.requirements())?;
                let elsewhere: Vec<_> = taken.iter().map(|node| by_name("NotIn", node)).collect();
                require(affinity, "matchFields", &elsewhere)?;
                push(within(affinity, &["nodeAffinity", PREFERRED])?, healthy_nodes_preferred())?;
                let apart = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": fellows}});
                push(within(affinity, &["podAntiAffinity", REQUIRED])?, apart)?;
                // Only preferred: a requirement binds both ways, and would keep jobs' pods waiting.
                let profiled = json!({"matchExpressions": [{"key": JOB_ID_LABEL, "operator": "Exists"}]});
                let idle =
                    json!({"topologyKey": HOSTNAME, "labelSelector": profiled, "namespaceSelector": {}});
                let idle = json!({"weight": 100, "podAffinityTerm": idle});
                push(within(affinity, &["podAntiAffinity", PREFERRED])?, idle)?;
            }
        }
        Ok(pod)
    }
}

/// Of its metadata only labels and annotations count, so it can choose no namespace, owner or finalizer.
fn read_template(spec: &Spec) -> Result<Value> {
    if let Some(field) = spec.pod_template.keys().find(|key| !["metadata", "spec"].contains(&key.as_str())) {
        bail!("{field} is unknown: like any pod template it has metadata and spec");
    }
    let template = without_nulls(&json!(spec.pod_template));
    let metadata = &template["metadata"];
    let metadata = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    let mut pod = without_nulls(&pod);
    let containers = within(&mut pod, &["spec", "containers"])?;
    if containers.get(0).is_none() {
        push(containers, json!({}))?;
    }
    for path in MAPS {
        let is_map = pod.pointer(path).is_none_or(Value::is_object);
        ensure!(is_map, "{} must be a map", path[1..].replace("/0", "[0]").replace('/', "."));
    }
    fill(&mut pod["spec"]["containers"][0], &json!({"name": "probe"}));
    Ok(pod)
}

/// Pod Security's "restricted" level demands one. A pod that asks for root or for the host's resources is beyond that
/// level anyway, and the SCCs that OpenShift has for such pods allow none.
fn needs_seccomp_profile(spec: &Value) -> bool {
    let context = &spec["securityContext"];
    let mut volumes = spec["volumes"].as_array().into_iter().flatten();
    let uses_host = ["hostNetwork", "hostPID", "hostIPC"].iter().any(|&field| spec[field] == true)
        || volumes.any(|volume| !volume["hostPath"].is_null());
    context["seccompProfile"].is_null() && context["runAsUser"] != 0 && !uses_host
}

/// As the plugin comes to a profiled pod: by an init container, through a volume.
fn bring_binary(spec: &mut Value, ours_to_run: &Value) -> Result<()> {
    let mount = json!({"name": VOLUME, "mountPath": MOUNT_PATH});
    let amounts = json!({"cpu": "100m", "memory": "128Mi"});
    let mut install = json!({
        "name": INSTALL_CONTAINER,
        "args": ["agent", "install-binary", MOUNT_PATH],
        "volumeMounts": [mount],
        "resources": {"requests": amounts, "limits": amounts},
    });
    fill(&mut install, ours_to_run);
    push(&mut spec["initContainers"], install)?;
    push(&mut spec["volumes"], json!({"name": VOLUME, "emptyDir": {}}))?;
    spec["containers"][0]["command"] = json!([format!("{MOUNT_PATH}/ncclscope")]);
    push(&mut spec["containers"][0]["volumeMounts"], mount)
}

fn identify(metadata: &mut Value, probe: &Probe) -> Result<()> {
    let owner = probe.controller_owner_ref(&()).context("the probe has no UID")?;
    // Blocking would take a right to the probe's finalizers.
    metadata["ownerReferences"] = json!([OwnerReference { block_owner_deletion: None, ..owner }]);
    metadata["generateName"] = json!(format!("{}-", clip(probe.name(), 40).trim_end_matches(['.', '-'])));
    // It is a mesh's proxy that would be measured.
    fill(&mut metadata["labels"], &json!({"sidecar.istio.io/inject": "false"}));
    fill(&mut metadata["annotations"], &json!({"linkerd.io/inject": "disabled"}));
    json_patch::merge(&mut metadata["labels"], &json!({PROBE_LABEL: probe.uid(), INJECT_LABEL: "false"}));
    Ok(())
}

/// Terms are alternatives, so each of the template's gets the requirements.
fn require(affinity: &mut Value, kind: &str, requirements: &[Value]) -> Result<()> {
    for requirement in requirements {
        let terms = within(affinity, &["nodeAffinity", REQUIRED, "nodeSelectorTerms"])?;
        if terms.get(0).is_none() {
            push(terms, json!({}))?;
        }
        for term in terms.as_array_mut().into_iter().flatten() {
            push(within(term, &[kind])?, requirement.clone())?;
        }
    }
    Ok(())
}

/// Makes the maps on the way, where indexing would panic at anything else.
fn within<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Value> {
    path.iter().try_fold(value, |parent, key| {
        ensure!(parent.is_null() || parent.is_object(), "what holds {key} must be a map");
        Ok(&mut parent[key])
    })
}

fn push(list: &mut Value, item: Value) -> Result<()> {
    match list {
        Value::Null => *list = json!([item]),
        Value::Array(items) => items.push(item),
        other => bail!("{} must be a list", clip(&other.to_string(), 60)),
    }
    Ok(())
}

/// Gives a map those of these fields that it lacks.
fn fill(map: &mut Value, defaults: &Value) {
    for (key, value) in defaults.as_object().into_iter().flatten() {
        if map[key].is_null() {
            map[key] = value.clone();
        }
    }
}
