//! Bounds the connections that an agent keeps, so that strangers can neither fill its memory nor keep the
//! operator out.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::JoinHandle;

/// An operator and a few Prometheus servers need far fewer.
const SEATS: usize = 64;

/// The connections, the oldest first.
#[derive(Default)]
pub(crate) struct Seats(Vec<Seat>);

/// A connection, which is closed when this is dropped.
pub(crate) struct Seat {
    pub peer: IpAddr,
    /// Whether it has been given observations.
    pub collects: Arc<AtomicBool>,
    pub task: JoinHandle<()>,
}

impl Seats {
    pub(crate) fn add(&mut self, seat: Seat) {
        self.0.retain(|seat| !seat.task.is_finished());
        if self.0.len() >= SEATS {
            let sitters: Vec<_> =
                self.0.iter().map(|seat| (seat.peer, seat.collects.load(Relaxed))).collect();
            self.0.remove(who_leaves(&sitters));
        }
        self.0.push(seat);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The oldest connection of the peer that has most, sparing the newest that collects. Leaders that died leave
/// the older ones behind.
fn who_leaves(sitters: &[(IpAddr, bool)]) -> usize {
    let collector = sitters.iter().rposition(|(_, collects)| *collects);
    let crowd = |index: &usize| sitters.iter().filter(|(peer, _)| *peer == sitters[*index].0).count();
    (0..sitters.len()).rev().filter(|&index| Some(index) != collector).max_by_key(crowd).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_makes_room_before_anyone_else_and_the_collector_never_does() {
        let peer = |last| IpAddr::from([10, 0, 0, last]);
        assert_eq!(who_leaves(&[(peer(1), false), (peer(2), false), (peer(2), false)]), 1);
        assert_eq!(who_leaves(&[(peer(2), true), (peer(2), false), (peer(2), false)]), 1);
        assert_eq!(who_leaves(&[(peer(1), true), (peer(2), true), (peer(3), false)]), 0);
    }
}
