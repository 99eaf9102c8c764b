//! Each rank's training loop: it computes, enqueues a call, and waits for its kernel.

use ncclscope_journal::{Function, Operation, Record};

use super::agenda::Actor;
use super::noise::Episodes;
use super::plan::Stage;
use super::{World, member};
use crate::dice::Dice;
use crate::scenario::{Hang, Noise, Workload};
use crate::{MICROSECOND, Nanos, SECOND, scaled};

const LAUNCH: Nanos = 10 * MICROSECOND;
/// The GPU's timer looks like Unix time, and is tied to no host's clock.
const GPU_EPOCH: Nanos = 1_700_000_000 * SECOND;

pub(super) struct Rank {
    pub has_exited: bool,
    pub descheduled: Episodes,
    /// When its proxy will have copied all it has begun to, into sockets and out of them.
    pub writing_until: Nanos,
    pub reading_until: Nanos,
    pub next_collection: Nanos,
    /// Training steps begun.
    pub steps: u64,
    /// This step's computing, as a share of the usual.
    pub pace: f64,
    stage: usize,
    phase: Phase,
    gpu_offset: Nanos,
    /// For each communicator and function, the next number. Launches count under `PointToPoint`.
    sequences: Vec<(usize, Function, u32)>,
}

#[derive(Clone, Copy)]
enum Phase {
    Starting,
    Computing { until: Nanos },
    Enqueued { operation: Operation, is_mismatched: bool },
    InKernel(Operation),
}

impl Rank {
    pub(super) fn new(noise: &Noise, dice: &mut Dice) -> Self {
        Self {
            has_exited: false,
            writing_until: 0,
            reading_until: 0,
            descheduled: Episodes::new(noise.descheduling, dice),
            next_collection: noise.garbage_collection.map_or(0, |pauses| dice.wait(pauses.every)),
            steps: 0,
            pace: 1.0,
            stage: 0,
            phase: Phase::Starting,
            gpu_offset: GPU_EPOCH + dice.time(0, 100 * SECOND),
            sequences: Vec::new(),
        }
    }

    fn number(&mut self, communicator: usize, function: Function) -> u32 {
        let known = self.sequences.iter().position(|entry| (entry.0, entry.1) == (communicator, function));
        let index = known.unwrap_or_else(|| {
            self.sequences.push((communicator, function, 0));
            self.sequences.len() - 1
        });
        self.sequences[index].2 += 1;
        (self.sequences[index].2 - 1) % (1 << 24)
    }
}

impl World {
    pub(super) fn drive_rank(&mut self, rank: usize) {
        match self.ranks[rank].phase {
            _ if self.ranks[rank].has_exited => {}
            Phase::Starting => self.compute(rank),
            Phase::Computing { until } => self.enqueue(rank, until),
            Phase::Enqueued { operation, is_mismatched } => {
                self.ranks[rank].phase = Phase::InKernel(operation);
                self.note_kernel(rank, operation, true);
                self.enter(rank, self.stage(rank).meeting, !is_mismatched);
            }
            Phase::InKernel(operation) => {
                self.note_kernel(rank, operation, false);
                self.ranks[rank].stage = (self.ranks[rank].stage + 1) % self.plan.programs[rank].len();
                self.compute(rank);
            }
        }
    }

    fn stage(&self, rank: usize) -> Stage {
        self.plan.programs[rank][self.ranks[rank].stage]
    }

    fn compute(&mut self, rank: usize) {
        let pause = if self.ranks[rank].stage == 0 { self.begin_step(rank) } else { 0 };
        let pace = self.ranks[rank].pace * (1.0 + self.noise.jitter / 2.0 * self.dice.bell());
        let work = scaled(self.stage(rank).compute, pace);
        let until = self.agenda.now + pause + work + 2 * LAUNCH;
        // A graph's calls are reported by a callback in the stream, just before their kernels.
        let lead = if self.training.workload == Workload::Graph { 0.0 } else { self.training.host_lead };
        self.ranks[rank].phase = Phase::Computing { until };
        self.agenda.wake(Actor::Rank(rank), until - scaled(work, lead) - LAUNCH);
    }

    fn enqueue(&mut self, rank: usize, starts_at: Nanos) {
        let (now, stage) = (self.agenda.now, self.stage(rank));
        let hang = self.hang_of(rank, stage.meeting);
        let meeting = &self.plan.meetings[stage.meeting];
        let (seat, mut call) = (&meeting.seats[stage.seat], meeting.call);
        match hang {
            Some(Hang::HostStuck) => return,
            Some(Hang::Exited) => return self.exit(rank),
            Some(Hang::OtherFunction) => call.function = Function::Broadcast,
            Some(Hang::OtherSize) => call.bytes /= 2,
            Some(Hang::GpuStuck) | None => {}
        }
        let (state, function) = (&mut self.ranks[rank], call.function);
        let launch = state.number(meeting.communicator, Function::PointToPoint);
        let is_collective = function != Function::PointToPoint;
        let sequence = if is_collective { state.number(meeting.communicator, function) } else { launch };
        let operation = Operation { member: member(meeting.communicator, seat.member), function, sequence };
        if is_collective {
            let (bytes, algorithm, protocol) = (call.bytes, call.algorithm, call.protocol);
            self.journals.write(rank, now, Record::Collective { operation, bytes, algorithm, protocol });
        }
        for &(peer, bytes, sends) in &seat.messages {
            self.journals.write(rank, now, Record::Message { operation, bytes, peer: peer as u32, sends });
        }
        for &(wire, slicing, sends) in &seat.transfers {
            let is_own = !sends || self.plan.wires[wire].carrier == rank;
            let end = if sends { &mut self.pipes[wire].sender } else { &mut self.pipes[wire].receiver };
            end.open((operation, is_own), slicing.chunks * slicing.loops, slicing.depth);
            if is_own {
                let chunks_to_send = if sends { (slicing.chunks * slicing.loops) as u32 } else { 0 };
                self.journals.write(rank, now, Record::TransferOpened { operation, chunks_to_send });
            }
            if !sends {
                self.agenda.wake(Actor::Receiver(wire), now + self.dice.time(0, LAUNCH));
            }
        }
        state.phase = Phase::Enqueued { operation, is_mismatched: hang.is_some() };
        if hang != Some(Hang::GpuStuck) {
            self.agenda.wake(Actor::Rank(rank), starts_at);
        }
    }

    /// The host sees a kernel's edge only when its proxy thread next runs, but the GPU's time is exact.
    fn note_kernel(&mut self, rank: usize, operation: Operation, is_start: bool) {
        let (now, stage) = (self.agenda.now, self.stage(rank));
        let meeting = &self.plan.meetings[stage.meeting];
        let seat = &meeting.seats[stage.seat];
        let to_others = seat.messages.iter().filter(|message| message.0 != seat.member).count();
        let state = &mut self.ranks[rank];
        let at = state.descheduled.until(now, &mut self.dice).unwrap_or(now);
        let gpu_nanos = (state.gpu_offset + now) as u64;
        let edge = match is_start {
            true => Record::KernelStarted { operation, at, gpu_nanos },
            false => Record::KernelStopped { operation, at, gpu_nanos },
        };
        if self.training.workload != Workload::Graph {
            for _ in 0..meeting.call.channels.max(to_others) {
                self.journals.write(rank, at, edge.clone());
            }
        }
    }
}
