//! The agent: a pod's journals become observations for the collector, and metrics.
//!
//! [`Agent`] is pure: it is given records and the time. [`Folder`] feeds it from files, and [`serve`]
//! answers for it over HTTP.

#![forbid(unsafe_code)]

mod agent;
mod audience;
mod crowding;
mod flows;
mod folder;
mod gated;
mod kept;
mod metrics;
mod nics;
mod operations;
mod rank;
mod rounds;
mod seats;
mod server;
mod switch;

pub use agent::{Agent, ProcessId};
pub use audience::Audience;
pub use folder::{Folder, READ_EVERY};
pub use operations::{OperationSummary, Span};
pub use server::{serve, serve_to};

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000_000_000;
