//! TLS for the webhook. Each connection gets the certificate of the moment, so a new one needs no restart.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::operator::Context;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

type Connection = (TlsStream<TcpStream>, SocketAddr);

pub(super) struct Listener {
    tcp: TcpListener,
    context: Arc<Context>,
    /// Side by side, so that a silent client holds up no other.
    handshakes: JoinSet<Option<Connection>>,
}

impl Listener {
    pub(super) fn new(tcp: TcpListener, context: Arc<Context>) -> Self {
        Self { tcp, context, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    if let Some(server) = self.context.registration.server() {
                        self.handshakes.spawn(handshake(server.into(), stream, peer));
                    }
                }
                Some(handshake) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = handshake {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn handshake(acceptor: TlsAcceptor, stream: TcpStream, peer: SocketAddr) -> Option<Connection> {
    stream.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream)).await.ok()?;
    Some((stream.inspect_err(|error| tracing::debug!(%peer, %error, "a handshake failed")).ok()?, peer))
}
