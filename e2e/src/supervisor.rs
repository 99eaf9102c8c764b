//! Owns one of the scripts in `e2e/cluster/` that keep daemons running.
//!
//! The script cleans up when its standard input closes, which the kernel sees to however this process ends. So a
//! supervisor may live in a `static`, which is never dropped.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::checkout::{build_dir, in_checkout};
use crate::interrupt;

const SYSTEM_PATH: [&str; 4] = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// A folder of state, and the programs that work on it.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    state: PathBuf,
    path: OsString,
}

impl Site {
    pub(crate) fn state(&self) -> &Path {
        &self.state
    }

    /// A command that sees nothing of the user's environment: no kube context, Helm settings or proxy.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", &self.path).env("HOME", &self.state).env("STATE", &self.state);
        command.env("KUBECONFIG", self.state.join("kubeconfig"));
        command
    }

    pub(crate) fn script(&self, name: &str) -> Command {
        self.command(in_checkout(&format!("e2e/cluster/{name}.sh")))
    }
}

#[derive(Debug)]
pub(crate) struct Supervisor {
    script: Child,
    site: Site,
}

impl Supervisor {
    /// Starts `e2e/cluster/NAME.sh` with `tools` on its path, and waits until it is ready.
    pub(crate) fn start(name: &str, argument: u16, tools: &[PathBuf]) -> Result<Self> {
        let logs = build_dir()?.with_file_name("logs").join(name);
        let path =
            std::env::join_paths(tools.iter().map(PathBuf::as_path).chain(SYSTEM_PATH.map(Path::new)))?;
        // Not TMPDIR: a socket's path must be short, and nodes hide /run.
        let mut state = tempfile::Builder::new();
        let state =
            state.prefix("ncclscope-").permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
        let site = Site { state: state.path().to_owned(), path };

        let mut script = site.script(name);
        // In a group of its own, Ctrl-C reaches its owner alone.
        script.arg(&logs).arg(argument.to_string()).stdin(Stdio::piped()).process_group(0);
        let mut supervisor =
            Self { script: script.spawn().with_context(|| format!("cannot run {name}.sh"))?, site };
        let _now_the_scripts_to_delete = state.keep();

        while !supervisor.site.state.join("ready").exists() {
            interrupt::check()?;
            ensure!(
                supervisor.script.try_wait()?.is_none(),
                "{name}.sh failed; its logs are in {}",
                logs.display()
            );
            sleep(Duration::from_millis(50));
        }
        Ok(supervisor)
    }

    pub(crate) fn site(&self) -> &Site {
        &self.site
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Waiting closes the script's standard input first.
        let _ = self.script.wait();
    }
}
