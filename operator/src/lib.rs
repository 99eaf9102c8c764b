//! The Kubernetes operator.
//!
//! ```text
//! new pod -> webhook -> inject                           profiles and quotas are watched cluster-wide
//! pods -> survey -> collect (a task per job) -> ledger -> status, Events
//!                                                      -> provision: dashboards, PodMonitors, targets
//! ```
//!
//! The second line runs once for each namespace that has a profile, so others' pods cost nothing and
//! no tenant waits for another. `inject`, `survey`, `ledger` and `status` are pure.

#![forbid(unsafe_code)]

mod board;
mod clock;
mod collect;
mod config;
#[cfg(test)]
mod fixtures;
mod inject;
mod job;
mod ledger;
mod metrics;
mod mirror;
mod names;
mod nodes;
mod operator;
mod pod;
mod profile;
mod provision;
mod quantity;
mod reconcile;
mod status;
mod survey;
mod task;
mod webhook;

pub use config::Config;
pub use operator::run;
