//! A socket on which nothing waits for ever.
//!
//! It blocks, since a reactor's wake-up would be counted as the link's latency, but only for a tick at a time.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::Socket;

use crate::Failure;

pub(crate) const TICK: Duration = Duration::from_millis(100);
const MAX_FRAME_BYTES: usize = 64 << 10;

/// When work must end: at a deadline, or as soon as somebody calls it off.
#[derive(Clone)]
pub(crate) struct Deadline {
    deadline: Instant,
    stops: Vec<Arc<AtomicBool>>,
}

/// Calls work off when it is dropped.
pub(crate) struct CancelGuard(Arc<AtomicBool>);

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Deadline {
    pub(crate) fn new(within: Duration) -> Self {
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        Self { deadline: Instant::now() + within.min(YEAR), stops: Vec::new() }
    }

    pub(crate) fn within(&self, time: Duration) -> Self {
        Self { deadline: self.deadline.min(Self::new(time).deadline), stops: self.stops.clone() }
    }

    pub(crate) fn until(mut self, stop: Arc<AtomicBool>) -> Self {
        self.stops.push(stop);
        self
    }

    pub(crate) fn cancellable(&self) -> (Self, CancelGuard) {
        let stop = Arc::new(AtomicBool::new(false));
        (self.clone().until(Arc::clone(&stop)), CancelGuard(stop))
    }

    pub(crate) fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub(crate) fn is_over(&self) -> bool {
        Instant::now() >= self.deadline || self.stops.iter().any(|stop| stop.load(Ordering::Relaxed))
    }
}

/// What was seen to go wrong, before anybody asked why.
#[derive(Debug, derive_more::From)]
pub(crate) enum ChannelError {
    /// Nothing moved for as long as the channel's patience.
    Silent,
    /// The other end closed or reset the connection.
    Closed,
    /// The limit was reached.
    OutOfTime,
    /// What came is not this protocol.
    Garbled,
    /// Payload arrived changed.
    Corrupted { backward: bool },
    /// The cause is known already.
    #[from]
    Failed(Failure),
}

#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) socket: Arc<Socket>,
    pub(crate) limit: Deadline,
    /// How long one read or write may make no progress.
    pub(crate) patience: Duration,
}

impl Channel {
    pub(crate) fn new(socket: Socket, limit: Deadline) -> io::Result<Self> {
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        Ok(Self { socket: Arc::new(socket), limit, patience: Duration::MAX })
    }

    pub(crate) fn local_address(&self) -> Option<IpAddr> {
        Some(self.socket.local_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    /// At least one byte.
    pub(crate) fn read_some(&self, buffer: &mut [u8]) -> Result<usize, ChannelError> {
        self.persist(|mut socket| socket.read(buffer))
    }

    pub(crate) fn read_all(&self, mut buffer: &mut [u8]) -> Result<(), ChannelError> {
        while !buffer.is_empty() {
            let count = self.read_some(buffer)?;
            buffer = &mut buffer[count..];
        }
        Ok(())
    }

    pub(crate) fn write_all(&self, mut bytes: &[u8]) -> Result<(), ChannelError> {
        while !bytes.is_empty() {
            bytes = &bytes[self.persist(|mut socket| socket.write(bytes))?..];
        }
        Ok(())
    }

    /// A frame is a length and that much JSON.
    pub(crate) fn send(&self, message: &impl Serialize) -> Result<(), ChannelError> {
        let json = serde_json::to_vec(message).map_err(|_| ChannelError::Garbled)?;
        self.write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<T, ChannelError> {
        let mut length = [0; 4];
        self.read_all(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(ChannelError::Garbled);
        }
        let mut json = vec![0; length];
        self.read_all(&mut json)?;
        serde_json::from_slice(&json).map_err(|_| ChannelError::Garbled)
    }

    /// Every reply is a value or a failure.
    pub(crate) fn reply<T: DeserializeOwned>(&self) -> Result<T, ChannelError> {
        Ok(self.receive::<Result<T, Failure>>()??)
    }

    /// Waits a tick at most for something to read, which may be the end.
    pub(crate) fn has_spoken(&self) -> bool {
        !self.socket.peek(&mut [MaybeUninit::uninit()]).is_err_and(|error| is_wait(&error))
    }

    fn persist(&self, mut attempt: impl FnMut(&Socket) -> io::Result<usize>) -> Result<usize, ChannelError> {
        // Counting ticks, not time, a process that was itself suspended does not blame its peer.
        let mut waited = Duration::ZERO;
        while !self.limit.is_over() {
            match attempt(&self.socket) {
                Ok(0) => return Err(ChannelError::Closed),
                Ok(count) => return Ok(count),
                Err(error) if is_wait(&error) => waited += TICK,
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
                    return Err(ChannelError::Closed);
                }
                Err(_) => return Err(ChannelError::Silent),
            }
            if waited >= self.patience {
                return Err(ChannelError::Silent);
            }
        }
        Err(ChannelError::OutOfTime)
    }
}

/// Whether the other end has hung up. It does not wait.
pub(crate) fn is_closed(socket: &Socket) -> bool {
    let peeked = socket.recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_PEEK | libc::MSG_DONTWAIT);
    peeked.map_or_else(|error| !is_wait(&error), |count| count == 0)
}

pub(crate) fn is_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
