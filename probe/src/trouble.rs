//! Finds out why a leg failed, by trying small and large messages on new connections.

use std::time::Duration;

use crate::channel::ChannelError;
use crate::protocol::{Dialer, out_of_time};
use crate::sweep::RoundTrip;
use crate::{Cause, Failure, Leg, Transport, tcp};

/// Fills several packets even where they are jumbo frames.
const LARGE_BYTES: u64 = 32 << 10;

/// `far` is the peer's name.
pub(crate) fn explain(
    fault: ChannelError,
    leg: Leg,
    transport: Transport,
    dialer: Dialer,
    far: &str,
) -> Failure {
    let was_backward = leg == Leg::Stream { backward: true };
    let failure = match fault {
        ChannelError::Failed(failure) => failure,
        ChannelError::OutOfTime => out_of_time(),
        ChannelError::Closed => Failure::new(
            Cause::Dropped,
            format!("{far} dropped the connection. Its listener was ended, or its time ran out."),
        ),
        ChannelError::Garbled => {
            Failure::new(Cause::Protocol, format!("{far} sent a reply that cannot be read."))
        }
        ChannelError::Corrupted { backward } => {
            let message = format!(
                "the bytes {} {far} arrived changed. Check the NICs, their offloads, and the hosts' memory.",
                toward(backward)
            );
            Failure { backward, ..Failure::new(Cause::Corrupted, message) }
        }
        ChannelError::Silent => {
            // All three tries together take no longer than the leg was given.
            let dialer = Dialer { patience: (dialer.patience / 2).min(Duration::from_secs(2)), ..dialer };
            let stalled = || Failure { backward: was_backward, ..stalled(leg, transport) };
            try_afresh(dialer, far).err().unwrap_or_else(stalled)
        }
    };
    Failure { bytes: if let Leg::PingPong(bytes) = leg { Some(bytes) } else { None }, ..failure }
}

fn toward(backward: bool) -> &'static str {
    if backward { "from" } else { "to" }
}

fn try_afresh(dialer: Dialer, far: &str) -> Result<(), Failure> {
    for backward in [false, true] {
        let channel = dialer.dial().map_err(|failure| gone(&failure, far))?;
        match tcp::lead(&channel, RoundTrip::one_way(LARGE_BYTES, backward)) {
            Err(ChannelError::Silent) => {
                let message = format!(
                    "small packets pass, but large packets {} {far} are lost. Check that the MTU is the same on \
                     both hosts and on every switch between, and that ICMP is not filtered.",
                    toward(backward)
                );
                return Err(Failure { backward, ..Failure::new(Cause::LargePacketsLost, message) });
            }
            Err(ChannelError::OutOfTime) => return Err(unexplained()),
            _ => {}
        }
    }
    Ok(())
}

/// From what a new connection met with.
fn gone(failure: &Failure, far: &str) -> Failure {
    match failure.cause {
        Cause::Deadline => unexplained(),
        Cause::Filtered | Cause::Setup => Failure::new(
            Cause::Stalled,
            format!(
                "{far} stopped answering, even to small packets. Its host or its link went down, or a firewall \
                 began to drop them."
            ),
        ),
        _ => Failure::new(
            Cause::Dropped,
            format!("{far} stopped answering, though its host is up. Its listener was ended or is frozen."),
        ),
    }
}

fn unexplained() -> Failure {
    Failure::new(Cause::Deadline, "nothing moved, and the deadline left no time to find out why.")
}

/// When new connections carry all sizes.
fn stalled(leg: Leg, transport: Transport) -> Failure {
    match (transport, leg) {
        (Transport::Tcp, _) => Failure::new(
            Cause::Stalled,
            "nothing moved, though new connections work. Check for a flapping link, heavy loss, or one bad \
             path among several.",
        ),
        (Transport::Nccl, Leg::Start) => Failure::new(
            Cause::Nccl,
            "NCCL did not connect, though TCP works. It needs ports of its own: check firewalls, \
             NCCL_SOCKET_IFNAME and NCCL_IB_HCA, with NCCL_DEBUG=INFO on both ends.",
        ),
        (Transport::Nccl, _) => Failure::new(
            Cause::Stalled,
            "NCCL moved nothing, though TCP works. Check the RDMA ports, their MTU and flow control, and \
             GPUDirect.",
        ),
    }
}
