//! A thousand ranks can have a million links. The slowest get series of their own, and all are folded into a map.

use std::collections::{BTreeMap, HashMap};

use ncclscope_model::Link;

use super::{bytes_per_second, rank_label};
use crate::{Labels, Metric, Page};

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

const MOST_LINKS: usize = 256;
const MOST_GROUPS: usize = 32;

/// What is kept of a job's links for its series. It is small whatever the job's size.
#[derive(Debug, Default)]
pub struct LinkTable {
    measured: usize,
    unmeasured: usize,
    slowest: Vec<Link>,
    groups: Vec<String>,
    /// By the sender's group and the receiver's.
    cells: BTreeMap<(usize, usize), Cell>,
}

#[derive(Debug, Default)]
struct Cell {
    bytes: f64,
    least_bits_per_second: Option<u64>,
}

impl LinkTable {
    /// Takes all of a job's links.
    pub fn new(mut links: Vec<Link>) -> Self {
        let (groups, group_of) = group_nodes(&links);
        let mut cells = BTreeMap::<_, Cell>::new();
        for Link { from, to, bytes, bits_per_second, .. } in &links {
            let cell = cells.entry((group_of[&*from.node], group_of[&*to.node])).or_default();
            cell.bytes += *bytes as f64;
            cell.least_bits_per_second = cell.least_bits_per_second.into_iter().chain(*bits_per_second).min();
        }
        let measured = links.iter().filter(|link| link.bits_per_second.is_some()).count();
        let unmeasured = links.len() - measured;
        links.sort_by_key(|link| link.bits_per_second.unwrap_or(u64::MAX));
        links.truncate(MOST_LINKS);
        links.shrink_to_fit();
        Self { measured, unmeasured, slowest: links, groups, cells }
    }

    /// The measured links that it kept, the slowest first.
    pub fn slowest(&self) -> &[Link] {
        &self.slowest[..self.measured.min(self.slowest.len())]
    }

    pub(super) fn write(&self, page: &mut Page, job: &Labels) {
        page.set(LINKS, &job.with([("state", "measured")]), self.measured as f64);
        page.set(LINKS, &job.with([("state", "unmeasured")]), self.unmeasured as f64);
        // Where ranks have no numbers to tell two links apart, the slower comes first and so counts.
        for Link { from, to, bytes, bits_per_second, fit_of_fastest: fit, .. } in &self.slowest {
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
        for (&(from, to), Cell { bytes, least_bits_per_second }) in &self.cells {
            let cell = job.with([("from", &self.groups[from]), ("to", &self.groups[to])]);
            page.set(MAP_SENT, &cell, *bytes);
            page.set_some(MAP_RATE, &cell, least_bits_per_second.map(bytes_per_second));
        }
    }
}

/// The groups' names, and each node's group. Nodes with names alike tend to share a rack.
fn group_nodes(links: &[Link]) -> (Vec<String>, HashMap<&str, usize>) {
    let mut group_of: HashMap<_, _> =
        links.iter().flat_map(|link| [(&*link.from.node, 0), (&*link.to.node, 0)]).collect();
    let mut nodes: Vec<_> = group_of.keys().copied().collect();
    nodes.sort_by_cached_key(|&node| (as_people_sort(node), node));
    let groups = nodes.chunks(nodes.len().div_ceil(MOST_GROUPS).max(1)).enumerate().map(|(index, group)| {
        group_of.extend(group.iter().map(|&node| (node, index)));
        match group {
            [first, .., last] => format!("{first}…{last}"),
            _ => group.concat(),
        }
    });
    (groups.collect(), group_of)
}

/// Puts `gpu-9` before `gpu-10`.
fn as_people_sort(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run)).collect()
}
