//! The series of probes and of placement. A probe's come from its status, so they outlive a change of leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_model::Place;

use crate::probe::{Phase, Probe};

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

/// `degraded` has whether each of those nodes is marked.
pub(super) fn write(
    page: &mut MetricSet,
    cluster: &Labels,
    probes: &[Arc<Probe>],
    degraded: &BTreeMap<String, bool>,
) {
    for probe in probes {
        write_probe(page, &cluster.with([("namespace", probe.home()), ("probe", probe.name())]), probe);
    }
    for (node, is_marked) in degraded {
        page.set(DEGRADED, &cluster.with([("node", node.clone()), ("marked", is_marked.to_string())]), 1.0);
    }
}

fn write_probe(page: &mut MetricSet, labels: &Labels, Probe { status, .. }: &Probe) {
    for phase in Phase::ALL {
        page.set(
            PHASE,
            &labels.with([("phase", format!("{phase:?}"))]),
            f64::from(status.phase == Some(phase)),
        );
    }
    if let Some(time) = status.finished_at {
        page.set(FINISHED, labels, time.as_second() as f64);
    }
    if let Some(totals) = &status.totals {
        for (state, count) in
            [("tested", totals.tested), ("untested", totals.targets.saturating_sub(totals.tested))]
        {
            page.set(TARGETS, &labels.with([("state", state)]), count as f64);
        }
    }
    for finding in &status.findings {
        page.set(
            FINDING,
            &labels.with([("kind", finding.kind.to_string()), ("place", finding.location.to_string())]),
            1.0,
        );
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
        if let Some(seconds) = link.latency_seconds {
            page.set(LATENCY, &ends, seconds);
        }
    }
}
