//! A job's slowest links, and its map of all links.

use ncclscope_model::{Link, Links, MapCell};

use super::{bytes_per_second, rank_label};
use crate::{Labels, Metric, MetricSet};

const LINKS: Metric =
    Metric::gauge("ncclscope_job_links", "A job's links, by whether their rate is measured");
const RATE: Metric =
    Metric::gauge("ncclscope_link_rate_bytes_per_second", "The rate of a link while it has data to carry");
const SENT: Metric = Metric::counter("ncclscope_link_sent_bytes_total", "Bytes that a link has carried");
const LATENCY: Metric = Metric::gauge(
    "ncclscope_link_latency_seconds",
    "The time of an empty transfer, by a fit of time against size",
);
const FITTED_RATE: Metric =
    Metric::gauge("ncclscope_link_fitted_rate_bytes_per_second", "The rate by a fit of time against size");
const MAP_RATE: Metric = Metric::gauge(
    "ncclscope_map_rate_bytes_per_second",
    "The slowest measured link between two groups of nodes",
);
const MAP_SENT: Metric =
    Metric::counter("ncclscope_map_sent_bytes_total", "Bytes sent from one group of nodes to another");

/// The slowest so many links of a job have series of their own.
pub const MAX_LINKS: usize = 256;

pub(super) fn write(page: &mut MetricSet, job: &Labels, links: &Links) {
    page.set(LINKS, &job.with([("state", "measured")]), links.measured as f64);
    page.set(LINKS, &job.with([("state", "unmeasured")]), links.unmeasured as f64);
    // Where ranks have no numbers to tell two links apart, the slower comes first and so counts.
    for Link { from, to, bytes, bits_per_second, fit_of_fastest: fit, .. } in links.slowest(MAX_LINKS) {
        let link = job.with([
            ("from_node", from.node.clone()),
            ("from_rank", rank_label(from.rank)),
            ("to_node", to.node.clone()),
            ("to_rank", rank_label(to.rank)),
        ]);
        page.set(SENT, &link, *bytes as f64);
        page.set_some(RATE, &link, bits_per_second.map(bytes_per_second));
        page.set_some(LATENCY, &link, fit.and_then(|fit| fit.latency_seconds));
        page.set_some(FITTED_RATE, &link, fit.map(|fit| bytes_per_second(fit.bits_per_second)));
    }
    for (&(from, to), MapCell { bytes, min_bits_per_second }) in &links.map.cells {
        let cell = job.with([("from", &links.map.groups[from]), ("to", &links.map.groups[to])]);
        page.set(MAP_SENT, &cell, *bytes);
        page.set_some(MAP_RATE, &cell, min_bits_per_second.map(bytes_per_second));
    }
}
