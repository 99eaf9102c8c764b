//! Which calls get kernel events. `call` goes through NCCL's own steps, and `start` is an NCCL that keeps no copy of the mask.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ncclscope_agent::Folder;
use ncclscope_journal::{Omission, Record};

use crate::agent::assert_blind;
use crate::job::{COLL, COLL_API, GROUP, GROUP_API, Job, KERNEL_CH, P2P, drain};

const WITH_CALLS: [u8; 4] = [5, 6, 7, 8];
const SHM: &str = "/dev/shm";

/// With so much in /dev/shm, unless that cannot be arranged here.
fn job(version: u8, shm: &str, variables: &[(&str, &str)]) -> Option<(Job, tempfile::TempDir)> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut job = Job::in_folder(folder.path(), version, variables);
    job.can_mount(Path::new(SHM), &format!("size={shm}")).then_some((job, folder))
}

impl Job {
    /// Of eight ranks.
    fn init_in_one_node(&mut self, id: u64) -> u64 {
        self.call(&format!("init {id} null 1 8 0"))
    }

    /// Makes a group of these calls, and says which of them have kernel events.
    fn group<const N: usize>(&mut self, calls: [(u64, &str); N]) -> [bool; N] {
        let masks = calls.map(|(context, call)| self.call(&format!("call {context} {call}")));
        for (context, _) in calls {
            self.start(context, GROUP, 0, "");
        }
        self.call("end-group");
        masks.map(|mask| mask & KERNEL_CH != 0)
    }

    fn eager(&mut self, context: u64) -> bool {
        self.group([(context, "AllReduce 1024")])[0]
    }

    fn captured(&mut self, context: u64) -> bool {
        self.group([(context, "AllReduce 1024 captured")])[0]
    }

    fn omits(&self, omission: Omission) -> bool {
        let mut reader = self.reader();
        drain(&mut reader);
        reader.vitals().omits(omission)
    }
}

fn wait_until(mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(60));
        sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_graph_has_none_from_its_first_call_on_and_other_communicators_keep_theirs() {
    for (mut job, folder) in WITH_CALLS.into_iter().filter_map(|version| job(version, "4g", &[])) {
        let [tensor, data] = [1, 2].map(|id| job.init_in_one_node(id));
        assert_eq!([job.eager(tensor), job.eager(data)], [true, true]);
        assert_eq!([job.captured(tensor), job.eager(tensor), job.eager(data)], [false, false, true]);
        assert_eq!(
            job.group([(data, "AllReduce 8"), (tensor, "Send 8"), (data, "Recv 8")]),
            [true, false, true]
        );
        assert_blind(&mut Folder::new(folder.path()), "cuda_graphs");
    }
}

#[test]
fn a_user_who_insists_has_them_in_graphs_only_where_nccl_counts_those_rightly() {
    for (version, expected) in WITH_CALLS.into_iter().zip([false, false, true, true]) {
        let Some((mut job, _folder)) = job(version, "4g", &[("NCCL_SCOPE_KERNELS", "on")]) else { return };
        let context = job.init_in_one_node(1);
        assert_eq!([job.captured(context), job.eager(context)], [expected; 2], "version {version}");
    }
}

/// Up to 2.30, destroying a communicator hangs if an operation with kernel events follows a capture without them.
/// A graph with them is such an operation each time that it is replayed.
#[test]
fn whatever_happens_no_communicator_has_both_a_capture_without_kernel_events_and_a_graph_or_later_call_with_them()
 {
    for seed in 0..40 {
        let (mut dice, has_copy) = (fastrand::Rng::with_seed(seed), seed % 4 > 0);
        let Some((mut job, _folder)) = job([5, 6][seed as usize % 2], "2g", &[]) else { return };
        // For each: whether a graph has them, and whether a capture did not.
        let mut communicators = vec![(job.init_in_one_node(1), false, false)];
        for step in 0..60 {
            let index = dice.usize(..communicators.len());
            let (context, in_graph, was_left_out) = &mut communicators[index];
            match dice.u8(..40) {
                0 => job.reader().switch_off().unwrap(),
                1..4 => _ = job.can_mount(Path::new(SHM), dice.choice(["size=64m", "size=2g"]).unwrap()),
                4..10 => communicators.push((job.init_in_one_node(step + 2), false, false)),
                10..16 => _ = job.all_reduce(*context, step),
                kind => {
                    let is_captured = kind < 20;
                    let has_them = match (has_copy, is_captured) {
                        (true, true) => job.captured(*context),
                        (true, false) => job.eager(*context),
                        (false, _) => {
                            let has_them = job.call("mask") & KERNEL_CH != 0;
                            let group =
                                job.start(*context, GROUP_API, 0, if is_captured { "captured" } else { "" });
                            job.start(*context, COLL_API, group, "AllReduce 8 ncclInt8");
                            job.stop(group);
                            has_them
                        }
                    };
                    *in_graph |= is_captured && has_them;
                    *was_left_out |= is_captured && !has_them;
                    assert!(!(*was_left_out && (*in_graph || has_them)), "seed {seed}, step {step}");
                }
            }
        }
    }
}

#[test]
fn eight_ranks_with_eight_communicators_in_a_gibibyte_time_two_and_leave_the_job_its_room() {
    for (version, expected) in [(5, 2), (6, 2), (7, 8)] {
        let Some((mut job, _folder)) = job(version, "1g", &[]) else { return };
        let contexts = Vec::from_iter((1..=8).map(|id| job.init_in_one_node(id)));
        // The first to be used count, and not the first to be made.
        let timed = Vec::from_iter(contexts.iter().rev().map(|&context| job.eager(context)));
        assert_eq!(timed, Vec::from_iter((0..8).map(|index| index < expected)), "version {version}");
        assert_eq!(job.omits(Omission::KernelsForRoom), expected < 8);

        job.call(&format!("finalize {}", contexts[7]));
        let next = job.init_in_one_node(9);
        assert!(job.eager(next), "the room of one that is destroyed is free again");
    }
}

#[test]
fn with_no_copy_of_the_mask_they_end_before_the_communicator_that_has_no_room() {
    let Some((mut job, _folder)) = job(5, "1g", &[]) else { return };
    let masks = [1, 2, 3].map(|id| (job.init_in_one_node(id), job.call("mask") & KERNEL_CH != 0).1);
    assert_eq!(masks, [true, true, false]);
}

#[test]
fn nccl_2_27_has_them_for_good_in_a_launched_job_with_ample_room_or_else_never() {
    for (shm, variables, expected) in
        [("9g", &[("RANK", "0")][..], true), ("1g", &[("RANK", "0")], false), ("9g", &[], false)]
    {
        let Some((mut job, _folder)) = job(4, shm, variables) else { return };
        let context = job.init_in_one_node(1);
        assert_eq!(job.omits(Omission::KernelsForVersion), !expected);
        let mut masks = vec![job.call("mask")];
        job.can_mount(Path::new(SHM), if expected { "size=64m" } else { "size=9g" });
        job.init_in_one_node(2);
        masks.push(job.call("mask"));
        job.reader().switch_off().unwrap();
        job.all_reduce(context, 0);
        job.init_in_one_node(3);
        masks.push(job.call("mask"));
        assert!(masks.iter().all(|mask| (mask & KERNEL_CH != 0) == expected), "{shm}: {masks:?}");
    }
}

#[test]
fn nccl_2_27s_kernels_are_no_longer_believed_once_launch_after_launch_has_the_same_start() {
    let Some((mut job, _folder)) = job(4, "9g", &[("RANK", "0")]) else { return };
    let context = job.init_in_one_node(1);
    let mut is_believed = |sequence, gpu_nanos: u64| {
        let operation = job.all_reduce(context, sequence);
        job.start(context, KERNEL_CH, operation, &format!("0 {gpu_nanos}")) != 0
    };
    assert!((1..40).all(|sequence| is_believed(sequence, sequence)));
    assert!(!(40..80).all(|sequence| is_believed(sequence, 7)));
    assert!(job.omits(Omission::KernelsInGraphs));
}

#[test]
fn a_loop_of_small_calls_loses_them_between_two_launches_and_one_of_large_calls_does_not() {
    let Some((mut job, folder)) = job(6, "4g", &[]) else { return };
    let [small, large] = [1, 2].map(|id| job.init_in_one_node(id));
    wait_until(|| {
        (0..3000).any(|_| {
            // NCCL tells of a nested group as if it were a new one.
            let send = job.call(&format!("call {small} Send 1024")) & KERNEL_CH != 0;
            job.call("end-group");
            let [receive] = job.group([(small, "Recv 1024")]);
            assert_eq!([send, job.group([(large, "AllReduce 8388608")])[0]], [receive, true]);
            !send
        })
    });
    assert_blind(&mut Folder::new(folder.path()), "kernels_too_costly");
}

#[test]
fn they_end_where_nccl_miscounts_a_broadcast_or_a_send_to_oneself() {
    let unfused = [("NCCL_ALLGATHERV_ENABLE", "0")];
    for (version, variables, after_one, after_two) in [
        (5, &[][..], true, true),
        (6, &[], true, false),
        (7, &[], false, false),
        (7, &unfused, true, true),
        (8, &[], true, true),
    ] {
        let Some((mut job, _folder)) = job(version, "4g", variables) else { return };
        let [one, two, to_itself] = [1, 2, 3].map(|id| job.init_in_one_node(id));
        job.group([(one, "Broadcast 8")]);
        job.group([(two, "Broadcast 8"), (two, "Broadcast 8")]);
        assert_eq!([job.eager(one), job.eager(two)], [after_one, after_two], "version {version}");

        let launch = job.start(to_itself, GROUP, 0, "");
        let send = job.start(to_itself, P2P, launch, "Send 0 8 ncclInt8");
        let is_believed = job.start(to_itself, KERNEL_CH, send, "0 5") != 0;
        assert_eq!([is_believed, job.eager(to_itself)], [version >= 7; 2], "version {version}");
    }
}

#[test]
fn an_operation_that_nothing_will_time_says_so_and_its_calls_are_counted() {
    let Some((mut job, _folder)) = job(6, "4g", &[]) else { return };
    let context = job.init_in_one_node(1);
    let mut reader = job.reader();
    let mut after = |job: &mut Job, call: &str, is_reported: bool| {
        job.call(&format!("call {context} {call}"));
        if is_reported {
            job.all_reduce(context, 0);
        }
        job.call("end-group");
        let is_untimed = drain(&mut reader).iter().any(|record| matches!(record, Record::Untimed(_)));
        let call = reader.calls()[0];
        (call.collectives, call.is_timed, call.untimed, is_untimed)
    };
    assert_eq!(after(&mut job, "AllReduce 8", true), (1, true, 0, false));
    assert_eq!(after(&mut job, "Broadcast 8", false), (2, false, 0, false));
    assert_eq!(after(&mut job, "AllReduce 8", true), (3, true, 1, false));
    assert_eq!(after(&mut job, "AllReduce 8 captured", false), (3, true, 1, false));
    assert_eq!(after(&mut job, "AllReduce 8", true), (4, false, 1, true));
}

/// Makes an all-reduce as NCCL would, and says whether NCCL had more to tell after the call.
fn is_told_in_full(job: &mut Job, context: u64, sequence: u64, bytes: u64) -> bool {
    let is_told = job.call(&format!("call {context} AllReduce {bytes}")) != 0;
    if is_told {
        let launch = job.start(context, GROUP, 0, "");
        job.start(context, COLL, launch, &format!("AllReduce {sequence} {bytes} ncclInt8 TREE LL128"));
    }
    job.call("end-group");
    is_told
}

#[test]
fn an_untimed_repeat_spares_nccl_its_callbacks_and_leaves_the_same_records() {
    const SIZES: [u64; 6] = [64, 64, 64, 32, 32, 64];
    for (mut job, _folder) in WITH_CALLS.into_iter().filter_map(|version| job(version, "4g", &[])) {
        let [timed, untimed] = [1, 2].map(|id| job.init_in_one_node(id));
        let across_nodes = job.init(3, 0);
        job.captured(untimed);
        job.captured(across_nodes);
        let mut reader = job.reader();
        let mut run = |job: &mut Job, context| {
            let told = Vec::from_iter(
                (0..).zip(SIZES).map(|(number, it)| is_told_in_full(job, context, number, it)),
            );
            let recorded = drain(&mut reader).into_iter().filter_map(|record| match record {
                Record::Collective { operation, bytes, algorithm, protocol } => {
                    Some((operation.sequence, bytes, algorithm, protocol))
                }
                _ => None,
            });
            (told, Vec::from_iter(recorded))
        };
        let (told, expected) = run(&mut job, timed);
        assert_eq!((told, expected.len()), (vec![true; 6], 6));
        assert_eq!(run(&mut job, across_nodes), (vec![true; 6], expected.clone()));
        assert_eq!(run(&mut job, untimed), (vec![true, false, false, true, false, true], expected));

        reader.switch_off().unwrap();
        is_told_in_full(&mut job, untimed, 6, 64);
        assert_eq!(job.call("mask"), 0);
    }
}

#[test]
fn no_repeat_is_numbered_once_nccl_has_left_an_all_reduce_without_a_number() {
    let Some((mut job, _folder)) = job(6, "4g", &[]) else { return };
    let context = job.init_in_one_node(1);
    job.eager(context);
    job.captured(context);
    assert!((0..3).all(|sequence| is_told_in_full(&mut job, context, sequence, 64)));
}

#[test]
fn a_mask_that_is_widened_from_outside_changes_nothing_and_one_that_is_narrowed_ends_recording() {
    let Some((mut job, folder)) = job(7, "4g", &[]) else { return };
    let [graph, eager] = [1, 2].map(|id| job.init_in_one_node(id));
    job.captured(graph);
    job.call("override-mask 0xffff");
    assert_eq!([job.eager(graph), job.eager(eager)], [false, true]);
    job.call("override-mask 0");
    wait_until(|| job.omits(Omission::MaskOverridden));
    let mut agent = Folder::new(folder.path());
    agent.read();
    assert!(agent.agent().metrics().contains("ncclscope_blind_spot{reason=\"mask_overridden\"} 1"));
    assert_eq!(agent.agent().totals().running_ranks, 0);
}
