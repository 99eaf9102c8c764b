//! The Grafana dashboards and the alert rules, as JSON that works with no editing.

#![forbid(unsafe_code)]

mod alerts;
mod builder;
mod fleet;
mod job;
mod panel;
mod probe;
mod table;

pub use alerts::alert_rules;
pub use fleet::fleet_dashboard;
pub use job::{DashboardOptions, ExternalProfiler, JobDashboard, any_job_dashboard};
pub use probe::probe_dashboard;
