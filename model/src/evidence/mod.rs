//! What sources tell the locator and the lifecycle. A source gives all its evidence anew in each round.

mod fact;
mod path;
mod stop;
mod symptom;

use jiff::Timestamp;

pub use self::fact::{Cause, FabricFact, Fact, Throttle};
pub use self::path::{Basis, Confidence, Path, PathEnd, Shortfall, Suspicion};
pub use self::stop::{Absence, Call, Crash, Ending, HangCause, Order, PodEnding, Standstill, Waiters};
pub use self::symptom::{Delay, Direction, Flaps, LinkDoubt, NicLimit, Side, Symptom};
use crate::{Component, CoverageGap, EvidenceItem, FindingKind, Location, NetworkCause, Place, SuspectEnd};

/// One statement for or against components.
#[derive(Clone, Debug)]
pub enum Evidence {
    /// How a path through the network performs. The locator decides which of its components is at fault.
    Path(Path),
    /// A link on which nothing arrives. The locator joins those that meet in one port.
    Stall(Box<Stall>),
    /// A fault whose place the source can tell by itself.
    Fault(Box<Fault>),
    /// A component has been seen to be free of this kind of fault since then.
    Cleared(FindingKind, Component, Timestamp),
    /// Faults of this kind cannot be seen now, so their findings stay as they are.
    Unknown(FindingKind),
    /// Nothing more will be seen of a node, or of the job. Its findings are closed, and not called cleared.
    Unseen(Component),
    /// Some kind of fault could not be seen.
    Gap(CoverageGap),
}

/// A transfer that both ends are ready for, and that does not arrive.
#[derive(Clone, Debug)]
pub struct Stall {
    /// The sender's port.
    pub from: Place,
    /// The receiver's.
    pub to: Place,
    /// When something last arrived or, if it recurs, when it first came.
    pub since: Timestamp,
    /// How it goes on.
    pub course: StallCourse,
}

/// How a stall goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StallCourse {
    /// It has not ended.
    Lasts,
    /// The job died while it waited.
    WasFatal,
    /// It ends, and comes again.
    Recurs(Flaps),
}

impl StallCourse {
    /// Of its finding.
    pub fn kind(self) -> FindingKind {
        if matches!(self, Self::Recurs(_)) { FindingKind::FlappingLink } else { FindingKind::StalledLink }
    }
}

/// A fault that is at work now, at its cause. The lifecycle makes a finding of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// What is wrong.
    pub symptom: Symptom,
    /// Where.
    pub location: Location,
    /// Since when.
    pub since: Timestamp,
    /// Other faults that this one accounts for. An open finding of one of them becomes this one's.
    pub explains: Vec<(FindingKind, Component)>,
    /// What other sources know of the same place or time.
    pub facts: Vec<Fact>,
    /// Stacks and readings, which are kept with the finding and stay out of its message.
    pub items: Vec<EvidenceItem>,
}

impl Fault {
    /// One that explains no other.
    pub fn new(symptom: Symptom, location: Location, since: Timestamp) -> Self {
        Self { symptom, location, since, explains: Vec::new(), facts: Vec::new(), items: Vec::new() }
    }

    /// Damage counts first, since it makes senders wait too.
    pub fn cause(&self) -> Option<NetworkCause> {
        let any = |is_so: fn(&Fact) -> bool| self.facts.iter().any(is_so);
        if matches!(self.symptom, Symptom::DegradedNic { .. }) || any(|it| matches!(it, Fact::Damage { .. }))
        {
            return Some(NetworkCause::Damage);
        }
        any(|it| matches!(it, Fact::Congestion { .. })).then_some(NetworkCause::Congestion)
    }

    /// Of a link. A port's own counters outweigh what its other links suggest.
    pub fn suspect_end(&self) -> Option<SuspectEnd> {
        let Location::Link { from, to } = &self.location else { return None };
        let is_damaged = |end: &Place| {
            self.facts.iter().any(|it| matches!(it, Fact::Damage { node, .. } if *node == end.node))
        };
        match (is_damaged(from), is_damaged(to)) {
            (true, true) => None,
            (true, false) => Some(SuspectEnd::From),
            (false, true) => Some(SuspectEnd::To),
            _ if self.cause() == Some(NetworkCause::Congestion) => Some(SuspectEnd::Neither),
            _ => {
                let by_links = self.facts.iter().filter_map(|fact| match fact {
                    Fact::OtherLinks(end) => Some(*end),
                    Fact::Fabric(FabricFact::StartAt(node)) if *node == from.node => Some(SuspectEnd::From),
                    Fact::Fabric(FabricFact::StartAt(_)) => Some(SuspectEnd::To),
                    Fact::Fabric(FabricFact::BothEndsAreWell) => Some(SuspectEnd::Neither),
                    _ => None,
                });
                // Each has cleared the end that the other suspects.
                by_links.reduce(|a, b| if a == b { a } else { SuspectEnd::Neither })
            }
        }
    }
}

impl From<Fault> for Evidence {
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}
