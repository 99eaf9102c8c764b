//! What the plugin learns when a communicator is made: its settings, and who and where it is.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::{env, fs};

use ncclscope_journal::{Clock, NoJournalReason, Omission, Process, SWITCH_FILE, Writer, has_lost_its_owner};

use crate::event::kind;
use crate::inspection::Helper;
use crate::kernels::Policy;
use crate::library::Library;
use crate::nvtx::Ranges;
use crate::recorder::Recorder;
use crate::{rdma, settings, setup};

/// The variables in which launchers give a rank its number.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Where the operator mounts its volume. A rank that was started over ssh has no variables, and looks there.
const POD_VOLUME: &str = "/ncclscope";

/// In the paths of the libraries that a process has loaded, these say that it serves a model.
const SERVERS: [&str; 6] =
    ["/vllm/", "/sgl_kernel/", "/sglang/", "tensorrt_llm", "/lmdeploy/", "/text_generation"];

pub(crate) fn recorder(clock: Clock, in_nccl: *const c_void, say: &dyn Fn(&str)) -> Option<Recorder> {
    let pods_detail = || fs::read_to_string(Path::new(POD_VOLUME).join("detail")).ok();
    let or_pods = |name: &str| setting(name).or_else(|| (name == "NCCL_SCOPE_DETAIL").then(pods_detail)?);
    let kernels = settings::switch("NCCL_SCOPE_KERNELS", "auto", &setting, say);
    let events = settings::events(or_pods, say) & if kernels == Some(false) { !kind::KERNEL_CH } else { !0 };
    if events == 0 {
        say("not recording: NCCL_SCOPE_DETAIL or NCCL_PROFILE_EVENT_MASK leaves nothing to record");
        return None;
    }
    let folder = folder();
    if let Some(switch) = folder.as_ref().map(|folder| folder.join(SWITCH_FILE)).filter(|file| file.exists())
    {
        say(&format!("not recording: {} exists", switch.display()));
        return None;
    }
    if let Some(folder) = folder.as_ref().filter(|folder| has_lost_its_owner(folder)) {
        say(&format!("not recording: the `ncclscope run` that read {} has ended", folder.display()));
        return None;
    }
    let place =
        folder.as_deref().map_or("private memory (NCCL_SCOPE_DIR is not set)".into(), Path::to_string_lossy);
    let nccl = Library::holding(in_nccl);
    let process = this_process(nccl.as_ref());
    let journal = Writer::create(folder.as_deref(), &process, clock).inspect_err(|error| {
        say(&format!("not recording: cannot make a journal in {place}: {error}"));
        leave_reason(NoJournalReason::NoJournal);
    });
    let policy = Policy {
        is_forced: kernels == Some(true),
        may_be_training: process.job_rank.is_some() && !has_loaded(&SERVERS),
        fuses_broadcasts: setting("NCCL_ALLGATHERV_ENABLE").is_none_or(|value| value != "0"),
    };
    let mut recorder = Recorder::of(journal.ok()?, events, policy);
    (recorder.is_mask_static, recorder.is_in_nccl) = (nccl.is_some(), process.nccl_version.is_some());
    // Our thread reads the mask, so its library must never be unloaded.
    std::mem::forget(nccl);
    if settings::switch("NCCL_SCOPE_NVTX", "off", &setting, say) == Some(true) {
        recorder.ranges = Ranges::attach().inspect_err(|why| say(&format!("no NVTX ranges: {why}"))).ok();
    }
    recorder.helper = helper(&recorder.journal);
    for (kind, omission) in [(kind::KERNEL_CH, Omission::Kernels), (kind::PROXY_STEP, Omission::Chunks)] {
        if events & kind == 0 {
            recorder.journal.write_omission(omission);
        }
    }
    say(&format!("recording into {place}"));
    Some(recorder)
}

/// Tells the agent why this process has no journal, if the folder takes even that.
pub(crate) fn leave_reason(reason: NoJournalReason) {
    let _ = folder().map(|folder| reason.leave(&folder));
}

fn helper(journal: &Writer) -> Option<Helper> {
    let named = env::var_os("NCCL_SCOPE_HELPER").map(PathBuf::from);
    let program = named.unwrap_or_else(|| Path::new(POD_VOLUME).join("ncclscope"));
    Helper::new(Some(program).filter(|it| it.is_absolute() && it.is_file())?, journal.inspection_path()?)
}

fn folder() -> Option<PathBuf> {
    let pods = || Some(Path::new(POD_VOLUME).join("journals")).filter(|folder| folder.is_dir());
    env::var_os("NCCL_SCOPE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from).or_else(pods)
}

fn this_process(nccl: Option<&Library>) -> Process {
    let hostname = || fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_owned());
    let open = rdma::open_devices();
    let uses_rdma = !open.is_empty() && !rdma::is_forbidden(setting, || has_loaded(&[rdma::NET_PLUGIN]));
    Process {
        pid: std::process::id(),
        node: setting("NCCL_HOSTID").or_else(hostname).unwrap_or_default(),
        job_rank: RANK_VARIABLES.into_iter().find_map(|name| setting(name)?.parse().ok()),
        uses_rdma,
        verbs_devices: open.iter().filter_map(|name| name.strip_prefix("uverbs")?.parse().ok()).collect(),
        hca_list: setting("NCCL_IB_HCA").unwrap_or_default(),
        setup: setup::describe(setting, uses_rdma),
        nccl_version: nccl.and_then(nccl_version),
    }
}

/// `None` where NCCL is linked into a program that hides its symbols.
fn nccl_version(nccl: &Library) -> Option<u32> {
    type GetVersion = unsafe extern "C" fn(&mut u32) -> i32;
    let mut version = 0;
    // SAFETY: NCCL's signature. The call only stores a constant.
    (unsafe { nccl.function::<GetVersion>(c"ncclGetVersion")?(&mut version) } == 0).then_some(version)
}

fn has_loaded(libraries: &[&str]) -> bool {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    libraries.iter().any(|name| maps.contains(name))
}

/// NCCL passes on the quotes and spaces of a line in `nccl.conf`.
fn setting(name: &str) -> Option<String> {
    let value = env::var_os(name)?;
    Some(value.to_string_lossy().trim().trim_matches(['"', '\'']).to_owned())
        .filter(|value| !value.is_empty())
}

pub(crate) fn free_shared_memory() -> u64 {
    // SAFETY: all zeros is a valid statvfs.
    let mut volume: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: a C string, and a pointer to a live statvfs, which a failure leaves at zero.
    unsafe { libc::statvfs(c"/dev/shm".as_ptr(), &mut volume) };
    volume.f_bavail.saturating_mul(volume.f_frsize)
}
