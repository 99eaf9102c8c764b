//! Whether the process reads or writes in bulk, as when it saves a checkpoint.

use std::fs::File;
use std::io::Read;

/// In a second. A rank that hangs may still write a log.
const MIN_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(crate) struct IoCounter(Option<u64>);

impl IoCounter {
    /// Whether it has since the last call.
    pub(crate) fn has_grown(&mut self) -> bool {
        let before = std::mem::replace(&mut self.0, total());
        before.zip(self.0).is_some_and(|(before, now)| now.saturating_sub(before) >= MIN_BYTES)
    }
}

/// One long write counts in `wchar` only as it returns, and in `write_bytes` as it goes.
fn total() -> Option<u64> {
    let mut buffer = [0; 512];
    let length = File::open("/proc/self/io").ok()?.read(&mut buffer).ok()?;
    let counters = str::from_utf8(&buffer[..length]).ok()?.lines().filter_map(|line| line.split_once(": "));
    let bytes =
        counters.filter(|(name, _)| matches!(*name, "rchar" | "wchar" | "read_bytes" | "write_bytes"));
    Some(bytes.filter_map(|(_, value)| value.parse().ok()).fold(0, u64::saturating_add))
}
