//! Gives the latest page to whoever asks.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use ncclscope_metrics::{CONTENT_TYPE, Page};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::seats::{Seat, Seats};
use crate::server::speak_http;

pub(super) async fn answer(listener: std::net::TcpListener, mut pages: watch::Receiver<Arc<Page>>) {
    let Ok(mut listener) = TcpListener::from_std(listener) else { return };
    // Early scrapes wait for the first page: an empty one would say that nothing is there.
    let _ = pages.changed().await;
    let scrape = move || {
        let page = pages.borrow().clone();
        async move { ([(header::CONTENT_TYPE, CONTENT_TYPE)], page.to_string()) }
    };
    let (routes, mut seats) = (Router::new().route("/metrics", get(scrape)), Seats::default());
    loop {
        let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
        let task = tokio::spawn(speak_http(stream, routes.clone()));
        seats.add(Seat { peer: peer.ip(), collects: Arc::default(), task });
    }
}
