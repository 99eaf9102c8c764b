//! Asking a listener from afar. Dropping either future calls the listener's work off.

use std::net::SocketAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::channel::{ChannelError, Deadline};
use crate::protocol::{Dialer, Request};
use crate::{Cause, Failure, Host, Measurement, Order, Secret};

const MAX_GPUS: usize = 64;
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// For the listener to report that its own deadline has passed.
const REPLY_TIME: Duration = Duration::from_secs(2);

/// A listener's name and GPUs. Starting CUDA can take it some seconds.
pub async fn describe(listener: SocketAddr, secret: &Secret, within: Duration) -> Result<Host, Failure> {
    let mut host: Host = ask(listener, secret, within, Request::Describe).await?;
    host.gpus.truncate(MAX_GPUS);
    Ok(host)
}

/// Has a listener measure against another. It returns within two seconds of the plan's deadline.
pub async fn measure(listener: SocketAddr, secret: &Secret, order: &Order) -> Result<Measurement, Failure> {
    order.plan.check()?;
    ask(listener, secret, order.plan.deadline + REPLY_TIME, Request::Measure(order.clone())).await
}

async fn ask<T>(peer: SocketAddr, secret: &Secret, within: Duration, request: Request) -> Result<T, Failure>
where
    T: DeserializeOwned + Send + 'static,
{
    let ((limit, _cancel_guard), secret) = (Deadline::new(within).cancellable(), secret.clone());
    let lost = move |what: &str| Failure::new(Cause::Unreachable, format!("the listener at {peer} {what}."));
    let asking = tokio::task::spawn_blocking(move || {
        let patience = CONNECT_TIME.min(within / 2);
        let dialer = Dialer { peer, secret: &secret, interface: None, limit: &limit, patience };
        let mut channel = dialer.dial_control().map_err(|failure| match failure.cause {
            Cause::Denied => failure.of(&peer.to_string()),
            _ => Failure { cause: Cause::Unreachable, ..failure },
        })?;
        channel.patience = Duration::MAX;
        channel.ask(request).map_err(|fault| match fault {
            ChannelError::Failed(failure) => failure,
            ChannelError::Closed => lost("hung up"),
            ChannelError::Silent | ChannelError::OutOfTime => lost("did not reply in time"),
            ChannelError::Garbled | ChannelError::Corrupted { .. } => {
                Failure { cause: Cause::Protocol, ..lost("sent a reply that cannot be read") }
            }
        })
    });
    asking.await.unwrap_or_else(|_| Err(lost("could not be asked")))
}
