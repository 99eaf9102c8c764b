//! What the operator says of itself, on every replica.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

pub(crate) static OWN: LazyLock<Own> = LazyLock::new(Own::default);

#[derive(Default)]
pub(crate) struct Own {
    pub leader: Gauge,
    pub answered: Counter,
    pub unanswered: Counter,
    pub diagnosis_seconds: Counter<f64, AtomicU64>,
    pub watch_errors: Counter,
    writes: Family<[(&'static str, String); 2], Counter>,
}

impl Own {
    pub(crate) fn count_write<T>(&self, kind: &str, outcome: &anyhow::Result<T>) {
        let outcome = match outcome {
            Ok(_) => "written",
            Err(error) if crate::task::is_conflict(error) => "conflict",
            Err(_) => "failed",
        };
        self.writes.get_or_create(&[("kind", kind.into()), ("outcome", outcome.into())]).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let own = registry.sub_registry_with_prefix("operator");
        own.register("build", "The operator's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        own.register("leader", "1 on the replica that collects and writes", self.leader.clone());
        own.register("answers", "Requests that agents answered", self.answered.clone());
        own.register("missed_answers", "Requests to agents that failed", self.unanswered.clone());
        own.register("diagnosis_seconds", "Time spent in diagnosis", self.diagnosis_seconds.clone());
        own.register("watch_errors", "Failures to list or watch", self.watch_errors.clone());
        own.register("writes", "Writes to the API server for profiles and jobs", self.writes.clone());
        if let Some(bytes) = resident_bytes() {
            own.register("resident_memory_bytes", "The memory that it takes", ConstGauge::new(bytes));
        }
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<i64>().ok()? * 1024)
}
