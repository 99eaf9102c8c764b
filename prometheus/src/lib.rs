//! Reads Prometheus, Mimir, Thanos and VictoriaMetrics.

#![forbid(unsafe_code)]

mod access;
mod address;
mod client;
mod error;
mod promql;
mod reply;

pub use access::Access;
pub use address::Address;
pub use client::Client;
pub use error::Error;
pub use promql::{any_of, of_cluster, of_namespace, quote};
pub use reply::Series;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
