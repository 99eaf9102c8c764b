//! The plugin and the agent together, across a process boundary.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use ncclscope_agent::Folder;
use ncclscope_journal::{Reader, SWITCH_FILE};
use ncclscope_protocol::observation::Rank;
use ncclscope_protocol::{BlindSpot, Reply, Request};

use crate::job::{COLL, GROUP, Job, P2P, compile, drain, files, folder};

fn roster(agent: &mut Folder) -> Vec<Rank> {
    agent.answer(&Request::default()).roster.unwrap()
}

fn assert_exports(agent: &mut Folder, line: &str) {
    agent.read_with_totals();
    let page = agent.agent().metrics();
    assert!(page.lines().any(|exported| exported == line), "no {line} in\n{page}");
}

pub(crate) fn assert_blind(agent: &mut Folder, reason: &str) {
    assert_exports(agent, &format!("ncclscope_blind_spot{{reason=\"{reason}\"}} 1"));
    assert_eq!(agent.agent().blind_spots().len(), 1);
    let reply = Reply::decode(&agent.answer(&Request::default()).encode()).unwrap();
    assert_eq!(Vec::from_iter(reply.blind_spots.iter().map(BlindSpot::label)), [reason]);
}

#[test]
fn a_killed_workers_journal_is_read_to_its_end_and_then_removed() {
    let folder = folder();
    let mut agent = Folder::new(folder.path());
    for restart in 0..30 {
        let mut job = Job::in_folder(folder.path(), 5, &[]);
        let context = job.init(restart, 0);
        if restart % 2 == 0 {
            agent.read();
            assert_eq!(files(folder.path()).len(), 1, "a living process keeps its journal");
        }
        job.work(context, 0);
        job.kill();
        agent.read();
        assert_eq!(files(folder.path()), [] as [PathBuf; 0]);
    }
    assert_exports(&mut agent, r#"ncclscope_operations_total{rank="0",operation="AllReduce"} 30"#);
    assert_exports(&mut agent, r#"ncclscope_network_sent_bytes_total{rank="0"} 15360"#);
}

#[test]
fn an_agent_that_starts_late_or_again_has_the_running_totals() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    for sequence in 0..3 {
        job.work(context, sequence);
        let total = format!("ncclscope_network_sent_bytes_total{{rank=\"0\"}} {}", 512 * (sequence + 1));
        assert_exports(&mut Folder::new(&job.folder), &total);
    }
}

#[test]
fn sizes_are_those_of_nccl_tests() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    for function in ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"] {
        job.start(context, COLL, 0, &format!("{function} 0 100 ncclFloat32 RING LL"));
    }
    let (all_to_all, send) = (job.start(context, GROUP, 0, ""), job.start(context, GROUP, 0, ""));
    for (function, peer) in (0..4).flat_map(|peer| [("Send", peer), ("Recv", peer)]) {
        job.start(context, P2P, all_to_all, &format!("{function} {peer} 100 ncclFloat32"));
    }
    job.start(context, P2P, send, "Send 1 100 ncclFloat32");
    job.kill();

    let mut agent = Folder::new(&job.folder);
    for (operation, bytes) in [
        ("AllReduce", 400),
        ("AllGather", 1600),
        ("ReduceScatter", 1600),
        ("AllToAll", 1600),
        ("Broadcast", 400),
        ("Reduce", 400),
        ("Send", 400),
    ] {
        let labels = format!("{{rank=\"0\",operation=\"{operation}\"}}");
        assert_exports(&mut agent, &format!("ncclscope_operation_bytes_total{labels} {bytes}"));
    }
}

#[test]
fn losses_are_exported() {
    let mut job = Job::new(5, &[]);
    job.call("init 1 null 1 4 4");
    assert_exports(&mut Folder::new(&job.folder), "ncclscope_lost_records_total 1");
}

#[test]
fn the_switch_stops_a_running_job_for_good_and_its_silence_is_no_hang() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    job.work(context, 0);
    let (mut agent, mut witness) = (Folder::new(&job.folder), job.reader());
    assert_eq!(roster(&mut agent).len(), 1);
    drain(&mut witness);

    let switch = job.folder.join(SWITCH_FILE);
    fs::write(&switch, "").unwrap();
    assert_eq!(roster(&mut agent), []);
    assert_blind(&mut agent, "switched_off");
    let mut latecomer = Job::in_folder(&job.folder, 5, &[]);
    latecomer.init(1, 1);
    assert_eq!((latecomer.call("mask"), latecomer.times_said("off exists")), (0, 1));

    fs::remove_file(switch).unwrap();
    job.work(context, 1);
    assert_eq!(job.call("mask"), 0, "NCCL need not call any more");
    job.init(2, 0);
    assert_eq!((job.call("mask"), drain(&mut witness), roster(&mut agent)), (0, vec![], vec![]));

    let mut restarted = Job::in_folder(&job.folder, 5, &[]);
    restarted.init(3, 0);
    assert_eq!(roster(&mut agent).len(), 1);
    assert_eq!(agent.answer(&Request::default()).blind_spots.iter().count(), 0);
}

#[test]
fn a_process_that_another_reader_switched_off_leaves_the_roster() {
    let mut job = Job::new(5, &[]);
    job.init(1, 0);
    Reader::open(&job.journal()).unwrap().switch_off().unwrap();
    assert_eq!(roster(&mut Folder::new(&job.folder)), []);
}

#[test]
fn an_nccl_that_is_too_old_is_asked_for_nothing_and_reported() {
    let mut job = Job::new(1, &[]);
    for id in 0..2 {
        let context = job.init(id, 0);
        job.work(context, 0);
        job.call(&format!("finalize {context}"));
    }
    assert_eq!(job.call("mask"), 0);
    assert_blind(&mut Folder::new(&job.folder), "nccl_too_old");
}

#[test]
fn a_journal_cut_short_costs_its_data_and_not_the_agent() {
    for length in [0, 100, 5000, 1 << 20, 1_930_000] {
        let mut job = Job::new(5, &[]);
        let context = job.init(1, 0);
        let mut agent = Folder::new(&job.folder);
        agent.read();
        (0..150).for_each(|sequence| job.work(context, sequence));
        job.kill();
        File::options().write(true).open(job.journal()).unwrap().set_len(length).unwrap();
        assert_blind(&mut agent, "unreadable_journal");
        assert_eq!((roster(&mut agent), files(&job.folder)), (vec![], vec![]), "at {length} bytes");
    }
}

#[test]
fn what_dead_processes_left_unreadable_is_removed_and_nothing_else() {
    let mut job = Job::new(5, &[]);
    job.init(1, 0);
    File::options().write(true).open(job.journal()).unwrap().write_all_at(b"garbled", 0).unwrap();
    let long_ago = SystemTime::now() - Duration::from_secs(60);
    for name in ["7-100.draft", "notes.draft", "system.journal"] {
        File::create(job.folder.join(name)).unwrap().set_modified(long_ago).unwrap();
    }
    File::create(job.folder.join("8-100.draft")).unwrap();
    let mut agent = Folder::new(&job.folder);
    (0..2).for_each(|_| agent.read());
    assert!(job.journal().exists(), "its process still runs");

    job.kill();
    agent.read();
    let mut left = files(&job.folder);
    left.sort();
    assert_eq!(left, ["8-100.draft", "notes.draft", "system.journal"].map(|name| job.folder.join(name)));
}

fn job_with_cuda() -> Job {
    static CUDA: LazyLock<PathBuf> =
        LazyLock::new(|| compile("cuda", &["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]));
    let mut job = Job::new(5, &[]);
    job.call(&format!("dlopen {}", CUDA.display()));
    job
}

#[test]
fn a_process_with_several_gpus_is_one_rank_for_each() {
    let mut job = job_with_cuda();
    // The second communicator numbers the GPUs the other way round, and the third has only the second GPU.
    for (gpu, id, rank) in [(0, 1, 0), (1, 1, 1), (1, 2, 0), (0, 2, 1), (1, 3, 0)] {
        job.call(&format!("setenv CURRENT_GPU {gpu}"));
        job.init(id, rank);
    }
    let ranks = roster(&mut Folder::new(&job.folder));
    let seen: Vec<_> = ranks
        .iter()
        .map(|rank| (rank.hardware.gpu.as_deref(), rank.hardware.gpu_uuid.as_deref(), rank.memberships.len()))
        .collect();
    let expected = [
        (Some("0000:3b:00.0"), Some("GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"), 2),
        (Some("0000:3c:00.0"), Some("GPU-10111213-1415-1617-1819-1a1b1c1d1e1f"), 3),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn the_gpu_is_unknown_without_a_driver_or_without_a_context() {
    for mut job in [Job::new(5, &[("CURRENT_GPU", "0")]), job_with_cuda()] {
        job.init(1, 0);
        assert_eq!(roster(&mut Folder::new(&job.folder))[0].hardware.gpu, None);
        assert_eq!(job.times_said("on an unknown GPU"), 1);
    }
}

#[test]
fn a_removed_folder_and_kernels_that_are_left_out_inside_a_node_are_blind_spots() {
    let mut job = Job::new(5, &[]);
    job.init(1, 0);
    let mut agent = Folder::new(&job.folder);
    agent.read();
    fs::remove_dir_all(&job.folder).unwrap();
    assert_blind(&mut agent, "folder_removed");

    let mut job = Job::new(5, &[("NCCL_SCOPE_KERNELS", "off")]);
    job.call("init 1 null 1 4 0");
    let mut agent = Folder::new(&job.folder);
    agent.read();
    assert_blind(&mut agent, "kernels_off");
}
