//! What the operator says of itself, on every replica.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, Mutex, PoisonError};

use ncclscope_metrics::{Labels, Metric, Page};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::inject::Decision;

const ADMISSIONS: Metric = Metric::counter("ncclscope_admissions_total", "Calls to the webhook, by outcome");
const BUILD: Metric = Metric::gauge("ncclscope_operator_build_info", "The operator's version");
const LEADER: Metric =
    Metric::gauge("ncclscope_operator_leader", "1 on the replica that collects and writes");
const ANSWERS: Metric = Metric::counter("ncclscope_operator_answers_total", "Requests that agents answered");
const MISSED_ANSWERS: Metric =
    Metric::counter("ncclscope_operator_missed_answers_total", "Requests to agents that failed");
const DIAGNOSIS: Metric =
    Metric::counter("ncclscope_operator_diagnosis_seconds_total", "Time spent in diagnosis");
const WATCH_ERRORS: Metric =
    Metric::counter("ncclscope_operator_watch_errors_total", "Failures to list or watch");
const WRITES: Metric =
    Metric::counter("ncclscope_operator_writes_total", "Writes to the API server for profiles and jobs");
const MEMORY: Metric = Metric::gauge("ncclscope_operator_resident_memory_bytes", "The memory that it takes");

pub(crate) static OWN: LazyLock<Own> = LazyLock::new(Own::default);

#[derive(Default)]
pub(crate) struct Own {
    pub leader: Gauge,
    pub answered: Counter,
    pub unanswered: Counter,
    pub diagnosis_seconds: Counter<f64, AtomicU64>,
    pub watch_errors: Counter,
    writes: Counts,
}

impl Own {
    pub(crate) fn count_write<T>(&self, kind: &str, outcome: &anyhow::Result<T>) {
        let outcome = match outcome {
            Ok(_) => "written",
            Err(error) if crate::task::is_conflict(error) => "conflict",
            Err(_) => "failed",
        };
        self.writes.count(vec![("kind", kind.into()), ("outcome", outcome.into())]);
    }

    pub(super) fn write(&self, page: &mut Page) {
        let none = &Labels::default();
        page.set(BUILD, &none.with([("version", env!("CARGO_PKG_VERSION"))]), 1.0);
        page.set(LEADER, none, self.leader.get() as f64);
        page.set(ANSWERS, none, self.answered.get() as f64);
        page.set(MISSED_ANSWERS, none, self.unanswered.get() as f64);
        page.set(DIAGNOSIS, none, self.diagnosis_seconds.get());
        page.set(WATCH_ERRORS, none, self.watch_errors.get() as f64);
        page.set_some(MEMORY, none, resident_bytes().map(|bytes| bytes as f64));
        self.writes.write(page, WRITES);
    }
}

/// The webhook's calls, by outcome.
#[derive(Debug, Default)]
pub(crate) struct Admissions(Counts);

impl Admissions {
    pub(crate) fn count(&self, decision: &anyhow::Result<Decision>) {
        let outcome = match decision {
            Ok(Decision::Inject { patch, .. }) if patch.0.is_empty() => "already_injected",
            Ok(Decision::Inject { .. }) => "injected",
            Ok(Decision::Unmatched) => "unmatched",
            Ok(Decision::Skip { .. }) => "skipped",
            Err(_) => "failed",
        };
        self.0.count(vec![("outcome", outcome.into())]);
    }

    pub(super) fn write(&self, page: &mut Page) {
        self.0.write(page, ADMISSIONS);
    }
}

/// A counter for each set of labels.
#[derive(Debug, Default)]
struct Counts(Mutex<BTreeMap<Pairs, u64>>);

type Pairs = Vec<(&'static str, String)>;

impl Counts {
    fn count(&self, labels: Pairs) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(labels).or_default() += 1;
    }

    fn write(&self, page: &mut Page, metric: Metric) {
        for (labels, &count) in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            page.set(metric, &Labels::default().with(labels.clone()), count as f64);
        }
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<i64>().ok()? * 1024)
}
