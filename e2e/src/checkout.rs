//! Where things are: the checkout's files, what cargo built, and the fetched programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::command::Run;

/// The full path of a file in this checkout, such as `charts/ncclscope`.
pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A program or library that cargo built along with the running one, such as `ncclscope`.
pub fn built(name: &str) -> Result<PathBuf> {
    let path = build_dir()?.join(name);
    ensure!(path.exists(), "{} is not built: run `make debug` first", path.display());
    Ok(path)
}

/// `target/debug` or its like, where a test lies one level deeper than a binary.
pub(crate) fn build_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let dir = program.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
    Ok(dir.context("this program is in no folder")?.to_owned())
}

/// The bin folder of one of the sets in `e2e/tools/fetch.sh`, which installs it if need be.
pub fn tools(set: &str) -> Result<PathBuf> {
    let printed = Command::new(in_checkout("e2e/tools/fetch.sh")).arg(set).stderr(Stdio::inherit()).run()?;
    Ok(printed.trim_end().into())
}
