//! Where the plugin is: beside this program.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub(crate) const FILE_NAME: &str = "libnccl-profiler-scope.so";
/// Cargo allows no hyphen in a library's name.
const CARGOS_FILE_NAME: &str = "libnccl_profiler_scope.so";

pub(crate) fn find() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot tell where this program is")?;
    let found = [FILE_NAME, CARGOS_FILE_NAME]
        .map(|name| program.with_file_name(name))
        .into_iter()
        .find(|path| path.is_file());
    found.with_context(|| {
        format!("{FILE_NAME} is not beside {}: keep the two files together", program.display())
    })
}
