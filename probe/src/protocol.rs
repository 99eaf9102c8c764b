//! What a caller and a listener say to each other. Each connection stands alone.
//!
//! ```text
//! listener: GREETING, its nonce
//! caller:   its nonce, HMAC("caller", both nonces)
//! listener: HMAC("listener", both nonces), or zeros and no more
//! then:     a Call, its payload if it has one, and its reply; any number of times
//! ```

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::channel::{Channel, ChannelError, Deadline};
use crate::secret::random;
use crate::sweep::RoundTrip;
use crate::{Cause, Failure, Order, SECRET_VARIABLE, Secret, Transport, nccl};

/// It ends in the protocol's version.
const GREETING: &[u8; 18] = b"ncclscope probe 1\n";
const NONCE_BYTES: usize = 16;
const TAG_BYTES: usize = 32;
/// Every IPv4 path carries this much.
const SAFE_SEGMENT_BYTES: u32 = 536;

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    /// How long the caller will wait. The listener holds nothing for it after that.
    pub(crate) within: Duration,
    pub(crate) request: Request,
}

/// `start` is where in the pattern a payload begins.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The reply is a `Host`.
    Describe,
    /// The reply is a `Measurement`.
    Measure(Order),
    /// The reply is an `End`.
    Introduce(Transport),
    /// One reply says that it is ready, and one after the payload whether that was intact.
    RoundTrip { exchange: RoundTrip, start: u32 },
    /// Payload follows until the connection closes. The reply is a `StreamTotals`.
    Receive { lasting: Duration, start: u32 },
    /// Payload comes back until the connection closes. There is no reply.
    Send { start: u32 },
    /// The reply is whether a CPU held back the `Send` that began there.
    WasSenderBusy { start: u32 },
    /// For this connection's NCCL process, whose reply is passed on.
    Nccl(nccl::WorkerTask),
}

/// How to reach one listener.
#[derive(Clone, Copy)]
pub(crate) struct Dialer<'a> {
    pub(crate) peer: SocketAddr,
    pub(crate) secret: &'a Secret,
    pub(crate) interface: Option<&'a str>,
    pub(crate) limit: &'a Deadline,
    pub(crate) patience: Duration,
}

impl Dialer<'_> {
    /// A connection for payload.
    pub(crate) fn dial(&self) -> Result<Channel, Failure> {
        self.connect(None)
    }

    /// A connection whose packets are all small, so that it works where large ones are lost.
    pub(crate) fn dial_control(&self) -> Result<Channel, Failure> {
        self.connect(Some(SAFE_SEGMENT_BYTES))
    }

    fn connect(&self, segment_bytes: Option<u32>) -> Result<Channel, Failure> {
        let cannot = |error| Failure::new(Cause::Setup, format!("cannot open a socket: {error}."));
        let socket = self.socket(segment_bytes).map_err(cannot)?;
        let wait = self.patience.min(self.limit.left());
        socket.connect_timeout(&self.peer.into(), wait).map_err(|error| self.unconnected(&error, wait))?;
        let channel = Channel::new(socket, self.limit.clone()).map_err(cannot)?;
        let channel = Channel { patience: self.patience, ..channel };
        prove(&channel, self.secret).map_err(|fault| self.ungreeted(fault))?;
        Ok(channel)
    }

    fn socket(&self, segment_bytes: Option<u32>) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.peer), Type::STREAM, None)?;
        socket.set_tcp_nodelay(true)?;
        // What is still queued at the end of a stream must not run on into the next.
        socket.set_linger(Some(Duration::ZERO))?;
        if let Some(bytes) = segment_bytes {
            let _ = socket.set_tcp_mss(bytes);
        }
        if let Some(interface) = self.interface {
            socket.bind_device(Some(interface.as_bytes()))?;
        }
        Ok(socket)
    }

    fn unconnected(&self, error: &io::Error, waited: Duration) -> Failure {
        let peer = self.peer;
        let (cause, message) = match error.kind() {
            ErrorKind::ConnectionRefused => (
                Cause::Refused,
                format!(
                    "{peer} refused the connection. Start `ncclscope probe listen` there, or check the port."
                ),
            ),
            ErrorKind::TimedOut if waited < self.patience => return out_of_time(),
            ErrorKind::TimedOut => (
                Cause::Filtered,
                format!(
                    "{peer} did not answer in {waited:.1?}. The port is filtered by a firewall or a network \
                     policy, or the host or its link is down."
                ),
            ),
            ErrorKind::HostUnreachable | ErrorKind::PermissionDenied => (
                Cause::Filtered,
                format!("cannot reach {peer}: {error}. It is filtered, or the host or its link is down."),
            ),
            _ => (Cause::Setup, format!("cannot reach {peer}: {error}. Check the address and the routes.")),
        };
        Failure::new(cause, message)
    }

    fn ungreeted(&self, fault: ChannelError) -> Failure {
        let what = match fault {
            ChannelError::Failed(failure) => return failure,
            ChannelError::OutOfTime => return out_of_time(),
            ChannelError::Silent => "accepts connections and says nothing. Its listener is frozen, or it is",
            ChannelError::Closed => {
                "hung up at once. Its listener is ending or has too many callers, or it is"
            }
            ChannelError::Garbled | ChannelError::Corrupted { .. } => {
                "is another version of `ncclscope probe listen`, or"
            }
        };
        Failure::new(Cause::Protocol, format!("{} {what} another program.", self.peer))
    }
}

pub(crate) fn out_of_time() -> Failure {
    Failure::new(Cause::Deadline, "the deadline passed. Allow more time, or ask for smaller sizes.")
}

impl Channel {
    pub(crate) fn call(&self, request: Request) -> Result<(), ChannelError> {
        self.send(&Hello { within: self.limit.left(), request })
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, ChannelError> {
        self.call(request)?;
        self.reply()
    }
}

fn statement(role: &str, listeners_nonce: &[u8], callers_nonce: &[u8]) -> Vec<u8> {
    [GREETING, role.as_bytes(), listeners_nonce, callers_nonce].concat()
}

/// The caller's half of the opening.
pub(crate) fn prove(channel: &Channel, secret: &Secret) -> Result<(), ChannelError> {
    let (mut greeting, mut theirs, mut tag) = ([0; GREETING.len()], [0; NONCE_BYTES], [0; TAG_BYTES]);
    channel.read_all(&mut greeting)?;
    if greeting != *GREETING {
        return Err(ChannelError::Garbled);
    }
    channel.read_all(&mut theirs)?;
    let ours = random::<NONCE_BYTES>();
    channel.write_all(&[&ours[..], secret.sign(&statement("caller", &theirs, &ours)).as_ref()].concat())?;
    channel.read_all(&mut tag)?;
    if secret.has_signed(&statement("listener", &theirs, &ours), &tag) {
        return Ok(());
    }
    let message = format!("that listener serves another probe. Give both ends the same {SECRET_VARIABLE}.");
    Err(Failure::new(Cause::Denied, message).into())
}

/// The listener's half.
pub(crate) fn admit(channel: &Channel, secret: &Secret) -> Result<(), ChannelError> {
    let (ours, mut answer) = (random::<NONCE_BYTES>(), [0; NONCE_BYTES + TAG_BYTES]);
    channel.write_all(&[&GREETING[..], &ours].concat())?;
    channel.read_all(&mut answer)?;
    let (theirs, tag) = answer.split_at(NONCE_BYTES);
    if !secret.has_signed(&statement("caller", &ours, theirs), tag) {
        channel.write_all(&[0; TAG_BYTES])?;
        return Err(ChannelError::Garbled);
    }
    channel.write_all(secret.sign(&statement("listener", &ours, theirs)).as_ref())
}
