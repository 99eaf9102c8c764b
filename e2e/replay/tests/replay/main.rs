//! The replayer, checked against a plugin that writes down what it is told.

mod binary;
mod player;
mod recording;

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

const INIT: &str =
    r#"{"t":0,"thread":0,"call":"init","ctx":1,"commId":"a1","commName":"","nNodes":2,"nRanks":2,"rank":1}"#;

/// A recording in which every rank makes the calls in `lines`.
fn recording_of(ranks: u32, lines: &[&str]) -> TempDir {
    let dir = TempDir::new().unwrap();
    let truth = json!({"ranks": ranks, "mbit": 2000, "seconds": 1, "faults": [], "readyAtNs": 0});
    fs::write(dir.path().join("truth.json"), truth.to_string()).unwrap();
    (0..ranks).for_each(|rank| write_rank(dir.path(), rank, lines));
    dir
}

fn write_rank(dir: &Path, rank: u32, lines: &[&str]) {
    let mut file = fs::File::create(dir.join(format!("rank{rank}.jsonl.xz"))).unwrap();
    lzma_rs::xz_compress(&mut lines.join("\n").as_bytes(), &mut file).unwrap();
}
