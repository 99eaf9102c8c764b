//! Follows one job over the network: asks its agents, feeds its diagnosis, and publishes its snapshot. It knows
//! nothing of Kubernetes. Whoever calls [`collect`] says where the agents are, and proves itself to them.
//! Where agents call in, as under `ncclscope run`, the caller gives their connections to [`Rounds`] itself.

#![forbid(unsafe_code)]

mod assigned;
mod clock;
mod connection;
mod context;
pub mod http;
mod job;
mod limits;
mod rounds;

pub use assigned::collect;
pub use clock::MonotonicClock;
pub use connection::{Answer, Connection};
pub use context::{COUNTERS, CollectorContext, Counters};
pub use job::{AgentState, AgentTarget, Assignment, Checkpoint, FabricAdvice, JobState};
pub use rounds::Rounds;
