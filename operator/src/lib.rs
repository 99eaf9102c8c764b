//! The Kubernetes operator.
//!
//! ```text
//! new pod -> webhook -> inject                           profiles and quotas are watched cluster-wide
//! pods -> job index -> collectors (a task per job) -> job records -> status, Events
//!                                                         -> provision: dashboards, PodMonitors, targets
//!                                                         -> restart: evictions
//! Prometheus -> readback -> status, and the job records for jobs that keep another profiler
//! NcclProbes -> probe (a task each) -> status;   the findings of both -> placement -> marks on Nodes
//!                                                                    -> fence: probes of suspects, conditions and taints
//! all jobs' evidence -> fabric -> the admin's findings, and verdicts back to the collectors
//! fabric, placement and Nodes -> fault -> an NcclFault for each piece of bad hardware
//! ```
//!
//! The first line runs on every replica. The next run on the leader, once for each namespace that has a
//! profile, so others' pods cost nothing and no tenant waits for another. The last four are the leader's too.
//! `inject`, `job_index`, `job_records` and `status` are pure. No module depends on one that depends on it.
//!
//! The public modules are the resources' types and the pure parts, which `doctor`, `inject`, `report` and
//! `watch` share.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an item is documented where its name is not enough")]

mod admin;
mod allowed_networks;
mod cache;
mod collectors;
pub mod config;
mod context;
#[cfg(test)]
mod definition;
mod election;
mod event;
mod external;
mod fabric;
pub mod fault;
mod fence;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
mod fleet;
pub mod inject;
mod job;
mod job_index;
mod job_records;
pub mod job_report;
mod keys;
pub mod names;
mod nodes;
mod operator;
mod placement;
pub mod pod;
pub mod probe;
pub mod profile;
mod provision;
mod quantity;
mod readback;
mod reconcile;
mod restart;
mod scope;
mod scrape_state;
mod status;
pub mod task;
mod telemetry;
mod webhook;

pub use config::Config;
pub use operator::run;
pub use status::evident_gap;
pub use webhook::unreachable_advice;
