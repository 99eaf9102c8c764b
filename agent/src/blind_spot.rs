//! Why some of a pod's NCCL work is not seen.

use std::fmt;

use ncclscope_journal::Excuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlindSpot {
    NcclTooOld,
    NoJournal,
    UnreadableJournal,
    PluginFailed,
    SwitchedOff,
}

impl BlindSpot {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::NcclTooOld => "nccl_too_old",
            Self::NoJournal => "no_journal",
            Self::UnreadableJournal => "unreadable_journal",
            Self::PluginFailed => "plugin_failed",
            Self::SwitchedOff => "switched_off",
        }
    }
}

impl From<Excuse> for BlindSpot {
    fn from(excuse: Excuse) -> Self {
        match excuse {
            Excuse::NcclTooOld => Self::NcclTooOld,
            Excuse::NoJournal => Self::NoJournal,
        }
    }
}

impl fmt::Display for BlindSpot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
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
        })
    }
}
