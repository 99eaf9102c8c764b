//! What an operation does.

use std::fmt;

use minicbor::{Decode, Encode};

/// NCCL's collectives, and what the sends and receives of one launch amount to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Function {
    #[n(0)] AllReduce,
    #[n(1)] AllGather,
    #[n(2)] ReduceScatter,
    #[n(3)] Broadcast,
    #[n(4)] Reduce,
    #[n(5)] Send,
    #[n(6)] Recv,
    #[n(7)] SendRecv,
    #[n(8)] AllToAll,
    #[n(9)] Other,
    // Only copy engines make these two. They are counted, and never travel.
    #[n(10)] Gather,
    #[n(11)] Scatter,
}

impl Function {
    /// As it is spelled in reports and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "AllReduce",
            Self::AllGather => "AllGather",
            Self::ReduceScatter => "ReduceScatter",
            Self::Broadcast => "Broadcast",
            Self::Reduce => "Reduce",
            Self::Send => "Send",
            Self::Recv => "Recv",
            Self::SendRecv => "SendRecv",
            Self::AllToAll => "AllToAll",
            Self::Gather => "Gather",
            Self::Scatter => "Scatter",
            Self::Other => "Other",
        }
    }

    /// Whether it is made of sends and receives, which have no number that all ranks share.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::SendRecv | Self::AllToAll)
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A server's workers wait for a broadcast of at most this size.
pub const MAX_WAKE_UP_BYTES: u64 = 4096;
