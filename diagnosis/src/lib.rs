//! What to ask a job's agents for, and findings from their answers. It is pure: no I/O, clock or Kubernetes.
//!
//! A collector works in rounds: for each agent [`Diagnosis::request`] and [`Diagnosis::absorb`], and
//! then [`Diagnosis::conclude`]. Each detector turns what it has seen into claims, and the ledger
//! turns claims into findings that open and clear.

#![forbid(unsafe_code)]

mod agents;
mod baselines;
mod cadence;
mod clock;
mod diagnosis;
mod ledger;
mod links;
mod notes;
mod pipeline;
mod roster;
mod sampling;
mod settings;
mod stalls;
mod stragglers;
mod words;

pub use baselines::Baselines;
pub use diagnosis::Diagnosis;
pub use settings::{COLLECT_EVERY, NodeFacts, Settings, Source};

/// A time on the collector's clock, counted from the first that it gave; or a length of time.
type Nanos = i64;

const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1_000_000_000;
