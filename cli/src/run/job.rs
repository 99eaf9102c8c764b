//! The user's command, with the variables that make NCCL load the plugin.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use ncclscope_wrapper::Wrapper;

use super::loading::{self, PLUGIN_VARIABLE};
use crate::say;

const HELPER_VARIABLE: &str = "NCCL_SCOPE_HELPER";

/// If the command cannot be started, the error is the status that a shell would give.
pub(super) fn run(
    wrapper: &mut Wrapper,
    (program, arguments): (&OsString, &[OsString]),
    plugin: &Path,
    journals: &Path,
    nvtx: bool,
    on_interrupt: impl Fn(),
) -> Result<ExitStatus, ExitCode> {
    if let Some(other) =
        std::env::var_os(PLUGIN_VARIABLE).filter(|other| !other.is_empty() && !plugin.ends_with(other))
    {
        say(format_args!("NCCL loads one profiler, so ours replaces {PLUGIN_VARIABLE}={}", other.display()));
    }
    let mut command = Command::new(program);
    command.args(arguments).env("NCCL_SCOPE_DIR", journals);
    command.envs(loading::variables(plugin, [program].into_iter().chain(arguments)));
    command.envs(nvtx.then_some(("NCCL_SCOPE_NVTX", "1")));
    if std::env::var_os(HELPER_VARIABLE).is_none() {
        command.envs(std::env::current_exe().map(|program| (HELPER_VARIABLE, program)));
    }
    wrapper.run(command, journals.as_os_str(), on_interrupt).map_err(|error| {
        say(format_args!("cannot run {}: {error}", program.display()));
        ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    })
}
