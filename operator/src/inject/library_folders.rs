//! Where in a container the plugin can be mounted for the loader to find it.

use crate::names::{PLUGIN_FILE, VOLUME};
use crate::pod::Container;

/// What NCCL tries when nothing names a profiler.
pub(super) const DEFAULT_NAME: &str = "libnccl-profiler.so";
/// Under `/usr`. Debian's loader searches the first, and Red Hat's the second.
const FOLDERS: [&str; 2] = ["lib", "lib64"];

/// A mount point inside a volume of the user's would be left behind in it, or stop the pod if that is read-only.
pub(super) fn free_paths(container: &Container, name: &str) -> impl Iterator<Item = String> {
    let is_free = move |folder: &&str| {
        let mut theirs = container.mounts().filter(|mount| mount.name != VOLUME);
        !theirs.any(|mount| {
            let parts: Vec<_> = mount.parts().collect();
            // Most images link /lib to /usr/lib.
            [*folder, name].starts_with(parts.strip_prefix(&["usr"]).unwrap_or(&parts))
        })
    };
    FOLDERS.into_iter().filter(is_free).map(move |folder| format!("/usr/{folder}/{name}"))
}

pub(super) fn are_all_free(container: &Container) -> bool {
    free_paths(container, PLUGIN_FILE).count() == FOLDERS.len()
}
