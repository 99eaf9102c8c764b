//! `ncclscope agent`: the two containers that the operator adds to a pod.

mod access;
mod memory;
mod supervisor;

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ncclscope_agent::{Exporter, Folder, Sidecar};
use ncclscope_metrics::Labels;
use tokio::signal::unix::{SignalKind, signal};

use crate::outputs::{self, OutputPlan};
use crate::{log_to_stderr, plugin, say, single_thread_runtime};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Put the plugin, its helper and a folder for its journals into a volume that the job shares
    Install {
        /// The volume
        dir: PathBuf,
    },
    /// Put this program into a volume, for a probe's pod whose image does not have it
    InstallBinary {
        /// The volume
        dir: PathBuf,
    },
    /// Take a short look at a process, as the plugin's helper
    #[command(hide = true)]
    Inspect {
        pid: u32,
        output: PathBuf,
        /// Write nothing if the process may not be read, and say so by the exit status
        #[arg(long)]
        if_allowed: bool,
    },
    /// Read the journals, and answer the operator and Prometheus
    Serve {
        /// The folder of journals
        #[arg(long)]
        dir: PathBuf,
        /// The address to answer on
        #[arg(long, value_name = "ADDR", required_unless_present_any = ["textfile", "otlp"])]
        listen: Option<SocketAddr>,
        #[command(flatten)]
        access: access::Flags,
        #[arg(long, hide = true, env = supervisor::VARIABLE)]
        supervisor_pid: Option<u32>,
        #[command(flatten)]
        outputs: Box<outputs::Flags>,
    },
}

pub(crate) fn run(command: Command) -> Result<()> {
    match command {
        // An init container that fails keeps the job from starting. Without the plugin, NCCL just runs on.
        Command::Install { dir } => install(&dir)
            .unwrap_or_else(|error| say(format_args!("this pod will not be profiled: {error:#}"))),
        Command::InstallBinary { dir } => install_binary(&dir)?,
        Command::Inspect { pid, if_allowed: true, .. } if ncclscope_inspect::is_refused(pid) => {
            std::process::exit(ncclscope_journal::NOT_ALLOWED_STATUS)
        }
        Command::Inspect { pid, output, .. } => {
            let beside = output.parent().and_then(|it| fs::read_dir(it).ok()).into_iter().flatten().flatten();
            let ranks = beside
                .filter(|it| it.file_name().to_string_lossy().ends_with(ncclscope_journal::FILE_SUFFIX));
            plugin::write_whole(&*ncclscope_inspect::inspect(pid, ranks.count()).encode(), &output)?;
        }
        Command::Serve { dir, listen, access, supervisor_pid, outputs } => {
            log_to_stderr(tracing::Level::INFO);
            let Some(supervisor_pid) = supervisor_pid else { return supervisor::supervise() };
            supervisor::die_with(supervisor_pid)?;
            memory::stay_below_the_limit();
            serve(sidecar(access, Folder::new(dir), listen, *outputs))?;
        }
    }
    Ok(())
}

fn install(volume: &Path) -> Result<()> {
    let (journals, target) = (volume.join("journals"), volume.join(plugin::FILE_NAME));
    fs::create_dir_all(&journals).with_context(|| format!("cannot make {}", journals.display()))?;
    // The job may be any user, and the agent removes its files: so not sticky.
    fs::set_permissions(&journals, Permissions::from_mode(0o777))
        .with_context(|| format!("cannot let the job write in {}", journals.display()))?;
    // For ranks that the pod's variables do not reach.
    if let Ok(detail) = std::env::var("NCCL_SCOPE_DETAIL") {
        fs::write(volume.join("detail"), detail).context("cannot note the detail")?;
    }
    plugin::write_whole(plugin::open()?, &target)
        .with_context(|| format!("cannot write {}", target.display()))?;
    install_helper(volume)
        .unwrap_or_else(|error| say(format_args!("findings will have no stacks: {error:#}")));
    Ok(())
}

/// The volume is in memory, and to be killed for filling it would keep the job from starting.
fn install_helper(volume: &Path) -> Result<()> {
    const SPARE_BYTES: u64 = 16 << 20;
    let needed = fs::metadata(std::env::current_exe()?)?.len() + SPARE_BYTES;
    let has_room = ncclscope_inspect::Cgroup::own().free_bytes().is_none_or(|free| free >= needed);
    anyhow::ensure!(has_room, "the helper needs {} MiB: raise agent.resources", needed >> 20);
    install_binary(volume)
}

fn install_binary(volume: &Path) -> Result<()> {
    let (this, target) = (File::open(std::env::current_exe()?)?, volume.join("ncclscope"));
    plugin::write_whole(this, &target).with_context(|| format!("cannot write {}", target.display()))
}

/// An output that cannot be had is done without, since findings do not depend on it.
fn sidecar(
    access: access::Flags,
    mut folder: Folder,
    address: Option<SocketAddr>,
    flags: outputs::Flags,
) -> Sidecar {
    let mut plan = OutputPlan::new(flags, "unknown", true);
    folder.configure_metrics(plan.settings.clone());
    let mut exporter = Exporter::new(plan.labels.clone(), plan.settings.interval);
    if let Err(error) = plan.start(&mut exporter) {
        tracing::warn!("{error:#}");
    }
    plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let cluster = Labels::default().with(plan.settings.cluster.map(|name| ("cluster", name)));
    let scraped_labels = if plan.is_on_its_own { plan.labels } else { cluster };
    let (auth_policy, scrapers) = access.resolve(std::env::var_os("NCCLSCOPE_POD_NAME").is_some());
    Sidecar { auth_policy, scrapers, folder, address, scraped_labels, exporter }
}

fn serve(sidecar: Sidecar) -> Result<()> {
    single_thread_runtime()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        sidecar.serve(stop).await;
        Ok(())
    })
}
