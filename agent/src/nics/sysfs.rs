//! Files under /sys. Reading them takes no privilege, and what cannot be read is left out.

use std::fs;
use std::path::PathBuf;

/// A tree like /sys. Paths are relative to its root.
pub trait Sysfs {
    /// A file's text, trimmed.
    fn read(&self, path: &str) -> Option<String>;
    /// The names in a folder.
    fn list(&self, path: &str) -> Vec<String>;
    /// Where a path leads, with every link followed.
    fn resolve(&self, path: &str) -> Option<String>;
}

/// The tree that is mounted there.
impl Sysfs for PathBuf {
    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.join(path)).ok().map(|text| text.trim().to_owned())
    }

    fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.join(path)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn resolve(&self, path: &str) -> Option<String> {
        fs::canonicalize(self.join(path)).ok()?.into_os_string().into_string().ok()
    }
}

/// The number that a file starts with, as in `400 Gb/sec (4X NDR)` or `32.0 GT/s PCIe`, unless that is zero.
pub(super) fn leading_number(sysfs: &dyn Sysfs, path: &str) -> Option<u32> {
    Some(sysfs.read(path)?.split(' ').next()?.parse::<f32>().ok()? as u32).filter(|&number| number > 0)
}
