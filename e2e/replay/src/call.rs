//! One profiler callback, as NCCL made it.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, NulError, c_char};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Deserialize;

/// One callback of one rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// When it was made, on a clock common to all ranks.
    pub at: Duration,
    /// Which of the process's threads made it, numbered from 0.
    pub thread: u32,
    /// The function and its arguments.
    pub action: Action,
}

/// Stands for the context or handle that the plugin will return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Id(pub u32);

/// A function of the profiler's table, with its arguments.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields are NCCL's parameters")]
pub enum Action {
    /// `init`: the process joins a communicator.
    Init { context: Id, communicator: Communicator },
    /// `startEvent`.
    Start { context: Id, id: Id, parent: Option<Id>, rank: i32, event: Event },
    /// `recordEventState`, with NCCL's number for the state.
    State { id: Id, state: i32, argument: Option<u64> },
    /// `stopEvent`.
    Stop { id: Id },
    /// `finalize`: the process leaves a communicator.
    Finalize { context: Id },
}

/// What `init` is told.
#[derive(Clone, Debug, PartialEq)]
pub struct Communicator {
    /// The same on every rank.
    pub id: u64,
    /// Absent unless the application named it.
    pub name: Option<Name>,
    /// How many nodes it spans.
    pub nodes: i32,
    /// How many ranks it has.
    pub ranks: i32,
    /// This process's rank in it.
    pub rank: i32,
}

/// An event's type and descriptor. Buffers and streams were not recorded, and are passed as null.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields are those of NCCL's descriptor")]
pub enum Event {
    /// The application's `ncclGroupStart` to `ncclGroupEnd`.
    GroupApi { graph_captured: bool, depth: i32 },
    /// The application's call of a collective.
    CollApi { func: Name, count: usize, datatype: Name, root: i32, graph_captured: bool },
    /// The application's call of a send or a receive.
    P2pApi { func: Name, count: usize, datatype: Name, graph_captured: bool },
    /// The launch of a CUDA kernel.
    KernelLaunch,
    /// The operations that one launch carries.
    Group,
    /// A collective being enqueued.
    Coll {
        sequence: u64,
        func: Name,
        count: usize,
        root: i32,
        datatype: Name,
        channels: u8,
        warps: u8,
        algorithm: Name,
        protocol: Name,
        group: Option<Id>,
    },
    /// A send or a receive being enqueued.
    P2p { func: Name, datatype: Name, count: usize, peer: i32, channels: u8, group: Option<Id> },
    /// One operation's traffic with one peer on one channel. Its `pid` is the playing process's.
    ProxyOp { channel: u8, peer: i32, steps: i32, chunk_size: i32, is_send: bool },
    /// One transfer of a `ProxyOp`.
    ProxyStep { step: i32 },
    /// One operation's kernel on one channel, with the GPU's clock at its start.
    KernelCh { channel: u8, timer: u64 },
}

/// A C string that lives for ever, like NCCL's literals: equal texts share one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(&'static CStr);

impl Name {
    /// The one copy of `text`.
    pub fn new(text: &str) -> Result<Self, NulError> {
        static KNOWN: Mutex<BTreeSet<&'static CStr>> = Mutex::new(BTreeSet::new());
        let text = CString::new(text)?;
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = known.get(text.as_c_str()).copied().unwrap_or_else(|| Box::leak(text.into_boxed_c_str()));
        known.insert(name);
        Ok(Self(name))
    }

    pub(crate) fn as_ptr(self) -> *const c_char {
        self.0.as_ptr()
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, text: &&str) -> bool {
        self.0.to_bytes() == text.as_bytes()
    }
}
