//! A folder may have an owner: the one process that reads and removes its journals. It holds a lock while it lives.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::{read, write};

const LOCK_FILE: &str = "owner.lock";

/// Held by a folder's owner, and released however that process ends.
pub struct OwnerLock {
    _file: File,
}

impl OwnerLock {
    /// Makes this process the owner of a new folder.
    pub fn take(folder: &Path) -> io::Result<Self> {
        // It gets its name only once it is locked, or the folder would look abandoned for a moment.
        let draft = folder.join(LOCK_FILE).with_extension("new");
        let file = File::create_new(&draft)?;
        write::lock(&file)?;
        fs::rename(draft, folder.join(LOCK_FILE))?;
        Ok(Self { _file: file })
    }

    /// Whether the folder has, or had, an owner.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(LOCK_FILE).exists()
    }
}

/// Whether the folder had an owner, which has ended. The owner itself must not ask: that would release its lock.
pub fn has_lost_its_owner(folder: &Path) -> bool {
    read::is_unlocked(&folder.join(LOCK_FILE))
}
