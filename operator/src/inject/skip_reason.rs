//! Why a pod that matches a profile is left alone.

use crate::names::{
    AGENT_CONTAINER, INSTALL_CONTAINER, JOB_LABEL, MOUNT_PATH, PLUGIN_VARIABLE, SKIPPED_ANNOTATION, VOLUME,
};
use crate::pod::{Container, Pod};
use crate::profile::{Mode, Policy, Run};

/// The API server's limit on a pod's annotations, less room for ours.
const MAX_ANNOTATION_BYTES: usize = 255 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    Off,
    DryRun,
    OutsideJobPercent,
    InvalidProfile,
    Paused,
    OtherProfiler,
    NameInUse,
    UnsupportedPod,
    SlurmNode,
    LimitRange,
    ResourceQuota,
}

impl SkipReason {
    /// Of those that the pod and the profile alone show.
    pub fn find(pod: &Pod, policy: Policy<'_>) -> Option<Self> {
        if policy.mode() == Mode::Off {
            Some(Self::Off)
        } else if !policy.chooses(&Run::of(pod)) {
            Some(Self::OutsideJobPercent)
        } else if policy.profile.problem().is_some() {
            Some(Self::InvalidProfile)
        } else if targets(pod, policy).next().is_none() {
            Some(Self::OtherProfiler)
        } else if uses_our_names(pod) || targets(pod, policy).any(|(_, target)| uses_our_path(target)) {
            Some(Self::NameInUse)
        } else if is_unsupported(pod) {
            Some(Self::UnsupportedPod)
        } else if is_slurm_node(pod) {
            Some(Self::SlurmNode)
        } else {
            // Last, so that a dry run shows the other skip reasons.
            (policy.mode() == Mode::DryRun).then_some(Self::DryRun)
        }
    }

    /// Whether the profile asks for it, so that it is no cause for a warning.
    pub fn is_intended(self) -> bool {
        matches!(self, Self::Off | Self::DryRun | Self::OutsideJobPercent)
    }

    /// Of those that the webhook found in the pod's surroundings, which may have changed since.
    pub fn noted_on(pod: &Pod) -> Option<Self> {
        let noted = pod.annotation(SKIPPED_ANNOTATION)?;
        [Self::OtherProfiler, Self::Paused, Self::LimitRange, Self::ResourceQuota]
            .into_iter()
            .find(|it| it.name() == noted)
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn message(self) -> &'static str {
        match self {
            Self::Off => "the profile's mode, or the installer's, is Off",
            Self::DryRun => "the profile's mode, or the installer's, is DryRun: Active would profile the pod",
            Self::OutsideJobPercent => "the pod's job is not among those that spec.jobPercent chooses",
            Self::Paused => {
                "our containers had kept another pod from starting: see the profile's status.pauses"
            }
            Self::InvalidProfile => "the profile's spec needs an edit: see its Ready condition",
            Self::OtherProfiler => {
                "the pod sets NCCL_PROFILER_PLUGIN itself, and NCCL loads only one profiler"
            }
            Self::NameInUse => {
                "the pod uses /ncclscope, or a name of ours for a volume or container: rename it"
            }
            Self::UnsupportedPod => {
                "a static pod, a Windows pod or one with full annotations cannot be changed"
            }
            Self::SlurmNode => {
                "the pod is a Slurm node, whose many jobs would count as one: start each with srun ncclscope run"
            }
            Self::LimitRange => {
                "a LimitRange would refuse the pod with its agent: fit spec.agent.resources to it"
            }
            Self::ResourceQuota => {
                "agents could take quota that the job's own pods need: leave room for one in each pod"
            }
        }
    }
}

/// The containers to profile, with their indices.
pub(super) fn targets<'a>(pod: &'a Pod, policy: Policy<'a>) -> impl Iterator<Item = (usize, &'a Container)> {
    pod.spec.containers.iter().enumerate().filter(move |(_, container)| {
        policy.covers(pod, container)
            && container
                .variable(PLUGIN_VARIABLE)
                .is_none_or(|variable| super::variables::is_our_plugin(&variable.value))
    })
}

fn uses_our_names(pod: &Pod) -> bool {
    let is_ours = |container: &&Container| [INSTALL_CONTAINER, AGENT_CONTAINER].contains(&&*container.name);
    let mounts_ours =
        |container: &Container| container.volume_mounts.iter().any(|mount| mount.name == VOLUME);
    pod.spec.containers.iter().any(|container| is_ours(&container))
        || !pod.spec.init_containers.iter().filter(is_ours).all(mounts_ours)
        || pod.spec.volumes.iter().any(|volume| volume.name == VOLUME && volume.empty_dir.medium != "Memory")
}

fn uses_our_path(container: &Container) -> bool {
    container.mounts().any(|mount| {
        mount.parts().next() == MOUNT_PATH.strip_prefix('/')
            && (mount.name != VOLUME || mount.path != MOUNT_PATH)
    })
}

/// As under Slinky. Its steps also miss our mounts if they run in containers of their own. A user who names its job
/// has said that it runs only one.
fn is_slurm_node(pod: &Pod) -> bool {
    let runs_slurmd = pod.label("nodeset.slinky.slurm.net/pod-name").is_some()
        || pod.spec.containers.iter().any(|container| container.name == "slurmd");
    runs_slurmd && !pod.runs_to_completion() && pod.label(JOB_LABEL).is_none_or(str::is_empty)
}

fn is_unsupported(pod: &Pod) -> bool {
    let annotations = pod.metadata.annotations.iter().flatten();
    pod.spec.os.name == "windows"
        || pod.annotation("kubernetes.io/config.mirror").is_some()
        || annotations.map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES
}
