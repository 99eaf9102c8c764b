//! A file that the user names, which may be standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

pub(crate) const STANDARD_INPUT: &str = "-";

pub(crate) fn name_of(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".into() } else { path.display().to_string() }
}

/// Reads no further than shows a file to be too large, and names the file in any error.
pub(crate) fn parse<T>(path: &Path, max_bytes: usize, parser: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(max_bytes as u64 + 1).read_to_end(&mut bytes);
    let outcome = if path == STANDARD_INPUT {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut it| read(&mut it))
    };
    outcome.with_context(|| format!("cannot read {}", name_of(path)))?;
    parser(&bytes).context(name_of(path))
}
