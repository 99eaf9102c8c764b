//! Kubeflow's TrainJob, whose pods have their template in a runtime and their GPUs in the job.

use serde_json::Value;

use crate::workloads::name_of;

const CONTAINER: &str = "node";
const ANCESTOR_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";

pub(super) fn is_runtime(kind: &str) -> bool {
    ["TrainingRuntime", "ClusterTrainingRuntime"].contains(&kind)
}

/// The kind and name of a TrainJob's runtime.
pub(super) fn runtime_of(job: &Value) -> (&str, &str) {
    let field = |name| job["spec"]["runtimeRef"][name].as_str();
    (field("kind").unwrap_or("ClusterTrainingRuntime"), field("name").unwrap_or_default())
}

/// The first of `jobs` that uses a runtime, or rather one that gives it resources.
pub(super) fn user_of<'a>(kind: &str, runtime: &Value, jobs: &'a [Value]) -> Option<&'a Value> {
    let namespaces =
        |job: &Value| [job, runtime].map(|it| it["metadata"]["namespace"].as_str().map(String::from));
    let users = jobs.iter().filter(|job| {
        runtime_of(job) == (kind, name_of(runtime))
            && !matches!(namespaces(job), [Some(a), Some(b)] if a != b)
    });
    users.min_by_key(|job| !crate::search::has_gpu_field(&job["spec"]["trainer"]["resourcesPerNode"]))
}

/// What a job's `spec.trainer` changes in one of its runtime's pods.
#[derive(Clone, Copy)]
pub(super) struct Trainer<'a>(&'a Value);

impl<'a> Trainer<'a> {
    /// `replicated_job` is an item of the runtime's `replicatedJobs`. Under MPI the label is on the launcher.
    pub(super) fn of(job: &'a Value, replicated_job: &Value) -> Option<Self> {
        let is_trainer = replicated_job["template"]["metadata"]["labels"][ANCESTOR_LABEL] == "trainer";
        (is_trainer || replicated_job["name"] == CONTAINER).then_some(Self(&job["spec"]["trainer"]))
    }

    pub(super) fn apply(self, pod: &mut Value) {
        let Some(container) = container_in(pod) else { return };
        if self.0["resourcesPerNode"].is_object() {
            json_patch::merge(&mut container["resources"], &self.0["resourcesPerNode"]);
        }
        if !self.variables().is_empty() {
            let own = container["env"].as_array().into_iter().flatten();
            container["env"] = self.variables().iter().chain(own).cloned().collect();
        }
    }

    /// Leaves in an admitted pod only what the runtime had, and what the webhook added.
    pub(super) fn undo(self, admitted: &mut Value, mut before: Value) {
        let (Some(container), Some(original)) = (container_in(admitted), container_in(&mut before)) else {
            return;
        };
        match (original.get_mut("resources"), container.as_object_mut()) {
            (Some(resources), Some(fields)) => drop(fields.insert("resources".into(), resources.take())),
            (None, Some(fields)) => fields.retain(|key, _| key != "resources"),
            _ => {}
        }
        if let Some(variables) = container["env"].as_array_mut() {
            variables.drain(..self.variables().len());
        }
    }

    fn variables(self) -> &'a [Value] {
        self.0["env"].as_array().map_or(&[], Vec::as_slice)
    }
}

fn container_in(pod: &mut Value) -> Option<&mut Value> {
    pod.pointer_mut("/spec/containers")?.as_array_mut()?.iter_mut().find(|it| it["name"] == CONTAINER)
}
