//! Google's profiler, CoMMA, which comes with its gIB plugin on GKE. NCCL finds it by the default name, so a pod
//! does not name it, and loses it to our variable.

use crate::pod::{Container, Pod};

/// The value of [`crate::names::OTHER_PROFILER_ANNOTATION`].
pub(crate) const NAME: &str = "CoMMA";
const GIB_FOLDER: &str = "/usr/local/gib";
const INSTALLERS: [&str; 2] = ["/nccl-plugin-gib", "/comma-installer"];

pub(crate) const ADVICE: &str = "NCCL loads one profiler, so Google's straggler detection, which needs CoMMA, \
                                 misses a job that loads ours. To keep CoMMA, label the pods ncclscope.dev/inject=false";

/// Whether the container has it, and leaves it on.
pub(super) fn is_in(pod: &Pod, container: &Container) -> bool {
    let paths = container.volume_mounts.iter().map(|mount| &mount.path);
    let values = container.env.iter().map(|variable| &variable.value);
    let mut texts = paths.chain(values).chain(&container.command).chain(&container.args);
    let installs = |other: &Container| INSTALLERS.iter().any(|name| other.image.contains(name));
    (texts.any(|text| text.contains(GIB_FOLDER)) || pod.all_containers().any(installs))
        && container.variable("NCCL_TELEMETRY_MODE").is_none_or(|mode| mode.value.trim() != "0")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::gpu_pod;
    use crate::inject::Decision;

    #[test]
    fn a_pod_that_has_it_is_warned_and_marked() {
        let with = |field, value| gpu_pod("p").with(&format!("/spec/containers/0/{field}"), value);
        let mounted = with("volumeMounts", json!([{"name": "gib", "mountPath": "/usr/local/gib"}]));
        let off = json!([{"name": "NCCL_TELEMETRY_MODE", "value": "0"}]);
        let installer = json!([{"name": "copy", "image": "example.com/gpudirect-gib/comma-installer:1"}]);
        for (pod, has_it) in [
            (mounted.clone(), true),
            (with("args", json!(["source /usr/local/gib/scripts/set_nccl_env.sh; train"])), true),
            (with("env", json!([{"name": "LD_LIBRARY_PATH", "value": "/a:/usr/local/gib/lib64"}])), true),
            (gpu_pod("p").with("/spec/initContainers", installer), true),
            (mounted.with("/spec/containers/0/env", off), false),
            (gpu_pod("p"), false),
        ] {
            let Decision::Inject { warnings, .. } = pod.decision(json!({})) else { panic!("{}", pod.0) };
            let pod = pod.admitted(json!({})).view();
            let is_marked = pod.annotation("ncclscope.dev/other-profiler") == Some("CoMMA");
            assert_eq!([warnings.concat().contains("CoMMA"), is_marked], [has_it; 2], "{pod:?}");
        }
    }
}
