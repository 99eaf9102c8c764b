//! `ncclscope operator`.

use ncclscope_operator::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::Level;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    config: Config,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    /// An object on each line
    Json,
    /// For people
    Text,
}

/// Runs until it is told to stop.
pub(crate) fn run(Arguments { config, log_format, log_level }: Arguments) -> anyhow::Result<()> {
    match log_format {
        LogFormat::Json => log_json(log_level),
        LogFormat::Text => crate::log_to_stderr(log_level),
    }
    // There is a connection to each agent, and a container may start with a limit of 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
        tracing::warn!(%error, "cannot raise the limit on open files, which bounds the pods that can be followed");
    }
    // The default is a thread for each of the node's cores, of which a GPU node has hundreds.
    let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(ncclscope_operator::run(config))
}

fn log_json(level: Level) {
    let format =
        tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_target(false);
    format.with_max_level(level).log_internal_errors(false).with_writer(std::io::stderr).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}
