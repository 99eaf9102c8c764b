//! Gives the latest page to whoever asks.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use ncclscope_metrics::{CONTENT_TYPE, MetricSet};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub(super) async fn answer(listener: std::net::TcpListener, mut pages: watch::Receiver<Arc<MetricSet>>) {
    let Ok(listener) = TcpListener::from_std(listener) else { return };
    // Early scrapes wait for the first page: an empty one would say that nothing is there.
    let _ = pages.changed().await;
    let scrape = move || {
        let page = pages.borrow().clone();
        async move { ([(header::CONTENT_TYPE, CONTENT_TYPE)], page.to_string()) }
    };
    ncclscope_server::serve(listener, Router::new().route("/metrics", get(scrape))).await;
}
