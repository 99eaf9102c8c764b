//! The binary as its users meet it, and the formats that it must go on reading.

mod agent;
mod formats;
mod inject;
mod installed;
mod layers;
mod nodes;
mod outputs;
mod probe;
mod report;
mod report_file;
mod run;
mod signals;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ncclscope");
const PLUGIN: &str = "libnccl-profiler-scope.so";
/// No test here loads the plugin, so any file will do.
const PLUGINS_BYTES: &str = "a plugin";

/// A folder that holds the binary and a plugin, as dist/ does, and that commands run in.
struct Dist(TempDir);

impl Dist {
    fn new() -> Self {
        let dist = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::hard_link(BINARY, dist.path("ncclscope")).unwrap();
        fs::write(dist.path(PLUGIN), PLUGINS_BYTES).unwrap();
        dist
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn ncclscope(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("ncclscope"));
        command.args(arguments).current_dir(&self.0).env("TMPDIR", self.0.path());
        command.env_remove("NCCL_PROFILER_PLUGIN");
        command
    }

    /// `ncclscope run FLAGS -- sh -c SCRIPT`
    fn run(&self, flags: &[&str], script: &str) -> Command {
        self.ncclscope(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
    }

    /// What `run` says when it will not start a job.
    #[track_caller]
    fn refusal(&self, flags: &[&str], status: i32) -> String {
        let said = ends_with(status, &mut self.run(flags, "touch started"));
        assert!(!self.path("started").exists(), "the job was started: {said}");
        said
    }
}

/// Runs a command, checks its exit status, and returns its standard error.
#[track_caller]
fn ends_with(expected: i32, command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let said = String::from_utf8_lossy(&stderr).into_owned();
    assert_eq!(status.code(), Some(expected), "{said}");
    said
}

#[track_caller]
fn assert_says(said: &str, words: &str) {
    assert!(said.contains(words), "{words:?} is not in {said:?}");
}

/// A process that ends with the test, even a failed one.
struct Running(Child);

impl Running {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn children(&self) -> Vec<Pid> {
        let listed = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.0.id())).unwrap();
        listed.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    }

    fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn wait_until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    (0..3000).find_map(|_| look().ok_or_else(pause).ok()).expect("it never happened")
}

fn next_line(stream: &mut BufReader<impl Read>) -> String {
    let mut line = String::new();
    assert_ne!(stream.read_line(&mut line).unwrap(), 0, "the stream has ended");
    line.trim_end().to_owned()
}
