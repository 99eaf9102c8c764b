//! Plays a recorded NCCL job in real time. It knows nothing of ncclscope: like NCCL, it loads whichever
//! profiler `NCCL_PROFILER_PLUGIN` names, or else `libnccl-profiler.so`, and runs on without one.

mod laps;
mod rendezvous;
mod tempo;

use std::env;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ncclscope_replay::{Player, Profiler, Recording};

use crate::tempo::Tempo;

/// Plays a recorded NCCL job, in real time, into the profiler plugin that NCCL_PROFILER_PLUGIN names.
///
/// Starts a process for each rank, with RANK, WORLD_SIZE and NCCL_HOSTID set. Prints {"startsAt": SECONDS}, the
/// Unix time on which the recording's t=0 falls.
#[derive(Parser)]
#[command(name = "replay")]
struct Arguments {
    /// A folder with truth.json and rankN.jsonl.xz
    recording: PathBuf,
    /// Play only this rank, as one pod of a job does
    #[arg(long, requires = "rendezvous")]
    rank: Option<u32>,
    /// Where the ranks meet to agree on the start. Rank 0 listens on the port
    #[arg(long, value_name = "HOST:PORT", requires = "rank")]
    rendezvous: Option<String>,
    /// Play one step over and over, as the file `order` in this folder says
    #[arg(long, value_name = "FOLDER", requires = "rank")]
    laps: Option<PathBuf>,
    /// Play this rank for a parent, which is on the socket at standard input
    #[arg(long, hide = true, conflicts_with = "rank")]
    child: Option<u32>,
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| complain(&format!("{error:#}")));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: Arguments) -> Result<()> {
    let recording = Recording::open(arguments.recording)?;
    match (arguments.rank.zip(arguments.rendezvous), arguments.child) {
        (Some((rank, address)), _) => play_rank(&recording, rank, arguments.laps.as_deref(), || {
            rendezvous::over_tcp(&address, rank, recording.truth().ranks).inspect(announce)
        }),
        (None, Some(rank)) => play_rank(&recording, rank, None, || {
            rendezvous::follow(UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?))
        }),
        (None, None) => play_job(&recording),
    }
}

fn play_job(recording: &Recording) -> Result<()> {
    let spawned = (0..recording.truth().ranks).map(|rank| spawn_rank(recording, rank));
    let (children, sockets): (Vec<_>, Vec<_>) = spawned.collect::<Result<_>>()?;
    announce(&rendezvous::lead(sockets)?);
    for (rank, mut child) in children.into_iter().enumerate() {
        let status = child.wait()?;
        ensure!(status.success(), "rank {rank} failed ({status})");
    }
    Ok(())
}

fn spawn_rank(recording: &Recording, rank: u32) -> Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["--child", &rank.to_string(), "--"])
        .arg(recording.dir())
        .env("RANK", rank.to_string())
        .env("WORLD_SIZE", recording.truth().ranks.to_string())
        .env("NCCL_HOSTID", recording.truth().node_of(rank))
        .stdin(OwnedFd::from(theirs));
    // SAFETY: `prctl` is a plain system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    Ok((command.spawn().with_context(|| format!("cannot start rank {rank}"))?, ours))
}

/// Everything slow happens before `agree_on_start`, so that no rank begins late.
fn play_rank(
    recording: &Recording,
    rank: u32,
    laps: Option<&Path>,
    agree_on_start: impl FnOnce() -> Result<SystemTime>,
) -> Result<()> {
    let calls = recording.calls(rank)?;
    let mut player = named_profiler().map(Player::new);
    if let Some(player) = &mut player {
        player.prepare_for(&calls);
    }
    let start = agree_on_start()?;
    if let Some(folder) = laps {
        return laps::play(&calls, &mut player, start, folder, rank);
    }
    let tempo = Tempo::starting_at(start);
    for call in &calls {
        tempo.wait_until(call.at);
        if let Some(player) = &mut player {
            player.perform(call);
        }
    }
    Ok(())
}

fn named_profiler() -> Option<Profiler> {
    let name = env::var_os("NCCL_PROFILER_PLUGIN").filter(|name| !name.is_empty());
    let name = Some(name.unwrap_or("libnccl-profiler.so".into()))
        .filter(|name| !name.eq_ignore_ascii_case("none"))?;
    // SAFETY: whoever sets the variable, or puts a library under that name, vouches for the library, as they do to NCCL.
    let loaded = unsafe { Profiler::load(name) };
    loaded.inspect_err(|error| complain(&format!("running on without a profiler: {error:#}"))).ok()
}

/// In one write, since all ranks share the stream.
fn complain(text: &str) {
    let _ = io::stderr().write_all(format!("replay: {text}\n").as_bytes());
}

fn announce(start: &SystemTime) {
    let seconds = start.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    println!("{}", serde_json::json!({ "startsAt": seconds }));
}
