//! How each launcher marks its pods. A new kind is a row here and a case below.

use crate::names::JOB_LABEL;
use crate::pod::Pod;
use crate::profile::Run;

use MetadataKey::{Label, LabelOrAnnotation, Nothing, OwnerName, OwnerUid, OwnerUidIf, ReplicaSetStem};

/// Where on a pod something is written.
#[derive(Clone, Copy)]
enum MetadataKey {
    Nothing,
    Label(&'static str),
    LabelOrAnnotation(&'static str),
    /// The controlling owner's name, if it is of the row's kind.
    OwnerName,
    /// The controlling owner's UID, if it is of the row's kind.
    OwnerUid,
    /// The same, for an owner whose kind is not the row's name for it.
    OwnerUidIf(&'static str),
    /// The owning ReplicaSet's name, less the template's hash.
    ReplicaSetStem,
}

pub(super) struct JobKind {
    kind: &'static str,
    /// Tells apart kinds that share their other labels.
    only_if: Option<(&'static str, &'static str)>,
    name: MetadataKey,
    uid: MetadataKey,
    attempt: MetadataKey,
}

/// The first row that fits wins. Wrappers come first, since their pods carry the inner kind's marks too.
pub(super) const KINDS: &[JobKind] = &[
    kind("Custom", Label(JOB_LABEL)),
    // No UID: the launcher, which can hold ranks, has another owner than the workers.
    JobKind { uid: Nothing, ..kubeflow("MPIJob", "mpi-operator") },
    kubeflow("MPIJob", "mpijob-controller"),
    kubeflow("PyTorchJob", "pytorchjob-controller"),
    kubeflow("TFJob", "tfjob-controller"),
    kubeflow("JAXJob", "jaxjob-controller"),
    kubeflow("PaddleJob", "paddlejob-controller"),
    kubeflow("XGBoostJob", "xgboostjob-controller"),
    // A TrainJob's pods show only its JobSet, which has the same name.
    JobKind {
        uid: Label("jobset.sigs.k8s.io/jobset-uid"),
        attempt: Label("jobset.sigs.k8s.io/restart-attempt"),
        ..kind("JobSet", Label("jobset.sigs.k8s.io/jobset-name"))
    },
    kind("LeaderWorkerSet", Label("leaderworkerset.sigs.k8s.io/name")),
    JobKind { uid: OwnerUid, ..kind("RayCluster", Label("ray.io/cluster")) },
    // No attempt: its count of retries also rises when only one pod, task or partition is replaced.
    JobKind { uid: OwnerUidIf("Job"), ..kind("VolcanoJob", Label("volcano.sh/job-name")) },
    JobKind { uid: OwnerUid, ..kind("Job", OwnerName) },
    JobKind { uid: OwnerUid, ..kind("StatefulSet", OwnerName) },
    kind("Deployment", ReplicaSetStem),
    kind("PodGroup", LabelOrAnnotation("kueue.x-k8s.io/pod-group-name")),
];

/// The labels of roles that often have no GPU.
pub(super) const LAUNCHERS: &[(&str, &str)] = &[
    ("training.kubeflow.org/job-role", "launcher"),
    ("training.kubeflow.org/replica-type", "launcher"),
    ("jobset.sigs.k8s.io/replicatedjob-name", "launcher"),
    ("jobset.sigs.k8s.io/replicatedjob-name", "dataset-initializer"),
    ("jobset.sigs.k8s.io/replicatedjob-name", "model-initializer"),
    ("ray.io/node-type", "head"),
    ("volcano.sh/task-spec", "mpimaster"),
];

const fn kind(kind: &'static str, name: MetadataKey) -> JobKind {
    JobKind { kind, only_if: None, name, uid: Nothing, attempt: Nothing }
}

const fn kubeflow(name: &'static str, operator: &'static str) -> JobKind {
    JobKind {
        only_if: Some(("training.kubeflow.org/operator-name", operator)),
        uid: OwnerUid,
        ..kind(name, Label("training.kubeflow.org/job-name"))
    }
}

impl JobKind {
    pub(super) fn identify(&self, pod: &Pod) -> Option<Run> {
        if self.only_if.is_some_and(|(key, value)| pod.label(key) != Some(value)) {
            return None;
        }
        Some(Run {
            kind: self.kind.into(),
            name: self.read(self.name, pod)?.into(),
            uid: self.read(self.uid, pod).map(Into::into),
            attempt: self.read(self.attempt, pod).and_then(|text| text.parse().ok()).unwrap_or(0),
        })
    }

    fn read<'a>(&self, clue: MetadataKey, pod: &'a Pod) -> Option<&'a str> {
        let owner = |kind: &str| pod.controller().filter(|owner| owner.kind == kind);
        let text = match clue {
            Nothing => return None,
            Label(key) => pod.label(key)?,
            LabelOrAnnotation(key) => pod.label(key).or(pod.annotation(key))?,
            OwnerName => &owner(self.kind)?.name,
            OwnerUid => &owner(self.kind)?.uid,
            OwnerUidIf(kind) => &owner(kind)?.uid,
            ReplicaSetStem => {
                owner("ReplicaSet")?.name.strip_suffix(pod.label("pod-template-hash")?)?.strip_suffix('-')?
            }
        };
        Some(text).filter(|text| !text.is_empty())
    }
}

/// A pod of no known kind belongs to its owner, or else is a job by itself.
pub(super) fn other(pod: &Pod) -> Run {
    let (kind, name, uid) = match (pod.controller(), &pod.metadata.generate_name) {
        (Some(owner), _) => (owner.kind.as_str(), owner.name.as_str(), Some(owner.uid.clone())),
        // The webhook does not see a generated name, so such pods go by their common prefix.
        (None, Some(prefix)) if !prefix.is_empty() => ("Pod", prefix.trim_end_matches('-'), None),
        (None, _) => ("Pod", pod.name(), pod.metadata.uid.clone()),
    };
    Run { kind: kind.into(), name: name.into(), uid, attempt: 0 }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::gpu_pod;
    use crate::profile::Run;

    #[test]
    fn each_launchers_pods_name_their_job() {
        let pod = || gpu_pod("p");
        let kubeflow = |operator| {
            pod()
                .label("training.kubeflow.org/job-name", "llama")
                .label("training.kubeflow.org/operator-name", operator)
        };
        let jobset = pod()
            .label("jobset.sigs.k8s.io/jobset-name", "llama")
            .label("jobset.sigs.k8s.io/jobset-uid", "uid-set")
            .label("jobset.sigs.k8s.io/restart-attempt", "2");
        let volcano =
            pod().label("volcano.sh/job-name", "llama").annotation("volcano.sh/job-retry-count", "1");
        let leader = pod().label("leaderworkerset.sigs.k8s.io/name", "llama");
        let own = Some("uid-llama");
        let cases = [
            (pod().label("ncclscope.dev/job", "llama").owner("Job", "part"), "Custom", None, 0),
            (pod().label("ncclscope.dev/job", "").owner("Job", "llama"), "Job", own, 0),
            (kubeflow("mpi-operator").owner("MPIJob", "llama"), "MPIJob", None, 0),
            (kubeflow("mpi-operator").owner("Job", "llama-launcher"), "MPIJob", None, 0),
            (kubeflow("pytorchjob-controller").owner("PyTorchJob", "llama"), "PyTorchJob", own, 0),
            (kubeflow("jaxjob-controller").owner("JAXJob", "llama"), "JAXJob", own, 0),
            (jobset.owner("Job", "llama-node-0"), "JobSet", Some("uid-set"), 2),
            (leader.owner("StatefulSet", "llama-0"), "LeaderWorkerSet", None, 0),
            (pod().label("ray.io/cluster", "llama").owner("RayCluster", "llama"), "RayCluster", own, 0),
            (volcano.owner("Job", "llama"), "VolcanoJob", own, 0),
            (
                pod().label("kueue.x-k8s.io/pod-group-name", "sts-1a2b").owner("StatefulSet", "llama"),
                "StatefulSet",
                own,
                0,
            ),
            (pod().label("kueue.x-k8s.io/queue-name", "research").owner("Job", "llama"), "Job", own, 0),
            (
                pod().label("nodeset.slinky.slurm.net/pod-index", "3").owner("NodeSet", "llama"),
                "NodeSet",
                own,
                0,
            ),
            (kubeflow("mpijob-controller").owner("MPIJob", "llama"), "MPIJob", own, 0),
            (kubeflow("tfjob-controller").owner("TFJob", "llama"), "TFJob", own, 0),
            (kubeflow("paddlejob-controller").owner("PaddleJob", "llama"), "PaddleJob", own, 0),
            (kubeflow("xgboostjob-controller").owner("XGBoostJob", "llama"), "XGBoostJob", own, 0),
            (pod().owner("StatefulSet", "llama"), "StatefulSet", own, 0),
            (
                pod().label("pod-template-hash", "5d8f").owner("ReplicaSet", "llama-5d8f"),
                "Deployment",
                None,
                0,
            ),
            (pod().owner("ReplicaSet", "llama"), "ReplicaSet", own, 0),
            (pod().label("kueue.x-k8s.io/pod-group-name", "llama"), "PodGroup", None, 0),
            (pod().annotation("kueue.x-k8s.io/pod-group-name", "llama"), "PodGroup", None, 0),
            (gpu_pod("llama-x7k2p").with("/metadata/generateName", json!("llama-")), "Pod", None, 0),
            (gpu_pod("llama"), "Pod", own, 0),
        ];
        for (pod, kind, uid, attempt) in cases {
            let expected = Run { kind: kind.into(), name: "llama".into(), uid: uid.map(Into::into), attempt };
            assert_eq!(Run::of(&pod.view()), expected, "{}", pod.0["metadata"]);
        }
    }
}
