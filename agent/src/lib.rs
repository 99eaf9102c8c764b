//! The agent: a pod's journals become observations for the collector, and metrics.
//!
//! [`Agent`] is pure: it is given records and the time. [`Folder`] feeds it from files, and [`serve`]
//! answers for it over HTTP.

#![forbid(unsafe_code)]

mod agent;
mod blind_spot;
mod flows;
mod folder;
mod gated;
mod kept;
mod metrics;
mod nics;
mod operations;
mod rank;
mod rounds;
mod server;

pub use agent::{Agent, ProcessId};
pub use folder::{Folder, READ_EVERY};
pub use operations::OperationSummary;
pub use server::serve;

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000_000_000;
