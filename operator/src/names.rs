//! The names that we leave on pods and other objects. Running pods carry them, so none may change.

use std::ops::Range;

pub use ncclscope_model::words::clip;

/// The label by which a pod or a namespace opts out, with the value `false`.
pub const INJECT_LABEL: &str = "ncclscope.dev/inject";
/// The label by which a user names a pod's job.
pub const JOB_LABEL: &str = "ncclscope.dev/job";
/// The label that ties injected pods, a dashboard and a PodMonitor to their job.
pub const JOB_ID_LABEL: &str = "ncclscope.dev/job-id";
/// On a probe's pods. The chart's policy lets the operator create and delete only those that have it.
pub const PROBE_LABEL: &str = "ncclscope.dev/probe-uid";
/// On a Node that a remembered hardware finding blames.
pub const DEGRADED_LABEL: &str = "ncclscope.dev/degraded";
/// On a job's record. Its value is the format's, so that a release leaves alone the records that it cannot read.
pub const RECORD_LABEL: (&str, &str) = ("ncclscope.dev/record", "v1");

pub const JOB_KIND_ANNOTATION: &str = "ncclscope.dev/job-kind";
pub const JOB_NAME_ANNOTATION: &str = "ncclscope.dev/job-name";
pub const AGENT_PORT_ANNOTATION: &str = "ncclscope.dev/agent-port";
/// A digest of the image, pull policy and pull secrets that a pod was given. Other webhooks may change the image.
pub const PULL_ANNOTATION: &str = "ncclscope.dev/pull-settings";
/// On a default profile that is enforced: the fields, parted by commas, in which other profiles may differ from it.
pub const ALLOW_OVERRIDES_ANNOTATION: &str = "ncclscope.dev/allow-overrides";
/// Why the webhook left a pod alone, where the pod itself does not show it.
pub const SKIPPED_ANNOTATION: &str = "ncclscope.dev/skipped";
/// On an injected pod that brings a profiler of its own without naming it, of which NCCL loads only one.
pub const OTHER_PROFILER_ANNOTATION: &str = "ncclscope.dev/other-profiler";
/// On a profile. A new value ends its pauses. On a probe, it starts a run.
pub const RETRY_ANNOTATION: &str = "ncclscope.dev/retry";

pub const INSTALL_CONTAINER: &str = "ncclscope-install";
pub const AGENT_CONTAINER: &str = "ncclscope-agent";
pub const VOLUME: &str = "ncclscope";
/// Of the agent's port, where it declares one.
pub const PORT_NAME: &str = "ncclscope";

/// At the root, because a mount point cannot be made inside a read-only volume of the user's.
pub const MOUNT_PATH: &str = "/ncclscope";
pub const PLUGIN_FILE: &str = "libnccl-profiler-scope.so";
pub const PLUGIN_PATH: &str = "/ncclscope/libnccl-profiler-scope.so";
pub const JOURNALS_PATH: &str = "/ncclscope/journals";
pub const PLUGIN_VARIABLE: &str = "NCCL_PROFILER_PLUGIN";
pub const DETAIL_VARIABLE: &str = "NCCL_SCOPE_DETAIL";
pub const NVTX_VARIABLE: &str = "NCCL_SCOPE_NVTX";

/// The agent binds before the job starts, so it keeps above node ports, Ray's workers and the ports
/// that Linux hands out.
pub const AGENT_PORTS: Range<u16> = 61000..65000;

/// How we sign what we write to the API server.
pub const MANAGER: &str = "ncclscope";

/// Of a Node. It is true while the node is at fault.
pub(crate) const FENCE_CONDITION: &str = "NcclHardwareFault";
/// Its value is the release's name, so that an admin's own is left alone.
pub(crate) const FENCE_TAINT: &str = "ncclscope.dev/fenced";

/// Given a value of [`INJECT_LABEL`] on a namespace. The chart's webhook lists the same spellings.
pub fn namespace_opts_out(value: &str) -> bool {
    ["false", "False", "FALSE"].contains(&value)
}

/// Sixteen hexadecimal digits that stand for these parts, in every release.
pub fn digest(parts: &[&str]) -> String {
    format!("{:016x}", hash(parts))
}

pub fn hash(parts: &[&str]) -> u64 {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    u64::from_be_bytes(*context.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}
