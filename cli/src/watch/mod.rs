//! `ncclscope watch`: jobs and findings as the NcclProfiles' statuses have them, with the user's own rights, or as
//! the collector of one `ncclscope run` has them. An admin also sees the NcclFaults.

mod hardware;
mod job;
mod lines;
mod overview;
mod screen;
mod source;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use jiff::Timestamp;
use ncclscope_report::words::plain;
use tokio::sync::watch;
use tokio::time::timeout;

use self::job::JobSource;
use self::overview::Overview;
use self::screen::Screen;
use self::source::ProfileSource;
use crate::{kubeconfig, say, single_thread_runtime};

/// Ages move on, and the window may have been resized.
const REDRAW_EVERY: Duration = Duration::from_secs(1);
/// A large overview's statuses change all the time.
const MIN_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Show only this namespace [default: all, or the context's if you may not list all]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Show all namespaces, or fail
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    cluster: kubeconfig::Flags,
    /// Show your job under srun or mpirun, and no cluster. ID is Slurm's, as in 4711 or 4711.2 [default: the latest]
    #[arg(long, value_name = "ID", conflicts_with_all = ["namespace", "all_namespaces", "context", "kubeconfig"])]
    job: Option<Option<String>>,
    /// Show the job that was run with this --rendezvous. It needs the same NCCLSCOPE_SECRET
    #[arg(long, value_name = "HOST:PORT")]
    #[arg(conflicts_with_all = ["job", "namespace", "all_namespaces", "context", "kubeconfig"])]
    rendezvous: Option<ncclscope_rendezvous::Address>,
    /// Show how things stand, and exit
    #[arg(long)]
    once: bool,
}

/// kubectl runs us as `kubectl-ncclscope`, and then no command means `watch`.
pub(crate) fn as_kubectl_plugin(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    let is_plugin =
        arguments.first().is_some_and(|program| Path::new(program).ends_with("kubectl-ncclscope"));
    let is_flag = |word: &str| word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&word);
    if is_plugin && arguments.get(1).is_none_or(|first| is_flag(&first.to_string_lossy())) {
        arguments.insert(1, "watch".into());
    }
    arguments
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    let outcome = single_thread_runtime().map_err(Into::into).and_then(|it| it.block_on(follow(arguments)));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // As after `| head`.
        Err(error)
            if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            say(plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn follow(arguments: Arguments) -> Result<()> {
    let job = match (&arguments.job, &arguments.rendezvous) {
        (Some(id), _) => Some(JobSource::of_job(id.as_deref()).await?),
        (_, Some(address)) => Some(JobSource::at(address.clone()).await?),
        _ => None,
    };
    let (answering, (announce, mut news)) =
        (if job.is_some() { "the job" } else { "the API server" }, watch::channel(Overview::default()));
    let following = if let Some((source, overview)) = job {
        announce.send_replace(overview);
        tokio::spawn(source.follow(announce))
    } else {
        let (source, overview) = ProfileSource::open(&arguments).await?;
        announce.send_replace(overview);
        tokio::spawn(source.follow(announce).map(Ok))
    };

    let is_terminal = io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|it| it != "dumb");
    let (mut said, mut is_first) = (lines::Printed::default(), true);
    let mut trouble = None;
    loop {
        let text = {
            let (overview, now): (watch::Ref<'_, Overview>, _) = (news.borrow_and_update(), Timestamp::now());
            if !is_terminal && trouble != overview.trouble {
                trouble.clone_from(&overview.trouble);
                say(trouble.as_ref().map_or(format!("{answering} answers again"), |(_, why)| plain(why)));
            }
            match (is_terminal, arguments.once) {
                (false, _) => said.news(&overview, now),
                (true, true) => Screen::of_terminal().page(&overview, now),
                (true, false) => Screen::of_terminal().frame(&overview, now, is_first),
            }
        };
        io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())?;
        if arguments.once {
            return Ok(());
        }
        is_first = false;
        tokio::time::sleep(MIN_PAUSE).await;
        if let Ok(Err(_)) = timeout(REDRAW_EVERY, news.changed()).await {
            return following.await?;
        }
    }
}
