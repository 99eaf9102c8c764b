//! What is wrong, as data. A finding's sentences are made from this.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use super::stop::{Crash, HangCause, Standstill, Waiters};
use super::{Shortfall, StallCourse};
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
    /// A NIC has come up slower than the same one on other nodes, whatever its traffic shows.
    DegradedNic { shortfall: Shortfall, limit: NicLimit, is_used: bool },
    /// Many links that share something are slow. The shortfall is the worst one's.
    SlowGroup { shortfall: Shortfall, links: usize },
    /// A node's own GPUs are slow with each other.
    SlowInsideNode { shortfall: Shortfall },
    /// `hub` is the port in which several stalled links meet, with their number.
    Stalled { hub: Option<(Place, usize)>, course: StallCourse },
    /// A rank is late by so much in each step.
    Late { seconds: f64, step_seconds: f64 },
    /// By another profiler's metrics, which know nothing of steps.
    LateInOperation { seconds: f64, operation: String, gpu: String },
    /// Ranks wait, and nothing moves.
    Hang { waiters: Waiters, cause: HangCause },
    /// A rank's NIC has received data that its process does not take.
    NotReceiving,
    /// Nothing moves, and no rank is in NCCL.
    Standstill(Standstill),
    /// A rank has ended before its time.
    Crash(Crash),
    /// Training steps have grown, and no other fault explains it.
    Slowdown { usual_seconds: f64, seconds: f64, delay: Delay },
}

impl Symptom {
    pub fn kind(&self) -> FindingKind {
        match self {
            Self::SlowLink { shortfall, .. } | Self::SlowGroup { shortfall, .. } => match shortfall.rate {
                Ok(_) => FindingKind::SlowLink,
                Err(_) => FindingKind::StalledLink,
            },
            Self::SlowPort { .. } | Self::DegradedNic { .. } | Self::SlowInsideNode { .. } => {
                FindingKind::SlowNode
            }
            Self::Stalled { course, .. } => course.kind(),
            Self::Late { .. } | Self::LateInOperation { .. } => FindingKind::Straggler,
            Self::Hang { .. } | Self::NotReceiving | Self::Standstill(_) => FindingKind::Hang,
            Self::Crash(_) => FindingKind::Crash,
            Self::Slowdown { .. } => FindingKind::Slowdown,
        }
    }

    pub fn shortfall(&self) -> Option<&Shortfall> {
        match self {
            Self::SlowLink { shortfall, .. }
            | Self::SlowPort { shortfall, .. }
            | Self::DegradedNic { shortfall, .. }
            | Self::SlowGroup { shortfall, .. }
            | Self::SlowInsideNode { shortfall } => Some(shortfall),
            _ => None,
        }
    }

    /// Rounded, so that noise does not make a status change.
    pub fn measure(&self) -> Measure {
        match (self, self.shortfall()) {
            (Self::Late { seconds, .. }, _) => Measure::Delay { seconds: (seconds * 1e4).round() / 1e4 },
            (Self::Slowdown { usual_seconds, seconds, .. }, _) => {
                Measure::Delay { seconds: ((seconds - usual_seconds) * 1e3).round() / 1e3 }
            }
            (Self::Stalled { course: StallCourse::Recurs(flaps), .. }, _) => {
                Measure::Delay { seconds: rounded(flaps.seconds * 1e3) as f64 / 1e3 }
            }
            (_, Some(Shortfall { rate, reference, .. })) => Measure::of_fields(
                rate.clone().ok().map(rounded),
                reference.map(|(rate, _)| rounded(rate)),
                None,
            ),
            _ => Measure::None,
        }
    }
}

/// A link stands still for so long, so often, on average.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flaps {
    pub seconds: f64,
    pub every_seconds: f64,
}

impl Flaps {
    /// Of the time.
    pub fn share(self) -> f64 {
        (self.seconds / self.every_seconds.max(1e-9)).min(1.0)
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

/// What holds a NIC below its peers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NicLimit {
    Down,
    PortRate,
    Pcie { lanes: u8, gigatransfers: u8 },
}

/// Which of a port's traffic is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Sending,
    Receiving,
    Either,
}

/// Where a slowdown's time goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Delay {
    /// On most ranks.
    OutsideNccl,
    /// These ranks work for longer, as a pipeline's stage may, and the rest wait.
    SomeRanks(Vec<u32>),
    /// One rank after another is late.
    InTurn,
    /// In operations of this name.
    Operation(String),
}
