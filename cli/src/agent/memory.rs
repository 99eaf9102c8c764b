//! Keeps the agent under its container's memory limit, at which cgroup v2 would kill the supervisor too.
//!
//! The journals need no room here: their pages are charged to the job, which allocates them, and the agent maps none.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

const MIB: u64 = 1 << 20;
/// cgroup v1 writes "no limit" as a number near 2^63.
const UNLIMITED_FROM: u64 = 1 << 60;

/// Past the cap an allocation fails, which ends this process alone.
pub(super) fn stay_below_the_limit() {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some(cap) = limit(Path::new("/sys/fs/cgroup"), &memberships).map(cap_below) else { return };
    let inherited = getrlimit(Resource::Data);
    let current = Some(inherited.current.map_or(cap, |bytes| bytes.min(cap)));
    if let Err(error) = setrlimit(Resource::Data, Rlimit { current, ..inherited }) {
        warn!("cannot keep the agent under its container's memory limit: {error}");
    }
}

/// Leaves room for what the cap does not count: the supervisor, code, the main stack, page tables and sockets.
fn cap_below(limit: u64) -> u64 {
    limit - (16 * MIB + limit / 8).min(limit / 2)
}

/// The lowest limit from our own cgroup up to `mount`, where a container finds its own whatever its path.
fn limit(mount: &Path, memberships: &str) -> Option<u64> {
    let hierarchies =
        memberships.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", path) => Some((mount.to_owned(), path, "memory.max")),
            ("memory", path) => Some((mount.join("memory"), path, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = hierarchies.flat_map(|(top, path, name)| {
        Path::new(path.trim_start_matches('/')).ancestors().map(move |cgroup| top.join(cgroup).join(name))
    });
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|&bytes| bytes < UNLIMITED_FROM).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = mount.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        limit(mount.path(), memberships)
    }

    #[test]
    fn the_cap_leaves_an_eighth_and_16_mib_but_never_more_than_half() {
        for (limit, cap) in [(16, 8), (64, 40), (128, 96), (8192, 7152)] {
            assert_eq!(cap_below(limit * MIB), cap * MIB, "{limit} MiB");
        }
    }

    #[test]
    fn finds_a_containers_limit_in_either_version() {
        assert_eq!(limit_among("0::/\n", &[("memory.max", "134217728")]), Some(128 * MIB));
        let v1 = "5:cpu,cpuacct:/kubepods/pod/agent\n4:memory:/kubepods/pod/agent\n0::/\n";
        assert_eq!(limit_among(v1, &[("memory/memory.limit_in_bytes", "67108864")]), Some(64 * MIB));
    }

    #[test]
    fn the_lowest_limit_above_us_counts() {
        let files = [("a/b/c/memory.max", "max"), ("a/b/memory.max", "900"), ("a/memory.max", "700")];
        assert_eq!(limit_among("0::/a/b/c\n", &files), Some(700));
    }

    #[test]
    fn there_is_no_cap_without_a_limit() {
        assert_eq!(limit_among("0::/\n", &[]), None);
        assert_eq!(limit_among("0::/\n", &[("memory.max", "max")]), None);
        assert_eq!(
            limit_among("4:memory:/\n", &[("memory/memory.limit_in_bytes", "9223372036854771712")]),
            None
        );
    }
}
