//! What a folder of journals holds: journals, their drafts, the switch, and word of why one is missing.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use crate::{monotonic_nanos, read};

/// What the name of every journal ends with.
pub const FILE_SUFFIX: &str = ".journal";
/// While a file of this name is in the folder, no process starts recording, and the agent stops those that have.
pub const SWITCH_FILE: &str = "off";
/// What is found when a process is inspected goes beside its journal, with this extension.
pub const INSPECTION_EXTENSION: &str = "inspection";
/// What the helper exits with if it may not read the process. It is `EX_NOPERM`.
pub const NOT_ALLOWED_STATUS: i32 = 77;

const DRAFT_SUFFIX: &str = ".draft";
/// A draft is locked a moment after it is made.
const DRAFT_IS_LOCKED_WITHIN: Duration = Duration::from_secs(10);

/// Why a process that loaded the plugin has no journal. It leaves an empty file, which even a full volume takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoJournalReason {
    /// Its NCCL speaks only versions 1 to 3 of the interface.
    NcclTooOld,
    /// The journal could not be made, most likely for lack of room.
    NoJournal,
}

impl NoJournalReason {
    /// Leaves word in the folder.
    pub fn leave(self, folder: &Path) -> io::Result<()> {
        fs::File::create_new(folder.join(self.file_name())).map(drop)
    }

    /// The reason that a file stands for.
    pub fn of(path: &Path) -> Option<Self> {
        [Self::NcclTooOld, Self::NoJournal].into_iter().find(|reason| path.ends_with(reason.file_name()))
    }

    fn file_name(self) -> &'static str {
        match self {
            Self::NcclTooOld => "nccl-too-old.excuse",
            Self::NoJournal => "no-journal.excuse",
        }
    }
}

/// Containers that share the folder repeat each other's pids, so the name has the time too.
pub(crate) fn new_draft(folder: &Path) -> PathBuf {
    folder.join(format!("{}-{}{DRAFT_SUFFIX}", std::process::id(), monotonic_nanos()))
}

/// Whether the plugin made this file, going by its name, in a process that has ended.
pub fn is_abandoned(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_ours = |suffix| {
        let numbers = name.strip_suffix(suffix).and_then(|stem| stem.split_once('-'));
        numbers.is_some_and(|(pid, time)| pid.parse::<u32>().is_ok() && time.parse::<u64>().is_ok())
    };
    let age = || fs::symlink_metadata(path).ok()?.modified().ok()?.elapsed().ok();
    let is_old_draft = is_ours(DRAFT_SUFFIX) && age().is_some_and(|age| age > DRAFT_IS_LOCKED_WITHIN);
    (is_ours(FILE_SUFFIX) || is_old_draft) && read::is_unlocked(path)
}
