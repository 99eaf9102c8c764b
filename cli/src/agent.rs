//! `ncclscope agent`: the two containers that the operator adds to a pod.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ncclscope_agent::Folder;
use tokio::signal::unix::{SignalKind, signal};

use crate::{log_to_stderr, plugin, say, single_thread_runtime};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Put the plugin, and a folder for its journals, into a volume that the job shares
    Install {
        /// The volume
        dir: PathBuf,
    },
    /// Read the journals, and answer the operator and Prometheus
    Serve {
        /// The folder of journals
        #[arg(long)]
        dir: PathBuf,
        /// The address to answer on
        #[arg(long, value_name = "ADDR")]
        listen: SocketAddr,
    },
}

pub(crate) fn run(command: Command) -> Result<()> {
    match command {
        // An init container that fails keeps the job from starting. Without the plugin, NCCL just runs on.
        Command::Install { dir } => install(&dir)
            .unwrap_or_else(|error| say(format_args!("this pod will not be profiled: {error:#}"))),
        Command::Serve { dir, listen } => serve(Folder::new(dir), listen)?,
    }
    Ok(())
}

fn install(volume: &Path) -> Result<()> {
    let (journals, target) = (volume.join("journals"), volume.join(plugin::FILE_NAME));
    fs::create_dir_all(&journals).with_context(|| format!("cannot make {}", journals.display()))?;
    // The job may be any user, and the agent removes its files: so not sticky.
    fs::set_permissions(&journals, Permissions::from_mode(0o777))
        .with_context(|| format!("cannot let the job write in {}", journals.display()))?;
    let plugin = plugin::find()?;
    copy_whole(&plugin, volume, &target).with_context(|| format!("cannot write {}", target.display()))
}

/// Half a library would crash the process that loads it, so it gets its name only when whole.
fn copy_whole(library: &Path, volume: &Path, target: &Path) -> std::io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(volume)?;
    fs::copy(library, draft.path())?;
    fs::set_permissions(draft.path(), Permissions::from_mode(0o755))?;
    draft.persist(target)?;
    Ok(())
}

fn serve(folder: Folder, address: SocketAddr) -> Result<()> {
    log_to_stderr(tracing::Level::INFO);
    single_thread_runtime()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        ncclscope_agent::serve(folder, address, stop).await;
        Ok(())
    })
}
