//! Evidence about a path through the network, from a job's traffic or from a test.

use std::sync::Arc;

use jiff::Timestamp;

use crate::Place;

/// What is known of one path.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// The sender, the receiver, and then any other ports that took part.
    pub ends: Vec<PathEnd>,
    /// Whether its rate mixes both directions, as those of ping-pongs and collectives do.
    pub is_both_ways: bool,
    /// The name of the test that measured it alone, or `None` for a job's own traffic. Paths are compared within a
    /// test, since one test may cross a bad cable that another does not.
    pub test: Option<Arc<str>>,
    /// What it carried while it was slow.
    pub shortfall: Option<Box<Shortfall>>,
    /// That it is slow by itself, and not because a NIC is busy with other paths.
    pub suspicion: Option<Suspicion>,
    /// When it was last seen to be slow.
    pub last_slow_at: Option<Timestamp>,
}

/// What a path says of one of its ports.
#[derive(Clone, Debug)]
pub struct PathEnd {
    /// The port.
    pub place: Arc<Place>,
    /// That this port may be what slows the path.
    pub suspicion: Option<Suspicion>,
    /// What the port carried on all its paths while this one was slow, in bits a second, if that is known.
    pub total_rate: Option<f64>,
    /// The path shows that the port had no fault which began before this.
    pub healthy_until: Option<Timestamp>,
}

/// That something looks slow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suspicion {
    /// Since when.
    pub since: Timestamp,
    /// How sure the source is.
    pub confidence: Confidence,
}

impl Suspicion {
    /// The earlier start, and the higher confidence.
    pub fn merge(self, other: Self) -> Self {
        Self { since: self.since.min(other.since), confidence: self.confidence.max(other.confidence) }
    }
}

/// How sure a source is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// It looked slow at one moment.
    Possible,
    /// It looked slow at several.
    Likely,
    /// It has been slow for long enough to report.
    Confirmed,
}

/// A rate, and the rate that it should have been.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    /// In bits a second, or why a test got nothing through.
    pub rate: Result<f64, String>,
    /// In bits a second, with where that figure comes from.
    pub reference: Option<(f64, Basis)>,
    /// The test's name, if it has one.
    pub test: Option<Arc<str>>,
}

impl Shortfall {
    /// Of the rate that it should have, from 0.
    pub fn share(&self) -> f64 {
        self.rate.as_ref().map_or(0.0, |&rate| self.share_of(rate))
    }

    /// Another rate, as a share of the same reference.
    pub fn share_of(&self, rate: f64) -> f64 {
        self.reference.map_or(1.0, |(reference, _)| rate / reference.max(1.0))
    }
}

/// What a rate is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// What the same link reached before.
    OwnPast,
    /// What links of the same hardware reach.
    ComparableLinks,
    /// What nodes reach among their own GPUs.
    ComparableNodes,
    /// What the same link reaches the other way.
    OtherDirection,
    /// What NCCL should get of the nominal rate that a profile gives.
    Declared,
    /// The rate that a probe was told to expect.
    Expected,
}
