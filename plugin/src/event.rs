//! NCCL's events, whatever the version of its interface.

use ncclscope_journal::{Algorithm, CopyFunction, Function, Protocol};

use crate::handle::Handle;

/// NCCL's numbers for the types of event, which are also the bits of its mask.
pub(crate) mod kind {
    pub(crate) const GROUP: u64 = 1;
    pub(crate) const COLL: u64 = 2;
    pub(crate) const P2P: u64 = 4;
    pub(crate) const PROXY_OP: u64 = 8;
    pub(crate) const PROXY_STEP: u64 = 16;
    pub(crate) const KERNEL_CH: u64 = 64;
    pub(crate) const GROUP_API: u64 = 256;
    pub(crate) const COLL_API: u64 = 512;
    pub(crate) const P2P_API: u64 = 1024;
    /// Asked for along with `COLL`, where NCCL has it.
    pub(crate) const CE_COLL: u64 = 4096;
    /// All else that we ask for. Groups come with them.
    pub(crate) const USED: u64 = COLL | P2P | PROXY_OP | PROXY_STEP | KERNEL_CH;
}

/// NCCL's numbers for the states that we use.
pub(crate) mod state {
    /// The network took a send.
    pub(crate) const SEND_TAKEN: i32 = 9;
    pub(crate) const RECEIVE_POSTED: i32 = 10;
    pub(crate) const RECEIVE_ARRIVED: i32 = 11;
    /// A send is about to be offered to the network. RDMA repeats it until the receiver is ready.
    pub(crate) const SEND_OFFERED: i32 = 20;
    pub(crate) const KERNEL_STOPPED: i32 = 22;
    /// These are our own numbers, for the stops that matter.
    pub(crate) const SEND_COMPLETED: i32 = -1;
    pub(crate) const TRANSFER_ENDED: i32 = -2;
    pub(crate) const GROUP_ENDED: i32 = -3;
}

pub(crate) enum Event {
    /// The job has entered NCCL with one call, or with a group of them. They may be for a CUDA graph.
    Group {
        is_captured: bool,
    },
    Call {
        group: Handle,
        function: Function,
        bytes: u64,
        sends: bool,
    },
    /// The operations that one kernel will run.
    Launch,
    Collective {
        function: Function,
        sequence: u64,
        bytes: u64,
        algorithm: Algorithm,
        protocol: Protocol,
    },
    /// A collective that the copy engines carry out. NCCL says only that it was enqueued.
    Copies {
        function: CopyFunction,
        bytes: u64,
    },
    Message {
        launch: Handle,
        bytes: u64,
        peer: u32,
        sends: bool,
    },
    /// One connection's share of an operation.
    Transfer {
        operation: Handle,
        peer: u32,
        channel: u8,
        sends: bool,
        chunks: u32,
    },
    Kernel {
        operation: Handle,
        gpu_nanos: u64,
    },
}
