//! The job's CPU and memory, and the machine's network, from /proc and /sys.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use ncclscope_report::{Reading, Resource};

use super::processes::ProcessTree;
use super::sampler::Ticker;

const READ_EVERY: Duration = Duration::from_millis(500);

/// Those that our affinity and our cgroup's quota allow, which the command inherits.
pub(super) fn cpus() -> Option<f64> {
    std::thread::available_parallelism().ok().map(|count| count.get() as f64)
}

pub(super) fn sample(pace: &Ticker) {
    let root = Path::new("/");
    let (cpus, memory) = (cpus(), memory_bytes(root));
    let mut family = ProcessTree::of(std::os::unix::process::parent_id(), root).without(std::process::id());
    let mut network = Network::new(root);
    // The command may have run for days under an earlier collector.
    family.read();
    pace.every(READ_EVERY, |seconds| {
        let used = family.read().into_iter().flat_map(|used| {
            [
                Reading::new(Resource::Cpu, "cpu", used.cpu_seconds / seconds).out_of(cpus),
                Reading::new(Resource::Memory, "memory", used.memory_bytes as f64).out_of(memory),
            ]
        });
        used.chain(network.read(seconds)).collect()
    });
}

/// The machine's, or our cgroup's limit if that is less.
fn memory_bytes(root: &Path) -> Option<f64> {
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
    let total = read("proc/meminfo").lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<f64>().ok().map(|kib| kib * 1024.0)
    });
    let cgroups = read("proc/self/cgroup");
    let own = Path::new(cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    let limit =
        |group: &Path| read(&format!("sys/fs/cgroup/{}/memory.max", group.display())).trim().parse().ok();
    own.ancestors().filter_map(limit).chain(total).reduce(f64::min)
}

/// The machine's own interfaces, or in a container all but loopback. RDMA goes past their counters.
struct Network<'a> {
    root: &'a Path,
    /// Bytes received and sent, by interface.
    counted: BTreeMap<String, [u64; 2]>,
    bits_per_second: Option<f64>,
}

impl<'a> Network<'a> {
    fn new(root: &'a Path) -> Self {
        let mut counted = counters(root);
        let about = |name: &str, what| root.join("sys/class/net").join(name).join(what);
        // Bridges, bonds and VLANs would count the same bytes again.
        let has_devices = counted.keys().any(|name| about(name, "device").exists());
        counted.retain(|name, _| name != "lo" && (!has_devices || about(name, "device").exists()));
        let megabits =
            |name: &String| fs::read_to_string(about(name, "speed")).ok()?.trim().parse::<u32>().ok();
        let bits_per_second =
            has_devices.then(|| counted.keys().filter_map(megabits).map(f64::from).sum::<f64>() * 1e6);
        Self { root, counted, bits_per_second }
    }

    fn read(&mut self, seconds: f64) -> Vec<Reading> {
        let mut moved = None;
        for (name, now) in counters(self.root) {
            if let Some(before) = self.counted.get_mut(&name) {
                let [received, sent] = moved.unwrap_or([0, 0]);
                moved = Some([
                    received + now[0].saturating_sub(before[0]),
                    sent + now[1].saturating_sub(before[1]),
                ]);
                *before = now;
            }
        }
        let reading = |(bytes, name): (u64, &str)| {
            Reading::new(Resource::Network, name, 8.0 * bytes as f64 / seconds).out_of(self.bits_per_second)
        };
        moved.into_iter().flatten().zip(["network_received", "network_sent"]).map(reading).collect()
    }
}

fn counters(root: &Path) -> BTreeMap<String, [u64; 2]> {
    let interface = |line: &str| {
        let (name, numbers) = line.rsplit_once(':')?;
        let number = |index| numbers.split_whitespace().nth(index)?.parse().ok();
        Some((name.trim().to_owned(), [number(0)?, number(8)?]))
    };
    fs::read_to_string(root.join("proc/net/dev")).unwrap_or_default().lines().filter_map(interface).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::run::collector::reporter) fn put(root: &Path, path: &str, text: &str) {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }

    #[test]
    fn only_real_interfaces_count_and_their_speed_is_the_capacity() {
        let root = tempfile::tempdir().unwrap();
        let count = |received: u64, sent: u64| {
            let line = |name| format!("{name:>6}:{received} 1 0 0 0 0 0 0 {sent} 1 0 0 0 0 0 0\n");
            put(root.path(), "proc/net/dev", &["lo", "eth0", "bond0"].map(line).concat());
        };
        count(1000, 2000);
        put(root.path(), "sys/class/net/eth0/device", "");
        put(root.path(), "sys/class/net/eth0/speed", "25000\n");
        let mut network = Network::new(root.path());
        count(1500, 6000);
        let reading = |name, bits| Reading::new(Resource::Network, name, bits).out_of(25e9);
        assert_eq!(
            network.read(2.0),
            [reading("network_received", 2000.0), reading("network_sent", 16_000.0)]
        );
    }

    #[test]
    fn the_lowest_limit_above_us_is_the_memory_that_there_is() {
        let root = tempfile::tempdir().unwrap();
        put(root.path(), "proc/meminfo", "MemTotal:        8000 kB\n");
        assert_eq!(memory_bytes(root.path()), Some(8_192_000.0));
        put(root.path(), "proc/self/cgroup", "0::/job_7/step_0\n");
        put(root.path(), "sys/fs/cgroup/job_7/step_0/memory.max", "max\n");
        put(root.path(), "sys/fs/cgroup/job_7/memory.max", "4096\n");
        assert_eq!(memory_bytes(root.path()), Some(4096.0));
    }
}
