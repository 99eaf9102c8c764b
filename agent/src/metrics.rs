//! The agent's metrics. Labels come from closed sets: no communicator, process or peer.

use std::sync::atomic::AtomicU64;

use ncclscope_model::BlindSpot;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::operations::Done;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByOperation = ([(&'static str, u32); 1], [(&'static str, &'static str); 1]);

pub(crate) struct Metrics {
    registry: Registry,
    operations: Family<ByOperation, Counter>,
    operation_bytes: Family<ByOperation, Counter>,
    operation_bus_bytes: Family<ByOperation, Counter<f64, AtomicU64>>,
    operation_seconds: Family<ByOperation, Counter<f64, AtomicU64>>,
    sent_bytes: Family<[(&'static str, u32); 1], Counter>,
    received_bytes: Family<[(&'static str, u32); 1], Counter>,
    lost_records: Counter,
    processes: Gauge,
    blind_spots: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone + Default>(
            registry: &mut Registry,
            name: &str,
            help: &str,
        ) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("ncclscope");
        let r = &mut registry;
        Self {
            operations: add(r, "operations", "Operations that the rank finished"),
            operation_bytes: add(r, "operation_bytes", "Their size, as nccl-tests counts it"),
            operation_bus_bytes: add(
                r,
                "operation_bus_bytes",
                "Of those timed, the size times the bus bandwidth factor",
            ),
            operation_seconds: add(r, "operation_seconds", "Their time, including waits for other ranks"),
            sent_bytes: add(r, "network_sent_bytes", "Bytes that the rank's NIC sent for NCCL"),
            received_bytes: add(r, "network_received_bytes", "Bytes that the rank's NIC received for NCCL"),
            lost_records: add(
                r,
                "lost_records",
                "Records that were dropped, or overwritten before the agent read them",
            ),
            processes: add(r, "processes", "Running processes that have loaded the plugin"),
            blind_spots: add(r, "blind_spot", "1 once a process has gone unrecorded for the reason"),
            registry,
        }
    }
}

impl Metrics {
    pub(crate) fn operation(&self, rank: u32, done: &Done) {
        let labels = ([("rank", rank)], [("operation", done.function.name())]);
        self.operations.get_or_create(&labels).inc();
        self.operation_bytes.get_or_create(&labels).inc_by(done.bytes);
        // Bytes that came with no seconds would inflate the bandwidth.
        let bus_bytes = done.nanos.map_or(0.0, |_| done.bytes as f64 * done.bus_factor());
        self.operation_bus_bytes.get_or_create(&labels).inc_by(bus_bytes);
        self.operation_seconds.get_or_create(&labels).inc_by(done.nanos.unwrap_or(0) as f64 / 1e9);
    }

    pub(crate) fn network(&self, rank: u32, sent: u64, received: u64) {
        self.sent_bytes.get_or_create(&[("rank", rank)]).inc_by(sent);
        self.received_bytes.get_or_create(&[("rank", rank)]).inc_by(received);
    }

    pub(crate) fn lost(&self, records: u64) {
        self.lost_records.inc_by(records);
    }

    pub(crate) fn processes(&self, running: usize) {
        self.processes.set(running as i64);
    }

    pub(crate) fn blind_spot(&self, reason: BlindSpot) {
        self.blind_spots.get_or_create(&[("reason", reason.label())]).set(1);
    }

    pub(crate) fn encode(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("a String takes any write");
        page
    }
}
