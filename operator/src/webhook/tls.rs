//! TLS for the webhook. Each connection gets the certificate of the moment, so a new one needs no restart.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::WebhookRegistration;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub(super) async fn handshake(
    registration: &WebhookRegistration,
    stream: TcpStream,
    peer: SocketAddr,
) -> Option<TlsStream<TcpStream>> {
    let acceptor = TlsAcceptor::from(registration.server()?);
    stream.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream)).await.ok()?;
    stream.inspect_err(|error| tracing::debug!(%peer, %error, "a handshake failed")).ok()
}
