//! Payload over TCP: both ends' halves of an exchange and of a stream.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::channel::{Channel, ChannelError};
use crate::pattern::Pattern;
use crate::protocol::{Dialer, Request};
use crate::secret::random;
use crate::sweep::{RoundTrip, Streamed, Wire};
use crate::{Failure, Plan};

const CHUNK_BYTES: usize = 256 << 10;

/// The caller's half.
pub(crate) struct Tcp<'a> {
    pub(crate) dialer: Dialer<'a>,
    pub(crate) plan: &'a Plan,
    pub(crate) channel: Channel,
}

impl Wire for Tcp<'_> {
    fn exchange(&mut self, exchange: RoundTrip, expected: Duration) -> Result<Duration, ChannelError> {
        // A message that has left for the socket's buffer shows no progress until the answer begins.
        self.channel.patience = self.dialer.patience + expected * 2;
        lead(&self.channel, exchange)
    }

    /// Each stream has a connection of its own, which ends with it, so that nothing has to drain.
    fn stream(&mut self, backward: bool) -> Result<Streamed, ChannelError> {
        let streams = (0..self.plan.streams).map(|_| Ok((self.dialer.dial()?, Payload::anywhere())));
        let streams = streams.collect::<Result<Vec<_>, ChannelError>>()?;
        let starts: Vec<_> = streams.iter().map(|(_, payload)| payload.start).collect();
        let (lasting, run) = (self.plan.stream_for, if backward { pull } else { push });
        let tallies: Vec<_> = thread::scope(|scope| {
            let spawn = |(channel, payload)| scope.spawn(move || run(&channel, payload, lasting));
            let threads = Vec::from_iter(streams.into_iter().map(spawn));
            threads.into_iter().map(|thread| thread.join().expect("streams do not panic")).collect()
        });
        let mut streamed = Streamed::default();
        for (tally, start) in tallies.into_iter().zip(starts) {
            let tally = tally?;
            if !tally.is_intact {
                return Err(ChannelError::Corrupted { backward });
            }
            streamed.bits_per_second += tally.bits_per_second;
            streamed.is_cpu_bound |=
                tally.was_busy || (backward && self.channel.ask(Request::WasSenderBusy { start })?);
        }
        Ok(streamed)
    }
}

/// What a stream's receiver saw.
#[derive(Serialize, Deserialize)]
pub(crate) struct StreamTotals {
    bits_per_second: f64,
    is_intact: bool,
    was_busy: bool,
}

/// The two directions of one connection's payload.
pub(crate) struct Payload {
    start: u32,
    outgoing: Pattern,
    incoming: Pattern,
    buffer: Vec<u8>,
    is_intact: bool,
}

impl Payload {
    pub(crate) fn new(start: u32) -> Self {
        let (outgoing, incoming) = (Pattern::starting_at(start), Pattern::starting_at(start));
        Self { start, outgoing, incoming, buffer: vec![1; CHUNK_BYTES], is_intact: true }
    }

    fn anywhere() -> Self {
        Self::new(u32::from_le_bytes(random()))
    }

    fn send(&mut self, channel: &Channel, mut bytes: u64) -> Result<(), ChannelError> {
        while bytes > 0 {
            let chunk = self.outgoing.next(bytes.min(CHUNK_BYTES as u64) as usize);
            channel.write_all(chunk)?;
            bytes -= chunk.len() as u64;
        }
        Ok(())
    }

    fn receive_some(&mut self, channel: &Channel, most: u64) -> Result<u64, ChannelError> {
        let count = channel.read_some(&mut self.buffer[..most.min(CHUNK_BYTES as u64) as usize])?;
        self.is_intact &= self.incoming.goes_on_with(&self.buffer[..count]);
        Ok(count as u64)
    }

    fn receive(&mut self, channel: &Channel, mut bytes: u64) -> Result<(), ChannelError> {
        while bytes > 0 {
            bytes -= self.receive_some(channel, bytes)?;
        }
        Ok(())
    }

    /// Sends until the connection or its limit ends, and tells every so often whether a CPU is holding it back.
    pub(crate) fn flood(&mut self, channel: &Channel, mut tell: impl FnMut(bool)) {
        let (load, mut told) = (CpuTime::from_now(), Instant::now());
        while self.send(channel, CHUNK_BYTES as u64).is_ok() {
            if told.elapsed() > Duration::from_millis(40) {
                tell(load.is_full());
                told = Instant::now();
            }
        }
    }

    /// Times what arrives, which a sender cannot: its `write` returns when the bytes are only queued. The first
    /// fifth is left out, for slow start and a shaper's burst.
    fn tally(&mut self, channel: &Channel, lasting: Duration) -> Result<StreamTotals, ChannelError> {
        self.receive_some(channel, u64::MAX)?;
        let mut receive_for = |time| {
            let (began, mut bytes) = (Instant::now(), 0);
            while began.elapsed() < time {
                bytes += self.receive_some(channel, u64::MAX)?;
            }
            Ok::<_, ChannelError>(bytes as f64 * 8.0 / began.elapsed().as_secs_f64())
        };
        receive_for(lasting / 5)?;
        let load = CpuTime::from_now();
        let bits_per_second = receive_for(lasting - lasting / 5)?;
        Ok(StreamTotals { bits_per_second, is_intact: self.is_intact, was_busy: load.is_full() })
    }
}

/// Times an exchange from the caller's end.
pub(crate) fn lead(channel: &Channel, exchange: RoundTrip) -> Result<Duration, ChannelError> {
    let mut payload = Payload::anywhere();
    channel.ask::<()>(Request::RoundTrip { exchange, start: payload.start })?;
    let began = Instant::now();
    for _ in 0..exchange.trips {
        payload.send(channel, exchange.out)?;
        payload.receive(channel, exchange.back)?;
    }
    let took = began.elapsed();
    match (channel.reply()?, payload.is_intact) {
        (true, true) => Ok(took),
        (arrived_intact, _) => Err(ChannelError::Corrupted { backward: arrived_intact }),
    }
}

/// The listener's half of an exchange.
pub(crate) fn follow(channel: &Channel, exchange: RoundTrip, start: u32) -> Result<(), ChannelError> {
    let mut payload = Payload::new(start);
    // Trips that move nothing would never look at the deadline.
    if exchange.out == 0 {
        return Err(ChannelError::Garbled);
    }
    channel.send(&Ok::<_, Failure>(()))?;
    for _ in 0..exchange.trips {
        payload.receive(channel, exchange.out)?;
        payload.send(channel, exchange.back)?;
    }
    channel.send(&Ok::<_, Failure>(payload.is_intact))
}

fn pull(channel: &Channel, mut payload: Payload, lasting: Duration) -> Result<StreamTotals, ChannelError> {
    channel.call(Request::Send { start: payload.start })?;
    payload.tally(channel, lasting)
}

fn push(channel: &Channel, mut payload: Payload, lasting: Duration) -> Result<StreamTotals, ChannelError> {
    channel.call(Request::Receive { lasting, start: payload.start })?;
    let (limit, cancel_guard) = channel.limit.cancellable();
    let sending = Channel { limit, patience: Duration::MAX, ..channel.clone() };
    let waiting = Channel { patience: channel.patience + lasting, ..channel.clone() };
    let mut was_busy = false;
    let tally = thread::scope(|scope| {
        scope.spawn(|| payload.flood(&sending, |is_busy| was_busy = is_busy));
        let tally = waiting.reply::<StreamTotals>();
        drop(cancel_guard);
        tally
    })?;
    Ok(StreamTotals { was_busy: tally.was_busy || was_busy, ..tally })
}

/// The listener's half of a stream toward it.
pub(crate) fn sink(channel: &Channel, lasting: Duration, mut payload: Payload) -> Result<(), ChannelError> {
    channel.send(&Ok::<_, Failure>(payload.tally(channel, lasting)?))?;
    // To close with payload unread would reset the connection, and could overtake the reply.
    payload.receive(channel, u64::MAX)
}

/// How this thread's time has been spent, by the scheduler's account.
struct CpuTime {
    began: Instant,
    before: Option<[f64; 2]>,
}

impl CpuTime {
    fn from_now() -> Self {
        Self { began: Instant::now(), before: Self::running_and_queued() }
    }

    /// Whether it has hardly waited for the network. A thread that mostly queues for a CPU could catch up.
    fn is_full(&self) -> bool {
        let (Some(before), Some(now)) = (self.before, Self::running_and_queued()) else { return false };
        let [running, queued] =
            [0, 1].map(|index| (now[index] - before[index]) / self.began.elapsed().as_nanos() as f64);
        running > 0.2 && running + queued > 0.9
    }

    fn running_and_queued() -> Option<[f64; 2]> {
        let text = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
        let mut nanos = text.split(' ').map(|number| number.parse().ok());
        Some([nanos.next()??, nanos.next()??])
    }
}
