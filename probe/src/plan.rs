//! What to measure.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Cause, Failure, words};

const MAX_BYTES: u64 = 1 << 30;
const MAX_STREAMS: u16 = 64;
const MAX_LENGTH: Duration = Duration::from_secs(3600);

/// What carries the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    /// Sockets, between the hosts' memories.
    #[default]
    Tcp,
    /// `ncclSend` and `ncclRecv`, between two GPUs, over whatever NCCL chooses.
    Nccl,
}

/// Whom to measure against, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The other end's listener.
    pub peer: SocketAddr,
    /// How.
    pub plan: Plan,
}

/// A ping-pong at each size, and then a stream in each direction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    /// What carries the bytes.
    pub transport: Transport,
    /// This end's GPU, as an index into [`Host::gpus`](crate::Host::gpus).
    pub gpu: u32,
    /// The other end's.
    pub peer_gpu: u32,
    /// The TCP connections that stream at once.
    pub streams: u16,
    /// The first size.
    pub min_bytes: u64,
    /// The last size.
    pub max_bytes: u64,
    /// Whether each size is 64 times the last. Otherwise there are two to each doubling.
    pub is_coarse: bool,
    /// Sizes whose round trip would take longer are left out.
    pub longest_trip: Option<Duration>,
    /// How long each direction streams.
    pub stream_for: Duration,
    /// For everything, finding the cause of a failure included.
    pub deadline: Duration,
}

impl Default for Plan {
    fn default() -> Self {
        Self::full(Transport::Tcp)
    }
}

impl Plan {
    /// The whole curve.
    pub fn full(transport: Transport) -> Self {
        // NCCL can take many seconds to start on a large node.
        let (max_bytes, deadline) = if transport == Transport::Tcp { (8 << 20, 30) } else { (64 << 20, 90) };
        Self {
            transport,
            gpu: 0,
            peer_gpu: 0,
            streams: 1,
            min_bytes: 1,
            max_bytes,
            is_coarse: false,
            longest_trip: Some(Duration::from_millis(300)),
            stream_for: Duration::from_secs(2),
            deadline: Duration::from_secs(deadline),
        }
    }

    /// Enough to judge a link.
    pub fn quick(transport: Transport) -> Self {
        Self {
            max_bytes: 256 << 10,
            is_coarse: true,
            stream_for: Duration::from_secs(1),
            ..Self::full(transport)
        }
    }

    /// Whether it can be carried out.
    pub fn check(&self) -> Result<(), Failure> {
        let (least, most) = (words::size(self.min_bytes), words::size(self.max_bytes));
        let problem = if self.min_bytes == 0 || self.max_bytes > MAX_BYTES {
            format!("sizes must be from 1 B to {}, not from {least} to {most}", words::size(MAX_BYTES))
        } else if self.min_bytes > self.max_bytes {
            format!("the first size, {least}, is above the last, {most}")
        } else if !(1..=MAX_STREAMS).contains(&self.streams) {
            format!("there must be 1 to {MAX_STREAMS} streams, not {}", self.streams)
        } else if self.deadline > MAX_LENGTH {
            "the deadline must be an hour at most".to_owned()
        } else if self.stream_for < Duration::from_millis(50) {
            "a stream must last 50 ms or more".to_owned()
        } else if self.stream_for >= self.deadline / 2 {
            "the deadline leaves no time for a stream each way: lengthen it, or shorten the streams"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Failure::new(Cause::Setup, problem))
    }

    /// In order, with the first and the last among them.
    pub fn sizes(&self) -> Vec<u64> {
        let powers = (0..=MAX_BYTES.ilog2()).map(|exponent| 1_u64 << exponent);
        let ladder: Vec<_> = if self.is_coarse {
            powers.step_by(6).collect()
        } else {
            powers.flat_map(|power| [power, power + power / 2]).collect()
        };
        let between = ladder.into_iter().filter(|size| (self.min_bytes..self.max_bytes).contains(size));
        let mut sizes: Vec<_> = [self.min_bytes].into_iter().chain(between).chain([self.max_bytes]).collect();
        sizes.dedup();
        sizes
    }

    /// How long nothing may move before a leg is given up. It leaves time to find out why.
    pub(crate) fn patience(&self) -> Duration {
        (self.deadline / 4).min(Duration::from_secs(if self.transport == Transport::Tcp { 4 } else { 10 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_begin_and_end_where_asked() {
        let sizes = |min_bytes, max_bytes| Plan { min_bytes, max_bytes, ..Plan::default() }.sizes();
        assert_eq!(sizes(1, 12), [1, 2, 3, 4, 6, 8, 12]);
        assert_eq!(sizes(1000, 2000), [1000, 1024, 1536, 2000]);
        assert_eq!(sizes(5, 5), [5]);
        assert_eq!(Plan::quick(Transport::Tcp).sizes(), [1, 64, 4096, 256 << 10]);
    }
}
