//! The Grafana dashboards, as JSON that works with no editing.

#![forbid(unsafe_code)]

mod job;
mod panel;

pub use job::JobDashboard;
