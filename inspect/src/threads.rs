//! What the kernel says of a process's threads.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ncclscope_protocol::inspection::HostLoad;

use crate::percent;

const MAX_THREADS: usize = 2048;
const MAX_LINES: usize = 10;
const MAX_CHILDREN: usize = 32;
const MIN_IO_BYTES: u64 = 1 << 20;
/// An uninterruptible sleep in a function with such a name is for a lock or the GPU's driver, and not for storage.
const NOT_STORAGE: [&str; 7] = ["nv", "os_", "uvm", "rwsem", "mutex", "mmap", "clone"];

pub(crate) struct ThreadSampler {
    main: PathBuf,
    children: Vec<PathBuf>,
    queued_nanos: u64,
    children_io: u64,
    samples: u32,
    running: u32,
    in_storage: u32,
}

impl ThreadSampler {
    pub(crate) fn new(pid: u32) -> Self {
        let main = PathBuf::from(format!("/proc/{pid}/task/{pid}"));
        let children: Vec<_> = read(&main, "children")
            .split_whitespace()
            .take(MAX_CHILDREN)
            .map(|it| Path::new("/proc").join(it))
            .collect();
        Self {
            queued_nanos: queued_nanos(&main),
            children_io: io_bytes(&children),
            main,
            children,
            samples: 0,
            running: 0,
            in_storage: 0,
        }
    }

    pub(crate) fn sample(&mut self) {
        self.samples += 1;
        self.running += u32::from(state(&self.main) == 'R');
        self.in_storage +=
            u32::from(self.children.iter().chain([&self.main]).any(|task| is_in_storage(task)));
    }

    /// As when a pool of workers prepares a data set. A hung rank's loaders have filled their queues, and rest.
    pub(crate) fn have_children_read_or_written(&self) -> bool {
        io_bytes(&self.children).saturating_sub(self.children_io) >= MIN_IO_BYTES
    }

    pub(crate) fn load(&self, elapsed: Duration) -> HostLoad {
        let queued = queued_nanos(&self.main).saturating_sub(self.queued_nanos);
        HostLoad {
            running: percent(self.running.into(), self.samples.into()),
            waiting_for_cpu: percent(queued as f64, elapsed.as_nanos() as f64),
            waiting_for_disk: percent(self.in_storage.into(), self.samples.into()),
            ..HostLoad::default()
        }
    }
}

/// The main thread, and then the others by name and state, those that do not sleep first.
pub(crate) fn summary(pid: u32) -> Vec<String> {
    let mut groups = BTreeMap::<(bool, bool, String), usize>::new();
    for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().take(MAX_THREADS) {
        let (is_main, task) = (task.file_name() == *pid.to_string(), task.path());
        let name =
            if is_main { "main thread".into() } else { read(&task, "comm").replace(char::is_numeric, "") };
        let (state, function) = (state(&task), read(&task, "wchan"));
        let place = if function.len() > 1 { format!(" in {function}") } else { String::new() };
        *groups
            .entry((!is_main, state == 'S', format!("{name}: {}{place}", state_name(state))))
            .or_default() += 1;
    }
    let line = |((.., words), count): ((bool, bool, String), usize)| {
        if count > 1 { format!("{count} × {words}") } else { words }
    };
    groups.into_iter().take(MAX_LINES).map(line).collect()
}

fn state_name(state: char) -> &'static str {
    match state {
        'R' => "running",
        'S' | 'I' => "sleeping",
        'D' => "uninterruptible",
        'T' | 't' => "stopped",
        _ => "ended",
    }
}

fn is_in_storage(task: &Path) -> bool {
    let is_other =
        |function: String| NOT_STORAGE.iter().any(|it| function.contains(it)) && !function.contains("nvme");
    state(task) == 'D' && !is_other(read(task, "wchan"))
}

fn state(task: &Path) -> char {
    read(task, "stat").rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).unwrap_or('X')
}

fn io_bytes(processes: &[PathBuf]) -> u64 {
    let bytes = |process: &PathBuf| -> u64 {
        let counters = read(process, "io");
        counters.lines().filter_map(|line| line.split_once("char: ")?.1.parse::<u64>().ok()).sum()
    };
    processes.iter().map(bytes).sum()
}

fn queued_nanos(task: &Path) -> u64 {
    read(task, "schedstat").split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0)
}

fn read(task: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(task.join(file)).unwrap_or_default()).trim().into()
}
