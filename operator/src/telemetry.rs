//! What the operator says of itself, on every replica.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ncclscope_collector::COUNTERS;
use ncclscope_metrics::{Labels, Metric, MetricSet};
use parking_lot::Mutex;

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
    pub is_leader: AtomicBool,
    pub watch_errors: AtomicU64,
    /// By outcome.
    admissions: Mutex<BTreeMap<&'static str, u64>>,
    /// By kind and outcome.
    writes: Mutex<BTreeMap<(String, &'static str), u64>>,
}

impl Own {
    pub(crate) fn count_write(&self, kind: &str, outcome: &'static str) {
        *self.writes.lock().entry((kind.into(), outcome)).or_default() += 1;
    }

    pub(crate) fn count_admission(&self, outcome: &'static str) {
        *self.admissions.lock().entry(outcome).or_default() += 1;
    }

    pub(crate) fn write(&self, page: &mut MetricSet) {
        let none = &Labels::default();
        page.set(BUILD, &none.with([("version", env!("CARGO_PKG_VERSION"))]), 1.0);
        page.set(LEADER, none, self.is_leader.load(Relaxed).into());
        page.set(ANSWERS, none, COUNTERS.answers.load(Relaxed) as f64);
        page.set(MISSED_ANSWERS, none, COUNTERS.missed_answers.load(Relaxed) as f64);
        page.set(DIAGNOSIS, none, COUNTERS.diagnosis_nanos.load(Relaxed) as f64 / 1e9);
        page.set(WATCH_ERRORS, none, self.watch_errors.load(Relaxed) as f64);
        page.set_some(MEMORY, none, resident_bytes().map(|bytes| bytes as f64));
        for (outcome, &count) in &*self.admissions.lock() {
            page.set(ADMISSIONS, &none.with([("outcome", outcome)]), count as f64);
        }
        for ((kind, outcome), &count) in &*self.writes.lock() {
            page.set(WRITES, &none.with([("kind", &**kind), ("outcome", outcome)]), count as f64);
        }
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<i64>().ok()? * 1024)
}
