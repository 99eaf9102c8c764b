//! The series of probes and of placement. A probe's come from its status, so they outlive a change of leader.

use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_model::{Finding, Place};
use strum::IntoEnumIterator;

use crate::probe::{Phase, Probe};
use crate::reconcile::Subsystems;

const PHASE: Metric =
    Metric::gauge("ncclscope_probe_phase", "1 for the phase that a probe is in, and 0 for the others");
const FINISHED: Metric =
    Metric::gauge("ncclscope_probe_finish_time_seconds", "When a probe's last run ended");
const TARGETS: Metric =
    Metric::gauge("ncclscope_probe_targets", "A probe's targets, by whether its last run tested them");
const FINDING: Metric =
    Metric::gauge("ncclscope_probe_finding_open", "1 for each finding of a probe's last run");
const RATE: Metric =
    Metric::gauge("ncclscope_probe_link_rate_bytes_per_second", "The rates of a probe's slowest links");
const LATENCY: Metric = Metric::gauge(
    "ncclscope_probe_link_latency_seconds",
    "Half the round trip of a small message on those links",
);
const DEGRADED: Metric =
    Metric::gauge("ncclscope_node_degraded", "1 for each node that a remembered hardware finding blames");

pub(super) fn write(page: &mut MetricSet, cluster: &Labels, parts: &Subsystems) {
    for probe in parts.probes.all() {
        write_probe(page, &cluster.with([("namespace", probe.home()), ("probe", probe.name())]), &probe);
    }
    for (node, is_marked) in parts.placement.degraded_nodes() {
        page.set(DEGRADED, &cluster.with([("node", node), ("marked", is_marked.to_string())]), 1.0);
    }
    parts.fence.write_metrics(page, cluster);
}

fn write_probe(page: &mut MetricSet, labels: &Labels, Probe { status, .. }: &Probe) {
    for phase in Phase::iter() {
        page.set(PHASE, &labels.with([("phase", phase)]), f64::from(status.phase == Some(phase)));
    }
    page.set_some(FINISHED, labels, status.finished_at.map(|time| time.as_second() as f64));
    if let Some(totals) = &status.totals {
        let untested = totals.targets.saturating_sub(totals.tested);
        page.set(TARGETS, &labels.with([("state", "tested")]), totals.tested as f64);
        page.set(TARGETS, &labels.with([("state", "untested")]), untested as f64);
    }
    for Finding { kind, location, .. } in &status.findings {
        page.set(FINDING, &labels.with([("kind", kind.to_string()), ("place", location.to_string())]), 1.0);
    }
    for link in &status.links {
        let gpu = |place: &Place| place.gpu.clone().unwrap_or_default();
        let ends = labels.with([
            ("from_node", link.from.node.clone()),
            ("from_gpu", gpu(&link.from)),
            ("to_node", link.to.node.clone()),
            ("to_gpu", gpu(&link.to)),
        ]);
        page.set(RATE, &ends, link.bits_per_second as f64 / 8.0);
        page.set_some(LATENCY, &ends, link.latency_seconds);
    }
}
