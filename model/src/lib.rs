//! What ncclscope's parts share: components, evidence about them, findings, and a job's snapshot.
//!
//! ```text
//! sources ─→ evidence about components ─→ locate ─→ lifecycle ─→ snapshot ─→ status, metrics, report, watch
//! ```

#![forbid(unsafe_code)]

mod baselines;
mod component;
pub mod evidence;
mod finding;
mod goodput;
mod health;
mod link;
mod pipeline;
mod place;
mod snapshot;
mod throughput;
pub mod units;
pub mod words;

pub use baselines::Baselines;
pub use component::{Component, FABRIC, Topology};
pub use finding::{
    EvidenceItem, Finding, FindingKind, FindingState, Location, Measure, NetworkCause, SuspectEnd,
};
pub use goodput::Goodput;
pub use health::{CoverageGap, Health};
pub use link::{Fit, Link, LinkMap, Links, MapCell};
pub use pipeline::{Pipeline, Stage};
pub use place::Place;
pub use snapshot::{Details, Snapshot};
pub use throughput::Throughput;
