//! What the plugin learns once, at the first communicator: its settings, and who and where it is.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ncclscope_journal::{Clock, Process, Writer};

use crate::event::kind;
use crate::recorder::Recorder;

/// The variables in which launchers give a rank its number.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Kernel events make NCCL take about 33 MiB of /dev/shm for each rank of each communicator, and
/// crash if it cannot. This is room for eight ranks with a few communicators each.
const SHARED_MEMORY_FOR_KERNELS: u64 = 1 << 30;

pub(crate) fn recorder(clock: Clock, say: &dyn Fn(&str)) -> Option<Recorder> {
    let folder = env::var_os("NCCL_SCOPE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let place =
        folder.as_deref().map_or("private memory (NCCL_SCOPE_DIR is not set)".into(), Path::to_string_lossy);
    let journal = Writer::create(folder.as_deref(), &this_process(), clock);
    let journal = journal
        .inspect_err(|error| say(&format!("not recording: cannot make a journal in {place}: {error}")));
    let mut recorder = Recorder::new(journal.ok()?);
    match setting("NCCL_SCOPE_DETAIL").map(|detail| detail.to_ascii_lowercase()).as_deref() {
        None | Some("links") => {}
        Some("operations") => recorder.mask &= !kind::PROXY_STEP,
        Some(other) => say(&format!("NCCL_SCOPE_DETAIL is {other:?}, not links or operations: using links")),
    }
    if free_shared_memory() < SHARED_MEMORY_FOR_KERNELS {
        recorder.mask &= !kind::KERNEL_CH;
        say("not timing kernels, which NCCL does in /dev/shm: give it 1 GiB or more");
    }
    say(&format!("recording into {place}"));
    Some(recorder)
}

fn this_process() -> Process {
    let hostname = || fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_owned());
    Process {
        pid: std::process::id(),
        node: setting("NCCL_HOSTID").or_else(hostname).unwrap_or_default(),
        job_rank: RANK_VARIABLES.into_iter().find_map(|name| setting(name)?.parse().ok()),
        uses_rdma: has_rdma_device_open(),
    }
}

fn setting(name: &str) -> Option<String> {
    let value = env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// NCCL has opened its network devices by the time it starts a profiler.
fn has_rdma_device_open() -> bool {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .any(|target| target.starts_with("/dev/infiniband"))
}

fn free_shared_memory() -> u64 {
    // SAFETY: all zeros is a valid statvfs.
    let mut volume: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: a C string, and a pointer to a live statvfs, which a failure leaves at zero.
    unsafe { libc::statvfs(c"/dev/shm".as_ptr(), &mut volume) };
    volume.f_bavail.saturating_mul(volume.f_frsize)
}
