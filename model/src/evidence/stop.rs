//! The ways in which a job stops.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use crate::Place;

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
    /// The rank at the fault's place is missing, and so are `others`, by their numbers in the job.
    Absent { why: Absence, others: Vec<u32> },
    /// Most ranks never entered the call, so those that did are the odd ones.
    MostAbsent,
    /// So many ranks have ended with no sign of failure that those which wait made a call too many.
    OthersEnded { ranks: usize },
    /// So many ranks ended too close together to tell which was first.
    EndedTogether { ranks: usize },
    /// A rank made another call instead.
    Mismatch { rank: Place, call: Call, is_same_communicator: bool },
    /// Every rank is in the call.
    AllEntered,
    /// Without kernel events, it cannot be told who else is in it.
    Unseen,
    /// The ranks that it needs wait too, as this one does.
    Deadlock { rank: Place, call: Call },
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
    /// By this signal.
    Killed(u8),
    Failed(u8),
    Finished,
    /// It destroyed the communicator, and has given no exit status.
    Left,
}

/// Why a job stands still outside NCCL. All but the first two are of the rank at the fault's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standstill {
    AllOutside,
    /// No rank makes a call, and whether the latest ones have finished cannot be seen.
    NoCalls,
    /// By their GPUs, so many ranks wait in CUDA graphs, and so many run nothing.
    InGraphs {
        waiting: usize,
        idle: usize,
    },
    /// By their stacks, so many ranks wait for their peers, in a call that has not reached NCCL.
    WaitingForPeers(usize),
    /// So many do, and this one is elsewhere.
    Elsewhere(usize),
    Stopped,
    LeftCommunicator,
    NeverJoined,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub how: Ending,
    pub pod: Option<PodEnding>,
    pub order: Order,
    /// How many other ranks have ended badly since.
    pub followers: usize,
}

/// How a crash stands to the other ranks' ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    First,
    /// So many ended too close together to tell which was first.
    Together(usize),
    /// So many had ended well.
    AfterOthers(usize),
    /// This rank was first, but some ranks could not be seen.
    FirstSeen(Place),
    /// This node had fallen silent.
    AfterSilence(String),
}

/// What is known, from outside, of the end of a pod or a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodEnding {
    /// Somebody asked for it: it was deleted, preempted or signalled.
    Cancelled,
    /// With the reason.
    Evicted(String),
    OutOfMemory,
    /// With a shell's status, in which a signal is 128 more than its number.
    Failed(i32),
}
