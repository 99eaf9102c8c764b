//! Several `run`s with `--rendezvous`, on loopback. Real launchers and ranks are in the `slurm` tier.

use std::fs;
use std::io::BufReader;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Dist, Running, assert_says, ends_with, next_line, wait_until};

const SECRET: &str = "0123456789abcdef";
/// Ends with status 3 when its input closes.
const WAITS: &str = "read -r _; exit 3";

struct Job {
    dist: Dist,
    address: String,
}

impl Job {
    fn new() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        Self { dist: Dist::new(), address }
    }

    fn node(&self, rank: &str, script: &str) -> Command {
        let flags = ["--nodes=2", "--node-rank", rank, "--rendezvous", &self.address, "--report=job.json"];
        let mut command = self.dist.run(&flags, script);
        command.env("NCCLSCOPE_SECRET", SECRET);
        command
    }

    fn start(&self, rank: &str) -> Running {
        Running(self.node(rank, WAITS).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn watch(&self) -> Command {
        let mut command = self.dist.ncclscope(&["watch", "--rendezvous", &self.address]);
        command.env("NCCLSCOPE_SECRET", SECRET);
        command
    }

    /// Waits until the collector's first gap is this one.
    fn shows(&self, words: &str) {
        let look = || String::from_utf8(self.watch().arg("--once").output().unwrap().stdout).unwrap();
        wait_until(|| look().contains(words).then_some(()));
    }

    fn notes(&self) -> String {
        let report: Value = serde_json::from_slice(&fs::read(self.dist.path("job.json")).unwrap()).unwrap();
        assert_eq!(report["health"], "Unknown");
        report["notes"].to_string()
    }
}

#[test]
fn nodes_meet_whichever_starts_first_and_watch_ends_with_the_job() {
    for [first, second] in [["0", "1"], ["1", "0"]] {
        let job = Job::new();
        let first = job.start(first);
        let mut nodes = [first, job.start(second)];
        job.shows("No process was seen");
        let mut watch = Running(job.watch().stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(watch.0.stdout.take().unwrap());
        while !next_line(&mut lines).contains("\tRunning\t") {}

        nodes.iter_mut().for_each(|node| drop(node.0.stdin.take()));
        assert_eq!(nodes.map(|mut node| node.status()), [Some(3); 2]);
        while !next_line(&mut lines).contains("\tFinished\t") {}
        assert_eq!(watch.status(), Some(0));
        assert!(!job.notes().contains("Nothing"), "{}", job.notes());
    }
}

#[test]
fn a_node_with_another_secret_is_named_as_missing_and_both_keep_their_status() {
    let job = Job::new();
    let mut first = job.start("0");
    job.shows("Nothing has come from node rank 1");
    for (mut stranger, status) in [(job.node("1", "exit 4"), 4), (job.watch(), 1)] {
        let said = ends_with(status, stranger.env("NCCLSCOPE_SECRET", SECRET.repeat(2)));
        assert_says(&said, "does not have this job's secret");
    }
    assert_eq!(first.status(), Some(3));
    assert_says(&job.notes(), "Nothing has come from node rank 1");
}

#[test]
fn a_port_that_another_program_holds_and_never_answers_on_stops_no_node() {
    let job = Job::new();
    let _taken = TcpListener::bind(&job.address).unwrap();
    assert_says(&ends_with(5, &mut job.node("0", "exit 5")), "cannot listen on port");
    assert_says(&ends_with(6, &mut job.node("1", "exit 6")), "cannot reach task 0: it does not answer");
    assert_says(&job.notes(), "Nothing has come from node rank 1");
}

#[test]
fn a_second_task_of_one_number_is_refused_and_one_that_is_killed_is_named() {
    let job = Job::new();
    let [mut first, mut second] = ["0", "1"].map(|rank| job.start(rank));
    job.shows("No process was seen");
    assert_says(&ends_with(0, &mut job.node("1", "true")), "already has a task 1");
    second.0.kill().unwrap();
    job.shows("Nothing more is heard from");
    assert_eq!(first.status(), Some(3));
    assert_says(&job.notes(), "(node rank 1)");
}

#[test]
fn flags_that_cannot_work_are_refused_before_the_job() {
    let dist = Dist::new();
    assert_says(&dist.refusal(&["--nodes=2", "--node-rank=0", "--rendezvous=node0"], 2), "write HOST:PORT");
    assert_says(&dist.refusal(&["--nodes=2", "--node-rank=0", "--rendezvous=a:1"], 125), "NCCLSCOPE_SECRET");
}
