//! What the plugin makes of its variables and its surroundings.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::job::{COLL, Job, KERNEL_CH, P2P, PROXY_OP, PROXY_STEP, files};

const OPERATIONS: u64 = COLL | P2P | PROXY_OP;
const LINKS: u64 = OPERATIONS | PROXY_STEP;
const DETAIL: &str = "NCCL_SCOPE_DETAIL";
const MASK: &str = "NCCL_PROFILE_EVENT_MASK";

#[test]
fn the_variables_choose_the_events() {
    let cases: &[(&[(&str, &str)], u64)] = &[
        (&[], LINKS),
        (&[(DETAIL, ""), (MASK, " ")], LINKS),
        (&[(DETAIL, "Links")], LINKS),
        (&[(DETAIL, " \"Operations\"\r")], OPERATIONS),
        (&[(DETAIL, "OFF")], 0),
        (&[(MASK, "0")], 0),
        (&[(MASK, "32")], 0),
        (&[(MASK, "2")], COLL),
        (&[(MASK, "64")], COLL | P2P),
        (&[(MASK, "0X10")], LINKS),
        (&[(MASK, "4095")], LINKS),
        (&[(MASK, "-1"), (DETAIL, "operations")], OPERATIONS),
    ];
    for &(variables, expected) in cases {
        let mut job = Job::new(5, variables);
        job.init(1, 0);
        // Kernel events depend on this machine's /dev/shm too.
        assert_eq!(job.call("mask") & !KERNEL_CH, expected, "{variables:?}");
        assert_eq!(files(&job.folder).len(), usize::from(expected != 0), "{variables:?}");
        assert_eq!(job.times_said("not recording"), usize::from(expected == 0), "{variables:?}");
    }
}

#[test]
fn kernel_events_can_be_left_out_or_insisted_on_by_name() {
    for (value, expected) in [
        ("off", [false; 2]),
        ("'False'", [false; 2]),
        ("0", [false; 2]),
        ("ON", [true; 2]),
        ("Auto", [false, true]),
        ("some", [false, true]),
    ] {
        for (version, expected) in [4, 5].into_iter().zip(expected) {
            let mut job = Job::in_folder(Path::new(""), version, &[("NCCL_SCOPE_KERNELS", value)]);
            if job.can_mount(Path::new("/dev/shm"), "size=2g") {
                job.init(1, 0);
                let seen = (job.call("mask") & KERNEL_CH != 0, job.times_said("not on or off"));
                assert_eq!(seen, (expected, usize::from(value == "some")), "{value} in version {version}");
            }
        }
    }
}

#[test]
fn a_value_that_makes_no_sense_is_named_and_ignored() {
    let mut job = Job::new(4, &[(DETAIL, "%s%n"), (MASK, "all")]);
    job.init(1, 0);
    assert_eq!(job.call("mask") & !KERNEL_CH, LINKS);
    assert_eq!(job.times_said(r#"NCCL_SCOPE_DETAIL is "%s%n""#), 1, "{:?}", job.log);
    assert_eq!(job.times_said(r#"NCCL_PROFILE_EVENT_MASK is "all""#), 1);
}

#[test]
fn the_journal_names_the_node_and_the_launchers_rank() {
    let mut job = Job::new(5, &[("NCCL_HOSTID", "gpu-17"), ("RANK", "worker"), ("SLURM_PROCID", "12")]);
    job.init(1, 0);
    let reader = job.reader();
    assert_eq!((&*reader.process().node, reader.process().job_rank), ("gpu-17", Some(12)));
}

#[test]
fn another_user_can_read_a_journal_and_write_it_only_if_they_could_remove_it() {
    for (folder, journal) in [(0o755, 0o644), (0o777, 0o666), (0o1777, 0o644)] {
        let mut job = Job::new(5, &[]);
        fs::set_permissions(&job.folder, Permissions::from_mode(folder)).unwrap();
        job.call("umask 077");
        job.init(1, 0);
        assert_eq!(fs::metadata(job.journal()).unwrap().permissions().mode() & 0o777, journal, "{folder:o}");
    }
}
