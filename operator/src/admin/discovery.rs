//! Prometheus's HTTP service discovery. `/v1/targets` leaves out what a PodMonitor covers, so that a
//! Prometheus that uses both scrapes nothing twice. `/v1/targets/all` is for one that ignores PodMonitors.
//!
//! Only the leader watches jobs' pods, so another replica passes the question on to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Serializer;
use serde_json::json;
use tokio::time::timeout;

use super::{Admin, unavailable};
use crate::election::Leader;
use crate::profile::Period;
use crate::provision::discovery::group;
use ncclscope_collector::http::HttpConnection;

const OPERATOR_INTERVAL: Period = Period::seconds(15);
/// The query of a question that has been passed on, and is not passed on again.
const RELAYED: &str = "relayed";
const RELAY_DEADLINE: Duration = Duration::from_secs(4);
const MAX_RELAYED_BYTES: usize = 64 << 20;

/// After an error Prometheus keeps the targets it has, where an empty list would drop them.
pub(super) async fn answer(State(admin): State<Arc<Admin>>, request: Request) -> Response {
    let (leader, (request, _)) = (*admin.leader.borrow(), request.into_parts());
    let list = match leader {
        Leader::Other(leader) if request.uri.query() != Some(RELAYED) => {
            let authorization = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
            let relayed = timeout(RELAY_DEADLINE, relay(leader, request.uri.path(), authorization)).await;
            let relayed = relayed.unwrap_or_else(|late| Err(late.into()));
            relayed.map_err(|error| format!("cannot ask the leader: {error:#}"))
        }
        _ => list(&admin, request.uri.path().ends_with("/all"))
            .ok_or("no leader has listed the pods yet".into()),
    };
    let list = list.map(|list| ([(CONTENT_TYPE, "application/json")], list));
    list.map_err(|problem| unavailable(&problem)).into_response()
}

async fn relay(leader: SocketAddr, path: &str, authorization: Option<&str>) -> anyhow::Result<Vec<u8>> {
    let mut connection = HttpConnection::open(leader).await?;
    let response = connection.send(("GET", &format!("{path}?{RELAYED}")), authorization, &[]).await?;
    ensure!(response.status == 200, "it answered {}", response.status);
    connection.body(response, MAX_RELAYED_BYTES).await
}

fn list(admin: &Admin, monitored_too: bool) -> Option<Vec<u8>> {
    let Admin { config, parts, .. } = admin;
    let namespaces = parts.scrape_state.namespace_states()?;
    // The leader serves every job's link rates, so replicas are scraped as often as any job is.
    let intervals = namespaces.iter().flat_map(|it| &it.targets).map(|target| target.interval);
    let interval = intervals.fold(OPERATOR_INTERVAL, Period::min);
    // They have no namespace label, which would push aside the one on their series.
    let replicas = (parts.replicas.addresses().into_iter())
        .filter(|_| monitored_too || !(config.has_own_monitor || parts.replicas.is_monitored()))
        .map(|address| group(address, interval, json!({"job": "ncclscope-operator"})));
    let agents = namespaces.iter().flat_map(|state| {
        let listed = state.targets.iter().filter(|target| monitored_too || !target.is_monitored);
        listed.map(|target| target.group(&state.namespace))
    });
    // One group at a time: as values, all would take ten times the room of their text.
    let mut list = Vec::new();
    serde_json::Serializer::new(&mut list).collect_seq(replicas.chain(agents)).ok()?;
    Some(list)
}
