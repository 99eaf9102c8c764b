//! Prometheus's HTTP service discovery. `/v1/targets` leaves out what a PodMonitor covers, so that a
//! Prometheus that uses both scrapes nothing twice. `/v1/targets/all` is for one that ignores PodMonitors.
//!
//! Only the leader watches jobs' pods, so another replica passes the question on to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ncclscope_server::token;
use serde::Serializer;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::election::Leader;
use crate::http::Connection;
use crate::names::{AGENT_CONTAINER, JOB_ID_LABEL};
use crate::operator::Context;
use crate::profile::Period;
use crate::reach::Reach;
use crate::survey::Survey;

/// Prometheus drops a target whose timeout is longer than its interval.
const LONGEST_TIMEOUT: Period = Period::seconds(10);
const OPERATOR_INTERVAL: Period = Period::seconds(15);
/// The query of a question that has been passed on, and is not passed on again.
const RELAYED: &str = "relayed";
const RELAY_DEADLINE: Duration = Duration::from_secs(4);
const MOST_RELAYED_BYTES: usize = 64 << 20;

/// An agent to scrape.
#[derive(Debug)]
pub(crate) struct Target {
    address: SocketAddr,
    pod: String,
    node: String,
    job_kind: String,
    job_name: String,
    interval: Period,
    is_monitored: bool,
    /// The pod's own: Prometheus may go on calling an address after another tenant's pod has got it.
    token: Option<String>,
}

pub(super) fn targets(
    namespace: &str,
    survey: &Survey<'_>,
    reach: &Reach,
    has_monitor: impl Fn(&str) -> bool,
) -> Vec<Target> {
    let mut targets = Vec::new();
    for (run, job) in survey.jobs.iter().filter(|(_, job)| job.policy.spec.prometheus.enabled) {
        let id = run.job_id(namespace);
        targets.extend(job.pods().filter_map(|pod| {
            Some(Target {
                address: reach.agent_of(pod)?,
                pod: pod.name().into(),
                node: pod.spec.node_name.clone()?,
                job_kind: run.kind.clone(),
                job_name: run.name.clone(),
                interval: job.policy.spec.prometheus.interval,
                // A pod that was given to another job after it was injected still has its first job's id.
                is_monitored: has_monitor(&id) && pod.label(JOB_ID_LABEL) == Some(&id),
                token: pod.metrics_token().map(|job_token| token::of_pod(job_token, pod.uid())),
            })
        }));
    }
    targets
}

pub(crate) fn routes() -> Router<Arc<Context>> {
    Router::new().route("/v1/targets", get(answer)).route("/v1/targets/all", get(answer))
}

/// After an error Prometheus keeps the targets it has, where an empty list would drop them.
async fn answer(
    State(context): State<Arc<Context>>,
    request: Request,
) -> Result<Response, (StatusCode, String)> {
    let (leader, (request, _)) = (*context.leader.borrow(), request.into_parts());
    let list = match leader {
        Leader::Other(leader) if request.uri.query() != Some(RELAYED) => {
            let authorization = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
            let relayed = timeout(RELAY_DEADLINE, relay(leader, request.uri.path(), authorization)).await;
            relayed
                .unwrap_or_else(|late| Err(late.into()))
                .map_err(|error| format!("cannot ask the leader: {error:#}"))
        }
        _ => list(&context, request.uri.path().ends_with("/all"))
            .ok_or("no leader has listed the pods yet".into()),
    };
    let list = list.map_err(|problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))?;
    Ok(([(CONTENT_TYPE, "application/json")], list).into_response())
}

async fn relay(leader: SocketAddr, path: &str, authorization: Option<&str>) -> anyhow::Result<Vec<u8>> {
    let mut connection = Connection::open(leader).await?;
    let response = connection.send(("GET", &format!("{path}?{RELAYED}")), authorization, &[]).await?;
    ensure!(response.status == 200, "it answered {}", response.status);
    connection.body(response, MOST_RELAYED_BYTES).await
}

fn list(context: &Context, monitored_too: bool) -> Option<Vec<u8>> {
    let postings = context.board.postings()?;
    // The leader serves every job's link rates, so replicas are scraped as often as any job is.
    let intervals = postings.iter().flat_map(|posting| &posting.targets).map(|target| target.interval);
    let interval = intervals.fold(OPERATOR_INTERVAL, Period::min);
    // They have no namespace label, which would push aside the one on their series.
    let replicas = (context.replicas.addresses().into_iter())
        .filter(|_| monitored_too || !(context.config.has_own_monitor || context.replicas.is_monitored()))
        .map(|address| group(address, interval, json!({"job": "ncclscope-operator"})));
    let agents = postings.iter().flat_map(|posting| {
        let listed = posting.targets.iter().filter(|target| monitored_too || !target.is_monitored);
        listed.map(|target| target.group(&posting.namespace))
    });
    // One group at a time: as values, all would take ten times the room of their text.
    let mut list = Vec::new();
    serde_json::Serializer::new(&mut list).collect_seq(replicas.chain(agents)).ok()?;
    Some(list)
}

impl Target {
    fn group(&self, namespace: &str) -> Value {
        let mut labels = json!({
            "job": AGENT_CONTAINER,
            "namespace": namespace,
            "job_kind": self.job_kind,
            "job_name": self.job_name,
            "pod": self.pod,
            "node": self.node,
        });
        if let Some(token) = &self.token {
            // Prometheus makes it a query parameter, and puts no label that starts with `__` on a series.
            labels[format!("__param_{}", token::PARAMETER)] = json!(token);
        }
        group(self.address, self.interval, labels)
    }
}

fn group(address: SocketAddr, interval: Period, mut labels: Value) -> Value {
    labels["__scrape_interval__"] = json!(interval);
    labels["__scrape_timeout__"] = json!(interval.min(LONGEST_TIMEOUT));
    json!({"targets": [address], "labels": labels})
}
