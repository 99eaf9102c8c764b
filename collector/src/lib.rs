//! Follows one job over the network: asks its agents, feeds its diagnosis, and publishes its snapshot. It knows
//! nothing of Kubernetes. Whoever calls [`collect`] says where the agents are, and proves itself to them.

#![forbid(unsafe_code)]

mod clock;
mod connection;
mod context;
pub mod http;
mod job;
mod limits;
mod rounds;

pub use clock::MonotonicClock;
pub use context::{COUNTERS, CollectorContext, Counters};
pub use job::{AgentState, AgentTarget, Assignment, Checkpoint, JobState};
pub use rounds::collect;
