//! What a simulated job is, and what befalls it.

use crate::machine::{Layout, Machine};
use crate::{MICROSECOND, Nanos};

/// Few, so that a job of modest size has several switches.
pub const NODES_PER_SWITCH: usize = 4;

/// All that decides a job's records.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Scenario {
    /// Seeds the noise.
    pub seed: u64,
    /// Where it runs.
    pub cluster: Cluster,
    /// What it does.
    pub training: Training,
    /// What happens to healthy jobs too.
    pub noise: Noise,
    /// What is wrong.
    pub faults: Vec<Fault>,
}

/// The job's nodes. Ranks are numbered node by node.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Cluster {
    /// How many.
    pub nodes: usize,
    /// With RDMA each GPU has its own NIC. With sockets they share the node's.
    pub gpus_per_node: usize,
    /// What joins them.
    pub transport: Transport,
    /// The nominal rate of a NIC.
    pub gigabits: f64,
    /// Nodes with an older model of NIC, which has half that rate.
    pub older_nodes: Vec<usize>,
    /// What a traffic shaper lets through at once after a pause. Real wires have none.
    pub burst_bytes: u32,
    /// How much a socket takes in before it is read. The recordings fit the default; tuned hosts have more.
    pub socket_window_bytes: u32,
    /// Beyond the first of each connection. NCCL gives them its chunks in turn, and those share the wire.
    #[serde(default)]
    pub extra_queue_pairs: u64,
    /// What each node is like inside.
    #[serde(default)]
    pub machine: Machine,
}

impl Cluster {
    /// Nodes that are all alike, with the transport's nominal rate in Gbit/s.
    pub fn new(nodes: usize, gpus_per_node: usize, (transport, gigabits): (Transport, f64)) -> Self {
        Self {
            nodes,
            gpus_per_node,
            transport,
            gigabits,
            older_nodes: Vec::new(),
            burst_bytes: 0,
            socket_window_bytes: 800 << 10,
            extra_queue_pairs: 0,
            machine: Machine::default(),
        }
    }

    /// One for each GPU.
    pub fn ranks(&self) -> usize {
        self.nodes * self.gpus_per_node
    }

    /// How many NICs a node has.
    pub fn nics_per_node(&self) -> usize {
        match self.machine.layout {
            _ if !self.transport.uses_rdma() => 1,
            Layout::FlatWithTwoNics => 2,
            _ => self.gpus_per_node,
        }
    }

    pub(crate) fn node_of(&self, rank: usize) -> usize {
        rank / self.gpus_per_node
    }

    /// NICs too are numbered node by node.
    pub(crate) fn nic_of(&self, rank: usize) -> usize {
        rank * self.nics_per_node() / self.gpus_per_node
    }

    pub(crate) fn node_of_nic(&self, nic: usize) -> usize {
        nic / self.nics_per_node()
    }

    /// Whether a path between two NICs takes one of this switch's uplinks.
    pub(crate) fn leaves_switch(&self, (from, to): (usize, usize), switch: usize) -> bool {
        let is_under = |nic| self.node_of_nic(nic) / NODES_PER_SWITCH == switch;
        is_under(from) != is_under(to)
    }

    pub(crate) fn gigabits_of(&self, node: usize) -> f64 {
        if self.older_nodes.contains(&node) { self.gigabits / 2.0 } else { self.gigabits }
    }

    pub(crate) fn manners(&self) -> TransportTraits {
        let (micros, efficiency, gated_from, receive_buffer, send_buffer) = match self.transport {
            Transport::InfiniBand => (2, 0.975, 0, 0, None),
            Transport::EfaRdma => (12, 0.93, (8 << 10) + 1, 64 << 10, None),
            Transport::EfaSendRecv => (18, 0.9, u32::MAX, 64 << 10, None),
            // TCP carries 1,448 bytes in a frame of 1,514.
            Transport::Sockets => (40, 1448.0 / 1514.0, u32::MAX, self.socket_window_bytes, Some(4 << 20)),
        };
        TransportTraits { latency: micros * MICROSECOND, efficiency, gated_from, receive_buffer, send_buffer }
    }
}

/// NCCL's network plugin and its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Transport {
    /// Also RoCE. A send is declined until the receiver has posted.
    InfiniBand,
    /// The same, except that small steps go eagerly.
    EfaRdma,
    /// A send is taken at once, but a large one moves only when the receiver has posted.
    EfaSendRecv,
    /// A send is complete once the kernel has its bytes.
    Sockets,
}

/// How a transport treats a chunk.
#[derive(Clone, Copy)]
pub(crate) struct TransportTraits {
    /// One way.
    pub latency: Nanos,
    /// The share of the nominal rate that is left for data.
    pub efficiency: f64,
    /// A send of this size or more is declined until its receive is posted.
    pub gated_from: u32,
    /// How much may travel before its receive is posted.
    pub receive_buffer: u32,
    /// Without one, a send completes when it is acknowledged.
    pub send_buffer: Option<u32>,
}

impl Transport {
    /// Whether a process has an RDMA device open.
    pub fn uses_rdma(self) -> bool {
        self != Self::Sockets
    }
}

/// One training step, which every rank repeats for ever.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Training {
    /// The pattern of its calls.
    pub workload: Workload,
    /// How many buckets, layers or microbatches it has.
    pub repeats: usize,
    /// The size of each of those: a collective's whole buffer, or what goes to one peer.
    pub bytes: u64,
    /// The channels of a collective, unless it needs more to use each NIC.
    pub channels: usize,
    /// How long a rank computes.
    pub compute: Nanos,
    /// The share of the computing before a call that is still to do when the host enqueues the call.
    pub host_lead: f64,
    /// Whether it ends with an all-reduce of four bytes.
    pub reduces_loss: bool,
    /// Whether up to 16 other nodes then send to rank 0 at once.
    pub has_incast: bool,
}

/// Patterns of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Workload {
    /// All-reduces on rings.
    Ring,
    /// All-gathers and reduce-scatters on rings.
    Sharded,
    /// All-reduces on double binary trees.
    Tree,
    /// All-to-all, through PXN where nodes have several NICs. One rank is sent twice as much.
    AllToAll,
    /// Rank r is stage `r / replicas` of replica `r % replicas`.
    Pipeline {
        /// At least two.
        replicas: usize,
    },
    /// All-reduces within each node, then across nodes among GPUs of the same slot.
    TensorAndData,
    /// Rings replayed from a CUDA graph, which has no kernel events.
    Graph,
}

/// What looks like a fault and is none. The default is silence.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Noise {
    /// The deviation of a transfer's time and of a stretch of computing, as a share.
    pub jitter: f64,
    /// The deviation of a batch's cost from step to step, as a share.
    pub uneven_batches: f64,
    /// The longest that a rank takes to reach its first call. First transfers are slow too.
    pub warm_up: Nanos,
    /// Each proxy thread loses its CPU.
    pub descheduling: Option<Pauses>,
    /// Each rank collects garbage.
    pub garbage_collection: Option<Pauses>,
    /// Each journal overflows.
    pub lost_records: Option<Pauses>,
    /// The job saves its state.
    pub checkpoints: Option<Pauses>,
    /// Whether only rank 0 does the saving, while the others wait in their next call.
    pub one_rank_saves: bool,
}

/// Something that recurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pauses {
    /// The mean time between two.
    pub every: Nanos,
    /// The longest.
    pub up_to: Nanos,
}

/// Something that is wrong, and when.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    /// What.
    pub defect: Defect,
    /// When it begins.
    pub from: Nanos,
    /// How it goes on.
    pub course: Course,
}

/// What can be wrong. `from`, `to` and `nic` are NICs, and `left` is the share of the rate that remains.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub enum Defect {
    SlowLink {
        from: usize,
        to: usize,
        left: f64,
    },
    SlowNic {
        nic: usize,
        left: f64,
    },
    /// Every NIC in one slot of the nodes.
    SlowRail {
        slot: usize,
        left: f64,
    },
    /// The uplinks of a leaf switch, which has [`NODES_PER_SWITCH`] nodes in a row.
    SlowSwitch {
        switch: usize,
        left: f64,
    },
    SlowFabric {
        left: f64,
    },
    CutLink {
        from: usize,
        to: usize,
    },
    /// Nothing passes while it is in force: on one link, or with no `to` on all of a NIC's.
    Outage {
        from: usize,
        to: Option<usize>,
    },
    /// Its look-alike: a rank's proxy thread has no CPU while it is in force.
    Descheduled {
        rank: usize,
    },
    /// Late by a share of a healthy step: all at the step's start, or spread over its computing.
    Straggler {
        rank: usize,
        by: f64,
        is_spread: bool,
    },
    Hang {
        rank: usize,
        how: Hang,
    },
    /// Every rank blocks before the same step.
    Standstill,
    /// Steps grow by a share: every rank pauses in each, or one after another does.
    Slowdown {
        by: f64,
        in_turn: bool,
    },
}

/// How a rank keeps the others waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Hang {
    /// It makes no further call.
    HostStuck,
    /// It enqueues its next call, whose kernel never starts.
    GpuStuck,
    /// Its process ends.
    Exited,
    /// It calls another collective than the others.
    OtherFunction,
    /// It calls the same with another size.
    OtherSize,
}

/// How a slow-down goes on. Hangs and cuts always last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub enum Course {
    Lasts,
    Recovers { after: Nanos },
    Flaps { bad_for: Nanos, good_for: Nanos },
}

impl Fault {
    /// Whether it is in force, and when that next changes.
    pub(crate) fn at(&self, now: Nanos) -> (bool, Option<Nanos>) {
        let age = now - self.from;
        match self.course {
            _ if age < 0 => (false, Some(self.from)),
            Course::Lasts => (true, None),
            Course::Recovers { after } => (age < after, (age < after).then_some(self.from + after)),
            Course::Flaps { bad_for, good_for } => {
                let phase = age % (bad_for + good_for);
                let is_bad = phase < bad_for;
                (is_bad, Some(now - phase + bad_for + if is_bad { 0 } else { good_for }))
            }
        }
    }
}

impl Workload {
    /// For tallies.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::Sharded => "sharded",
            Self::Tree => "tree",
            Self::AllToAll => "all-to-all",
            Self::Pipeline { .. } => "pipeline",
            Self::TensorAndData => "tensor+data",
            Self::Graph => "graph",
        }
    }
}

impl Defect {
    /// For tallies.
    pub fn name(self) -> String {
        match self {
            Self::SlowLink { .. } => "slow link".into(),
            Self::SlowNic { .. } => "slow NIC".into(),
            Self::SlowRail { .. } => "slow rail".into(),
            Self::SlowSwitch { .. } => "slow switch".into(),
            Self::SlowFabric { .. } => "slow fabric".into(),
            Self::CutLink { .. } => "cut link".into(),
            Self::Outage { to, .. } => if to.is_some() { "flapping link" } else { "flapping NIC" }.into(),
            Self::Descheduled { .. } => "descheduled proxy".into(),
            Self::Straggler { .. } => "straggler".into(),
            Self::Standstill => "hang, all outside".into(),
            Self::Slowdown { in_turn, .. } => if in_turn { "slowdown, in turn" } else { "slowdown" }.into(),
            Self::Hang { how: Hang::Exited, .. } => "crash".into(),
            Self::Hang { how, .. } => format!("hang, {how:?}"),
        }
    }
}
