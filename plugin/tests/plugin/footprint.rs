//! What the plugin adds to a process, as `c/footprint.c` measures it.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ncclscope_journal::{Reader, Record};

use crate::job::{compile, drain, files, library, steps};

#[test]
fn callbacks_make_no_allocation_or_system_call_and_the_plugin_adds_one_thread_and_under_7_mb_of_data() {
    let program = compile("footprint", &["-rdynamic", "-pthread"]);
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut command = Command::new(program);
    let output = command.arg(library()).env_clear().env("NCCL_SCOPE_DIR", folder.path()).output().unwrap();
    assert!(output.status.success(), "SIGSYS would be a system call: {output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let figures: BTreeMap<_, i64> = text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, value)| (name, value.parse().unwrap()))
        .collect();
    println!("{figures:#?}");

    assert_eq!((figures["allocations_in_callbacks"], figures["threads"]), (0, 1));
    // How much of an unoptimized library is mapped depends on the page cache.
    assert!(figures["resident_bytes"] - figures["code_bytes"] <= 7_000_000);
    assert!(figures["page_faults_in_callbacks"] < 100, "the journal's 1,500 pages are mapped at init");

    // It was recording all the while, and the traps work.
    let records = drain(&mut Reader::open(&files(folder.path())[0]).unwrap());
    assert!(steps(&records).len() > 50_000 && records.iter().any(|record| matches!(record, Record::Lost(_))));
    assert!(figures["allocations_in_init"] > 0);
    assert_eq!(command.arg("control").output().unwrap().status.signal(), Some(libc::SIGSYS));
}
