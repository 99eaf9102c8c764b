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
}

impl BlindSpot {
    const ALL: [Self; 9] = [
        Self::NcclTooOld,
        Self::NoJournal,
        Self::UnreadableJournal,
        Self::PluginFailed,
        Self::SwitchedOff,
        Self::FolderRemoved,
        Self::SmallShm,
        Self::KernelsOff,
        Self::TransfersOff,
    ];

    /// Whether a setting asks for it, so that it is no fault of the pod's.
    pub fn is_chosen(self) -> bool {
        matches!(self, Self::KernelsOff | Self::TransfersOff)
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
                "Stragglers and hangs within a node cannot be seen, because /dev/shm has too little room for NCCL to \
                 report kernels. Give it 2 GiB or more: --shm-size in Docker, or an emptyDir of medium Memory in a pod."
            }
            Self::KernelsOff => {
                "Stragglers and hangs within a node cannot be seen, because kernel events are off. Unset \
                 NCCL_SCOPE_KERNELS and NCCL_PROFILE_EVENT_MASK."
            }
            Self::TransfersOff => {
                "Slow and stalled links cannot be seen, because transfers are not recorded. Set the detail to links."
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
