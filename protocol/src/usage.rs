//! Whom a rank works with, in totals since its agent started. They travel as the rest of a reply does.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use minicbor::{Decode, Encode};

use crate::observation::{CommId, LocalRank, Member};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Usage {
    #[n(0)] pub rank: LocalRank,
    /// Since its first message to or from a partner.
    #[n(1)] pub elapsed_millis: u64,
    /// How much of that it spent in operations.
    #[n(2)] pub in_nccl_millis: u64,
    /// The few with most bytes, in the order in which it first met them.
    #[n(3)] pub partners: Vec<Partner>,
    /// The few with most bytes.
    #[n(4)] pub groups: Vec<Group>,
}

/// A rank that it exchanges point-to-point messages with, apart from all-to-alls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Partner {
    #[n(0)] pub peer: Member,
    #[n(1)] pub first_contact: Contact,
    /// In both directions.
    #[n(2)] pub messages: u64,
    #[n(3)] pub sent: u64,
    #[n(4)] pub received: u64,
    /// The time spent in receives from it.
    #[n(5)] pub awaited_millis: u64,
}

/// What a rank first did with a partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
pub enum Contact {
    #[n(0)] Sent,
    /// Before it had received from anyone.
    #[n(1)] SentBeforeAll,
    #[n(2)] Received,
    /// Both, in one launch.
    #[n(3)] Swapped,
}

/// Its all-reduces, all-gathers and reduce-scatters in one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Group {
    #[n(0)] pub communicator: CommId,
    #[n(1)] pub operations: u64,
    #[n(2)] pub bytes: u64,
    /// Of those, the reduce-scatters'.
    #[n(3)] pub scattered_bytes: u64,
}
