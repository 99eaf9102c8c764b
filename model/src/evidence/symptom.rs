//! What is wrong, as data. A finding's sentences are made from this.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use super::Shortfall;
use crate::words::rounded;
use crate::{FindingKind, Measure, Place};

#[derive(Clone, Debug, PartialEq)]
pub enum Symptom {
    /// One link is slow, or a test got nothing through it.
    SlowLink { shortfall: Shortfall, direction: Direction, doubt: Option<LinkDoubt> },
    /// A NIC or a node is slow with several partners.
    SlowPort {
        shortfall: Shortfall,
        side: Side,
        partners: usize,
        /// GPUs that cannot be told apart, since they always ran together.
        among: Vec<String>,
        /// The nodes on which the GPU at the same bus id is slow, this one included.
        recurrences: usize,
    },
    /// Many links that share something are slow. The shortfall is the worst one's.
    SlowGroup { shortfall: Shortfall, links: usize },
    /// A node's own GPUs are slow with each other.
    SlowInsideNode { shortfall: Shortfall },
    /// `hub` is the port in which several stalled links meet, with their number.
    Stalled { hub: Option<(Place, usize)>, is_fatal: bool },
    /// A rank is late by so much in each step.
    Late { seconds: f64, step_seconds: f64 },
    /// By another profiler's metrics, which know nothing of steps.
    LateInOperation { seconds: f64, operation: String, gpu: String },
    /// Ranks wait, and nothing moves.
    Hang { waiters: Waiters, cause: HangCause },
    /// A rank's NIC has received data that its process does not take.
    NotReceiving,
}

impl Symptom {
    pub fn kind(&self) -> FindingKind {
        match self {
            Self::SlowLink { shortfall, .. } | Self::SlowGroup { shortfall, .. } => match shortfall.rate {
                Ok(_) => FindingKind::SlowLink,
                Err(_) => FindingKind::StalledLink,
            },
            Self::SlowPort { .. } | Self::SlowInsideNode { .. } => FindingKind::SlowNode,
            Self::Stalled { .. } => FindingKind::StalledLink,
            Self::Late { .. } | Self::LateInOperation { .. } => FindingKind::Straggler,
            Self::Hang { .. } | Self::NotReceiving => FindingKind::Hang,
        }
    }

    pub fn shortfall(&self) -> Option<&Shortfall> {
        match self {
            Self::SlowLink { shortfall, .. }
            | Self::SlowPort { shortfall, .. }
            | Self::SlowGroup { shortfall, .. }
            | Self::SlowInsideNode { shortfall } => Some(shortfall),
            _ => None,
        }
    }

    /// Rounded, so that noise does not make a status change.
    pub fn measure(&self) -> Measure {
        match (self, self.shortfall()) {
            (Self::Late { seconds, .. }, _) => Measure::Delay { seconds: (seconds * 1e4).round() / 1e4 },
            (_, Some(Shortfall { rate, reference, .. })) => Measure::of_fields(
                rate.clone().ok().map(rounded),
                reference.map(|(rate, _)| rounded(rate)),
                None,
            ),
            _ => Measure::None,
        }
    }
}

/// Which way a link is slow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    One,
    /// With the rate of the way back.
    Both(f64),
    /// The test mixes the two.
    Unknown,
}

/// Why a slow link could be a slow NIC instead.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkDoubt {
    SeveralGpus,
    /// This end has run well with no partner.
    Untried(Place),
}

/// Which of a port's traffic is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Sending,
    Receiving,
    Either,
}

/// A call to NCCL.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub function: String,
    /// A send or a receive has none.
    pub sequence: Option<u32>,
    pub bytes: u64,
}

/// The ranks that wait in one call.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiters {
    pub call: Call,
    pub ranks: usize,
    /// One of them.
    pub waiter: Option<Place>,
}

/// Why ranks wait.
#[derive(Clone, Debug, PartialEq)]
pub enum HangCause {
    /// The rank at the fault's place is missing, and so are `others`.
    Absent { why: Absence, others: usize },
    /// Most ranks never entered the call, so those that did are the odd ones.
    MostAbsent,
    /// So many ranks have ended with no sign of failure that those which wait made a call too many.
    OthersEnded { ranks: usize },
    /// So many ranks ended too close together to tell which was first.
    EndedTogether { ranks: usize },
    /// A rank made another call instead.
    Mismatch { rank: Place, call: Call, is_same_communicator: bool },
}

/// Why a rank is not in a call that others wait in. An end explains the rest, and so comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    Ended(Ending),
    Stopped,
    NeverEntered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// It gave no exit status, and did not destroy the communicator.
    Vanished,
    Failed(u8),
    Finished,
    /// It destroyed the communicator, and has given no exit status.
    Left,
}

/// Something that bears on a fault, and does not decide it.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// What an RDMA device says of itself.
    Nic {
        node: String,
        name: String,
        is_down: bool,
        negotiated_gigabits: Option<u32>,
        times_down: Option<u64>,
        errors: Option<u64>,
    },
    /// A training step has grown longer since the fault began.
    StepTime { usual_seconds: f64, seconds: f64 },
}
