//! Calls and surroundings that have crashed other profilers. The host ends if a call does not return success.

use std::fs;
use std::path::Path;

use ncclscope_journal::{Function, NoJournalReason, Record};

use crate::job::{
    CE_COLL, COLL, GROUP, Job, KERNEL_CH, P2P, PROXY_OP, VERSIONS, drain, files, folder, steps,
};

/// Null, small, an unmapped address, one in the kernel, and all ones.
const WILD: [u64; 6] = [0, 1, 2, 0x7f12_3456_7890, 0xffff_8000_0000_0007, u64::MAX];

/// After whatever went before, a new communicator is recorded as usual.
fn assert_still_records(job: &mut Job) {
    let context = job.init(0xc0ffee, 0);
    let mut reader = job.reader();
    drain(&mut reader);
    job.work(context, 0);
    let seen: Vec<_> = steps(&drain(&mut reader)).iter().map(|step| (step.ordinal, step.bytes)).collect();
    assert_eq!((seen, reader.panics()), (vec![(0, 512)], 0));
}

/// The job can go through all its calls, and NCCL is asked for none.
fn assert_stands_aside(job: &mut Job, reason: &str) {
    let context = job.init(1, 0);
    job.work(context, 0);
    job.call(&format!("finalize {context}"));
    job.init(2, 0);
    assert_eq!(job.call("mask"), 0);
    assert_eq!((job.times_said("not recording"), job.times_said(reason)), (1, 1), "{:?}", job.log);
}

#[test]
fn survives_null_and_foreign_contexts_and_handles_before_and_after_init() {
    for version in VERSIONS {
        let mut job = Job::new(version, &[]);
        for _ in 0..2 {
            for (context, handle) in WILD.into_iter().flat_map(|context| WILD.map(|handle| (context, handle)))
            {
                job.all_reduce(context, 0);
                job.start(context, P2P, handle, "Send 1 1 ncclInt8");
                job.start(context, KERNEL_CH, handle, "0 1");
                job.exchange(context, handle, (1, true), 1);
                job.step(context, handle, 0);
                [9, 10, 11, 20, 22].into_iter().for_each(|state| job.state(handle, state, 1));
                job.stop(handle);
                job.call(&format!("finalize {context}"));
            }
            job.call("null-pointers");
        }
        assert_still_records(&mut job);
    }
}

#[test]
fn a_step_is_counted_once_whether_its_stop_is_repeated_missing_or_late() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let operation = job.all_reduce(context, 0);
    let transfer = job.transfer(context, operation, 1, true);
    let [repeated, missing, late, never_sent] =
        [0, 1, 2, 3].map(|number| job.step(context, transfer, number));
    [repeated, missing, late].into_iter().for_each(|step| job.state(step, 9, 100));
    for handle in [repeated, repeated, never_sent, transfer, transfer, operation] {
        job.stop(handle);
    }
    job.call(&format!("finalize {context}"));
    job.call(&format!("finalize {context}"));
    job.stop(late);
    job.state(operation, 22, 0);

    let records = job.records();
    assert_eq!(steps(&records).iter().map(|step| step.ordinal).collect::<Vec<_>>(), [0, 2]);
    assert_eq!(records.iter().filter(|record| matches!(record, Record::Left(_))).count(), 1);
    assert_still_records(&mut job);
}

#[test]
fn unknown_types_and_states_leave_no_record() {
    for version in VERSIONS {
        let mut job = Job::new(version, &[]);
        let context = job.init(1, 0);
        let operation = job.all_reduce(context, 0);
        let transfer = job.transfer(context, operation, 1, true);
        let step = job.step(context, transfer, 0);
        let mut reader = job.reader();
        drain(&mut reader);
        for kind in [0, 3, 32, 128, 2048, 8192, 16384, 32768, 1 << 63, u64::MAX]
            .into_iter()
            .chain((version < 6).then_some(CE_COLL))
        {
            assert_eq!(job.start(context, kind, operation, ""), 0, "type {kind}");
        }
        for state in (-3..40).chain([i32::MIN, i32::MAX]).filter(|state| ![9, 20].contains(state)) {
            for handle in [operation, transfer, step] {
                job.call(&format!("state {handle} {state} null"));
            }
        }
        assert_eq!(drain(&mut reader), []);
    }
}

#[test]
fn huge_counts_saturate_and_missing_names_are_unknown() {
    let mut job = Job::new(5, &[]);
    let context = job.call(&format!("init 1 {} 2 2 0", "é".repeat(1000)));
    let group = job.start(context, GROUP, 0, "");
    job.start(context, COLL, group, &format!("AllGather {0} {0} ncclFloat64 AGxLL_R null", u64::MAX));
    let operation = job.start(context, COLL, group, "null 0 5 null null null");
    let transfer = job.start(context, PROXY_OP, operation, "-1 255 -1");
    let step = job.step(context, transfer, u32::MAX);
    job.state(step, 9, u64::MAX);
    job.stop(step);

    let records = job.records();
    assert!(
        matches!(&records[0], Record::Joined(communicator) if communicator.name.starts_with(&("é".repeat(23) + "~~")))
    );
    assert!(matches!(records[1], Record::Collective { bytes: u64::MAX, .. }));
    assert!(
        matches!(records[2], Record::Collective { operation, bytes: 5, .. } if operation.function == Function::Other)
    );
    let [step] = steps(&records)[..] else { panic!("{records:?}") };
    assert_eq!((step.bytes, step.connection.route.channel, step.was_held), (i32::MAX as u32, 255, false));
}

#[test]
fn an_impossible_communicator_is_counted_as_lost_and_leaves_the_others_recorded() {
    let mut job = Job::new(5, &[]);
    for shape in ["1 0 0", "1 4 4", "1 4 -1", "-1 -1 0", "1 2147483647 5"] {
        let context = job.call(&format!("init 1 null {shape}"));
        job.work(context, 0);
        assert_ne!(job.call("mask"), 0, "the mask is the whole process's");
    }
    assert_eq!(job.records(), [Record::Lost(5)]);
    assert_eq!(job.times_said("not recorded"), 5);
    assert_still_records(&mut job);
}

#[test]
fn a_forked_child_neither_writes_nor_ends_its_parents_journal() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let mut reader = job.reader();
    drain(&mut reader);
    job.call("fork");
    job.work(context, 0);
    job.init(2, 0);
    job.call(&format!("finalize {context}"));
    assert_eq!(job.call("exit"), 0);

    assert_eq!(drain(&mut reader), []);
    assert!(reader.writer_is_alive());
    assert_still_records(&mut job);
}

#[test]
fn a_child_that_outlives_its_parent_does_not_pass_for_the_rank() {
    let mut job = Job::new(5, &[]);
    job.init(1, 0);
    let reader = job.reader();
    job.call("fork");
    job.kill();
    assert_eq!(job.call("umask 0"), 0, "the child still answers");
    assert!(!reader.writer_is_alive());
}

#[test]
fn goes_on_in_the_same_journal_after_dlclose_and_a_new_init() {
    let mut job = Job::new(5, &[]);
    for (id, version) in (1..).zip(VERSIONS) {
        let context = job.init(id, 0);
        job.work(context, 0);
        job.call(&format!("finalize {context}"));
        job.call("unload");
        job.call("fork");
        assert_eq!(job.call("exit"), 0);
        job.load(version);
    }
    assert_eq!((steps(&job.records()).len(), files(&job.folder).len()), (VERSIONS.len(), 1));
}

#[test]
fn stands_aside_when_the_folder_is_missing_or_is_a_file() {
    let parent = folder();
    fs::write(parent.path().join("file"), "").unwrap();
    assert_stands_aside(&mut Job::in_folder(&parent.path().join("missing"), 5, &[]), "No such file");
    assert_stands_aside(&mut Job::in_folder(&parent.path().join("file"), 5, &[]), "Not a directory");
}

#[test]
fn stands_aside_when_the_folder_is_read_only() {
    let mut job = Job::new(5, &[]);
    if job.can_mount(&job.folder.clone(), "ro") {
        assert_stands_aside(&mut job, "Read-only file system");
    }
}

#[test]
fn stands_aside_when_the_volume_is_full_and_leaves_only_its_no_journal_reason() {
    let mut job = Job::new(5, &[]);
    if job.can_mount(&job.folder.clone(), "size=1m") {
        assert_stands_aside(&mut job, "No space left");
        let left: Vec<_> =
            files(&job.inside(&job.folder)).iter().map(|path| NoJournalReason::of(path)).collect();
        assert_eq!(left, [Some(NoJournalReason::NoJournal)]);
    }
}

#[test]
fn goes_on_when_the_volume_fills_later() {
    let mut job = Job::new(5, &[]);
    if job.can_mount(&job.folder.clone(), "size=6m") {
        let context = job.init(1, 0);
        job.folder = job.inside(&job.folder);
        assert!(fs::write(job.folder.join("filler"), vec![1; 1 << 20]).is_err());
        (0..200).for_each(|sequence| job.work(context, sequence));
        assert_eq!(steps(&job.records()).len(), 200);
    }
}

#[test]
fn stands_aside_under_a_file_size_limit_that_would_kill_the_job() {
    let mut job = Job::new(5, &[]);
    job.call("limit-file-size");
    assert_stands_aside(&mut job, "file too large");
}

#[test]
fn goes_on_when_its_folder_is_removed() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let mut reader = job.reader();
    fs::remove_dir_all(&job.folder).unwrap();
    job.work(context, 0);
    assert_eq!(steps(&drain(&mut reader)).len(), 1);
}

#[test]
fn records_with_no_folder_and_no_agent() {
    let mut job = Job::in_folder(Path::new(""), 5, &[]);
    let context = job.init(1, 0);
    assert_ne!(job.all_reduce(context, 0), 0);
    assert_eq!(job.times_said("recording into private memory"), 1);
}
