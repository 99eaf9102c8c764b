//! What a journal says. Every time is in nanoseconds of `CLOCK_MONOTONIC`, unless it is the GPU's.

use crate::{Algorithm, CopyFunction, Function, Member, Protocol, Route};

/// The process that writes a journal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// In the process's own PID namespace.
    pub pid: u32,
    /// `NCCL_HOSTID`, else the hostname.
    pub node: String,
    /// `RANK` or its like. Only a label: it may repeat within a job.
    pub job_rank: Option<u32>,
    /// Whether it has an RDMA device open, and NCCL was not told to use sockets.
    pub uses_rdma: bool,
    /// The N of each `/dev/infiniband/uverbsN` that it has open. NCCL closes those that it will not use.
    pub verbs_devices: Vec<u32>,
    /// `NCCL_IB_HCA`. One that does not fit a journal is left out.
    pub hca_list: String,
    /// In NCCL's own code, such as 22809.
    pub nccl_version: Option<u32>,
    /// Settings that all ranks should share, as `NAME=value`, separated by spaces.
    pub setup: String,
}

impl Process {
    /// NCCL's version as people write it, such as `2.28.9`.
    pub fn nccl_release(&self) -> Option<String> {
        self.nccl_version.map(|code| format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
    }
}

/// What a process says of its own life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// When it last ran. While it is in a communicator, that is renewed every second.
    pub heartbeat: Option<i64>,
    /// What it passed to `exit`. One that is killed, or calls `_exit`, has none.
    pub exit_status: Option<u8>,
    /// When it was last seen to read or write in bulk.
    pub last_io: Option<i64>,
    /// For how long in all it has been stopped, or one of its proxy threads has had no CPU, at most.
    pub held_up_nanos: u64,
    /// A bit for each [`Omission`].
    pub omissions: u64,
}

impl Vitals {
    /// Whether the process leaves that out.
    pub fn omits(&self, omission: Omission) -> bool {
        self.omissions & omission as u64 != 0
    }
}

/// Events that a process does not ask NCCL for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    /// Kernels, by a setting.
    Kernels = 1,
    /// Kernels, for lack of room in /dev/shm.
    KernelsForRoom = 2,
    /// Chunks, by a setting.
    Chunks = 4,
    /// Kernels, of a communicator that a CUDA graph uses.
    KernelsInGraphs = 8,
    /// Kernels, of a communicator with so many small operations that they would slow the job.
    KernelsForCost = 16,
    /// Kernels, of a communicator whose kernels NCCL has miscounted.
    StaleKernels = 32,
    /// Kernels, since NCCL 2.27 could never be told to stop reporting them.
    KernelsForVersion = 64,
    /// Everything, since something else has taken events out of NCCL's mask.
    MaskOverridden = 128,
}

/// A communicator, as one of its ranks sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Communicator {
    /// That rank.
    pub member: Member,
    /// NCCL's own id.
    pub id: u64,
    /// Empty unless the application named it.
    pub name: String,
    /// How many ranks it has.
    pub ranks: u32,
    /// How many nodes it spans.
    pub nodes: u32,
    /// The GPU that this rank drives, if CUDA said.
    pub gpu: Option<Gpu>,
}

/// A GPU, by the names that `nvidia-smi` and sysfs know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// As in sysfs: `0000:3b:00.0`.
    pub bus_id: String,
    /// `GPU-` and 36 characters.
    pub uuid: String,
}

/// One rank's part in one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operation {
    /// Whose part it is.
    pub member: Member,
    /// What it does.
    pub function: Function,
    /// For a collective, the same on every rank. It wraps at 2²⁴.
    pub sequence: u32,
}

/// A member's latest eager call into NCCL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallState {
    /// If it is open, what it will be.
    pub operation: Operation,
    /// Its count times the size of its datatype.
    pub bytes: u64,
    /// Of a point-to-point call: whether it sends.
    pub sends: bool,
    /// Differs from one call to the next.
    pub serial: u32,
    /// Whether it has yet to return. NCCL connects a communicator's rings and trees in the first call that needs
    /// them, and reports no operation until every rank has come.
    pub is_open: bool,
    /// Whether kernel events or transfers will show when it ends.
    pub is_timed: bool,
    /// How many collectives the member has called, of all kinds. It wraps.
    pub collectives: u32,
    /// How many of its earlier groups of calls were not timed. It wraps.
    pub untimed: u32,
}

/// One end of one direction of one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    /// Whose data it carries. Under PXN that rank is in another process, and only the NIC is this one's.
    pub origin: Member,
    /// Where it leads.
    pub route: Route,
}

/// One network transfer, seen from one end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// What carried it.
    pub connection: Connection,
    /// Its number on the connection, which is the same at both ends. It wraps.
    pub ordinal: u32,
    /// Bytes on the wire.
    pub bytes: u32,
    /// When the network took the send, or the receive was posted.
    pub began: i64,
    /// When the send completed, or the data arrived.
    pub ended: i64,
    /// Whether the network declined the send at first, as RDMA does until the receiver is ready.
    pub was_held: bool,
}

/// A time in which no chunk ended on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Silence {
    /// Which one.
    pub connection: Connection,
    /// Of the chunk that ended it.
    pub ordinal: u32,
    /// When the chunk before that one ended, or if later, when the network first declined this one. For a
    /// connection's first, it is `began`.
    pub from: i64,
    /// When the chunk began.
    pub began: i64,
    /// When it ended.
    pub until: i64,
    /// Whether it is a send that the network declined at first.
    pub was_held: bool,
}

/// A connection's running totals, and what is in flight on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionState {
    /// Which one.
    pub connection: Connection,
    /// Chunks that have begun.
    pub begun: u64,
    /// Chunks that have ended.
    pub finished: u64,
    /// The bytes of those.
    pub bytes: u64,
    /// Whether a send is ready that the network has not taken.
    pub is_held: bool,
    /// When the last chunk ended or, if later, when the oldest one in flight began.
    pub quiet_since: i64,
}

/// Something that happened. One thread's records come in order; those of different threads do not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Record {
    /// A communicator was made. This comes before any record of its operations.
    Joined(Communicator),
    /// A communicator was destroyed.
    Left(Member),
    /// The thread that moved a communicator's data has ended, after an error, an abort or a revoke.
    ProxyStopped(Member),
    /// A collective was enqueued. `bytes` is its count times the size of its datatype.
    Collective { operation: Operation, bytes: u64, algorithm: Algorithm, protocol: Protocol },
    /// A collective was given to the copy engines, and nothing more will be heard of it. `bytes` is as above.
    Copies { member: Member, function: CopyFunction, bytes: u64 },
    /// A send or a receive was enqueued, as part of a point-to-point operation.
    Message { operation: Operation, bytes: u64, peer: u32, sends: bool },
    /// The host saw one channel of the kernel start. Under CUDA graphs, NCCL can be wrong about this.
    KernelStarted { operation: Operation, at: i64, gpu_nanos: u64 },
    /// The host saw one channel of the kernel stop.
    KernelStopped { operation: Operation, at: i64, gpu_nanos: u64 },
    /// The operation has neither kernel events nor transfers that end, so nothing more will be heard of it.
    Untimed(Operation),
    /// The proxy was given one connection's share of the operation. It will send so many chunks, or else it receives.
    TransferOpened { operation: Operation, chunks_to_send: u32 },
    /// The proxy finished such a share.
    TransferClosed { operation: Operation, at: i64, sends: bool },
    /// The operation had its first data to send, which proves that its kernel runs.
    Sending { operation: Operation, at: i64 },
    /// A network transfer ended.
    Chunk(Chunk),
    /// The sampling window is full, so chunks that end from this time on are left out until the next one.
    ChunksSkipped { from: i64 },
    /// A chunk ended a silence.
    Silence(Silence),
    /// This many records were overwritten, garbled or never written.
    Lost(u64),
}
