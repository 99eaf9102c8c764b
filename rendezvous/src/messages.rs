//! What tasks say to task 0, and what it says to them. All are of one release, so these may change freely.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::Snapshot;
use ncclscope_protocol::Totals;
use ncclscope_report::Operation;
use serde::{Deserialize, Serialize};

/// The first message, which every release must be able to read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub release: String,
    pub purpose: serde_json::Value,
}

pub(crate) fn release() -> String {
    format!("{} ({})", env!("CARGO_PKG_VERSION"), ncclscope_protocol::OBSERVATIONS_PATH)
}

/// The answer to a call: whether the caller may stay, or why not.
pub type Welcome = Result<(), String>;

/// What a call is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// [`Order`]s come, and [`Response`]s go back.
    Run(Member),
    /// The job's name comes, and then [`Order::State`]s.
    Watch,
    /// The caller listens for measurements on this port, until task 0 hangs up.
    Probe(Member, u16),
}

/// One task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub number: u32,
    /// How many tasks it takes the job to have.
    pub of: u32,
    /// Tells it from another process that has its number.
    pub instance: String,
    /// What the launcher calls its node, or else the host's name.
    pub node: String,
    /// What its node shares with others, such as `switch=leaf-7`.
    pub topology: Vec<String>,
    /// For how long, as it calls, its ranks have run with task 0 out of reach.
    pub missed: Duration,
}

/// From a collector to a task.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The body is a request for the task's agent.
    Ask {
        /// On the collector's clock.
        sent_at: Timestamp,
        /// Whether the collector is about to end, though the task's command may not have.
        is_last: bool,
    },
    /// Read the clock, at once.
    Ping,
    /// What has been concluded, with only the slowest links.
    State(Arc<Snapshot>),
    /// End the command, which has hung.
    EndCommand,
    /// Nothing more is wanted of the task.
    Release,
    /// The collector is busy, and not gone.
    KeepAlive,
}

/// From a task to a collector. Times are nanoseconds on the clock of its records.
#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    /// To [`Order::Ping`].
    Clock(i64),
    /// To [`Order::Ask`]. The body is the agent's reply, which was made between these times.
    Reply(i64, i64, Progress),
    /// To nothing: the command has ended.
    Ended(Progress),
}

/// What a task tells beside its agent's replies.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub totals: Totals,
    /// Since its last message.
    pub events: Vec<Event>,
    /// The UUIDs of its ranks' GPUs, when those may have changed.
    pub gpus: Vec<String>,
    /// Its command's name for what it is doing, and for how long it has, when that has changed.
    pub segment: Option<(String, Duration)>,
    /// All so far, now and then.
    pub operations: Option<Vec<OperationTimes>>,
    /// Its command's, as `wait` gives it, once that has ended.
    pub status: Option<i32>,
    /// Set once, when the task has nothing more to tell.
    pub last: Option<Spans>,
}

/// One task's operations of one kind and size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperationTimes {
    pub operation: Operation,
    /// Where its kind stands in the report.
    pub order: u8,
    pub bus_factor: f64,
    /// Seconds, each for an equal share of them.
    pub quantiles: Vec<f32>,
}

/// What a task learns that its agent cannot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// It was asked to end.
    Cancelled,
    OutOfMemory,
    /// A GPU's UUID, and the driver's code.
    Xid(String, u64),
}

/// A task's first and last operations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spans {
    pub first: Vec<Span>,
    pub last: VecDeque<Span>,
    /// How many lay between them.
    pub left_out: u64,
}

/// One rank's time in one operation. Times are nanoseconds since 1970, on the collector's clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Span {
    pub rank: u32,
    pub communicator: u64,
    pub ranks: u32,
    pub function: Cow<'static, str>,
    pub sequence: u32,
    pub bytes: Option<u64>,
    pub peers: Vec<u32>,
    pub began: i64,
    pub ended: i64,
    pub is_finished: bool,
}
