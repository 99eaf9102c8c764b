//! What the plugin's one thread tells the agent, and that the job does not notice that thread.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::Duration;

use ncclscope_agent::Folder;
use ncclscope_journal::{OwnerLock, Record};
use ncclscope_protocol::Request;

use crate::job::{Job, drain, files, folder};

#[track_caller]
fn wait_until(mut is_so: impl FnMut() -> bool) {
    assert!((0..600).any(|_| is_so() || (sleep(Duration::from_millis(50)), false).1), "it never happened");
}

/// The `SigBlk` of each thread but the first.
fn other_threads(job: &Job) -> Vec<u64> {
    let tasks = files(format!("/proc/{}/task", job.pid()).as_ref());
    let others = tasks.into_iter().filter(|task| !task.ends_with(job.pid().to_string()));
    let blocked = |status: String| {
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?.trim(), 16).ok()
    };
    others.filter_map(|task| blocked(fs::read_to_string(task.join("status")).ok()?)).collect()
}

#[test]
fn the_thread_takes_no_signal_and_lives_only_while_there_is_a_communicator() {
    let mut job = Job::new(5, &[]);
    for round in 0..2 {
        let contexts = [job.init(2 * round + 1, 0), job.init(2 * round + 2, 0)];
        let [blocked] = other_threads(&job)[..] else { panic!("{:?}", other_threads(&job)) };
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGCHLD, libc::SIGALRM] {
            assert_eq!(blocked >> (signal - 1) & 1, 1);
        }
        for context in contexts {
            job.call(&format!("finalize {context}"));
        }
        wait_until(|| other_threads(&job).is_empty());
        let mut reader = job.reader();
        drain(&mut reader);
        assert_eq!(reader.vitals().heartbeat, None, "its silence would be taken for a stop");
    }
}

#[test]
fn a_proxy_thread_that_ends_is_told_of_and_one_that_lives_is_not() {
    let mut job = Job::new(5, &[]);
    let (living, ending) = (job.init(1, 0), job.init(2, 3));
    job.work(living, 0);
    job.call(&format!("on-a-thread traffic {ending} 1"));
    let (mut reader, mut stopped) = (job.reader(), Vec::new());
    wait_until(|| {
        let rank = |record| if let Record::ProxyStopped(member) = record { Some(member.rank) } else { None };
        stopped.extend(drain(&mut reader).into_iter().filter_map(rank));
        !stopped.is_empty()
    });
    assert_eq!(stopped, [3]);
    let roster = Folder::new(&job.folder).answer(&Request::default()).roster.unwrap();
    let told = roster[0].memberships.iter().filter(|it| it.has_proxy_stopped).map(|it| it.member.rank);
    assert_eq!(Vec::from_iter(told), [3], "an agent that starts later hears of it too");
}

#[test]
fn a_stopped_process_is_reported_until_it_is_continued() {
    let mut job = Job::new(5, &[]);
    job.init(1, 0);
    let (mut agent, mut reader) = (Folder::new(&job.folder), job.reader());
    wait_until(|| drain(&mut reader).is_empty() && reader.vitals().heartbeat.is_some());
    for (signal, is_stopped) in [(libc::SIGSTOP, true), (libc::SIGCONT, false)] {
        // SAFETY: it takes no pointer, and the process is our child.
        unsafe { libc::kill(job.pid() as i32, signal) };
        let request = Request { wants_progress: true, ..Request::default() };
        wait_until(|| agent.answer(&request).progress.unwrap()[0].stopped_since.is_some() == is_stopped);
    }
}

#[test]
fn the_job_neither_waits_for_nor_hears_of_the_helper_which_ends_with_it() {
    let scratch = folder();
    let (helper, started) = (scratch.path().join("helper"), scratch.path().join("started"));
    // It is refused at first, as under Yama. Then it ends at once, and the third time it stays.
    let script = format!(
        "#!/bin/sh\necho $$ >> {0}\ncase $(wc -l < {0})$5 in 1--if-allowed) exit 77;; 2) exit;; esac\nexec sleep 60\n",
        started.display()
    );
    fs::write(&helper, script).unwrap();
    fs::set_permissions(&helper, Permissions::from_mode(0o755)).unwrap();
    let mut job = Job::new(5, &[("NCCL_SCOPE_HELPER", helper.to_str().unwrap())]);
    job.call("exit-on-sigchld");
    job.init(1, 0);
    let mut reader = job.reader();
    wait_until(|| drain(&mut reader).is_empty() && reader.vitals().heartbeat.is_some());
    let pids = || fs::read_to_string(&started).unwrap_or_default();
    for count in [2, 3] {
        reader.ask_for_inspection().unwrap();
        wait_until(|| pids().lines().count() == count);
        assert_eq!(job.call("has-children"), 0);
    }
    job.kill();
    let stat = format!("/proc/{}/stat", pids().lines().last().unwrap());
    wait_until(|| !fs::read_to_string(&stat).is_ok_and(|it| !it.contains(") Z ")));
}

#[test]
fn the_exit_status_is_the_processs_own_and_a_killed_one_has_none() {
    for (command, status) in [("exit", Some(0)), ("fail", Some(3)), ("bus-fault", None)] {
        let mut job = Job::new(5, &[]);
        job.init(1, 0);
        job.call("fork");
        job.call("exit");
        job.dies_of(command);
        let roster = Folder::new(&job.folder).answer(&Request::default()).roster.unwrap();
        assert_eq!((roster[0].has_exited, roster[0].exit_status), (true, status));
    }
}

#[test]
fn no_journal_is_made_once_the_folders_owner_has_ended() {
    let folder = folder();
    let owner = OwnerLock::take(folder.path()).unwrap();
    Job::in_folder(folder.path(), 5, &[]).init(1, 0);
    assert_eq!(files(folder.path()).len(), 2);
    drop(owner);
    let mut job = Job::in_folder(folder.path(), 5, &[]);
    job.init(1, 0);
    assert_eq!((files(folder.path()).len(), job.call("mask"), job.times_said("has ended")), (2, 0, 1));
}

#[test]
fn a_stop_that_falls_between_two_heartbeats_is_told_of_as_a_hold_up() {
    let mut job = Job::new(5, &[]);
    job.init(1, 0);
    let mut reader = job.reader();
    let mut vitals = || (drain(&mut reader), reader.vitals()).1;
    wait_until(|| vitals().heartbeat.is_some());
    sleep(Duration::from_millis(200));
    let before = vitals().held_up_nanos;
    for signal in [libc::SIGSTOP, libc::SIGCONT] {
        // SAFETY: the process is our own child.
        unsafe { libc::kill(job.pid() as i32, signal) };
        sleep(Duration::from_millis(200));
    }
    wait_until(|| vitals().held_up_nanos - before >= 200_000_000);
}
