//! What a collector asks of an agent, and what the agent answers.
//!
//! Agents outlive the operator that injected them. An optional field can be added under a new number, and any
//! other change takes a new version in [`crate::OBSERVATIONS_PATH`]. Times are nanoseconds on the agent's clock.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

pub use crate::nic::{MAX_NIC_STATUSES, NicCounters, NicStatus, PcieLink};
use crate::silence::{HoldUp, Silence};
pub use crate::usage::{Contact, Group, Partner, Usage};
use crate::{BlindSpots, Function};

/// A rank's number within its agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct LocalRank(pub u32);

/// A communicator, named alike by all agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct CommId(pub u64);

/// One rank of one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[rustfmt::skip]
pub struct Member {
    #[n(0)] pub communicator: CommId,
    #[n(1)] pub rank: u32,
}

/// How far an agent has been read. Reading destroys nothing, so a lost reply is simply asked for again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Cursor {
    /// Differs after the agent restarts.
    #[n(0)] pub instance: u64,
    #[n(1)] pub round: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Request {
    #[n(0)] pub after: Cursor,
    #[n(1)] pub keep: Option<SampleWindow>,
    /// The span to report each rank's [`Activity`] for.
    #[n(2)] pub slice: Option<(i64, i64)>,
    /// How many links of each rank to report, beside the watched ones.
    #[n(3)] pub max_links: u32,
    /// Peers whose links are under suspicion.
    #[n(4)] pub watched: Vec<Member>,
    /// Whether some rank of the job is waiting, so that [`Progress`] is needed.
    #[n(5)] pub wants_progress: bool,
    /// Whether the pod is to record nothing. `None` leaves it as it is.
    #[n(6)] pub is_off: Option<bool>,
    /// Whether to report each rank's [`Usage`].
    #[n(7)] pub wants_usage: bool,
    #[n(8)] pub inspect: Option<InspectionRequest>,
    /// Asks for all the silences since then.
    #[n(9)] pub silences_after: Option<Cursor>,
}

/// It is repeated until it is answered, and only a new `id` starts new inspections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct InspectionRequest {
    #[n(0)] pub id: u64,
    #[n(1)] pub ranks: Vec<LocalRank>,
}

/// A rank's [`crate::inspection::Inspection`].
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct EncodedInspection {
    #[n(0)] pub id: u64,
    #[n(1)] pub rank: LocalRank,
    #[cbor(n(2), with = "minicbor::bytes")] pub bytes: Vec<u8>,
}

/// Totals over the whole training steps of an agent's ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct StepTotals {
    #[n(0)] pub steps: u64,
    #[n(1)] pub nanos: u64,
    /// Of all operations.
    #[n(2)] pub bytes: u64,
    /// The time spent in each.
    #[n(3)] pub operations: BTreeMap<Function, u64>,
    /// Whether a rank has reduced gradients at a steady pace, which a server does not.
    #[n(4)] pub is_training: bool,
}

impl StepTotals {
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
        self.is_training |= other.is_training;
    }

    /// What it has grown by.
    pub fn since(mut self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub);
        self
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.steps = with(self.steps, other.steps);
        self.nanos = with(self.nanos, other.nanos);
        self.bytes = with(self.bytes, other.bytes);
        for (&function, &nanos) in &other.operations {
            let own = self.operations.entry(function).or_default();
            *own = with(*own, nanos);
        }
    }
}

/// Asks an agent to keep chunks from an instant, until one of its ranks has had so many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct SampleWindow {
    #[n(0)] pub from: i64,
    #[n(1)] pub chunks: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Reply {
    /// The request's cursor, by which a late or repeated reply is known.
    #[n(0)] pub after: Cursor,
    #[n(1)] pub cursor: Cursor,
    #[n(2)] pub asked_at: i64,
    #[n(3)] pub answered_at: i64,
    /// All ranks, if anything about them has changed since the cursor.
    #[n(4)] pub roster: Option<Vec<Rank>>,
    #[n(5)] pub chunks: Vec<Chunks>,
    #[n(6)] pub outflows: Vec<Outflow>,
    #[n(7)] pub inflows: Vec<Inflow>,
    #[n(8)] pub activity: Vec<Activity>,
    #[n(9)] pub waits: Vec<Wait>,
    #[n(10)] pub progress: Option<Vec<Progress>>,
    /// Why processes have gone unrecorded. The switch counts only until a process records again.
    #[n(11)] pub blind_spots: BlindSpots,
    /// Whether a send has long been unfinished. Under PXN or a CUDA graph no [`Wait`] may show that.
    #[n(12)] pub has_stuck_send: bool,
    /// Of the ranks that have lately worked.
    #[n(13)] pub usage: Option<Vec<Usage>>,
    #[n(14)] pub totals: AgentTotals,
    #[cbor(n(15), default)] pub steps: StepTotals,
    #[cbor(n(16), default)] pub inspections: Vec<EncodedInspection>,
    /// Sent along with `progress`, and unasked for a member that has ended.
    #[cbor(n(17), default)] pub calls: Vec<Calls>,
    /// If they were not asked for, only a few sends that were slow to complete.
    #[cbor(n(18), default)] pub silences: Vec<Silence>,
    /// Those since the cursor. `None` if there are none, unless silences were asked for.
    #[n(19)] pub hold_ups: Option<Vec<HoldUp>>,
    /// All of them, if they have been read since the cursor.
    #[cbor(n(20), default)] pub nics: Vec<NicStatus>,
}

/// A member's eager calls into NCCL. All members call the same collectives, so one that has called fewer is awaited.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Calls {
    #[n(0)] pub member: Member,
    /// Of all kinds. It wraps.
    #[n(1)] pub collectives: u32,
    /// The latest call, if nothing will show when it ends.
    #[n(2)] pub untimed: Option<(Function, u64)>,
    /// When the latest was made.
    #[n(3)] pub latest_at: i64,
}

/// Over all of an agent's ranks, since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct AgentTotals {
    /// Those that finished. One that a kill or an abort cut short does not count.
    #[n(0)] pub operations: u64,
    #[n(1)] pub records: u64,
    #[n(2)] pub lost_records: u64,
    /// The length of a training step, as last seen.
    #[n(3)] pub step_micros: Option<u32>,
}

/// One GPU of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Rank {
    #[n(0)] pub id: LocalRank,
    #[n(1)] pub pid: u32,
    /// What the process calls its node. In a cluster, the API's word counts instead.
    #[n(2)] pub node: String,
    /// The launcher's number for it, which may repeat within a job.
    #[n(3)] pub job_rank: Option<u32>,
    #[n(4)] pub has_exited: bool,
    #[n(5)] pub memberships: Vec<Membership>,
    #[n(6)] pub hardware: Hardware,
    /// A process that was killed has none, and so has one that skipped its exit handlers.
    #[n(7)] pub exit_status: Option<u8>,
    /// The one that ended it. Only an agent that shares its PID namespace can learn that, and not always.
    #[n(8)] pub exit_signal: Option<u8>,
    /// When it exited or left its last communicator, whichever came first.
    #[n(9)] pub ended_at: Option<i64>,
    /// NCCL's version, and settings that all ranks should share: `NAME=value`, separated by spaces.
    #[cbor(n(10), default)] pub setup: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Hardware {
    #[n(0)] pub uses_rdma: bool,
    /// The GPU's PCI bus id.
    #[n(1)] pub gpu: Option<String>,
    #[n(2)] pub gpu_uuid: Option<String>,
    /// The RDMA devices that NCCL gives the GPU. Over sockets, one that works and stands idle.
    #[n(3)] pub nics: Vec<Nic>,
    /// Where other GPUs may use those too, how much of them it can count on. It may get more while they are idle.
    #[n(4)] pub assured_gigabits: Option<u32>,
    /// Whether there are enough for each such GPU, so that it is timed apart from them.
    #[cbor(n(5), default)] pub has_own_share: bool,
    /// Whether it could as well have others of the same kind, as on a flat bus. They are then not named.
    #[cbor(n(6), default)] pub are_nics_guessed: bool,
}

impl Hardware {
    /// What its RDMA devices say that they negotiated, together.
    pub fn negotiated_gigabits(&self) -> Option<u32> {
        let each = self.nics.iter().map(|nic| nic.negotiated_gigabits.map(|gigabits| gigabits.min(1 << 16)));
        each.sum::<Option<u32>>().filter(|&sum| sum > 0)
    }

    /// Whether it is known to use Amazon's EFA.
    pub fn is_efa(&self) -> bool {
        self.uses_rdma && self.nics.iter().any(|nic| nic.model.is_some()) && !self.is_infiniband_or_roce()
    }

    /// Whether it is known to use an RDMA device other than Amazon's EFA.
    pub fn is_infiniband_or_roce(&self) -> bool {
        const AMAZON: &str = "1d0f:";
        let is_other =
            |nic: &Nic| nic.model.as_ref().is_some_and(|model| !model.replace("0x", "").starts_with(AMAZON));
        self.uses_rdma && !self.nics.is_empty() && self.nics.iter().all(is_other)
    }
}

/// A port of an RDMA device. Fields 2, 4 and 5 are taken: older agents send them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Nic {
    #[n(0)] pub name: String,
    /// Its PCI vendor and device, by which unlike hardware is told apart.
    #[n(1)] pub model: Option<String>,
    #[n(3)] pub negotiated_gigabits: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Membership {
    #[n(0)] pub member: Member,
    #[n(1)] pub ranks: u32,
    #[n(2)] pub has_left: bool,
    /// Whether the thread that moves its data has ended, after an error, an abort or a revoke.
    #[n(3)] pub has_proxy_stopped: bool,
}

/// One direction of one channel. Its chunks match one to one, in order, at its two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[rustfmt::skip]
pub struct Connection {
    #[n(0)] pub communicator: CommId,
    #[n(1)] pub from: u32,
    #[n(2)] pub to: u32,
    #[n(3)] pub channel: u8,
    #[n(4)] pub point_to_point: bool,
}

impl Connection {
    pub fn sender(self) -> Member {
        Member { communicator: self.communicator, rank: self.from }
    }

    pub fn receiver(self) -> Member {
        Member { communicator: self.communicator, rank: self.to }
    }
}

/// Chunks seen at one end of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Chunks {
    /// Whose NIC carried them, which under PXN is not the connection's sender.
    #[n(0)] pub carrier: LocalRank,
    #[n(1)] pub connection: Connection,
    #[n(2)] pub sends: bool,
    #[cbor(n(3), with = "crate::wire::differences")] pub chunks: Vec<Chunk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    pub ordinal: u32,
    pub bytes: u32,
    /// When the network took the send, or the receive was posted.
    pub began: i64,
    /// When the send completed, or the data arrived.
    pub ended: i64,
}

/// What one rank's NIC sends to one peer.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Outflow {
    #[n(0)] pub carrier: LocalRank,
    #[n(1)] pub peer: Member,
    /// A rank whose data it carries, by which the peer knows the flow.
    #[n(2)] pub origin: u32,
    /// Since the communicator was made.
    #[n(3)] pub bytes: u64,
    /// Only where the sender's own timing is the wire's.
    #[n(4)] pub rate_samples: Vec<RateSample>,
    /// Likewise, and only now and then.
    #[n(5)] pub lines: Option<Lines>,
}

/// A link's time against size, through the fastest chunk of each size and through all chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Lines {
    #[n(0)] pub fastest: Option<Line>,
    #[n(1)] pub all: Option<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Line {
    #[n(0)] pub latency_nanos: u32,
    #[n(1)] pub megabits: u32,
}

/// A sample of a link that the sender timed alone. Rates are in megabits a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct RateSample {
    /// How long before the reply it ended.
    #[n(0)] pub age_millis: u32,
    /// How many samples it stands for.
    #[n(1)] pub weight: u32,
    #[n(2)] pub rate: u32,
    #[n(3)] pub nic_at_least: u32,
    #[n(4)] pub nic_at_most: u32,
    #[n(5)] pub is_sustained: bool,
    #[n(6)] pub is_even: bool,
    /// What the link itself carried at most, if that is less than its NIC did.
    #[n(7)] pub at_most: Option<u32>,
    /// How much of that was the [`Outflow`]'s origin's, if not all.
    #[n(8)] pub origin_percent: Option<u32>,
    /// What the traffic that can have held it back in its NIC accounts for, if there was any.
    #[n(9)] pub incast_at_most: Option<u32>,
    #[cbor(n(10), default)] pub is_steady: bool,
}

/// How busy a rank's NIC was with receiving while one peer's data came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Inflow {
    #[n(0)] pub carrier: LocalRank,
    #[n(1)] pub origin: Member,
    /// Megabits a second, at most; 0 if the peer mostly had the NIC to itself.
    #[n(2)] pub incast_rate: u32,
    /// The bytes of others that came with a hundred of its own.
    #[n(3)] pub competing_percent: Option<u32>,
    #[n(4)] pub quiet: Option<QuietTime>,
}

/// The part of a flow that met least other traffic at its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct QuietTime {
    /// How much of the flow that was.
    #[n(0)] pub percent: u32,
    /// The bytes of others that came with a hundred of its own then, at most.
    #[n(1)] pub competing_percent: u32,
    /// Its own rate then.
    #[n(2)] pub megabits: u32,
}

/// How a rank spent the slice that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Activity {
    #[n(0)] pub rank: LocalRank,
    #[n(1)] pub outside_nccl_micros: u32,
    /// Whether it entered any operation.
    #[n(2)] pub has_advanced: bool,
    /// The length of a training step.
    #[n(3)] pub period_micros: u32,
    /// Communicators whose members do the same work as this rank.
    #[n(4)] pub replica_groups: Vec<CommId>,
    /// Whether its time outside NCCL may include waiting in operations that are not timed.
    #[cbor(n(5), default)] pub has_untimed_work: bool,
}

/// An operation that a rank entered a while ago and has not left.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Wait {
    #[n(0)] pub member: Member,
    #[n(1)] pub function: Function,
    #[n(2)] pub sequence: u32,
    #[n(3)] pub bytes: u64,
    #[n(4)] pub since: i64,
    /// Of a Send, Recv or SendRecv.
    #[n(5)] pub peers: Vec<u32>,
    /// Whether it is the call that has not returned, before any kernel, as while NCCL connects.
    #[cbor(n(6), default)] pub is_on_host: bool,
}

/// Where a rank stands.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct Progress {
    #[n(0)] pub rank: LocalRank,
    /// When it last entered or left an operation.
    #[n(1)] pub last_active: Option<i64>,
    /// The latest collective that it entered, for each membership and function.
    #[n(2)] pub entered: Vec<(Member, Function, u32)>,
    #[n(3)] pub ends: Vec<End>,
    /// Whether it would be seen to enter an operation that has no network transfers.
    #[n(4)] pub sees_kernels: bool,
    /// When its process last ran, if that is stopped, frozen or dumping core.
    #[n(5)] pub stopped_since: Option<i64>,
    /// When its process last read or wrote in bulk.
    #[n(6)] pub last_io: Option<i64>,
}

/// The state of one end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct End {
    #[n(0)] pub connection: Connection,
    #[n(1)] pub sends: bool,
    #[n(2)] pub begun: u64,
    #[n(3)] pub finished: u64,
    /// Whether a send is ready that the network has not taken.
    #[n(4)] pub is_held: bool,
    #[n(5)] pub quiet_since: i64,
}

/// Whether one collective's number comes after another's. The numbers wrap at 2²⁴.
pub fn is_later(sequence: u32, than: u32) -> bool {
    (sequence.wrapping_sub(than) << 8) as i32 > 0
}
