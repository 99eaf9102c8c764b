//! The end that waits. It serves only callers that prove its secret, and only for as long as it was told.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use crate::channel::{CancelGuard, Channel, ChannelError, Deadline, TICK, is_closed, is_wait};
use crate::nccl::{self, Worker};
use crate::protocol::{Hello, Request, admit};
use crate::tcp::{self, Payload};
use crate::{Cause, End, Failure, Gpu, Host, Prober, host};

/// Eight GPUs' worth of the most streams that a plan may have.
const MAX_CALLERS: usize = 520;
/// For a caller to prove the secret and say what it wants.
const OPENING_TIME: Duration = Duration::from_secs(10);
/// A caller gives up first, so that it is the one to name the failure.
const GRACE: Duration = Duration::from_secs(1);

/// A bound port.
pub struct Listener {
    prober: Prober,
    socket: Socket,
    /// That of the station's interface.
    interface_address: Option<IpAddr>,
    gpus: OnceLock<Vec<Gpu>>,
    /// The latest streams that a CPU held back, by where in the pattern they began.
    busy_senders: Mutex<VecDeque<u32>>,
}

/// A connection, whose work is called off when this is dropped.
struct Caller {
    socket: Weak<Socket>,
    is_authenticated: Arc<AtomicBool>,
    _cancel_guard: CancelGuard,
}

impl Listener {
    /// Without an address it listens on all, of both families.
    pub fn bind(prober: Prober, address: Option<IpAddr>, port: u16) -> Result<Self, Failure> {
        let interface_address = prober.interface.as_deref().map(host::address_of).transpose()?;
        let has_ipv6 = || Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        let everywhere =
            || if has_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let socket = listen(SocketAddr::new(address.unwrap_or_else(everywhere), port)).map_err(|error| {
            let message = format!("cannot listen on port {port}: {error}. Choose another port or address.");
            Failure::new(Cause::Setup, message)
        })?;
        Ok(Self { prober, socket, interface_address, gpus: OnceLock::new(), busy_senders: Mutex::default() })
    }

    /// The port that it has, which is news if it asked for port 0.
    pub fn port(&self) -> u16 {
        self.socket.local_addr().ok().and_then(|it| it.as_socket()).map_or(0, |address| address.port())
    }

    /// This host's name, or its address on the station's interface.
    pub fn reached_as(&self) -> String {
        self.interface_address.map_or_else(host::name, |address| address.to_string())
    }

    /// Returns when the time is up or `stop` is set, and leaves nothing running.
    pub fn serve(&self, lasting: Duration, stop: Arc<AtomicBool>) {
        // Made now, so that no caller waits for it.
        drop(Payload::new(0));
        let limit = Deadline::new(lasting).until(stop);
        thread::scope(|scope| {
            let mut callers: Vec<Caller> = Vec::new();
            while !limit.is_over() {
                let accepted = self.socket.accept();
                // Work for a caller that has hung up would disturb the next measurement.
                callers.retain(|caller| caller.socket.upgrade().is_some_and(|socket| !is_closed(&socket)));
                if accepted.is_ok() && callers.len() >= MAX_CALLERS {
                    evict_unauthenticated(&mut callers);
                }
                match accepted {
                    Ok((socket, _)) if callers.len() < MAX_CALLERS => {
                        let (limit, _cancel_guard) = limit.cancellable();
                        let Ok(channel) = Channel::new(socket, limit) else { continue };
                        let (socket, flag) = (Arc::downgrade(&channel.socket), Arc::<AtomicBool>::default());
                        callers.push(Caller { socket, is_authenticated: flag.clone(), _cancel_guard });
                        let _ =
                            thread::Builder::new().spawn_scoped(scope, move || self.attend(channel, &flag));
                    }
                    Err(error) if !is_wait(&error) => thread::sleep(TICK),
                    _ => {}
                }
            }
        });
    }

    fn attend(&self, mut channel: Channel, is_authenticated: &AtomicBool) -> Result<(), ChannelError> {
        let limit = channel.limit.clone();
        channel.limit = limit.within(OPENING_TIME);
        let _ = channel.socket.set_tcp_nodelay(true);
        if self.interface_address.is_some_and(|address| Some(address) == channel.local_address()) {
            let _ = channel.socket.bind_device(self.prober.interface.as_deref().map(str::as_bytes));
        }
        admit(&channel, &self.prober.secret)?;
        is_authenticated.store(true, Relaxed);
        let mut worker = None;
        loop {
            let Hello { within, request } = channel.receive()?;
            channel.limit = limit.within(within.saturating_add(GRACE));
            self.answer(&channel, request, &mut worker)?;
        }
    }

    fn answer(
        &self,
        channel: &Channel,
        request: Request,
        worker: &mut Option<Worker>,
    ) -> Result<(), ChannelError> {
        match request {
            Request::Describe => channel.send(&Ok::<_, Failure>(self.describe(&channel.limit))),
            Request::Measure(order) => {
                channel.send(&self.prober.measure_within(&channel.limit, &order, drop))
            }
            Request::Introduce(transport) => channel.send(&Ok::<_, Failure>(End::of(channel, transport))),
            Request::RoundTrip { exchange, start } => tcp::follow(channel, exchange, start),
            Request::Receive { lasting, start } => tcp::sink(channel, lasting, Payload::new(start)),
            Request::Send { start } => {
                Payload::new(start).flood(channel, |is_busy| {
                    let mut busy = self.busy_senders.lock();
                    busy.retain(|&other| other != start);
                    if is_busy {
                        busy.push_front(start);
                        busy.truncate(MAX_CALLERS);
                    }
                });
                Err(ChannelError::Closed)
            }
            Request::WasSenderBusy { start } => {
                let was_busy = self.busy_senders.lock().contains(&start);
                channel.send(&Ok::<_, Failure>(was_busy))
            }
            Request::Nccl(task) => nccl::relay(&self.prober, channel, &task, worker),
        }
    }

    fn describe(&self, limit: &Deadline) -> Host {
        // The caller should still get an answer if CUDA hangs.
        let limit = limit.within(limit.left().saturating_sub(GRACE).mul_f64(0.8));
        let gpus = self.gpus.get().cloned().map_or_else(|| nccl::gpus(&self.prober, &limit), Ok);
        let host = Host { name: host::name(), address: self.interface_address, ..Host::default() };
        match gpus {
            Ok(gpus) => Host { gpus: self.gpus.get_or_init(|| gpus).clone(), ..host },
            Err(failure) => Host { no_nccl: Some(failure.message), ..host },
        }
    }
}

/// Closes the oldest connection that has not proved the secret, so that idle ones cannot keep a caller out.
fn evict_unauthenticated(callers: &mut Vec<Caller>) {
    let oldest = callers.iter().position(|caller| !caller.is_authenticated.load(Relaxed));
    if let Some(socket) = oldest.and_then(|index| callers.remove(index).socket.upgrade()) {
        // Its thread would otherwise hold the descriptor for another tick.
        let _ = socket.shutdown(Shutdown::Both);
    }
}

fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_read_timeout(Some(TICK))?;
    socket.bind(&address.into())?;
    socket.listen(MAX_CALLERS as i32)?;
    Ok(socket)
}
