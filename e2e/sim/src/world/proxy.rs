//! NCCL's proxy threads, which take each chunk from a GPU's buffer through the network to another's.

use super::World;
use super::agenda::Actor;
use super::pipe::ChunkInFlight;
use crate::{MICROSECOND, NEVER, Nanos, scaled};

/// Into or out of a socket's buffer, in bytes a nanosecond.
const COPY_RATE: f64 = 5.0;
/// A proxy looks at each request about this often.
const POLL: Nanos = 2 * MICROSECOND;
/// A connection's first chunks pay for registration and slow start.
const COLD_CHUNKS: u64 = 8;
const COLD_FACTOR: f64 = 4.0;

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
            let &ChunkInFlight { bytes, taken_at, completes_at, held_since, .. } =
                pipe.parcel(pipe.sender.finished);
            if completes_at > now {
                self.agenda.wake(Actor::Sender(wire), completes_at);
                break;
            }
            pipe.sender
                .finish(bytes, taken_at, now, held_since)
                .for_each(|it| self.journals.write(proxy, now, it));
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
            let &ChunkInFlight { bytes, ready_at, .. } = pipe.parcel(next);
            if ready_at > now {
                self.agenda.wake(Actor::Sender(wire), ready_at);
                break;
            }
            let opened = pipe.sender.transfers.iter().find(|transfer| transfer.first == next);
            let recorded = opened.filter(|it| it.is_own || !pipe.sender.connection.route.point_to_point);
            if let Some(transfer) = recorded.filter(|_| pipe.held_since.is_none()) {
                self.journals.sending(pipe.sender.proxy, now, transfer.operation);
            }
            let cleared_at = match next < pipe.receiver.begun {
                _ if bytes < self.manners.gated_from => now,
                true => self.fabric.clear_to_send(wire, pipe.posted_at[next as usize % 8], now),
                false => NEVER,
            };
            if cleared_at > now {
                pipe.held_since.get_or_insert(now);
                self.agenda.wake(Actor::Sender(wire), cleared_at);
                break;
            }
            let held_since = pipe.held_since.take();
            let parcel = pipe.parcel_mut(next);
            (parcel.taken_at, parcel.held_since) = (now, held_since);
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
            let copied_at = copy(&mut self.ranks[pipe.sender.proxy].writing_until, self.agenda.now, bytes);
            pipe.parcel_mut(pipe.buffered).completes_at = copied_at;
            pipe.buffered += 1;
            pipe.in_send_buffer += bytes;
            self.agenda.wake(Actor::Sender(wire), copied_at);
        }
    }

    fn depart(&mut self, wire: usize) {
        while let Some(bytes) = self.next_departure(wire) {
            self.fabric.start(wire, bytes, &mut self.agenda);
        }
    }

    /// Lets the next chunk leave if it may, and says how much work it is for the network.
    fn next_departure(&mut self, wire: usize) -> Option<f64> {
        let pipe = &self.pipes[wire];
        let next = pipe.departed;
        if next > pipe.landed + self.plan.cluster.extra_queue_pairs || next == pipe.sender.begun {
            return None;
        }
        let mut bundle = self.plan.wires[wire].bundle.iter().flat_map(|&bundle| &self.plan.bundles[bundle]);
        let unclaimed: u32 = (pipe.receiver.begun..=next).map(|ordinal| pipe.parcel(ordinal).bytes).sum();
        if unclaimed > self.manners.receive_buffer
            || bundle.any(|&other| self.pipes[other].sender.begun <= next)
        {
            return None;
        }
        let cold = if next < COLD_CHUNKS && self.noise.warm_up > 0 { COLD_FACTOR } else { 1.0 };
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
            let &ChunkInFlight { bytes, arrives_at, .. } = pipe.parcel(pipe.receiver.finished);
            let posted_at = pipe.posted_at[pipe.receiver.finished as usize % 8];
            let read_at = *pipe.read_at.get_or_insert_with(|| match self.manners.send_buffer {
                // What comes later is read as it comes.
                Some(_) if arrives_at < posted_at + copy_time(bytes) => {
                    copy(&mut self.ranks[proxy].reading_until, posted_at, bytes)
                }
                _ => posted_at + POLL,
            });
            if arrives_at.max(read_at) > now {
                self.agenda.wake(Actor::Receiver(wire), arrives_at.max(read_at));
                break;
            }
            pipe.read_at = None;
            pipe.receiver
                .finish(bytes, posted_at, now, None)
                .for_each(|it| self.journals.write(proxy, now, it));
        }
        if pipe.freed < pipe.consumed {
            self.agenda.wake(Actor::Receiver(wire), pipe.parcel(pipe.freed).consumed_at);
        }
        if may_post > posted && pipe.held_since.is_some() {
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
        let (by_a_fault, rank) = (self.descheduled_until(rank), &mut self.ranks[rank]);
        let back_at = rank.descheduled.until(self.agenda.now, &mut self.dice).max(by_a_fault);
        back_at.into_iter().for_each(|at| self.agenda.wake(actor, at));
        back_at.is_none() && !rank.has_exited
    }
}

/// One thread copies for all its connections, a chunk at a time. Says when this one is done.
fn copy(busy_until: &mut Nanos, from: Nanos, bytes: u32) -> Nanos {
    *busy_until = from.max(*busy_until) + POLL + copy_time(bytes);
    *busy_until
}

fn copy_time(bytes: u32) -> Nanos {
    scaled(bytes.into(), 1.0 / COPY_RATE)
}
