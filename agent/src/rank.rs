//! One GPU of one process: its communicators, its operations and the connections that its NIC carries.

use ncclscope_journal::{self as journal, Communicator, ConnectionState, Vitals};
use ncclscope_protocol::observation::{
    self, CommId, Hardware, LocalRank, Member, Membership, Progress, Reply, Request,
};
use rustc_hash::FxHashMap;

use crate::SECOND;
use crate::flows::Flows;
use crate::metrics::{CommunicatorInfo, Metrics};
use crate::nics::RankNics;
use crate::operations::{Operations, Shape, Span, Summaries};
use crate::rounds::Now;
use crate::sender_timed::{SharedNic, Timings};

/// A process that has missed this many heartbeats is not running.
const STOPPED_AFTER: i64 = 3 * SECOND;
const MAX_SETUP_BYTES: usize = 768;
const COUNT_WAITS_EVERY: i64 = SECOND / 4;
/// How long a destroyed communicator is still reported, for the sake of its last chunks.
const LEFT_STAYS_FOR: i64 = 5 * SECOND;

pub(crate) struct Rank {
    pub(crate) id: LocalRank,
    pub(crate) hardware: Hardware,
    pub(crate) nic: SharedNic,
    pub(crate) nics: RankNics,
    pub(crate) operations: Operations,
    /// Its number in metrics: the launcher's, else its rank in its first communicator.
    pub(crate) label: u32,
    has_exited: bool,
    /// When it exited or left its last communicator.
    ended_at: Option<i64>,
    states: FxHashMap<u64, MembershipState>,
    waits_counted_at: i64,
    flows: Flows,
    sent_bytes: u64,
}

/// A place in a communicator.
struct MembershipState {
    member: journal::Member,
    shape: Shape,
    info: CommunicatorInfo,
    joined_at: i64,
    left_at: Option<i64>,
    has_proxy_stopped: bool,
}

impl Rank {
    pub(crate) fn new(
        id: LocalRank,
        process: &journal::Process,
        first: &Communicator,
        is_only_gpu: bool,
    ) -> Self {
        let hardware = Hardware { uses_rdma: process.uses_rdma, ..Hardware::default() };
        Self {
            id,
            nic: SharedNic::of(id, &hardware),
            hardware,
            nics: RankNics::default(),
            operations: Operations::default(),
            label: process.job_rank.filter(|_| is_only_gpu).unwrap_or(first.member.rank),
            has_exited: false,
            ended_at: None,
            states: FxHashMap::default(),
            waits_counted_at: 0,
            flows: Flows::default(),
            sent_bytes: 0,
        }
    }

    /// Returns whether it is another.
    pub(crate) fn set_hardware(&mut self, hardware: Hardware) -> bool {
        self.nic = SharedNic::of(self.id, &hardware);
        std::mem::replace(&mut self.hardware, hardware) != self.hardware
    }

    /// Each with when it was joined.
    pub(crate) fn communicators(&self) -> impl Iterator<Item = (u64, Shape, i64)> {
        self.states.iter().map(|(&id, state)| (id, state.shape, state.joined_at))
    }

    pub(crate) fn has(&self, member: journal::Member) -> bool {
        self.states.get(&member.communicator).is_some_and(|state| state.member == member)
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.states.values().map(|state| state.shape)
    }

    pub(crate) fn shape_in(&self, communicator: u64) -> Option<Shape> {
        self.states.get(&communicator).map(|state| state.shape)
    }

    /// Two ranks of one communicator are never the same rank here, even where they share a GPU.
    pub(crate) fn could_join(&self, communicator: &Communicator) -> bool {
        let gpus = self.hardware.gpu_uuid.as_ref().zip(communicator.gpu.as_ref());
        gpus.is_none_or(|(own, its)| *own == its.uuid)
            && self
                .states
                .get(&communicator.member.communicator)
                .is_none_or(|state| state.member == communicator.member)
    }

    pub(crate) fn join(&mut self, communicator: &Communicator, now: Now) {
        let &Communicator { member, ranks, nodes, ref gpu, .. } = communicator;
        if let Some(gpu) = gpu {
            self.hardware.gpu = Some(gpu.bus_id.clone());
            self.hardware.gpu_uuid = Some(gpu.uuid.clone());
        }
        self.ended_at = None;
        let (shape, info) = (Shape { ranks, nodes }, CommunicatorInfo::of(communicator));
        self.states.insert(
            member.communicator,
            MembershipState {
                member,
                shape,
                info,
                joined_at: now.nanos,
                left_at: None,
                has_proxy_stopped: false,
            },
        );
    }

    pub(crate) fn leave(&mut self, member: journal::Member, now: Now) {
        self.states
            .get_mut(&member.communicator)
            .into_iter()
            .for_each(|state| state.left_at = Some(now.nanos));
        self.operations.abandon(|operation| operation.member == member);
        if self.states.values().all(|state| state.left_at.is_some()) {
            self.ended_at.get_or_insert(now.nanos);
        }
    }

    pub(crate) fn note_proxy_stopped(&mut self, member: journal::Member) {
        self.states.entry(member.communicator).and_modify(|state| state.has_proxy_stopped = true);
    }

    pub(crate) fn exit(&mut self, now: Now, summaries: &mut Summaries, metrics: &mut Metrics) {
        self.has_exited = true;
        self.ended_at.get_or_insert(now.nanos);
        self.operations.abandon(|_| true);
        self.settle(now, summaries, metrics);
    }

    pub(crate) fn settle(&mut self, now: Now, summaries: &mut Summaries, metrics: &mut Metrics) {
        let Self { operations, states, label, .. } = self;
        let shape_of = |member: journal::Member| states.get(&member.communicator).map(|state| state.shape);
        operations.settle(now, shape_of, |done| {
            summaries.add(&done);
            if let Some(state) = states.get(&done.details.communicator) {
                metrics.operation(*label, &state.info, &done);
            }
        });
        if now.age_of(self.waits_counted_at) >= COUNT_WAITS_EVERY {
            self.waits_counted_at = now.nanos;
            operations.waits(now, shape_of).iter().for_each(|wait| metrics.waits(*label, wait));
        }
        for (_, state) in
            states.extract_if(|_, state| state.left_at.is_some_and(|at| now.age_of(at) > LEFT_STAYS_FOR))
        {
            operations.forget(state.member);
            metrics.forget(*label, state.member.communicator);
        }
    }

    pub(crate) fn update_connections(&mut self, states: Vec<ConnectionState>, metrics: &mut Metrics) {
        let is_current = |communicator| self.states.contains_key(&communicator);
        self.flows.update(states, is_current, |state, bytes| {
            let info = self.states.get(&state.connection.origin.communicator).map(|it| &it.info);
            metrics.network(self.label, info, state, bytes);
            self.sent_bytes =
                self.sent_bytes.saturating_add(if state.connection.route.sends { bytes } else { 0 });
        });
        self.nics.count(self.sent_bytes);
    }

    pub(crate) fn count_chunk(&self, chunk: &journal::Chunk, metrics: &mut Metrics) {
        if let Some(state) = self.states.get(&chunk.connection.origin.communicator) {
            metrics.chunk(self.label, &state.info, chunk);
        }
    }

    pub(crate) fn take_spans(&mut self) -> impl Iterator<Item = Span> {
        let spans = self.operations.spans.replace(Vec::new());
        spans.into_iter().flatten().map(|span| Span { rank: self.label, ..span })
    }

    pub(crate) fn describe(
        &self,
        process: &journal::Process,
        exit_status: Option<u8>,
        exit_signal: Option<u8>,
    ) -> observation::Rank {
        let version = process.nccl_release().map(|release| format!("NCCL={release} ")).unwrap_or_default();
        let membership = |state: &MembershipState| Membership {
            member: member(state.member),
            ranks: state.shape.ranks,
            has_left: state.left_at.is_some(),
            has_proxy_stopped: state.has_proxy_stopped,
        };
        observation::Rank {
            id: self.id,
            pid: process.pid,
            node: process.node.clone(),
            job_rank: process.job_rank,
            has_exited: self.has_exited,
            memberships: self.states.values().map(membership).collect(),
            hardware: self.hardware.clone(),
            exit_status,
            exit_signal,
            ended_at: self.ended_at,
            setup: version + &process.setup[..process.setup.floor_char_boundary(MAX_SETUP_BYTES)],
        }
    }

    pub(crate) fn report(
        &self,
        request: &Request,
        now: Now,
        vitals: Vitals,
        timings: &Timings,
        reply: &mut Reply,
    ) {
        self.flows.report(self.id, request, now, timings, reply);
        if let Some(usage) = &mut reply.usage {
            usage.extend(self.operations.usage(self.id, now));
        }
        let told = self
            .states
            .values()
            .filter(|it| request.wants_progress || self.has_exited || it.left_at.is_some());
        reply.calls.extend(told.filter_map(|state| self.operations.calls.report(state.member, state.shape)));
        if self.has_exited {
            return;
        }
        let shape_of =
            |member: journal::Member| self.states.get(&member.communicator).map(|state| state.shape);
        reply
            .activity
            .extend(request.slice.and_then(|slice| self.operations.activity(self.id, slice, shape_of)));
        let stopped_since = vitals.heartbeat.filter(|&at| now.nanos - at >= STOPPED_AFTER);
        // A stopped rank holds the others up, wherever it was at the time.
        if stopped_since.is_none() {
            reply.waits.extend(self.operations.waits(now, shape_of));
        }
        // That it is stopped is told unasked, or a suspended job would look like one that runs well.
        if request.wants_progress || stopped_since.is_some() {
            reply.progress.get_or_insert_default().push(Progress {
                ends: self.flows.ends(),
                stopped_since,
                last_io: vitals.last_io.map(|at| at.min(now.nanos)),
                ..self.operations.progress(self.id, shape_of)
            });
        }
    }
}

pub(crate) fn member(journal::Member { communicator, rank }: journal::Member) -> Member {
    Member { communicator: CommId(communicator), rank }
}

/// A connection as both of its ends name it.
pub(crate) fn connection(
    journal::Connection { origin, route }: journal::Connection,
) -> observation::Connection {
    let (from, to) = if route.sends { (origin.rank, route.peer) } else { (route.peer, origin.rank) };
    let (channel, point_to_point) = (route.channel, route.point_to_point);
    observation::Connection { communicator: CommId(origin.communicator), from, to, channel, point_to_point }
}
