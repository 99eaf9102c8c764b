//! What shows that a link stood still for a moment, or that it only seemed to.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use minicbor::{Decode, Encode};

use crate::observation::{Connection, LocalRank};

/// In nanoseconds. A link that is down for 200 ms is seldom in use from the first of them, and a CPU limit holds
/// a thread for under 100.
pub const MIN_STALL: i64 = 150_000_000;

/// A time in which no chunk ended at one end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Silence {
    #[n(0)] pub carrier: LocalRank,
    #[n(1)] pub connection: Connection,
    #[n(2)] pub sends: bool,
    /// Of the chunk that ended it.
    #[n(3)] pub ordinal: u32,
    /// When the chunk before that one ended.
    #[n(4)] pub from: i64,
    /// When the network took the send, or the receive was posted.
    #[n(5)] pub began: i64,
    #[n(6)] pub until: i64,
    /// Whether the network has declined the send since `from`, for want of the receiver's word that it is ready.
    #[cbor(n(7), default)] pub was_held: bool,
}

impl Silence {
    /// From when on this end waited for the chunk.
    pub fn waited_from(&self) -> i64 {
        self.from.max(self.began)
    }

    /// Whether this end waited long enough.
    pub fn could_be_a_stall(&self) -> bool {
        self.until - self.waited_from() >= MIN_STALL
    }
}

/// Between two times, a rank's process was stopped or its NCCL threads had no CPU, for so long at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct HoldUp {
    #[n(0)] pub rank: LocalRank,
    #[n(1)] pub from: i64,
    #[n(2)] pub until: i64,
    #[n(3)] pub millis: u32,
}
