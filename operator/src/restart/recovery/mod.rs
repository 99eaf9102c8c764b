//! Whether a job comes back after its pods are evicted, by the rules of the controller that owns them. Where that turns
//! on something unknown, such as a container's exit code, every outcome must be good. An error says what the job lacks.
//!
//! These follow Kubernetes' Job controller, JobSet v1alpha2, Kubeflow's training operator 1.9, its MPI operator's
//! v2beta1, and Volcano's v1alpha1.

mod job;
mod job_set;
mod kubeflow;
#[cfg(test)]
mod tests;
mod volcano;

use anyhow::{Result, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use ncclscope_model::words::count;
use serde::Deserialize;
use serde_json::Value;

pub(super) use self::job::check_job;
pub(super) use self::job_set::{check_job_set, job_set_of};
pub(super) use self::kubeflow::{check_kubeflow, check_mpi, launcher_selector};
pub(super) use self::volcano::check_volcano;
use crate::pod::Pod;
use crate::profile::Selector;

pub(super) const NO_CONTROLLER: &str = "no controller would replace its pods. Run them as a Job or a JobSet";
/// How an evicted container can end: with an error, as torchrun does, or by SIGKILL or SIGTERM.
const EXIT_CODES: [i64; 3] = [1, 137, 143];

/// Whose rules apply to a pod. Its owner decides, whatever its labels say.
#[derive(Debug, PartialEq)]
pub(super) enum Controller {
    /// It replaces every pod, without limit. LeaderWorkerSet's pods belong to StatefulSets.
    Replicas,
    Job,
    Kubeflow,
    Mpi,
    Volcano,
}

impl Controller {
    pub(super) fn of(OwnerReference { api_version, kind, .. }: &OwnerReference) -> Result<Self> {
        Ok(match (&**api_version, &**kind) {
            ("apps/v1", "ReplicaSet" | "StatefulSet" | "DaemonSet") => Self::Replicas,
            ("batch/v1", "Job") => Self::Job,
            ("kubeflow.org/v1", "PyTorchJob" | "JAXJob" | "PaddleJob") => Self::Kubeflow,
            ("kubeflow.org/v2beta1", "MPIJob") => Self::Mpi,
            ("batch.volcano.sh/v1alpha1", "Job") => Self::Volcano,
            ("kubeflow.org/v1", "TFJob" | "XGBoostJob") => {
                bail!(
                    "the training operator can fail a {kind} as soon as one of its pods is evicted. Run it as a JobSet"
                )
            }
            ("kubeflow.org/v1", "MPIJob") => {
                bail!(
                    "the training operator can fail an MPIJob whose worker is evicted. Use the MPI operator's v2beta1"
                )
            }
            (_, "RayCluster") => {
                bail!(
                    "only its Ray program knows whether it outlives a worker. Use Ray Train's FailureConfig and timeouts"
                )
            }
            _ => bail!("it is not known whether a {kind} of {api_version} replaces evicted pods"),
        })
    }
}

/// A budget that let only some of the pods go would leave half a job.
pub(super) fn check_budget(budget: &Value, pods: &[Pod]) -> Result<()> {
    // A budget with no selector covers no pod.
    let Ok(selector) = Selector::deserialize(&budget["spec"]["selector"]) else { return Ok(()) };
    let covered = pods.iter().filter(|pod| selector.matches(|key| pod.label(key))).count();
    let allowed = number(&budget["status"]["disruptionsAllowed"]);
    let (name, pods) = (name(budget), count(covered, "pod"));
    ensure!(covered as i64 <= allowed, "the PodDisruptionBudget {name} does not allow {pods} to be evicted");
    Ok(())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A count that is 0 if it is left out.
fn number(count: &Value) -> i64 {
    count.as_i64().unwrap_or(0)
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
