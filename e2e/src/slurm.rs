//! A real Slurm cluster, with each node in a network namespace of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::checkout::{built, in_checkout, tools};
use crate::command::Run;
use crate::supervisor::Supervisor;

/// `node0`, `node1` and so on, half of them under the switch `leaf0` and half under `leaf1`. They share all files,
/// and the users `alice` and `bob`. It stops when it is dropped or the process ends, and its logs then move to
/// `target/logs/slurm/`.
#[derive(Debug)]
pub struct Slurm {
    supervisor: Supervisor,
    pid: String,
}

impl Slurm {
    /// Installs the programs if need be, and returns once the nodes are idle. Users have `ncclscope`, `replay` and
    /// `stuck_job.py` on their path, and the recordings in `$RECORDINGS`.
    pub fn start(nodes: u16) -> Result<Self> {
        Command::new(in_checkout("e2e/cluster/slurm-preflight.sh")).run()?;
        let supervisor = Supervisor::start("slurm", nodes, &[tools("slurm")?])?;
        let pid = fs::read_to_string(supervisor.site().state().join("pid"))?.trim().into();
        let slurm = Self { supervisor, pid };
        // The checkout may be closed to other users.
        let programs = ["ncclscope", "libnccl_profiler_scope.so", "replay"].map(built).into_iter();
        let mut copy = Command::new("cp");
        copy.arg("--recursive").args(programs.collect::<Result<Vec<_>>>()?);
        let shared = slurm.home("shared");
        fs::create_dir(&shared)?;
        copy.args(["e2e/recordings", "e2e/tests/stuck_job.py"].map(in_checkout)).arg(&shared).run()?;
        Command::new("chmod").args(["--recursive", "a+rX"]).arg(shared).run()?;
        Ok(slurm)
    }

    /// A user's home, as it is reached from outside the cluster.
    pub fn home(&self, user: &str) -> PathBuf {
        self.supervisor.site().state().join("home").join(user)
    }

    /// A shell on the login node, in a folder of the user's home that is made if need be.
    pub fn shell(&self, user: &str, folder: &str, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/run/home/shared:/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("HOME", format!("/run/home/{user}")).env("RECORDINGS", "/run/home/shared/recordings");
        command.args(["--target", &self.pid, "--net", "--mount", "--pid", "--uts", "--ipc"]);
        command.args(["setpriv", "--reuid", user, "--regid", user, "--clear-groups", "bash", "-c"]);
        command.arg(format!("umask 022 && mkdir -p ~/{folder} && cd ~/{folder} || exit\n{script}"));
        command
    }
}
