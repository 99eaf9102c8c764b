//! A private folder for the command's journals, in memory if there is room.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::say;

const TMPFS_MAGIC: i64 = 0x0102_1994;
/// NCCL needs /dev/shm too, and fails if it is full: we use a volume only if we would be a small part of it.
const LEAST_FREE_BYTES: u64 = 512 << 20;

pub(super) fn make_folder() -> Result<TempDir> {
    let make = |parent: &Path| tempfile::Builder::new().prefix("ncclscope-").tempdir_in(parent);
    let candidates =
        [Some("/dev/shm".into()), env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from), Some(env::temp_dir())];
    if let Some(folder) = candidates
        .iter()
        .flatten()
        .filter(|parent| is_roomy_memory(parent))
        .find_map(|parent| make(parent).ok())
    {
        return Ok(folder);
    }
    let parent = env::temp_dir();
    say(format_args!(
        "/dev/shm has under 512 MiB free, so journals go to {}, where a busy disk could briefly hold up the job",
        parent.display()
    ));
    make(&parent).with_context(|| {
        format!("cannot make a folder in {}: set TMPDIR to one that you can write", parent.display())
    })
}

fn is_roomy_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|volume| {
        volume.f_type == TMPFS_MAGIC
            && volume.f_bavail.saturating_mul(volume.f_bsize as u64) >= LEAST_FREE_BYTES
    })
}
