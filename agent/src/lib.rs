//! The agent: a pod's journals become observations for the collector, and metrics.
//!
//! [`Agent`] is pure: it is given records and the time. [`Folder`] feeds it from files, and [`serve`]
//! answers for it over HTTP. An [`Exporter`] sends its metrics elsewhere.

#![forbid(unsafe_code)]

mod agent;
mod auth_policy;
mod export;
mod flows;
mod folder;
mod incast;
mod journal;
mod kept;
mod metrics;
mod nics;
mod operations;
mod process;
mod rank;
mod rounds;
mod scrapers;
mod segment_file;
mod sender_timed;
mod server;
mod silences;
mod switch;

pub use agent::{Agent, ProcessId};
pub use auth_policy::AuthPolicy;
pub use export::{Exporter, OtlpEndpoint};
pub use folder::{Folder, READ_EVERY};
pub use metrics::{MetricSettings, Regression};
pub use nics::{Scan, Sysfs};
pub use operations::{OperationSummary, Span};
pub use scrapers::Scrapers;
pub use segment_file::NamedSegment;
pub use server::{Sidecar, encode_reply, serve_to};
pub use silences::MIN_SILENCE;

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000_000_000;
/// Of a time that is converted to a plugin's ticks a second in advance.
const MAX_CLOCK_ERROR: i64 = MILLISECOND / 20;
