//! The agent's metrics. Whatever a job does, its series are bounded: each part has a cap, past which it folds
//! series together. docs/metrics.md adds the caps up.

mod inspector;
mod mosaic;
pub(crate) mod nics;
mod rank;
mod sizes;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ncclscope_journal::{self as journal, Communicator, ConnectionState};
use ncclscope_metrics::{Histogram, Labels, Metric, MetricSet};
use ncclscope_protocol::{BlindSpots, Totals};

pub use self::mosaic::Regression;
use self::rank::RankMetrics;
use self::sizes::SizeHistogram;
use crate::SECOND;
use crate::operations::Done;
use crate::rounds::Now;
use crate::segment_file::NamedSegment;
use ncclscope_protocol::observation::Wait;

const DURATION: Metric = Metric::histogram(
    "ncclscope_operation_duration_seconds",
    "The times of operations, including waits for other ranks",
);
const STEP: Metric = Metric::gauge("ncclscope_step_seconds", "The length of a training step");
const SEGMENT: Metric = Metric::gauge(
    "ncclscope_segment_start_time_seconds",
    "When the job named its current segment, or ended the last",
);
const CHANNEL_SENT: Metric =
    Metric::counter("ncclscope_channel_sent_bytes_total", "Bytes sent to the network, by NCCL's channel");
const PROCESSES: Metric =
    Metric::gauge("ncclscope_processes", "Running processes that have loaded the plugin");
const BLIND_SPOT: Metric =
    Metric::gauge("ncclscope_blind_spot", "1 once a process has gone unrecorded for the reason");
const LOST_RECORDS: Metric = Metric::counter(
    "ncclscope_lost_records_total",
    "Records that were dropped, or overwritten before the agent read them",
);
const FOLDED: Metric = Metric::counter(
    "ncclscope_folded_operations_total",
    "Operations that were counted with unlike ones, to keep the series few",
);

const DURATION_BOUNDS: [f64; 6] = [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0];
/// A label's value in a series that others were folded into.
const OTHER: &str = "other";
const UNKNOWN: &str = "unknown";
const CHANNELS_PER_RANK: usize = 8;
/// A worker that restarts within this time carries on its series.
const GONE_RANK_STAYS_FOR: i64 = 600 * SECOND;
const MAX_RANKS: usize = 256;

/// What an agent's metrics include.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricSettings {
    /// The window that Inspector's and Mosaic's metrics take means over.
    pub interval: Duration,
    /// Whether there are Inspector's metrics.
    pub inspector: bool,
    /// Whether there are Mosaic's, and how they find a latency.
    pub mosaic: Option<Regression>,
    /// Inspector's label `slurm_job_id`.
    pub job_id: Option<String>,
    /// Inspector's label `cluster`.
    pub cluster: Option<String>,
    /// The node's name, if it is better known than by what each process calls it.
    pub node: Option<String>,
}

impl Default for MetricSettings {
    fn default() -> Self {
        let interval = Duration::from_secs(15);
        Self { interval, inspector: true, mosaic: None, job_id: None, cluster: None, node: None }
    }
}

/// What metrics say of a communicator.
#[derive(Debug)]
pub(crate) struct CommunicatorInfo {
    id: u64,
    name: Arc<str>,
    ranks: u32,
    nodes: u32,
    own_rank: u32,
}

impl CommunicatorInfo {
    pub(crate) fn of(&Communicator { member, id, ref name, ranks, nodes, .. }: &Communicator) -> Self {
        // As Inspector spells it. One that really has that name must then share its series.
        let name = if name.is_empty() { UNKNOWN } else { name };
        Self { id, name: name.into(), ranks, nodes, own_rank: member.rank }
    }
}

pub(crate) struct Metrics {
    pub(crate) settings: MetricSettings,
    /// Only the sums and the version.
    pub(crate) totals: Totals,
    now: Now,
    window_began: i64,
    /// By their numbers, which processes that restart have again.
    ranks: BTreeMap<u32, RankMetrics>,
    sizes: SizeHistogram,
    durations: Histogram,
    /// `None` is the fold.
    channels: BTreeMap<Option<u8>, u64>,
    pub(crate) lost_records: u64,
    processes: usize,
    pub(crate) segment: Option<NamedSegment>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            settings: MetricSettings::default(),
            totals: Totals::default(),
            now: Now::default(),
            window_began: 0,
            ranks: BTreeMap::new(),
            sizes: SizeHistogram::default(),
            durations: Histogram::new(&DURATION_BOUNDS),
            channels: BTreeMap::new(),
            lost_records: 0,
            processes: 0,
            segment: None,
        }
    }
}

impl Metrics {
    /// `present` are the ranks that the agent has now.
    pub(crate) fn advance(&mut self, now: Now, present: impl Iterator<Item = u32>) {
        self.now = now;
        if now.age_of(self.window_began) as u128 >= self.settings.interval.as_nanos() {
            for number in present {
                self.ranks.entry(number).and_modify(|rank| rank.seen_at = now.nanos);
            }
            self.ranks.retain(|_, rank| now.age_of(rank.seen_at) < GONE_RANK_STAYS_FOR);
            self.close_window();
        }
    }

    fn close_window(&mut self) {
        self.window_began = self.now.nanos;
        for rank in self.ranks.values_mut() {
            rank.inspector.close_window(self.now);
            self.settings.mosaic.into_iter().for_each(|mode| rank.mosaic.close_window(self.now, mode));
        }
    }

    pub(crate) fn joined(&mut self, rank: u32, process: &journal::Process, communicator: &Communicator) {
        if self.ranks.len() >= MAX_RANKS && !self.ranks.contains_key(&rank) {
            let stalest = self.ranks.iter().min_by_key(|(_, rank)| rank.seen_at).map(|(&number, _)| number);
            self.ranks.retain(|&number, _| Some(number) != stalest);
        }
        self.totals.nccl_version = process.nccl_release().or(self.totals.nccl_version.take());
        self.ranks.entry(rank).or_default().joined(self.now, process, communicator);
    }

    pub(crate) fn operation(&mut self, rank: u32, info: &CommunicatorInfo, done: &Done) {
        let ranks = self.ranks.len();
        let Some(rank) = self.ranks.get_mut(&rank) else { return };
        let (busy, waited) = rank.operation(done);
        self.totals.operations += 1;
        self.totals.communication_seconds += busy;
        self.totals.wait_seconds += waited;
        if let Some(seconds) = done.seconds() {
            self.durations.observe(seconds);
            self.sizes.add(self.now, ranks, info, done, seconds);
            if self.settings.inspector {
                rank.inspector.add(info, done, seconds);
            }
        }
        if self.settings.mosaic.is_some() {
            rank.mosaic.operation(info, done);
        }
    }

    /// Counts the time so far of an operation that does not end.
    pub(crate) fn waits(&mut self, rank: u32, wait: &Wait) {
        let waited = self.ranks.get_mut(&rank).map_or(0.0, |rank| rank.waits(wait, self.now));
        self.totals.communication_seconds += waited;
        self.totals.wait_seconds += waited;
    }

    /// Says that a rank has destroyed a communicator.
    pub(crate) fn forget(&mut self, rank: u32, communicator: u64) {
        self.ranks.entry(rank).and_modify(|rank| rank.forget(communicator));
    }

    /// Whether [`Self::chunk`] is to be called.
    pub(crate) fn wants_chunks(&self) -> bool {
        self.settings.mosaic.is_some()
    }

    pub(crate) fn chunk(&mut self, rank: u32, info: &CommunicatorInfo, chunk: &journal::Chunk) {
        self.ranks.entry(rank).and_modify(|rank| rank.mosaic.chunk(info, chunk));
    }

    /// Takes the bytes that a connection has carried since it was last looked at.
    pub(crate) fn network(
        &mut self,
        rank: u32,
        info: Option<&CommunicatorInfo>,
        state: &ConnectionState,
        bytes: u64,
    ) {
        let (route, room) = (state.connection.route, self.ranks.len() * CHANNELS_PER_RANK);
        self.ranks.entry(rank).and_modify(|rank| rank.network(route.sends, bytes));
        if route.sends && bytes > 0 {
            if let Some(info) = info.filter(|_| self.wants_chunks()) {
                self.ranks.entry(rank).and_modify(|rank| rank.mosaic.sent(info, state.connection, bytes));
            }
            let fits =
                |&channel: &u8| self.channels.len() + 1 < room || self.channels.contains_key(&Some(channel));
            let total = self.channels.entry(Some(route.channel).filter(fits)).or_default();
            *total = total.saturating_add(bytes);
        }
    }

    pub(crate) fn lost(&mut self, records: u64) {
        self.lost_records = self.lost_records.saturating_add(records);
    }

    pub(crate) fn processes(&mut self, running: usize) {
        // The job's last seconds must not wait for a window that may never close.
        if std::mem::replace(&mut self.processes, running) > 0 && running == 0 {
            self.close_window();
        }
    }

    pub(crate) fn page(
        &self,
        base: &Labels,
        step_seconds: Option<f64>,
        blind_spots: BlindSpots,
    ) -> MetricSet {
        let mut whole = MetricSet::default();
        let page = &mut whole;
        let has_node = base.pairs().iter().any(|(name, _)| *name == "node");
        for (&number, rank) in &self.ranks {
            let node = self.settings.node.as_ref().unwrap_or(&rank.node);
            let base = base.with(has_node.then_some(("node", node)));
            rank.write(page, &base.with([("rank", number)]));
            rank.inspector.write(page, &base, &self.settings, (node, self.device_number(number, rank)));
            rank.mosaic.write(page, &base, (number, node, rank.gpu.as_ref()));
        }
        self.sizes.write(page, base);
        page.set_histogram(DURATION, base, &self.durations);
        page.set_some(STEP, base, step_seconds);
        if let Some(NamedSegment { name, since }) = &self.segment {
            page.set(SEGMENT, &base.with([("segment", name)]), since.as_millisecond() as f64 / 1e3);
        }
        for (channel, &bytes) in &self.channels {
            let channel = channel.map_or(OTHER.into(), |channel| channel.to_string());
            page.set(CHANNEL_SENT, &base.with([("channel", channel)]), bytes as f64);
        }
        page.set(PROCESSES, base, self.processes as f64);
        page.set(LOST_RECORDS, base, self.lost_records as f64);
        page.set_some(FOLDED, base, (self.sizes.folded > 0).then_some(self.sizes.folded as f64));
        blind_spots.iter().for_each(|it| page.set(BLIND_SPOT, &base.with([("reason", it.label())]), 1.0));
        whole
    }

    /// CUDA's number for a GPU is not recorded, so it is the GPU's place by bus id among those of its node.
    fn device_number(&self, number: u32, rank: &RankMetrics) -> usize {
        let is_before = |&(&other_number, other): &(&u32, &RankMetrics)| {
            let is_beside = self.settings.node.is_some() || other.node == rank.node;
            is_beside && (other.bus_id(), other_number) < (rank.bus_id(), number)
        };
        self.ranks.iter().filter(is_before).count()
    }
}
