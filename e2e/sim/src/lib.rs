//! Simulates GPU jobs with known faults, and feeds them to the real agent and diagnosis.
//!
//! A [`scenario::Scenario`] says what a job is and what befalls it. A [`World`] plays it as NCCL's kernels
//! and proxies would, and writes what the plugin would. [`collect`] takes any such job through agents and
//! diagnosis on a virtual clock, and [`judge`] holds the findings against the truth.
//!
//! Nothing here may borrow a rule or a threshold from the detector: it is there to prove the detector wrong.

#![forbid(unsafe_code)]

mod case;
pub mod collect;
mod dice;
mod draw;
pub mod judge;
pub mod machine;
pub mod periodic;
pub mod scenario;
mod world;

pub use case::{Case, Played, impatient};
pub use world::World;

/// A time on the true clock, counted from the job's start; or a length of time.
pub type Nanos = i64;

/// In [`Nanos`].
pub const MICROSECOND: Nanos = 1_000;
/// In [`Nanos`].
pub const MILLISECOND: Nanos = 1_000_000;
/// In [`Nanos`].
pub const SECOND: Nanos = 1_000_000_000;

const NEVER: Nanos = Nanos::MAX;

/// For showing a time.
pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}

fn nanos(duration: std::time::Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

fn scaled(nanos: Nanos, factor: f64) -> Nanos {
    (nanos as f64 * factor) as Nanos
}
