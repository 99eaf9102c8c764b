//! The Prometheus that the operator reads back.

use std::convert::Infallible;

use ncclscope_prometheus::{Access, Address};

use crate::profile::Period;

/// The installer's settings. A profile has none, or a tenant could aim the operator and its token anywhere.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "readback")]
pub(crate) struct Settings {
    /// Prometheus, Mimir, Thanos or VictoriaMetrics, to check that jobs are scraped [default: none is read]
    #[arg(long = "prometheus-url", value_name = "URL", value_parser = url)]
    #[arg(env = "NCCLSCOPE_PROMETHEUS_URL", hide_env_values = true)]
    pub url: Option<Result<Address, String>>,
    #[command(flatten)]
    pub access: Access,
    /// How often it is read, for each namespace that has a running job
    #[arg(long = "prometheus-interval", value_name = "TIME", default_value = "30s", value_parser = interval)]
    pub interval: Period,
}

/// A bad one goes to the statuses. To refuse it here would stop the webhook, and print its password.
fn url(text: &str) -> Result<Result<Address, String>, Infallible> {
    Ok(text.parse().map_err(|problem| format!("Prometheus's URL is not valid: {problem}")))
}

fn interval(text: &str) -> Result<Period, String> {
    let period = Period::try_from(text.to_owned())?;
    let is_sane = (Period::seconds(1)..=Period::seconds(600)).contains(&period);
    is_sane.then_some(period).ok_or("it must be from 1s to 10m".into())
}
