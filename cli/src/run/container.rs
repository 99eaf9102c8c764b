//! What a command that enters a container must take along, for when no rank is seen.

use std::ffi::OsString;
use std::path::Path;

const VARIABLES: &str = "NCCL_PROFILER_PLUGIN and NCCL_SCOPE_DIR";

/// `None` unless the command names a container runtime.
pub(super) fn advice(command: &[OsString], plugin: &Path, journals: &Path) -> Option<String> {
    // The folder of journals is another in each run, so its parent is what a script can bind.
    let [plugin, journals] = [plugin, journals].map(|path| path.parent().unwrap_or(path).display());
    let words = command.iter().filter_map(|word| word.to_str()).flat_map(str::split_whitespace);
    let flags = words.filter_map(|word| Path::new(word).file_name()?.to_str()).find_map(|program| match program {
        "apptainer" | "singularity" => Some(format!("--bind {plugin}, with --contain also --bind /dev, and not --cleanenv or --containall")),
        "enroot" => Some(format!(
            "--mount {plugin}:{plugin} --mount {journals}:{journals} --env NCCL_PROFILER_PLUGIN --env NCCL_SCOPE_DIR"
        )),
        "docker" | "podman" | "podman-hpc" | "nerdctl" => Some(format!(
            "-v {plugin}:{plugin} -v {journals}:{journals} -e NCCL_PROFILER_PLUGIN -e NCCL_SCOPE_DIR"
        )),
        "ch-run" => Some(format!("--bind {plugin} --bind {journals}")),
        "bwrap" => Some(format!("--ro-bind {plugin} {plugin} --bind {journals} {journals}")),
        _ => None,
    })?;
    Some(format!(
        "The command enters a container, which needs {VARIABLES}, and the folders that they name at the same \
         paths. Give it {flags}."
    ))
}
