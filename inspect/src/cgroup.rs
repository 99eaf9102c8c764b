//! What a process's cgroup says of its limits. Of version 1, only the limit on memory is read.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ncclscope_protocol::inspection::HostLoad;

use crate::percent;

const ROOT: &str = "/sys/fs/cgroup";
/// For versions 2 and 1: the files of the limit and the use, and the keys of cached files.
const MEMORY: [[&str; 4]; 2] = [
    ["memory.max", "memory.current", "inactive_file", "active_file"],
    ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file"],
];

/// A cgroup and its ancestors, since a limit may be on any of them.
pub struct Cgroup(Vec<PathBuf>);

#[derive(Clone, Copy)]
pub(crate) struct Stalls {
    periods: u64,
    throttled_periods: u64,
    memory_micros: u64,
}

impl Cgroup {
    /// This process's.
    pub fn own() -> Self {
        let text = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own =
            Path::new(ROOT).join(text.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
        let memory = text
            .lines()
            .find_map(|line| Some(Path::new(ROOT).join("memory").join(line.split_once(":memory:/")?.1)));
        let ancestors = [Some(&own), memory.as_ref()].into_iter().flatten().flat_map(|it| it.ancestors());
        Self(ancestors.filter(|it| it.starts_with(ROOT)).map(Into::into).collect())
    }

    /// How many of its processes have been killed for lack of memory.
    pub fn oom_kills(&self) -> u64 {
        self.0.first().and_then(|folder| number(folder, "memory.events", "oom_kill")).unwrap_or(0)
    }

    /// Under its tightest limit, counting the files' pages that the kernel would drop first.
    pub fn free_bytes(&self) -> Option<u64> {
        let free = |folder: &Path, [limit, used, inactive, active]: [&str; 4]| {
            let cache = |key| number(folder, "memory.stat", key).unwrap_or(0);
            let room = number(folder, limit, "")?.saturating_add(cache(inactive) + cache(active));
            Some(room.saturating_sub(number(folder, used, "")?))
        };
        self.0.iter().flat_map(|folder| MEMORY.map(|names| free(folder, names))).flatten().min()
    }

    pub(crate) fn stalls(&self) -> Stalls {
        let limited = self.0.iter().find(|folder| number(folder, "cpu.max", "").is_some());
        let cpu = |key| limited.and_then(|folder| number(folder, "cpu.stat", key)).unwrap_or(0);
        let memory = self.0.first().and_then(|folder| number(folder, "memory.pressure", "total"));
        Stalls {
            periods: cpu("nr_periods"),
            throttled_periods: cpu("nr_throttled"),
            memory_micros: memory.unwrap_or(0),
        }
    }
}

impl Stalls {
    pub(crate) fn since(self, earlier: Self, elapsed: Duration, load: HostLoad) -> HostLoad {
        let growth = |of: fn(Self) -> u64| of(self).saturating_sub(of(earlier)) as f64;
        HostLoad {
            throttled: percent(growth(|it| it.throttled_periods), growth(|it| it.periods)),
            waiting_for_memory: percent(growth(|it| it.memory_micros), elapsed.as_micros() as f64),
            ..load
        }
    }
}

/// The first after a key, or with none the file's first word.
fn number(folder: &Path, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    let mut words = [""].into_iter().chain(text.split([' ', '\n', '='])).skip_while(|&word| word != key);
    words.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_and_cached_files_are_free() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let write =
            |index: usize, file: &str, text: &str| fs::write(folders[index].path().join(file), text).unwrap();
        let cgroup = Cgroup(folders.iter().map(|it| it.path().into()).collect());
        write(0, "memory.max", "max\n");
        write(0, "memory.current", "700\n");
        assert_eq!(cgroup.free_bytes(), None);
        write(1, "memory.max", "1000\n");
        write(1, "memory.current", "900\n");
        write(1, "memory.stat", "anon 850\ninactive_file 30\nactive_file 20\n");
        assert_eq!(cgroup.free_bytes(), Some(150));
        write(0, "memory.limit_in_bytes", "800\n");
        write(0, "memory.usage_in_bytes", "700\n");
        write(0, "memory.stat", "inactive_file 1\ntotal_inactive_file 5\n");
        assert_eq!(cgroup.free_bytes(), Some(105));

        let before = cgroup.stalls();
        write(1, "cpu.max", "50000 100000\n");
        write(1, "cpu.stat", "usage_usec 1\nnr_periods 20\nnr_throttled 15\n");
        write(0, "memory.pressure", "some avg10=0.00 total=500000\nfull avg10=0.00 total=7\n");
        let load = cgroup.stalls().since(before, Duration::from_secs(2), HostLoad::default());
        assert_eq!((load.throttled, load.waiting_for_memory), (75, 25));
    }
}
