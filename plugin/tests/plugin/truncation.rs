//! A journal that is cut short under its writer, and the handler of SIGBUS that makes that harmless.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;

use ncclscope_agent::Folder;
use ncclscope_protocol::Request;

use crate::job::{Job, PROXY_STEP};

fn cut(job: &Job, length: u64) {
    File::options().write(true).open(job.journal()).unwrap().set_len(length).unwrap();
}

fn assert_is_unseen(agent: &mut Folder) {
    assert_eq!(agent.answer(&Request::default()).roster.unwrap(), [], "its silence would pass for a hang");
    assert_eq!(agent.agent().blind_spots().len(), 1);
}

#[test]
fn the_job_goes_on_unrecorded_wherever_its_journal_is_cut() {
    for length in [0, 100, 5000, 1 << 20, 1_930_000, 5 << 20] {
        let mut job = Job::new(5, &[]);
        let context = job.init(1, 0);
        let mut agent = Folder::new(&job.folder);
        agent.read();
        cut(&job, length);
        // How many chunks are sampled depends on the machine, but so many operations alone lap the ring.
        let has_stopped = (0..50).any(|_| {
            job.call(&format!("traffic {context} 3000"));
            job.call("mask") == 0
        });
        assert!(has_stopped, "at {length} bytes");
        job.call(&format!("finalize {context}"));
        job.init(2, 0);
        assert_is_unseen(&mut agent);
    }
}

#[test]
fn a_journal_that_is_cut_or_emptied_is_noticed_before_its_writer_stirs() {
    for lengths in [|_| vec![5 << 20], |whole| vec![0, whole]] as [fn(u64) -> Vec<u64>; 2] {
        let mut job = Job::new(5, &[]);
        job.init(1, 0);
        let mut agent = Folder::new(&job.folder);
        agent.read();
        lengths(job.journal().metadata().unwrap().len()).into_iter().for_each(|length| cut(&job, length));
        assert_is_unseen(&mut agent);
    }
}

#[test]
fn any_other_bus_error_ends_the_job_as_it_would_have() {
    for cause in ["bus-fault", "bus-signal"] {
        let mut job = Job::new(5, &[]);
        job.init(1, 0);
        assert_eq!(job.dies_of(cause).signal(), Some(libc::SIGBUS), "{cause}");

        let mut job = Job::new(5, &[]);
        job.call("exit-on-bus-error");
        job.init(1, 0);
        assert_eq!(job.dies_of(cause).code(), Some(7), "the program's own handler gets a {cause}");
    }
}

#[test]
fn a_process_that_records_nothing_keeps_its_signals_as_they_were() {
    for (detail, is_handled) in [("off", 0), ("links", 1)] {
        let mut job = Job::new(5, &[("NCCL_SCOPE_DETAIL", detail)]);
        job.init(1, 0);
        assert_eq!(
            (job.call("handles-bus-errors"), job.call("mask") & PROXY_STEP != 0),
            (is_handled, is_handled == 1)
        );
    }
}
