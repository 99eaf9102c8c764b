//! The Kubernetes operator.
//!
//! ```text
//! new pod -> webhook -> inject                           profiles and quotas are watched cluster-wide
//! pods -> survey -> collect (a task per job) -> ledger -> status, Events
//!                                                      -> provision: dashboards, PodMonitors, targets
//! Prometheus -> readback -> status, and the ledger for jobs that keep another profiler
//! NcclProbes -> probe (a task each) -> status;   the findings of both -> placement -> marks on Nodes
//! ```
//!
//! The first line runs on every replica. The next run on the leader, once for each namespace that has a
//! profile, so others' pods cost nothing and no tenant waits for another. The last is the leader's too.
//! `inject`, `survey`, `ledger` and `status` are pure.

#![forbid(unsafe_code)]

mod admin;
mod board;
mod clock;
mod collect;
mod config;
#[cfg(test)]
mod definition;
pub mod doctor;
mod election;
mod event;
#[cfg(test)]
mod fixtures;
mod fleet;
#[cfg(test)]
mod fuzz;
mod http;
mod inject;
mod job;
mod keys;
mod ledger;
pub mod manifest;
mod metrics;
mod mirror;
mod names;
mod nodes;
mod operator;
mod placement;
mod pod;
mod probe;
mod profile;
mod provision;
mod quantity;
mod reach;
mod readback;
mod reconcile;
mod scope;
mod status;
mod survey;
mod task;
mod webhook;
mod yaml;

pub use config::Config;
pub use operator::run;
