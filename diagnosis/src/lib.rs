//! What to ask a job's agents for, and findings from their answers. It is pure: no I/O, clock or Kubernetes.
//!
//! ```text
//! replies ─→ sources ─→ evidence ─→ locate ─→ faults ─→ lifecycle ─→ findings ─→ snapshot
//! ```
//!
//! A collector works in rounds: for each agent [`Diagnosis::request`] and [`Diagnosis::absorb`], and then
//! [`Diagnosis::conclude`]. A probe has no rounds, and gives its evidence to [`diagnose_once`]. A [`FabricView`] joins
//! the evidence of many jobs.

#![forbid(unsafe_code)]

mod agents;
mod clock;
mod cost;
mod diagnosis;
mod fabric;
mod goodput;
mod hold_ups;
mod input;
mod inspections;
mod job;
mod lifecycle;
mod locate;
mod places;
mod pod_groups;
mod roster;
mod sentences;
mod settings;
mod source;
mod sources;
mod start_up;

pub use diagnosis::{Diagnosis, LocatedFindings, diagnose_once};
pub use fabric::{FabricFinding, FabricView, Impact, JobEvidence, Suspects, Verdict};
pub use input::{AgentIdentity, ExternalMetrics, NodeFacts, Notice, OperationTime};
pub use settings::{COLLECT_EVERY, SLOW_BELOW_PERCENT, Settings};

/// A time on the collector's clock, counted from the first that it gave; or a length of time.
type Nanos = i64;

const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1_000_000_000;

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    ncclscope_protocol::timing::quantile(&mut Vec::from_iter(values), 0.5)
}
