//! Why some of a pod's NCCL work is not seen.

use std::fmt;

use minicbor::{Decode, Encode};

/// One reason. Its number is its bit in [`BlindSpots`], and never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each has a sentence")]
pub enum BlindSpot {
    NcclTooOld = 0,
    NoJournal = 1,
    UnreadableJournal = 2,
    PluginFailed = 3,
    SwitchedOff = 4,
    FolderRemoved = 5,
    SmallShm = 6,
    KernelsOff = 7,
    TransfersOff = 8,
    CudaGraphs = 9,
    KernelsTooCostly = 10,
    KernelsMiscounted = 11,
    KernelsNeedNewerNccl = 12,
    MaskOverridden = 13,
}

impl BlindSpot {
    const ALL: [Self; 14] = [
        Self::NcclTooOld,
        Self::NoJournal,
        Self::UnreadableJournal,
        Self::PluginFailed,
        Self::SwitchedOff,
        Self::FolderRemoved,
        Self::SmallShm,
        Self::KernelsOff,
        Self::TransfersOff,
        Self::CudaGraphs,
        Self::KernelsTooCostly,
        Self::KernelsMiscounted,
        Self::KernelsNeedNewerNccl,
        Self::MaskOverridden,
    ];

    /// Whether a setting or the plugin itself chose it, so that it is no fault of the pod's.
    pub fn is_chosen(self) -> bool {
        self == Self::TransfersOff || (self.is_of_kernels() && self != Self::SmallShm)
    }

    /// Whether it hides only when operations run, and not the calls that enqueue them.
    pub fn is_of_kernels(self) -> bool {
        self.may_hide_replays()
            || matches!(self, Self::SmallShm | Self::KernelsTooCostly | Self::KernelsMiscounted)
    }

    /// Whether CUDA graphs could be at work with no sign of it.
    pub fn may_hide_replays(self) -> bool {
        matches!(self, Self::CudaGraphs | Self::KernelsNeedNewerNccl | Self::KernelsOff)
    }

    /// As it is spelled in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::NcclTooOld => "nccl_too_old",
            Self::NoJournal => "no_journal",
            Self::UnreadableJournal => "unreadable_journal",
            Self::PluginFailed => "plugin_failed",
            Self::SwitchedOff => "switched_off",
            Self::FolderRemoved => "folder_removed",
            Self::SmallShm => "small_shm",
            Self::KernelsOff => "kernels_off",
            Self::TransfersOff => "transfers_off",
            Self::CudaGraphs => "cuda_graphs",
            Self::KernelsTooCostly => "kernels_too_costly",
            Self::KernelsMiscounted => "kernels_miscounted",
            Self::KernelsNeedNewerNccl => "kernels_need_newer_nccl",
            Self::MaskOverridden => "mask_overridden",
        }
    }

    /// What happened, and what to do.
    pub fn message(self) -> &'static str {
        match self {
            Self::NcclTooOld => "A process is not profiled because its NCCL is too old: use 2.27 or later.",
            Self::NoJournal => {
                "A process is not profiled because it could not make its journal, which takes 6 MiB in \
                 NCCL_SCOPE_DIR. NCCL_DEBUG=INFO shows the error."
            }
            Self::UnreadableJournal => "A process is not profiled because its journal cannot be read.",
            Self::PluginFailed => "The plugin failed in a process and stopped recording. The job goes on.",
            Self::SwitchedOff => {
                "Recording was switched off. A process that has stopped does not start again."
            }
            Self::FolderRemoved => {
                "The journals' folder was removed, so processes that start later are not profiled. Keep cleaners, such \
                 as systemd's RemoveIPC, away from NCCL_SCOPE_DIR."
            }
            Self::SmallShm => {
                "Stragglers and some hangs within a node cannot be seen, because /dev/shm has too little room for NCCL to \
                 report kernels. Give it 8 GiB: --shm-size in Docker, or an emptyDir of medium Memory in a pod."
            }
            Self::KernelsOff => {
                "Stragglers and some hangs within a node cannot be seen, because kernel events are off. Unset \
                 NCCL_SCOPE_KERNELS and NCCL_PROFILE_EVENT_MASK."
            }
            Self::TransfersOff => {
                "Slow and stalled links cannot be seen, because transfers are not recorded. Set the detail to links."
            }
            Self::CudaGraphs => {
                "Stragglers and some hangs within a node cannot be seen, because timing the kernels of CUDA graphs would \
                 slow the job. With NCCL 2.31 or later, NCCL_SCOPE_KERNELS=on times them anyway."
            }
            Self::KernelsTooCostly => {
                "Stragglers and some hangs within a node cannot be seen, because timing so many small operations would \
                 slow the job. NCCL_SCOPE_KERNELS=on times them anyway."
            }
            Self::KernelsMiscounted => {
                "Stragglers and some hangs within a node cannot be seen, because this NCCL reports wrong kernel times \
                 after a Broadcast or an all-to-all. Use NCCL 2.32 or later."
            }
            Self::KernelsNeedNewerNccl => {
                "Stragglers and some hangs within a node cannot be seen, because NCCL 2.27 cannot stop timing kernels \
                 once that proves too costly. Use NCCL 2.28 or later."
            }
            Self::MaskOverridden => {
                "A process is no longer profiled because NCCL's event mask was changed from outside, as its RAS client \
                 can. Restart the job to profile it again."
            }
        }
    }
}

impl fmt::Display for BlindSpot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

/// A set of reasons. It travels as bits, so that a reader passes over those of a later release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct BlindSpots(u64);

impl BlindSpots {
    /// Says whether the reason is new.
    pub fn insert(&mut self, reason: BlindSpot) -> bool {
        let is_new = !self.contains(reason);
        self.0 |= 1 << reason as u32;
        is_new
    }

    /// Says that a reason no longer holds.
    pub fn remove(&mut self, reason: BlindSpot) {
        self.0 &= !(1 << reason as u32);
    }

    /// In the order of their numbers.
    pub fn iter(self) -> impl Iterator<Item = BlindSpot> {
        BlindSpot::ALL.into_iter().filter(move |&reason| self.contains(reason))
    }

    fn contains(self, reason: BlindSpot) -> bool {
        self.0 & 1 << reason as u32 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_of_a_later_release_are_passed_over() {
        let sent: BlindSpots = minicbor::decode(&minicbor::to_vec(1u64 << 40 | 0b1001).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(sent.iter()), [BlindSpot::NcclTooOld, BlindSpot::PluginFailed]);
    }
}
