//! Limits a port's open connections. A new one always evicts an old one and is never turned away, so idle
//! connections can neither use up memory and files nor keep a client out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_util::task::AbortOnDropHandle;

/// The open connections of one port, which are closed when this is dropped.
pub struct Connections {
    max: usize,
    reserved: usize,
    /// The oldest first.
    open: Vec<Connection>,
}

/// Whether a connection's client has proved who it is.
#[derive(Clone, Debug, Default)]
pub struct Authenticated(Arc<AtomicBool>);

struct Connection {
    peer: IpAddr,
    authenticated: Authenticated,
    task: AbortOnDropHandle<()>,
}

impl Connections {
    /// At most `max`. The newest `reserved` of those that are authenticated are never evicted. Older ones are, since
    /// a client that dies leaves its connections behind.
    pub fn new(max: usize, reserved: usize) -> Self {
        Self { max, reserved, open: Vec::new() }
    }

    /// Serves a new connection in a task of its own.
    pub fn spawn<F>(&mut self, peer: IpAddr, serve: impl FnOnce(Authenticated) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.open.retain(|connection| !connection.task.is_finished());
        if self.open.len() >= self.max {
            let open: Vec<_> =
                self.open.iter().map(|it| (it.peer, it.authenticated.0.load(Relaxed))).collect();
            self.open.remove(to_evict(&open, self.reserved));
        }
        let authenticated = Authenticated::default();
        let task = AbortOnDropHandle::new(tokio::spawn(serve(authenticated.clone())));
        self.open.push(Connection { peer, authenticated, task });
    }

    /// Waits until each has ended.
    pub async fn drain(mut self) {
        for connection in &mut self.open {
            let _ = (&mut connection.task).await;
        }
    }
}

impl Authenticated {
    /// Notes that it has.
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

/// Of the connections that are not reserved, the oldest of the peer that has most.
fn to_evict(open: &[(IpAddr, bool)], reserved: usize) -> usize {
    let (mut candidates, mut counts, mut kept) = (Vec::new(), HashMap::<_, usize>::new(), 0);
    for (index, &(peer, is_authenticated)) in open.iter().enumerate().rev() {
        if is_authenticated && kept < reserved {
            kept += 1;
        } else {
            candidates.push((index, peer));
            *counts.entry(peer).or_default() += 1;
        }
    }
    candidates.into_iter().max_by_key(|(_, peer)| counts[peer]).map_or(0, |(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(last: u8) -> IpAddr {
        IpAddr::from([10, 0, 0, last])
    }

    #[test]
    fn the_peer_with_most_connections_loses_its_oldest() {
        assert_eq!(to_evict(&[(peer(1), false), (peer(2), false), (peer(2), false)], 1), 1);
    }

    #[test]
    fn the_newest_authenticated_connections_stay_even_behind_the_same_address() {
        assert_eq!(to_evict(&[(peer(2), true), (peer(2), false), (peer(2), false)], 1), 1);
        let open = [(peer(1), true), (peer(2), true), (peer(3), false)];
        assert_eq!([to_evict(&open, 1), to_evict(&open, 2)], [0, 2]);
    }
}
