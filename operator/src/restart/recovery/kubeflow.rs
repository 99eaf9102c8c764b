//! Kubeflow's own kinds of job.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{items, name, number};

const DEFAULT_LAUNCHER_RETRIES: i64 = 6;
/// mpirun fails when its workers go, and again each time that it finds them still missing.
const LAUNCHER_RETRIES_NEEDED: i64 = 3;

/// The training operator's PyTorchJob, JAXJob and PaddleJob, to which a pod that is being deleted has failed.
pub(in crate::restart) fn check_kubeflow(job: &Value, pods: usize) -> Result<()> {
    let (spec, kind, name) = (&job["spec"], job["kind"].as_str().unwrap_or_default(), name(job));
    let default = if kind == "JAXJob" { "Never" } else { "OnFailure" };
    let roles = spec.as_object().into_iter().flatten().filter(|(field, _)| field.ends_with("ReplicaSpecs"));
    for (role, replicas) in roles.filter_map(|(_, roles)| roles.as_object()).flatten() {
        // ExitCode retries only after a signal, and torchrun turns that into status 1.
        let policy = replicas["restartPolicy"].as_str().filter(|it| !it.is_empty()).unwrap_or(default);
        let is_retried = ["OnFailure", "Always"].contains(&policy);
        ensure!(
            is_retried,
            "the {kind} {name} could fail. Its {role} needs the restartPolicy OnFailure, and not {policy}"
        );
    }
    // Each container that fails before its own pod is evicted counts.
    let is_allowed = spec["runPolicy"]["backoffLimit"].as_i64().is_none_or(|limit| limit > pods as i64);
    ensure!(
        is_allowed,
        "the {kind} {name} could fail. Raise its runPolicy.backoffLimit above {pods}, or remove it"
    );
    Ok(())
}

pub(in crate::restart) fn launcher_selector(job: &Value) -> String {
    format!("training.kubeflow.org/job-name={},training.kubeflow.org/job-role=launcher", name(job))
}

/// The MPI operator replaces any worker. It is the launcher's Job that can run out of retries.
pub(in crate::restart) fn check_mpi(job: &Value, launchers: &Value) -> Result<()> {
    let containers = items(launchers).iter().flat_map(|pod| items(&pod["status"]["containerStatuses"]));
    let failed = &job["status"]["replicaStatuses"]["Launcher"]["failed"];
    let used = containers.map(|it| &it["restartCount"]).chain([failed]).map(number);
    let (needed, name) = (used.fold(LAUNCHER_RETRIES_NEEDED, i64::saturating_add), name(job));
    let is_allowed =
        needed < job["spec"]["runPolicy"]["backoffLimit"].as_i64().unwrap_or(DEFAULT_LAUNCHER_RETRIES);
    ensure!(
        is_allowed,
        "the launcher of the MPIJob {name} could run out of retries. It needs a runPolicy.backoffLimit above {needed}"
    );
    Ok(())
}
