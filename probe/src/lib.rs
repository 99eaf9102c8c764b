//! Measures links, and reads what other tools measured.
//!
//! A [`Prober`] is one host's end of a probe: it listens, or measures against a listener. [`describe`] and
//! [`measure`] ask that of a listener from afar. [`judge`] names the causes of what was slow, and [`import`]
//! gives it other tools' results.

#![deny(unsafe_code)]

mod channel;
mod failure;
#[cfg(test)]
mod fuzz;
mod host;
pub mod import;
mod judge;
mod listener;
mod measurement;
mod nccl;
mod pattern;
mod plan;
mod prober;
mod protocol;
mod remote;
mod secret;
mod sweep;
mod tcp;
mod trouble;
pub mod words;

pub use failure::{Cause, Failure};
pub use host::{End, Gpu, Host, NODE_VARIABLE};
pub use judge::{Grades, Judgement, PathGrade, Rules, Trial, Verdict, judge};
pub use listener::Listener;
pub use measurement::{Measurement, Point, VERSION};
pub use nccl::work;
pub use plan::{Order, Plan, Transport};
pub use prober::Prober;
pub use remote::{describe, measure};
pub use secret::{SECRET_VARIABLE, Secret, ShortSecret};
pub use sweep::Leg;

/// Where a listener listens unless told otherwise.
pub const DEFAULT_PORT: u16 = 29617;
