//! How NCCL is led to the plugin. NCCL 2.27.3, which PyTorch 2.8 has, takes a file name and no path. But a name is
//! found only through `LD_LIBRARY_PATH`, so a command that may not keep that variable gets the path.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::Path;
use std::{env, fs};

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
pub(super) const PLUGIN_VARIABLE: &str = "NCCL_PROFILER_PLUGIN";
/// These give their command a search path of their own.
const CONTAINER_RUNTIMES: [&str; 7] =
    ["apptainer", "singularity", "enroot", "shifter", "ch-run", "docker", "podman"];
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// The variables to set for a command of these words.
pub(super) fn variables<'a>(
    plugin: &Path,
    words: impl Iterator<Item = &'a OsString>,
) -> Vec<(&'static str, OsString)> {
    let mut texts =
        words.flat_map(|word| [Some(word.to_string_lossy().into_owned()), script(word)]).flatten();
    let by_name = || {
        let (folder, name) = (plugin.parent()?, plugin.file_name()?);
        // Another library there could take the place of one of the job's.
        let is_other = |file: OsString| file != name && file.to_string_lossy().contains(".so");
        let is_alone = !fs::read_dir(folder).ok()?.flatten().any(|entry| is_other(entry.file_name()));
        let before = env::var_os(SEARCH_PATH).filter(|path| !path.is_empty());
        let path = env::join_paths(before.iter().flat_map(env::split_paths).chain([folder.into()])).ok()?;
        is_alone.then(|| vec![(PLUGIN_VARIABLE, name.into()), (SEARCH_PATH, path)])
    };
    let keeps_search_path = !texts.any(|text| may_replace_search_path(&text));
    keeps_search_path.then(by_name).flatten().unwrap_or_else(|| vec![(PLUGIN_VARIABLE, plugin.into())])
}

/// The text of the shell script that a word names.
fn script(word: &OsStr) -> Option<String> {
    let path = Some(Path::new(word)).filter(|path| path.is_file())?;
    let mut bytes = Vec::new();
    fs::File::open(path).ok()?.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    let is_script = bytes.starts_with(b"#!") || path.extension().is_some_and(|it| it == "sh");
    is_script.then(|| String::from_utf8_lossy(&bytes).into_owned())
}

fn may_replace_search_path(text: &str) -> bool {
    let replaces = |line: &str| line.matches(SEARCH_PATH).count() == 1;
    let is_runtime = |word: &str| CONTAINER_RUNTIMES.iter().any(|it| word.rsplit('/').next() == Some(it));
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.any(|line| replaces(line) || line.split_whitespace().any(is_runtime))
}

#[cfg(test)]
mod tests {
    use super::may_replace_search_path;

    #[test]
    fn a_search_path_survives_being_extended_and_not_being_set_or_a_container() {
        for kept in
            ["torchrun", "export LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH\npython a.py", "# LD_LIBRARY_PATH=/x"]
        {
            assert!(!may_replace_search_path(kept), "{kept}");
        }
        for lost in
            ["LD_LIBRARY_PATH=/x", "cd a\nunset LD_LIBRARY_PATH", "/usr/bin/apptainer", "exec enroot start a"]
        {
            assert!(may_replace_search_path(lost), "{lost}");
        }
    }
}
