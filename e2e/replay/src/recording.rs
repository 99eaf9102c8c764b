//! A recording on disk: what was done to the job, and each rank's callbacks. `e2e/recordings/` has the format.

use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::call::Call;
use crate::line;

/// The folder of one recorded job.
#[derive(Clone, Debug)]
pub struct Recording {
    dir: PathBuf,
    truth: Truth,
}

/// What the job was, and what was done to it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Truth {
    /// How many ranks the job had.
    pub ranks: u32,
    /// How many of them shared a node.
    pub ranks_per_node: Option<NonZeroU32>,
    /// How many InfiniBand NICs a node had. With none, it used sockets.
    #[serde(default)]
    pub nics_per_node: u32,
    /// A healthy wire's rate, in Mbit/s.
    pub mbit: f64,
    /// When the warm-up ended, on the clock of the calls.
    pub ready_at_ns: u64,
    /// How long the job ran after its warm-up.
    pub seconds: f64,
    /// Empty for a healthy job.
    pub faults: Vec<Fault>,
}

/// Something that was done to the job on purpose.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Fault {
    /// What was done.
    #[serde(flatten)]
    pub cause: Cause,
    /// Seconds from the end of the warm-up until it began.
    pub from: f64,
    /// Seconds from the end of the warm-up until it ended, if it did.
    pub until: Option<f64>,
}

/// The kinds of fault. Nodes and ranks are given by their numbers.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Cause {
    /// Node `src` to node `dst` ran at `mbit`.
    Link { src: u32, dst: u32, mbit: f64 },
    /// The link from node `src` to node `dst` stood still for `down` seconds in `every`.
    Flap { src: u32, dst: u32, down: f64, every: f64 },
    /// All traffic of `node` ran at `mbit`.
    Nic { node: u32, mbit: f64 },
    /// `rank` was `ms` late in each step.
    #[serde(rename = "slow")]
    Straggler { rank: u32, ms: f64 },
    /// `rank` stopped.
    Stall { rank: u32 },
    /// `rank` was killed.
    Crash { rank: u32 },
}

impl Truth {
    /// The name of the node that `rank` ran on.
    pub fn node_of(&self, rank: u32) -> String {
        format!("node{}", rank / self.ranks_per_node.unwrap_or(NonZeroU32::MIN))
    }

    /// A fault's `from` or `until`, on the clock of the calls.
    pub fn time_of(&self, seconds: f64) -> Duration {
        Duration::from_nanos(self.ready_at_ns) + Duration::from_secs_f64(seconds)
    }
}

impl Recording {
    /// Reads the truth of the recording in `dir`.
    pub fn open(dir: impl Into<PathBuf>) -> Result<Self> {
        let dir = dir.into();
        let path = dir.join("truth.json");
        let truth = read_truth(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { dir, truth })
    }

    /// Opens one of the recordings in this checkout's `e2e/recordings/`.
    pub fn shipped(name: &str) -> Result<Self> {
        Self::open(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("recordings").join(name))
    }

    /// The recording's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What was done to the job.
    pub fn truth(&self) -> &Truth {
        &self.truth
    }

    /// Decodes all the calls of one rank, in the order they were made.
    pub fn calls(&self, rank: u32) -> Result<Vec<Call>> {
        let ranks = self.truth.ranks;
        ensure!(rank < ranks, "there is no rank {rank}: {} has {ranks}, from 0", self.dir.display());
        let path = self.dir.join(format!("rank{rank}.jsonl.xz"));
        read_calls(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

fn read_truth(path: &Path) -> Result<Truth> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn read_calls(path: &Path) -> Result<Vec<Call>> {
    let mut text = Vec::new();
    lzma_rs::xz_decompress(&mut fs::read(path)?.as_slice(), &mut text)?;
    let mut calls = (str::from_utf8(&text)?.lines().zip(1..))
        .filter(|(text, _)| !text.trim().is_empty())
        .map(|(text, number)| line::parse(text).with_context(|| format!("line {number}")))
        .collect::<Result<Vec<_>>>()?;
    // Threads that call at once can be written down out of order.
    calls.sort_by_key(|call| call.at);
    Ok(calls)
}
