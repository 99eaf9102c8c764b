//! What the command and all that it started use. Nothing that is read here locks a process's memory.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// One process's descendants. An orphan stays among them.
pub(in crate::run) struct ProcessTree {
    proc: PathBuf,
    ancestor: u32,
    members: BTreeSet<u32>,
    /// They are looked at once, since a machine can have thousands.
    strangers: BTreeSet<u32>,
    ticks: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Used {
    /// Since the last reading.
    pub(super) cpu_seconds: f64,
    /// Each process's own pages, and the most that any has of files and shared memory.
    pub(super) memory_bytes: u64,
}

impl ProcessTree {
    pub(super) fn of(ancestor: u32, root: &Path) -> Self {
        Self {
            proc: root.join("proc"),
            ancestor,
            members: BTreeSet::new(),
            strangers: BTreeSet::new(),
            ticks: 0,
        }
    }

    /// A process itself too.
    pub(in crate::run) fn with(process: u32, root: &Path) -> Self {
        // No process has this parent, and a number that has gone must vouch for none.
        Self { members: [process].into(), ..Self::of(u32::MAX, root) }
    }

    /// Leaves out this descendant, and its own.
    pub(super) fn without(self, process: u32) -> Self {
        Self { strangers: [process].into(), ..self }
    }

    /// Those that have not ended.
    pub(in crate::run) fn living(&mut self) -> Vec<u32> {
        self.meet_newcomers();
        let lives = |pid| Some(!self.file(pid, "stat")?.rsplit_once(')')?.1.starts_with(" Z"));
        self.members.iter().copied().filter(|&pid| lives(pid) == Some(true)).collect()
    }

    /// `None` while there are none.
    pub(super) fn read(&mut self) -> Option<Used> {
        self.meet_newcomers();
        let (mut ticks, mut own_pages, mut shared_pages) = (0, 0, 0);
        for &pid in &self.members {
            ticks += self.stat(pid).map_or(0, |(_, ticks)| ticks);
            let pages = numbers(&self.file(pid, "statm").unwrap_or_default());
            if let [_, resident, shared, ..] = pages[..] {
                own_pages += resident.saturating_sub(shared);
                shared_pages = shared_pages.max(shared);
            }
        }
        // An orphan's time leaves with it.
        let more = ticks.saturating_sub(std::mem::replace(&mut self.ticks, ticks));
        (!self.members.is_empty()).then(|| Used {
            cpu_seconds: more as f64 / rustix::param::clock_ticks_per_second() as f64,
            memory_bytes: (own_pages + shared_pages) * rustix::param::page_size() as u64,
        })
    }

    fn meet_newcomers(&mut self) {
        let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        let all: BTreeSet<u32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        self.members.retain(|pid| all.contains(pid));
        self.strangers.retain(|pid| all.contains(pid));
        let unknown = all.iter().filter(|pid| !self.members.contains(pid) && !self.strangers.contains(pid));
        let mut newcomers: Vec<_> = unknown.filter_map(|&pid| Some((pid, self.stat(pid)?.0))).collect();
        // Numbers wrap around, so a child can come before its parent.
        loop {
            let before = newcomers.len();
            newcomers.retain(|&(pid, parent)| {
                !((parent == self.ancestor || self.members.contains(&parent)) && self.members.insert(pid))
            });
            if newcomers.len() == before {
                break self.strangers.extend(newcomers.into_iter().map(|(pid, _)| pid));
            }
        }
    }

    /// Its parent, and its CPU time with that of the children that it has waited for.
    fn stat(&self, pid: u32) -> Option<(u32, u64)> {
        let text = self.file(pid, "stat")?;
        // Its name stands in brackets, and may hold some.
        let fields = numbers(text.rsplit_once(')')?.1);
        Some((*fields.get(1)? as u32, fields.get(11..15)?.iter().sum()))
    }

    fn file(&self, pid: u32, name: &str) -> Option<String> {
        let bytes = fs::read(self.proc.join(pid.to_string()).join(name)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect()
}

#[cfg(test)]
mod tests {
    use super::super::machine::tests::put;
    use super::*;

    #[test]
    fn descendants_count_once_and_strangers_never() {
        let root = tempfile::tempdir().unwrap();
        let second = rustix::param::clock_ticks_per_second();
        let process = |pid: u32, parent: u32, own: u64, of_children: u64| {
            let (own, of_children) = (own * second, of_children * second);
            let stat = format!("{pid} (a) 1 (b) S {parent} 1 1 0 -1 0 0 0 0 0 {own} 0 {of_children} 0 20 0");
            put(root.path(), &format!("proc/{pid}/stat"), &stat);
            put(root.path(), &format!("proc/{pid}/statm"), "900 30 20 1 0 5 0");
        };
        let used = |seconds, pages| {
            Some(Used { cpu_seconds: seconds, memory_bytes: pages * rustix::param::page_size() as u64 })
        };
        let mut family = ProcessTree::of(100, root.path());
        process(100, 1, 50, 0);
        process(7, 1, 50, 0);
        assert_eq!(family.read(), None);

        process(101, 100, 1, 0);
        process(5, 101, 2, 0);
        assert_eq!(family.read(), used(3.0, 10 + 10 + 20));

        fs::remove_dir_all(root.path().join("proc/5")).unwrap();
        process(101, 100, 2, 4);
        assert_eq!(family.read(), used(3.0, 10 + 20));
    }
}
