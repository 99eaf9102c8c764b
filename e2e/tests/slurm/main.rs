//! `run`, `watch` and `probe` under real Slurm, as users who are not root. All tests share one cluster of four nodes,
//! and most run at once, as jobs do on shared nodes.

mod faults;
mod launchers;
mod probe;
mod scripts;
mod troubles;

use std::fs;
use std::path::PathBuf;
use std::process::Output;
use std::sync::{LazyLock, PoisonError, RwLock};

use ncclscope_e2e::Slurm;
use serde_json::Value;

static SLURM: LazyLock<Slurm> = LazyLock::new(|| Slurm::start(4).unwrap());
/// A test that times links has the processors to itself.
static QUIET: RwLock<()> = RwLock::new(());

/// What scripts may use. `rank PORT RECORDING` plays this task's rank, and needs the job to be on node0.
const PRELUDE: &str = r#"
until_true() { for _ in {1..600}; do eval "$1" && return; sleep 0.2; done; echo "it never happened: $1" >&2; exit 99; }
printf '#!/bin/sh\nexec replay --rank "$SLURM_PROCID" --rendezvous "node0:$1" "$RECORDINGS/$2"\n' >rank
printf '#!/bin/sh\nexec python3 /run/home/shared/stuck_job.py "$1" "${2:-$SLURM_PROCID}"\n' >stuck
chmod +x rank stuck
"#;

/// A script of alice's that has ended.
struct Ran {
    folder: PathBuf,
    status: Option<i32>,
    printed: String,
    said: String,
}

fn run(folder: &str, script: &str) -> Ran {
    let _shared = QUIET.read().unwrap_or_else(PoisonError::into_inner);
    run_now(folder, script)
}

fn run_alone(folder: &str, script: &str) -> Ran {
    let _alone = QUIET.write().unwrap_or_else(PoisonError::into_inner);
    run_now(folder, script)
}

fn run_now(folder: &str, script: &str) -> Ran {
    let Output { status, stdout, stderr } =
        SLURM.shell("alice", folder, &[PRELUDE, script].concat()).output().unwrap();
    let [printed, said] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    // Shown if the test fails.
    println!("{printed}{said}");
    Ran { folder: SLURM.home("alice").join(folder), status: status.code(), printed, said }
}

impl Ran {
    #[track_caller]
    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// The names of the files in its folder that hold these words, in order.
    fn files(&self, words: &str) -> Vec<String> {
        let names =
            fs::read_dir(&self.folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let mut names = Vec::from_iter(names.filter(|name| name.contains(words)));
        names.sort();
        names
    }

    fn times_said(&self, words: &str) -> usize {
        self.said.matches(words).count()
    }
}

#[track_caller]
fn only_finding(report: &Value) -> &Value {
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{:#}", report["findings"]) };
    finding
}

/// The message of the report's gap that has this reason.
#[track_caller]
fn gap<'a>(report: &'a Value, reason: &str) -> &'a str {
    let gap = report["gaps"].as_array().into_iter().flatten().find(|gap| gap["reason"] == reason);
    gap.and_then(|gap| gap["message"].as_str())
        .unwrap_or_else(|| panic!("no {reason} in {:#}", report["gaps"]))
}
