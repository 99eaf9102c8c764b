//! Prometheus's HTTP service discovery. `/v1/targets` leaves out what a PodMonitor covers, so that a
//! Prometheus that uses both scrapes nothing twice. `/v1/targets/all` is for one that ignores PodMonitors.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::names::{AGENT_CONTAINER, JOB_ID_LABEL};
use crate::operator::Context;
use crate::profile::Period;
use crate::survey::Survey;

/// Prometheus drops a target whose timeout is longer than its interval.
const LONGEST_TIMEOUT: Period = Period::seconds(10);
const OPERATOR_INTERVAL: Period = Period::seconds(15);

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
}

pub(super) fn targets(
    namespace: &str,
    survey: &Survey<'_>,
    has_monitor: impl Fn(&str) -> bool,
) -> Vec<Target> {
    let mut targets = Vec::new();
    for (run, job) in survey.jobs.iter().filter(|(_, job)| job.policy.spec.prometheus.enabled) {
        let id = run.job_id(namespace);
        targets.extend(job.pods().filter_map(|pod| {
            Some(Target {
                address: pod.agent_address()?,
                pod: pod.name().into(),
                node: pod.spec.node_name.clone()?,
                job_kind: run.kind.clone(),
                job_name: run.name.clone(),
                interval: job.policy.spec.prometheus.interval,
                // A pod that was given to another job after it was injected still has its first job's id.
                is_monitored: has_monitor(&id) && pod.label(JOB_ID_LABEL) == Some(&id),
            })
        }));
    }
    targets
}

pub(crate) fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route("/v1/targets", get(async |State(context): State<Arc<Context>>| list(&context, false)))
        .route("/v1/targets/all", get(async |State(context): State<Arc<Context>>| list(&context, true)))
}

fn list(context: &Context, monitored_too: bool) -> Result<Json<Vec<Value>>, StatusCode> {
    // After an error Prometheus keeps the targets it has, where an empty list would drop them.
    let postings = context.board.postings().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    let mut groups = Vec::new();
    let config = &context.config;
    if monitored_too || !config.has_own_monitor {
        // It serves every job's link rates, so it is scraped as often as any job is.
        let intervals = postings.iter().flat_map(|posting| &posting.targets).map(|target| target.interval);
        let interval = intervals.fold(OPERATOR_INTERVAL, Period::min);
        // It has no namespace label, which would push aside the one on its series.
        let address = SocketAddr::new(config.pod_ip, config.http_port);
        groups.push(group(address, interval, json!({"job": "ncclscope-operator"})));
    }
    for posting in postings {
        let listed = posting.targets.iter().filter(|target| monitored_too || !target.is_monitored);
        groups.extend(listed.map(|target| target.group(&posting.namespace)));
    }
    Ok(Json(groups))
}

impl Target {
    fn group(&self, namespace: &str) -> Value {
        let labels = json!({
            "job": AGENT_CONTAINER,
            "namespace": namespace,
            "job_kind": self.job_kind,
            "job_name": self.job_name,
            "pod": self.pod,
            "node": self.node,
        });
        group(self.address, self.interval, labels)
    }
}

fn group(address: SocketAddr, interval: Period, mut labels: Value) -> Value {
    labels["__scrape_interval__"] = json!(interval);
    labels["__scrape_timeout__"] = json!(interval.min(LONGEST_TIMEOUT));
    json!({"targets": [address], "labels": labels})
}
