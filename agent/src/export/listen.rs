//! Gives the latest page to whoever asks.

use std::future::pending;
use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use ncclscope_metrics::{CONTENT_TYPE, Page};
use ncclscope_server::{Connections, serve_connection};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::server::MAX_CONNECTIONS;

pub(super) async fn answer(listener: std::net::TcpListener, mut pages: watch::Receiver<Arc<Page>>) {
    let Ok(mut listener) = TcpListener::from_std(listener) else { return };
    // Early scrapes wait for the first page: an empty one would say that nothing is there.
    let _ = pages.changed().await;
    let scrape = move || {
        let page = pages.borrow().clone();
        async move { ([(header::CONTENT_TYPE, CONTENT_TYPE)], page.to_string()) }
    };
    let routes = Router::new().route("/metrics", get(scrape));
    let mut connections = Connections::new(MAX_CONNECTIONS, 0);
    loop {
        let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
        connections.spawn(peer.ip(), |_| serve_connection(stream, routes.clone(), pending()));
    }
}
