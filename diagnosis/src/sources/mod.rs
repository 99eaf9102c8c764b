//! The sources of evidence about a running job. A new one is a file that has a [`crate::source::Source`], and its
//! line here.

mod coverage;
mod flapping;
mod inspector;
mod nics;
mod node_health;
mod other_jobs;
mod pipeline;
mod processes;
mod setup;
mod slowdown;
mod stalls;
mod step_time;
mod stragglers;
mod traffic;
