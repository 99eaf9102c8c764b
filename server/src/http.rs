//! Serves HTTP/1.1. `axum::serve` gives no way to close a connection from outside.

use std::future::pending;
use std::pin::pin;

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::Connections;

const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 64;

/// Serves routes that ask for no credentials, and never returns. Idle connections evict none that has made a request.
pub async fn serve(mut listener: TcpListener, routes: Router) {
    let mut connections = Connections::new(MAX_CONNECTIONS, MAX_CONNECTIONS / 2);
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        connections.spawn(peer.ip(), |has_asked| {
            let routes = routes.clone().layer(map_request(move |request: Request| {
                has_asked.set();
                async { request }
            }));
            serve_connection(stream, routes, pending())
        });
    }
}

/// Serves until the client leaves. After `stop` it only finishes the request that is under way.
pub async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    stop: impl Future<Output = ()>,
) {
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEADER_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    // What goes wrong on a connection is for its other end to report.
    tokio::select! {
        _ = connection.as_mut() => return,
        () = stop => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn idle_connections_are_closed_and_slow_requests_are_still_answered() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        // Two requests and the test meet once the requests have arrived, and again to let them be answered.
        let barrier = Arc::new(Barrier::new(3));
        let theirs = barrier.clone();
        let slowly = move || async move {
            theirs.wait().await;
            theirs.wait().await;
            "done"
        };
        tokio::spawn(serve(listener, Router::new().route("/", get(slowly))));
        let connect = async || TcpStream::connect(address).await.unwrap();
        let mut asking = [connect().await, connect().await];
        for stream in &mut asking {
            stream.write_all(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
        }
        barrier.wait().await;

        let mut idle = Vec::new();
        for _ in 0..100 {
            idle.push(connect().await);
        }
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
        barrier.wait().await;
        for mut stream in asking {
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            assert!(answer.ends_with("done"), "{answer}");
        }
    }
}
