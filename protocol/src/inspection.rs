//! What a short look at one process found. The agent passes it on unread.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use minicbor::{Decode, Encode};

/// Nothing larger is written or read.
pub const MAX_INSPECTION_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Inspection {
    /// Python's. The main thread's come first, the commonest first.
    #[n(0)] pub stacks: Vec<Stack>,
    /// Why there are none.
    #[n(1)] pub no_stacks: Option<NoStacks>,
    /// Whether a thread kept moving through its code, or child processes read or wrote in bulk.
    #[n(2)] pub is_working: bool,
    /// Such as `3 × python sleeping in futex_wait`.
    #[n(3)] pub threads: Vec<String>,
    #[n(4)] pub host: HostLoad,
    /// All that the process can see.
    #[n(5)] pub gpus: Vec<GpuHealth>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Stack {
    #[n(0)] pub is_main_thread: bool,
    /// Of its thread's samples.
    #[n(1)] pub percent: u8,
    /// As `function (file:line)`, the innermost first.
    #[n(2)] pub frames: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
pub enum NoStacks {
    #[n(0)] NoPython,
    #[n(1)] Refused,
    #[n(2)] Unreadable,
    #[n(3)] LowMemory,
}

/// In percent of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct HostLoad {
    /// Of the main thread.
    #[n(0)] pub running: u8,
    /// The main thread was ready, and had no CPU.
    #[n(1)] pub waiting_for_cpu: u8,
    /// The main thread or a child process, such as a data loader.
    #[n(2)] pub waiting_for_disk: u8,
    /// Of its cgroup's periods.
    #[n(3)] pub throttled: u8,
    /// Some task of its cgroup.
    #[n(4)] pub waiting_for_memory: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct GpuHealth {
    #[n(0)] pub uuid: String,
    #[n(1)] pub busy_percent: Option<u32>,
    #[n(2)] pub megahertz: Option<u32>,
    #[n(3)] pub max_megahertz: Option<u32>,
    #[n(4)] pub celsius: Option<u32>,
    /// NVML's reasons for a lower clock.
    #[n(5)] pub throttle_bits: u64,
    /// Since the driver was loaded.
    #[n(6)] pub uncorrected_errors: u64,
    #[n(7)] pub has_pending_remap: bool,
    #[n(8)] pub has_failed_remap: bool,
    #[n(9)] pub pcie_lanes: Option<u32>,
    #[n(10)] pub max_pcie_lanes: Option<u32>,
    #[n(11)] pub active_nvlinks: u32,
    /// Those that came while it was watched.
    #[n(12)] pub nvlink_errors: u64,
    /// A kernel that only waits keeps the GPU busy and its memory idle.
    #[n(13)] pub memory_busy_percent: Option<u32>,
}

impl Inspection {
    /// It leaves out the last stacks until the rest fits.
    pub fn encode(mut self) -> Vec<u8> {
        loop {
            let bytes = minicbor::to_vec(&self).expect("a Vec takes any write");
            if bytes.len() <= MAX_INSPECTION_BYTES || self.stacks.pop().is_none() {
                return bytes;
            }
        }
    }

    /// `None` unless a helper could have written it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        minicbor::decode(bytes.get(..bytes.len().min(MAX_INSPECTION_BYTES))?).ok()
    }
}
