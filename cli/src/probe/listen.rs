//! `ncclscope probe listen`

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use ncclscope_probe::{DEFAULT_PORT, Listener, SECRET_VARIABLE, Secret};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::say;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The one port that it uses; 0 takes any that is free
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Listen on this address only
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// The interface that measurements must use
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// When to exit
    #[arg(long = "for", value_name = "TIME", default_value = "10m", value_parser = ncclscope_model::units::positive_duration)]
    lasting: Duration,
}

pub(super) fn run(Arguments { port, address, interface, lasting }: Arguments) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    // A secret that was given may be worth keeping out of logs.
    let (secret, shown) = super::secret()?.map(|given| (given, "...".to_owned())).unwrap_or_else(|| {
        let made = Secret::generate();
        (made.clone(), made.expose().to_owned())
    });
    let listener = Listener::bind(super::prober(secret, interface)?, address, port)?;
    let host =
        address.filter(|ip| !ip.is_unspecified()).map_or_else(|| listener.reached_as(), |ip| ip.to_string());
    let port = listener.port();
    let target = match port {
        DEFAULT_PORT => host,
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    };
    say(format_args!(
        "listening on port {port} for {:#}. On another host, run:\n  {SECRET_VARIABLE}={shown} ncclscope probe {target}",
        SignedDuration::try_from(lasting)?
    ));
    listener.serve(lasting, stop);
    Ok(())
}
