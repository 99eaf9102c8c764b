//! NCCL's proxy threads, which take each step from a GPU's buffer through the network to another's.

use std::collections::VecDeque;

use ncclscope_journal::{Connection, ConnectionState, Operation, Record, Step};

use super::World;
use super::agenda::Actor;
use crate::{MICROSECOND, NEVER, Nanos, scaled};

/// Into or out of a socket's buffer, in bytes a nanosecond.
const COPY_RATE: f64 = 5.0;
/// A proxy looks at each request about this often.
const POLL: Nanos = 2 * MICROSECOND;
/// A connection's first steps pay for registration and slow start.
const COLD_STEPS: u64 = 8;
const COLD_FACTOR: f64 = 4.0;

/// A wire's two ends, and the steps between them. Each count is of the steps that have got that far.
pub(super) struct Pipe {
    pub sender: End,
    pub receiver: End,
    parcels: VecDeque<Parcel>,
    forgotten: u64,
    pub filled: u64,
    buffered: u64,
    departed: u64,
    landed: u64,
    pub consumed: u64,
    freed: u64,
    is_held: bool,
    in_send_buffer: u32,
    copying_until: Nanos,
    posted_at: [Nanos; 8],
}

pub(super) struct End {
    connection: Connection,
    /// The rank whose proxy drives it.
    proxy: usize,
    /// The lane that is at work on it.
    pub lane: Option<usize>,
    transfers: VecDeque<Transfer>,
    promised: u64,
    begun: u64,
    pub finished: u64,
    bytes: u64,
    last_end: Nanos,
}

/// One operation's steps on a connection.
struct Transfer {
    /// None under PXN, where the operation is another process's.
    operation: Option<Operation>,
    first: u64,
    end: u64,
    depth: u64,
}

struct Parcel {
    bytes: u32,
    was_held: bool,
    ready_at: Nanos,
    taken_at: Nanos,
    completes_at: Nanos,
    arrives_at: Nanos,
    consumed_at: Nanos,
}

impl End {
    pub(super) fn new(connection: Connection, proxy: usize) -> Self {
        let transfers = VecDeque::new();
        Self {
            connection,
            proxy,
            lane: None,
            transfers,
            promised: 0,
            begun: 0,
            finished: 0,
            bytes: 0,
            last_end: 0,
        }
    }

    pub(super) fn open(&mut self, operation: Option<Operation>, steps: u64, depth: u64) {
        self.transfers.push_back(Transfer {
            operation,
            first: self.promised,
            end: self.promised + steps,
            depth,
        });
        self.promised += steps;
    }

    fn finish(&mut self, bytes: u32, began: Nanos, ended: Nanos, was_held: bool) -> Record {
        let ordinal = self.finished as u32;
        (self.finished, self.bytes, self.last_end) =
            (self.finished + 1, self.bytes + u64::from(bytes), ended);
        Record::Step(Step { connection: self.connection, ordinal, bytes, began, ended, was_held })
    }

    fn close(&mut self, steps: u64) -> Option<Record> {
        let operation = self.transfers.pop_front_if(|transfer| transfer.end == steps)?.operation?;
        Some(Record::TransferClosed { operation, at: self.last_end, sends: self.connection.route.sends })
    }
}

impl Pipe {
    pub(super) fn new(sender: End, receiver: End) -> Self {
        Self {
            sender,
            receiver,
            parcels: VecDeque::new(),
            forgotten: 0,
            filled: 0,
            buffered: 0,
            departed: 0,
            landed: 0,
            consumed: 0,
            freed: 0,
            is_held: false,
            in_send_buffer: 0,
            copying_until: 0,
            posted_at: [0; 8],
        }
    }

    pub(super) fn fill(&mut self, bytes: u32, ready_at: Nanos) {
        let (taken_at, completes_at, arrives_at, consumed_at) = (NEVER, NEVER, NEVER, NEVER);
        self.parcels.push_back(Parcel {
            bytes,
            was_held: false,
            ready_at,
            taken_at,
            completes_at,
            arrives_at,
            consumed_at,
        });
        self.filled += 1;
    }

    pub(super) fn consume(&mut self, at: Nanos) {
        self.parcel_mut(self.consumed).consumed_at = at;
        self.consumed += 1;
    }

    /// None until an operation has used it.
    pub(super) fn state(&self, sends: bool) -> Option<ConnectionState> {
        let end = if sends { &self.sender } else { &self.receiver };
        let oldest = match end.finished {
            next if next == end.begun => 0,
            next if sends => self.parcel(next).taken_at,
            next => self.posted_at[next as usize % 8],
        };
        (end.promised > 0).then_some(ConnectionState {
            connection: end.connection,
            begun: end.begun,
            finished: end.finished,
            bytes: end.bytes,
            is_held: sends && self.is_held,
            quiet_since: end.last_end.max(oldest),
        })
    }

    fn parcel(&self, ordinal: u64) -> &Parcel {
        &self.parcels[(ordinal - self.forgotten) as usize]
    }

    fn parcel_mut(&mut self, ordinal: u64) -> &mut Parcel {
        &mut self.parcels[(ordinal - self.forgotten) as usize]
    }
}

impl World {
    pub(super) fn drive_sender(&mut self, wire: usize) {
        let proxy = self.pipes[wire].sender.proxy;
        if !self.proxy_runs(proxy, Actor::Sender(wire)) {
            return;
        }
        let (now, pipe) = (self.agenda.now, &mut self.pipes[wire]);
        let before = pipe.sender.finished;
        // Only the oldest request is polled, so sends complete in order.
        while pipe.sender.finished < pipe.sender.begun {
            let &Parcel { bytes, taken_at, completes_at, was_held, .. } = pipe.parcel(pipe.sender.finished);
            if completes_at > now {
                self.agenda.wake(Actor::Sender(wire), completes_at);
                break;
            }
            self.journals.write(proxy, now, pipe.sender.finish(bytes, taken_at, now, was_held));
            if let Some(closed) = pipe.sender.close(pipe.sender.finished) {
                self.journals.write(proxy, now, closed);
            }
        }
        if let Some(lane) = pipe.sender.lane.filter(|_| pipe.sender.finished > before) {
            self.drive_lane(lane);
        }
        if self.offer_sends(wire) {
            self.copy_to_socket(wire);
            match self.plan.wires[wire].bundle {
                Some(bundle) => (0..self.plan.bundles[bundle].len())
                    .for_each(|index| self.depart(self.plan.bundles[bundle][index])),
                None => self.depart(wire),
            }
        }
    }

    /// Says whether the network took any.
    fn offer_sends(&mut self, wire: usize) -> bool {
        let (now, pipe) = (self.agenda.now, &mut self.pipes[wire]);
        let before = pipe.sender.begun;
        while pipe.sender.begun < pipe.filled {
            let next = pipe.sender.begun;
            let &Parcel { bytes, ready_at, .. } = pipe.parcel(next);
            if ready_at > now {
                self.agenda.wake(Actor::Sender(wire), ready_at);
                break;
            }
            let opened = pipe.sender.transfers.iter().find(|transfer| transfer.first == next);
            if let Some(operation) = opened.and_then(|transfer| transfer.operation) {
                self.journals.sending(pipe.sender.proxy, now, operation);
            }
            let cleared_at = match next < pipe.receiver.begun {
                _ if bytes < self.manners.gated_from => now,
                true => pipe.posted_at[next as usize % 8] + self.manners.latency,
                false => NEVER,
            };
            let was_held = std::mem::replace(&mut pipe.is_held, cleared_at > now);
            if pipe.is_held {
                self.agenda.wake(Actor::Sender(wire), cleared_at);
                break;
            }
            let parcel = pipe.parcel_mut(next);
            (parcel.taken_at, parcel.was_held) = (now, was_held);
            pipe.sender.begun += 1;
        }
        pipe.sender.begun > before
    }

    fn copy_to_socket(&mut self, wire: usize) {
        let Some(room) = self.manners.send_buffer else { return };
        let pipe = &mut self.pipes[wire];
        while pipe.buffered < pipe.sender.begun
            && pipe.in_send_buffer + pipe.parcel(pipe.buffered).bytes <= room
        {
            let bytes = pipe.parcel(pipe.buffered).bytes;
            let copied_at = pipe.copying_until.max(self.agenda.now) + POLL + copy_time(bytes);
            pipe.parcel_mut(pipe.buffered).completes_at = copied_at;
            (pipe.buffered, pipe.copying_until) = (pipe.buffered + 1, copied_at);
            pipe.in_send_buffer += bytes;
            self.agenda.wake(Actor::Sender(wire), copied_at);
        }
    }

    fn depart(&mut self, wire: usize) {
        if let Some(bytes) = self.next_departure(wire) {
            self.fabric.start(wire, bytes, &mut self.agenda);
        }
    }

    /// Lets the next step leave if it may, and says how much work it is for the network.
    fn next_departure(&mut self, wire: usize) -> Option<f64> {
        let pipe = &self.pipes[wire];
        let next = pipe.departed;
        if next > pipe.landed || next == pipe.sender.begun {
            return None;
        }
        let mut bundle = self.plan.wires[wire].bundle.iter().flat_map(|&bundle| &self.plan.bundles[bundle]);
        let unclaimed: u32 = (pipe.receiver.begun..=next).map(|ordinal| pipe.parcel(ordinal).bytes).sum();
        if unclaimed > self.manners.receive_buffer
            || bundle.any(|&other| self.pipes[other].sender.begun <= next)
        {
            return None;
        }
        let cold = if next < COLD_STEPS && self.noise.warm_up > 0 { COLD_FACTOR } else { 1.0 };
        let work =
            f64::from(pipe.parcel(next).bytes) * cold * (1.0 + self.noise.jitter * self.dice.bell().abs());
        self.pipes[wire].departed += 1;
        Some(work)
    }

    pub(super) fn drive_path(&mut self, path: usize) {
        while let Some(wire) = self.fabric.finished(path, &mut self.agenda) {
            let (pipe, latency) = (&mut self.pipes[wire], self.manners.latency);
            let there_at = self.agenda.now + self.dice.time(latency, latency * 3 / 2);
            let parcel = pipe.parcel_mut(pipe.landed);
            parcel.arrives_at = there_at + self.dice.time(0, POLL);
            self.agenda.wake(Actor::Receiver(wire), parcel.arrives_at);
            if self.manners.send_buffer.is_some() {
                pipe.in_send_buffer -= parcel.bytes;
            } else {
                parcel.completes_at = there_at + latency + self.dice.time(0, POLL);
                self.agenda.wake(Actor::Sender(wire), parcel.completes_at);
            }
            pipe.landed += 1;
            self.copy_to_socket(wire);
            let next = self.next_departure(wire);
            self.fabric.go_on(wire, next, &mut self.agenda);
        }
    }

    pub(super) fn drive_receiver(&mut self, wire: usize) {
        let proxy = self.pipes[wire].receiver.proxy;
        if !self.proxy_runs(proxy, Actor::Receiver(wire)) {
            return;
        }
        let (now, pipe) = (self.agenda.now, &mut self.pipes[wire]);
        while pipe.freed < pipe.consumed && pipe.parcel(pipe.freed).consumed_at <= now {
            pipe.freed += 1;
            if let Some(closed) = pipe.receiver.close(pipe.freed) {
                self.journals.write(proxy, now, closed);
            }
        }
        while pipe.forgotten < pipe.freed.min(pipe.sender.finished) {
            pipe.parcels.pop_front();
            pipe.forgotten += 1;
        }
        // The proxy starts on a connection's next operation only when it has finished the one before.
        let (posted, arrived) = (pipe.receiver.begun, pipe.receiver.finished);
        let may_post =
            pipe.receiver.transfers.front().map_or(0, |first| first.end.min(pipe.freed + first.depth));
        for ordinal in posted..may_post {
            pipe.posted_at[ordinal as usize % 8] = now;
            pipe.receiver.begun += 1;
        }
        while pipe.receiver.finished < pipe.receiver.begun.min(pipe.landed) {
            let &Parcel { bytes, arrives_at, .. } = pipe.parcel(pipe.receiver.finished);
            let posted_at = pipe.posted_at[pipe.receiver.finished as usize % 8];
            let read_at = match self.manners.send_buffer {
                Some(_) => posted_at.max(pipe.receiver.last_end) + POLL + copy_time(bytes),
                None => posted_at + POLL,
            };
            if arrives_at.max(read_at) > now {
                self.agenda.wake(Actor::Receiver(wire), arrives_at.max(read_at));
                break;
            }
            self.journals.write(proxy, now, pipe.receiver.finish(bytes, posted_at, now, false));
        }
        if pipe.freed < pipe.consumed {
            self.agenda.wake(Actor::Receiver(wire), pipe.parcel(pipe.freed).consumed_at);
        }
        if may_post > posted && pipe.is_held {
            self.agenda.wake(Actor::Sender(wire), now + self.manners.latency);
        }
        if let Some(lane) = pipe.receiver.lane.filter(|_| pipe.receiver.finished > arrived) {
            self.drive_lane(lane);
        }
        if may_post > posted {
            self.depart(wire);
        }
    }

    /// If the thread has lost its CPU, the actor is called again when it has it back.
    fn proxy_runs(&mut self, rank: usize, actor: Actor) -> bool {
        let rank = &mut self.ranks[rank];
        let back_at = rank.descheduled.until(self.agenda.now, &mut self.dice);
        back_at.into_iter().for_each(|at| self.agenda.wake(actor, at));
        back_at.is_none() && !rank.has_exited
    }
}

fn copy_time(bytes: u32) -> Nanos {
    scaled(bytes.into(), 1.0 / COPY_RATE)
}
