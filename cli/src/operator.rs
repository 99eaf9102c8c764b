//! `ncclscope operator`.

use ncclscope_operator::Config;

/// Runs until it is told to stop.
pub(crate) fn run(config: Config) -> anyhow::Result<()> {
    crate::log_to_stderr(tracing::Level::INFO);
    // The default is a thread for each of the node's cores, of which a GPU node has hundreds.
    let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(ncclscope_operator::run(config))
}
