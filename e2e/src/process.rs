//! Programs that a test runs beside itself, and that never outlive it.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Result;

use crate::command::Run;

/// A program that is killed when its standard input closes, as it does at `wait`, at drop, or if we die.
pub fn until_dropped(program: PathBuf) -> Command {
    let script = r#"exec 3<&0; (read -r _ <&3; kill -KILL $$) >/dev/null 2>&1 & exec "$0" "$@""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(program).stdin(Stdio::piped());
    shell
}

/// Sends a signal, such as `STOP`.
pub fn signal(child: &Child, name: &str) -> Result<()> {
    Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &child.id().to_string()]).run().map(drop)
}
