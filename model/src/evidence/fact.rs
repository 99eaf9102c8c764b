//! What else is known of a fault.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use crate::SuspectEnd;

/// Something that bears on a fault, and does not decide it.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The port of a NIC at the fault's place has lately gone down, or counts errors.
    Damage { node: String, nic: String, went_down: bool },
    /// The network holds back what a NIC at the fault's place sends, or marks what it receives.
    Congestion { node: String, nic: String, is_sending: bool },
    /// What the other links of a link's two ends point to.
    OtherLinks(SuspectEnd),
    /// A training step has grown longer since the fault began.
    StepTime { usual_seconds: f64, seconds: f64 },
    /// It may be why.
    Cause(Cause),
    /// The fault's stacks were read, and its GPU and host showed no cause.
    HasStacks,
    /// The job ended before the fault had lasted as long as is usually needed.
    WasFatal,
    /// What the traffic of other jobs shows.
    Fabric(FabricFact),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FabricFact {
    /// It is what has located the fault.
    Agrees,
    /// Of a link's ends, only the one on this node has not been seen to be well.
    StartAt(String),
    BothEndsAreWell,
    /// The port or group that is blamed has been seen to be well.
    IsWell,
    /// So many links in the group have a fault of this kind.
    SharedBy(usize),
    /// Another switch explains the same links.
    AlsoCross(String),
}

/// What a rank's hardware, host or Node says is wrong.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// `usual` is the peers' clock, or the GPU's highest.
    SlowClock {
        reason: Option<Throttle>,
        megahertz: u32,
        usual: u32,
    },
    Xid(u64),
    UncorrectedErrors(u64),
    RowRemap {
        has_failed: bool,
    },
    NarrowPcie {
        lanes: u32,
        usual: u32,
    },
    NvlinksDown {
        active: u32,
        usual: u32,
    },
    NvlinkErrors(u64),
    /// These four are in percent of the time.
    WaitsForDisk(u8),
    CpuThrottled(u8),
    WaitsForCpu(u8),
    WaitsForMemory(u8),
    NodeCondition {
        node: String,
        name: String,
        message: String,
    },
}

impl Cause {
    /// Whether it is an Xid that a program's own kernels usually cause.
    pub fn is_the_programs(&self) -> bool {
        matches!(self, Self::Xid(13 | 31 | 43 | 45))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Throttle {
    Thermal,
    Power,
    Hardware,
}
