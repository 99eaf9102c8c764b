//! NCCL mode against `stand_in.c`. e2e/gpu/probe.py runs it against the real libraries.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use ncclscope_probe::{Order, Plan, Transport, describe, measure};
use rustix::process::Signal;

use super::*;
use crate::{assert_says, ends_with};

const FAULT: &str = "STAND_IN_FAULT";

/// A prefix with the driver in lib/, and NCCL where pip puts it.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in");
    let (driver, pips) =
        (prefix.join("lib/libcuda.so.1"), prefix.join("lib/python3.12/site-packages/nvidia/nccl/lib"));
    fs::create_dir_all(&pips).unwrap();
    // Another test process may have the last one loaded.
    let draft = prefix.join(std::process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/probe/stand_in.c");
    printed(Command::new("cc").args([source, "-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(&draft));
    fs::rename(draft, &driver).unwrap();
    let _ = symlink(driver, pips.join("libnccl.so.2"));
    prefix
});

fn with_gpus<'a>(command: &'a mut Command, name: &str) -> &'a mut Command {
    // Where a real NCCL is installed, the loader's would be found before pip's.
    if Command::new("/sbin/ldconfig")
        .arg("-p")
        .output()
        .is_ok_and(|all| String::from_utf8_lossy(&all.stdout).contains("libnccl.so"))
    {
        command.env("NCCLSCOPE_NCCL_LIBRARY", PREFIX.join("lib/libcuda.so.1"));
    }
    command.env("LD_LIBRARY_PATH", PREFIX.join("lib")).env("VIRTUAL_ENV", &*PREFIX).env(NODE_VARIABLE, name)
}

fn far_with(variable: &str, value: &str) -> Listening {
    Listening::start(|command| with_gpus(command, "far").env(variable, value))
}

fn near(far: &Listening, flags: &[&str]) -> Command {
    let mut command = against(far.address, &[&["--transport", "NCCL", "--max-size", "64K"], flags].concat());
    with_gpus(&mut command, "near");
    command
}

/// Waits for a worker to say that it hangs, and returns its folder in /proc.
fn hanging(listening: &mut Listening) -> PathBuf {
    let mut lines = std::iter::repeat_with(|| next_line(&mut listening.said));
    lines.find_map(|line| Some(Path::new("/proc").join(line.strip_prefix("hanging in process ")?))).unwrap()
}

#[track_caller]
fn assert_ends(process: &Path) {
    let has_ended = || fs::read_to_string(process.join("stat")).map_or(true, |stat| stat.contains(") Z "));
    let mut checks = (0..600).inspect(|_| thread::sleep(Duration::from_millis(50)));
    assert!(checks.any(|_| has_ended()), "{} lives on", process.display());
}

#[test]
fn each_direction_is_measured_by_itself_between_the_gpus_that_were_asked_for() {
    let far = far_with("STAND_IN_MBIT", "5");
    let results = json(&mut near(&far, &["--gpu", "0", "--peer-gpu", "1"]));
    let found = &results["measurements"][0];
    assert_eq!(
        [&found["near"]["gpu"]["busId"], &found["far"]["gpu"]["busId"]],
        ["0000:9c:00.0", "0000:9d:00.0"]
    );
    assert_eq!(found["far"]["gpu"]["uuid"], "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1");
    let [out, back] =
        ["forwardBitsPerSecond", "backwardBitsPerSecond"].map(|name| found[name].as_f64().unwrap());
    assert!(back <= 5e6 && out > 2.0 * back, "{out} and {back}");
}

#[test]
fn a_listener_tells_its_gpus_or_why_it_has_none() {
    let host = |listening: Listening| {
        block_on(describe(listening.address, &secret(), Duration::from_secs(60))).unwrap()
    };
    assert_eq!(
        host(far_with(FAULT, "")).gpus.iter().map(|gpu| &gpu.name).collect::<Vec<_>>(),
        ["Stand-in"; 2]
    );
    let lacking = host(far_with("NCCLSCOPE_NCCL_LIBRARY", "/nowhere/libnccl.so.2"));
    assert_says(&lacking.no_nccl.unwrap(), "on far: cannot load NCCL: /nowhere/libnccl.so.2");
}

#[test]
fn whatever_goes_wrong_at_the_far_end_is_told_at_the_near_one() {
    for (fault, words) in [
        ("send-fails", "near to far, at 4 KiB: on far: a transfer failed: a network error"),
        ("send-corrupts", "at 4 KiB: the bytes from far arrived changed"),
        ("send-crashes", "at 4 KiB: NCCL's process on far crashed"),
    ] {
        assert_says(&ends_with(1, &mut near(&far_with(FAULT, fault), &[])), words);
    }
    assert_says(
        &ends_with(1, &mut near(&far_with(FAULT, ""), &["--peer-gpu", "2"])),
        "on far: there is no GPU 2",
    );
}

#[test]
fn one_gpu_is_not_measured_against_itself() {
    let said = ends_with(1, &mut near(&far_with(NODE_VARIABLE, "near"), &[]));
    assert_says(&said, "both ends are one GPU of the same host");
}

#[test]
fn a_transfer_that_hangs_is_named_and_its_process_killed() {
    let mut far = far_with(FAULT, "send-hangs");
    let said = ends_with(1, &mut near(&far, &["--deadline", "8s"]));
    assert_says(&said, "near to far, at 4 KiB: NCCL moved nothing, though TCP works");
    assert_ends(&hanging(&mut far));
}

#[test]
fn a_call_that_hangs_outlives_neither_the_deadline_nor_the_asker_nor_the_listener() {
    let (asked, mut far) =
        (Listening::start(|command| with_gpus(command, "near")), far_with(FAULT, "join-hangs"));
    assert_says(
        &ends_with(1, &mut near(&far, &["--deadline", "6s"])),
        "NCCL did not connect, though TCP works",
    );
    assert_ends(&hanging(&mut far));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (listener, order) = (asked.address, Order { peer: far.address, plan: Plan::quick(Transport::Nccl) });
    let ask = |order: Order| runtime.spawn(async move { measure(listener, &secret(), &order).await });
    let asking = ask(order.clone());
    let worker = hanging(&mut far);
    asking.abort();
    assert_ends(&worker);

    let _asking = ask(order);
    let worker = hanging(&mut far);
    far.process.signal(Signal::KILL);
    assert_ends(&worker);
}
