//! One rank's running totals.

use std::collections::BTreeMap;

use ncclscope_journal::{self as journal, Communicator, Gpu};
use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_protocol::Function;
use ncclscope_protocol::observation::Wait;

use super::inspector::InspectorMetrics;
use super::mosaic::MosaicMetrics;
use super::waiting::WaitingTime;
use crate::operations::Done;
use crate::rounds::Now;

const INFO: Metric = Metric::gauge("ncclscope_rank_info", "1 for each rank, with its GPU and NCCL's version");
const OPERATIONS: Metric = Metric::counter("ncclscope_operations_total", "Operations that the rank finished");
const BYTES: Metric =
    Metric::counter("ncclscope_operation_bytes_total", "The size of operations, as nccl-tests counts it");
const BUS_BYTES: Metric = Metric::counter(
    "ncclscope_operation_bus_bytes_total",
    "The size of timed operations, times the bus bandwidth factor",
);
const SECONDS: Metric = Metric::counter(
    "ncclscope_operation_seconds_total",
    "The time of operations, including waits for other ranks",
);
const COMMUNICATION: Metric = Metric::counter(
    "ncclscope_communication_seconds_total",
    "Time that the rank spent in at least one operation",
);
const WAIT: Metric = Metric::counter(
    "ncclscope_wait_seconds_total",
    "Time by which operations outlasted the rank's fastest of their kind and size",
);
const SENT: Metric =
    Metric::counter("ncclscope_network_sent_bytes_total", "Bytes that the rank's NIC sent for NCCL");
const RECEIVED: Metric =
    Metric::counter("ncclscope_network_received_bytes_total", "Bytes that the rank's NIC received for NCCL");

#[derive(Default)]
pub(super) struct RankMetrics {
    pub(super) seen_at: i64,
    pub(super) node: String,
    pub(super) gpu: Option<Gpu>,
    pub(super) inspector: InspectorMetrics,
    pub(super) mosaic: MosaicMetrics,
    nccl_version: Option<String>,
    operations: BTreeMap<Function, Totals>,
    waiting: WaitingTime,
    communication_seconds: f64,
    wait_seconds: f64,
    sent_bytes: u64,
    received_bytes: u64,
}

#[derive(Default)]
struct Totals {
    count: u64,
    bytes: f64,
    bus_bytes: f64,
    seconds: f64,
}

impl RankMetrics {
    pub(super) fn joined(&mut self, now: Now, process: &journal::Process, communicator: &Communicator) {
        self.seen_at = now.nanos;
        self.node.clone_from(&process.node);
        self.gpu = communicator.gpu.clone().or(self.gpu.take());
        self.nccl_version = process.nccl_release();
    }

    pub(super) fn bus_id(&self) -> Option<&str> {
        self.gpu.as_ref().map(|gpu| gpu.bus_id.as_str())
    }

    /// Returns the seconds that it adds to the time communicating, and to the time waiting.
    pub(super) fn operation(&mut self, done: &Done) -> (f64, f64) {
        let totals = self.operations.entry(done.function).or_default();
        totals.count += 1;
        totals.bytes += done.bytes as f64;
        // Bytes that came with no seconds would inflate the bandwidth.
        if let Some(seconds) = done.seconds() {
            totals.bus_bytes += done.bus_bytes();
            totals.seconds += seconds;
        }
        let (busy, waited) = self.waiting.add(done).unwrap_or_default();
        self.communication_seconds += busy;
        self.wait_seconds += waited;
        (busy, waited)
    }

    /// Returns the seconds that it adds to both.
    pub(super) fn waits(&mut self, wait: &Wait, now: Now) -> f64 {
        let waited = self.waiting.add_unfinished(wait, now.nanos);
        self.communication_seconds += waited;
        self.wait_seconds += waited;
        waited
    }

    pub(super) fn forget(&mut self, communicator: u64) {
        self.waiting.forget(communicator);
    }

    pub(super) fn network(&mut self, sends: bool, bytes: u64) {
        let total = if sends { &mut self.sent_bytes } else { &mut self.received_bytes };
        *total = total.saturating_add(bytes);
    }

    pub(super) fn write(&self, page: &mut MetricSet, rank: &Labels) {
        let facts = [
            ("gpu", self.bus_id()),
            ("gpu_uuid", self.gpu.as_ref().map(|gpu| gpu.uuid.as_str())),
            ("nccl_version", self.nccl_version.as_deref()),
        ];
        page.set(INFO, &rank.with(facts.map(|(name, value)| (name, value.unwrap_or_default()))), 1.0);
        for (function, totals) in &self.operations {
            let labels = rank.with([("operation", function)]);
            page.set(OPERATIONS, &labels, totals.count as f64);
            page.set(BYTES, &labels, totals.bytes);
            page.set(BUS_BYTES, &labels, totals.bus_bytes);
            page.set(SECONDS, &labels, totals.seconds);
        }
        page.set(COMMUNICATION, rank, self.communication_seconds);
        page.set(WAIT, rank, self.wait_seconds);
        page.set(SENT, rank, self.sent_bytes as f64);
        page.set(RECEIVED, rank, self.received_bytes as f64);
    }
}
