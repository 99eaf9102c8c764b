//! One rank's time in one operation, for a timeline.

use ncclscope_protocol::Function;

/// Times are nanoseconds on the clock of the records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The rank's number, as in metrics.
    pub rank: u32,
    /// The same on all its ranks.
    pub communicator: u64,
    /// How many ranks that has.
    pub ranks: u32,
    /// What the operation was.
    pub function: Function,
    /// A collective's number, which is the same on all ranks.
    pub sequence: u32,
    /// As nccl-tests counts them, unless the record was lost.
    pub bytes: Option<u64>,
    /// Of a Send, Recv or SendRecv, by their ranks in the communicator.
    pub peers: Vec<u32>,
    /// When the rank entered it.
    pub began: i64,
    /// When it left, or else its process or communicator ended.
    pub ended: i64,
    /// Whether it ran to its end.
    pub is_finished: bool,
}
