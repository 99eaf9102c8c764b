//! A private folder for the command's journals, in memory if there is room.
//!
//! Only we remove journals, so they must not pile up once we are killed. The plugin makes none in a folder whose
//! owner has gone, the witness removes the folder, and if that was killed too the next `run` does.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use ncclscope_journal::{OwnerLock, has_lost_its_owner};
use tempfile::TempDir;

use crate::say;

const PREFIX: &str = "ncclscope-";
const TMPFS_MAGIC: i64 = 0x0102_1994;
/// NCCL needs /dev/shm too, and fails if it is full: we use a volume only if we would be a small part of it.
const MIN_FREE_BYTES: u64 = 512 << 20;

/// It is removed when dropped.
pub(super) struct Journals {
    folder: TempDir,
    _lock: OwnerLock,
}

impl Journals {
    pub(super) fn create() -> Result<Self> {
        let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let parents =
            Vec::from_iter([Some("/dev/shm".into()), runtime, Some(env::temp_dir())].into_iter().flatten());
        parents.iter().for_each(|parent| remove_orphans(parent));
        let mut roomy = parents.iter().filter(|parent| is_roomy_memory(parent));
        if let Some(journals) = roomy.find_map(|parent| Self::create_in(parent).ok()) {
            return Ok(journals);
        }
        let parent = env::temp_dir();
        say(format_args!(
            "/dev/shm has under 512 MiB free, so journals go to {}, where a busy disk could briefly hold up the job",
            parent.display()
        ));
        Self::create_in(&parent).with_context(|| {
            format!("cannot make a folder in {}: set TMPDIR to one that you can write", parent.display())
        })
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        Ok(Self { _lock: OwnerLock::take(folder.path())?, folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// For the witness, once `run` has been killed.
pub(crate) fn remove_after_death(folder: &Path) {
    // The witness can hear of the death a moment before the lock is released.
    if OwnerLock::is_in(folder) {
        let _ = fs::remove_dir_all(folder);
    }
}

fn remove_orphans(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
        if is_ours && has_lost_its_owner(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_roomy_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|volume| {
        volume.f_type == TMPFS_MAGIC
            && volume.f_bavail.saturating_mul(volume.f_bsize as u64) >= MIN_FREE_BYTES
    })
}
