//! The names that we leave on pods and other objects. Running pods carry them, so none may change.

use std::ops::Range;

/// The label by which a pod opts out, with the value `false`.
pub(crate) const INJECT_LABEL: &str = "ncclscope.dev/inject";
/// The label by which a user names a pod's job.
pub(crate) const JOB_LABEL: &str = "ncclscope.dev/job";
/// The label that ties injected pods, a dashboard and a PodMonitor to their job.
pub(crate) const JOB_ID_LABEL: &str = "ncclscope.dev/job-id";
/// On a Node that a remembered hardware finding blames.
pub(crate) const DEGRADED_LABEL: &str = "ncclscope.dev/degraded";

pub(crate) const JOB_KIND_ANNOTATION: &str = "ncclscope.dev/job-kind";
pub(crate) const JOB_NAME_ANNOTATION: &str = "ncclscope.dev/job-name";
pub(crate) const AGENT_PORT_ANNOTATION: &str = "ncclscope.dev/agent-port";
/// A digest of the image, pull policy and pull secrets that a pod was given. Other webhooks may change the image.
pub(crate) const PULL_ANNOTATION: &str = "ncclscope.dev/pull-settings";
/// Why the webhook left a pod alone, where the pod itself does not show it.
pub(crate) const SKIPPED_ANNOTATION: &str = "ncclscope.dev/skipped";
/// On a profile. A new value ends its pauses. On a probe, it starts a run.
pub(crate) const RETRY_ANNOTATION: &str = "ncclscope.dev/retry";

pub(crate) const INSTALL_CONTAINER: &str = "ncclscope-install";
pub(crate) const AGENT_CONTAINER: &str = "ncclscope-agent";
pub(crate) const VOLUME: &str = "ncclscope";

/// At the root, because a mount point cannot be made inside a read-only volume of the user's.
pub(crate) const MOUNT_PATH: &str = "/ncclscope";
pub(crate) const PLUGIN_FILE: &str = "libnccl-profiler-scope.so";
pub(crate) const PLUGIN_PATH: &str = "/ncclscope/libnccl-profiler-scope.so";
pub(crate) const JOURNALS_PATH: &str = "/ncclscope/journals";
pub(crate) const PLUGIN_VARIABLE: &str = "NCCL_PROFILER_PLUGIN";
pub(crate) const DETAIL_VARIABLE: &str = "NCCL_SCOPE_DETAIL";
pub(crate) const NVTX_VARIABLE: &str = "NCCL_SCOPE_NVTX";

/// The agent binds before the job starts, so it keeps above node ports, Ray's workers and the ports
/// that Linux hands out.
pub(crate) const AGENT_PORTS: Range<u16> = 61000..65000;

/// How we sign what we write to the API server.
pub(crate) const MANAGER: &str = "ncclscope";

/// Sixteen hexadecimal digits that stand for these parts, in every release.
pub(crate) fn digest(parts: &[&str]) -> String {
    format!("{:016x}", hash(parts))
}

pub(crate) fn hash(parts: &[&str]) -> u64 {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    u64::from_be_bytes(*context.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

/// The start of `text`, of at most `bytes`.
pub(crate) fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
