//! The ranges that a profiler is given.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::job::{GROUP, Job, KERNEL_CH, P2P, VERSIONS, compile};

const KERNEL_STOPPED: i32 = 22;

fn under_a_profiler(version: u8, setting: &str) -> Job {
    static TOOL: LazyLock<PathBuf> = LazyLock::new(|| compile("nvtx_tool", &["-shared", "-fPIC"]));
    Job::new(
        version,
        &[
            ("NCCL_SCOPE_NVTX", setting),
            ("NCCL_SCOPE_KERNELS", "on"),
            ("NVTX_INJECTION64_PATH", TOOL.to_str().unwrap()),
        ],
    )
}

/// What the tool has seen since the last call, without the colours.
fn seen(job: &mut Job) -> Vec<String> {
    let lines = job.log.drain(..).filter_map(|line| Some(line.strip_prefix("nvtx ")?.to_owned()));
    lines.map(|line| line.split(", ff").next().unwrap().replace(" in ncclscope", "")).collect()
}

#[test]
fn a_range_lasts_from_the_first_channels_start_until_kernel_and_transfers_have_ended() {
    for version in VERSIONS {
        let mut job = under_a_profiler(version, "1");
        let context = job.init(0xabc, 0);
        let operation = job.all_reduce(context, 7);
        let transfer = job.transfer(context, operation, 1, true);
        assert_eq!(seen(&mut job), [""; 0], "it is only enqueued");

        let kernels = [0, 1].map(|channel| job.start(context, KERNEL_CH, operation, &format!("{channel} 5")));
        kernels.into_iter().for_each(|kernel| job.state(kernel, KERNEL_STOPPED, 9));
        assert_eq!(seen(&mut job), ["start 1: 0xabc AllReduce #7, 4096 bytes"]);
        job.stop(transfer);
        job.stop(transfer);
        assert_eq!(seen(&mut job), ["end 1"]);
    }
}

#[test]
fn without_kernel_events_the_data_marks_a_range() {
    let mut job = under_a_profiler(5, " 'True'");
    let context = job.call("init 1 pipeline-é 2 2 1");
    let group = job.start(context, GROUP, 0, "");
    let receive = job.start(context, P2P, group, "Recv 0 100 ncclFloat16");
    job.exchange(context, receive, (0, false), 200);
    job.work(context, 0);
    assert_eq!(
        seen(&mut job),
        [
            "start 1: pipeline-?? Recv #0, 200 bytes",
            "end 1",
            "start 2: pipeline-?? AllReduce #0, 4096 bytes",
            "end 2"
        ]
    );
}

#[test]
fn a_range_that_nccl_never_ends_goes_with_its_communicator() {
    let mut job = under_a_profiler(5, "on");
    let contexts = [1, 2].map(|id| job.init(id, 0));
    for context in contexts {
        let operation = job.all_reduce(context, 0);
        job.start(context, KERNEL_CH, operation, "0 5");
    }
    job.call(&format!("finalize {}", contexts[1]));
    assert_eq!(seen(&mut job)[2..], ["end 2"]);
}

#[test]
fn a_communicator_has_one_colour_on_every_rank_and_in_every_run() {
    let colour = |communicator: &str| {
        let mut job = under_a_profiler(5, "1");
        let context = job.call(&format!("init {communicator}"));
        job.work(context, 0);
        job.log
            .iter()
            .find(|line| line.starts_with("nvtx start"))
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(colour("1 null 4 32 0"), colour("2 null 4 32 31"));
    assert_ne!(colour("1 null 4 32 0"), colour("1 null 1 8 0"));
    assert_ne!(colour("1 tensor 1 8 0"), colour("1 experts 1 8 0"));
}

#[test]
fn unless_asked_for_the_tool_is_not_even_loaded() {
    for setting in ["", "0", "perhaps"] {
        let mut job = under_a_profiler(5, setting);
        let context = job.init(1, 0);
        job.work(context, 0);
        assert_eq!(job.times_said("NVTX"), usize::from(setting == "perhaps"));
        assert_eq!(seen(&mut job), [""; 0]);
    }
}

#[test]
fn with_no_profiler_or_a_broken_one_the_job_is_recorded_as_usual() {
    for (tool, reason) in [
        ("", "does not run under a profiler"),
        ("/none.so", "not an NVTX tool"),
        ("libc.so.6", "not an NVTX tool"),
    ] {
        let mut job = Job::new(5, &[("NCCL_SCOPE_NVTX", "1"), ("NVTX_INJECTION64_PATH", tool)]);
        let context = job.init(1, 0);
        job.work(context, 0);
        assert_eq!(
            (job.times_said(reason), crate::job::steps(&job.records()).len()),
            (1, 1),
            "{:?}",
            job.log
        );
    }
}
