//! The four gauges of NCCL Inspector 2.30, in its own terms, so that its dashboard works unchanged.
//!
//! Inspector has a series for each size in whole kilobytes or megabytes, with no bound. Here the label sets that
//! took most time keep theirs, and the rest are folded.

use std::collections::BTreeMap;
use std::sync::Arc;

use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_protocol::Function;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CommunicatorInfo, MetricSettings, OTHER, UNKNOWN};
use crate::SECOND;
use crate::operations::{Done, Method};
use crate::rounds::Now;

const BANDWIDTH: Metric =
    Metric::gauge("nccl_bus_bandwidth_gbs", "The geometric mean of collectives' bus bandwidth, in GB/s");
const TIME: Metric = Metric::gauge("nccl_collective_exec_time_microseconds", "The mean time of collectives");
const P2P_BANDWIDTH: Metric = Metric::gauge(
    "nccl_p2p_bus_bandwidth_gbs",
    "The geometric mean of sends' or receives' bandwidth, in GB/s",
);
const P2P_TIME: Metric =
    Metric::gauge("nccl_p2p_exec_time_microseconds", "The mean time of sends or receives");

/// Inspector ignores smaller operations.
const MIN_BYTES: u64 = 8192;
const MAX_LABEL_SETS: usize = 28;
/// So many are told apart before the lighter ones are folded.
const MAX_IN_A_WINDOW: usize = 512;
/// The last means outlast a step that is longer than a window, but not a hang.
const STALE_AFTER: i64 = 120 * SECOND;
const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];

/// One rank's. The gauges cover the last window that had any operation, and the one under way.
#[derive(Default)]
pub(super) struct InspectorMetrics {
    current: FxHashMap<SeriesKey, Means>,
    last: FxHashMap<SeriesKey, Means>,
    last_closed_at: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SeriesKey {
    function: Function,
    /// The communicator's name, nodes and ranks. `None` once folded twice.
    info: Option<(Arc<str>, u32, u32)>,
    /// The size, as an index in `UNITS` and a number of them. `None` once folded.
    detail: Option<((usize, u64), Method)>,
}

#[derive(Clone, Copy, Default)]
struct Means {
    count: f64,
    seconds: f64,
    log_of_bandwidth: f64,
}

impl InspectorMetrics {
    pub(super) fn add(&mut self, info: &CommunicatorInfo, done: &Done, seconds: f64) {
        let mut add = |function, count: u32, size: u64, bus_bytes: f64| {
            if count == 0 || size < MIN_BYTES || bus_bytes <= 0.0 || seconds <= 0.0 {
                return;
            }
            let info = Some((info.name.clone(), info.nodes, info.ranks));
            let key = SeriesKey { function, info, detail: Some((in_units(size), done.method)) };
            if self.current.len() >= MAX_IN_A_WINDOW {
                self.current = within_the_cap(self.current.iter()).into_iter().collect();
            }
            let (count, gigabytes) = (f64::from(count), bus_bytes / 1e9);
            let log_of_bandwidth = count * (gigabytes / seconds).ln();
            self.current.entry(key).or_default().take(Means {
                count,
                seconds: count * seconds,
                log_of_bandwidth,
            });
        };
        match done.function {
            // Inspector knows single messages. Those of one launch count as that many of their mean size.
            function if function.is_point_to_point() => {
                let both = [(Function::Send, done.details.sent), (Function::Recv, done.details.received)];
                for (function, (count, bytes)) in both {
                    let size = bytes / u64::from(count.max(1));
                    add(function, count, size, size as f64);
                }
            }
            Function::Other => {}
            function => add(function, 1, done.bytes_as_called(), done.bus_bytes()),
        }
    }

    pub(super) fn close_window(&mut self, now: Now) {
        if !self.current.is_empty() || now.age_of(self.last_closed_at) > STALE_AFTER {
            (self.last, self.last_closed_at) = (std::mem::take(&mut self.current), now.nanos);
        }
    }

    pub(super) fn write(
        &self,
        page: &mut MetricSet,
        base: &Labels,
        settings: &MetricSettings,
        gpu: (&str, usize),
    ) {
        let rank = base.with([
            // A made-up name would hide Prometheus's external label, by which Mimir tells replicas apart.
            ("cluster", settings.cluster.as_deref().unwrap_or_default()),
            ("version", "v5.1"),
            ("slurm_job_id", settings.job_id.as_deref().unwrap_or(UNKNOWN)),
            ("node", gpu.0),
            ("gpu", &format!("GPU{}", gpu.1)),
        ]);
        for (key, means) in within_the_cap(self.last.iter().chain(&self.current)) {
            let is_p2p = key.function.is_point_to_point();
            let (bandwidth, time) = if is_p2p { (P2P_BANDWIDTH, P2P_TIME) } else { (BANDWIDTH, TIME) };
            let labels = key.labels(&rank);
            page.set(bandwidth, &labels, (means.log_of_bandwidth / means.count).exp());
            page.set(time, &labels, means.seconds / means.count * 1e6);
        }
    }
}

fn within_the_cap<'a>(sets: impl Iterator<Item = (&'a SeriesKey, &'a Means)>) -> BTreeMap<SeriesKey, Means> {
    let mut all = Vec::from_iter(merge(sets.map(|(key, means)| (key.clone(), *means))));
    all.sort_by(|a, b| {
        b.0.detail.is_some().cmp(&a.0.detail.is_some()).then(b.1.seconds.total_cmp(&a.1.seconds))
    });
    let folded = |kept: usize, depth: u8| {
        let sets = all.iter().enumerate();
        sets.map(move |(index, (key, means))| (key.folded(if index < kept { 0 } else { depth }), *means))
    };
    let fits = |&(kept, depth): &_| {
        let mut keys = FxHashSet::default();
        folded(kept, depth).all(|(key, _)| !keys.insert(key) || keys.len() <= MAX_LABEL_SETS)
    };
    // The dashboard needs `n_nodes`, so labels of communicators go only if half the room will not save them. Folded
    // twice there is one set for each of seven functions, so that always fits.
    let half = MAX_LABEL_SETS / 2;
    let (kept, depth) = (half..=MAX_LABEL_SETS).rev().map(|kept| (kept, 1)).find(fits).unwrap_or((half, 2));
    merge(folded(kept, depth))
}

fn merge(sets: impl Iterator<Item = (SeriesKey, Means)>) -> BTreeMap<SeriesKey, Means> {
    let mut merged = BTreeMap::<_, Means>::new();
    sets.for_each(|(key, means)| merged.entry(key).or_default().take(means));
    merged
}

impl SeriesKey {
    fn folded(&self, depth: u8) -> Self {
        let (info, detail) = (self.info.clone().filter(|_| depth < 2), self.detail.filter(|_| depth < 1));
        Self { function: self.function, info, detail }
    }

    fn labels(&self, rank: &Labels) -> Labels {
        let other = || OTHER.to_owned();
        let [name, nodes, ranks] =
            self.info.as_ref().map_or([(); 3].map(|()| other()), |(name, nodes, ranks)| {
                [name.to_string(), nodes.to_string(), ranks.to_string()]
            });
        let size = self
            .detail
            .map_or_else(other, |((unit, number), _)| format!("{number}-{}{}", number + 1, UNITS[unit]));
        let info = rank.with([("comm_name", name), ("n_nodes", nodes), ("nranks", ranks)]);
        let function = self.function.to_string();
        if self.function.is_point_to_point() {
            return info.with([("p2p_operation", function), ("message_size", size)]);
        }
        let method = self.detail.map_or_else(other, |(_, Method { algorithm, protocol })| {
            format!("{}_{}", algorithm.unwrap_or(UNKNOWN), protocol.unwrap_or(UNKNOWN))
        });
        info.with([("collective", function), ("message_size", size), ("algo_proto", method)])
    }
}

impl Means {
    fn take(&mut self, other: Self) {
        self.count += other.count;
        self.seconds += other.seconds;
        self.log_of_bandwidth += other.log_of_bandwidth;
    }
}

fn in_units(bytes: u64) -> (usize, u64) {
    let unit = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    (unit, bytes >> (10 * unit))
}
