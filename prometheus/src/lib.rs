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
pub use promql::{any_of, of_cluster, quote};
pub use reply::Series;
