//! Mosaic's metrics, in its own terms, so that its dashboards work unchanged.
//!
//! A histogram gets one observation for each window, that window's mean. Transfers are timed at the sender alone, as
//! Mosaic does, which on sockets is the copy into the kernel. Diagnosis uses none of this.

mod names;
mod window;

use std::collections::{BTreeMap, VecDeque};

use ncclscope_journal::{self as journal, Gpu};
use ncclscope_metrics::{Histogram, Labels, Metric, MetricSet, MetricType};
use ncclscope_protocol::Function;
use rustc_hash::FxHashMap;

use self::window::{MosaicWindow, SentChunk};
use super::{CommunicatorInfo, OTHER, UNKNOWN};
use crate::SECOND;
use crate::operations::{Done, Method};
use crate::rounds::Now;

/// For each rank. Channels have fewer, so that they leave room for operations and peers.
const MAX_LABEL_SETS: usize = 192;
const MAX_WITH_CHANNELS: usize = 128;
const IDLE_AFTER: i64 = 600 * SECOND;
/// A third of a second of the busiest rank's. An operation is settled sooner after its last.
const MAX_UNCLAIMED: usize = 1 << 14;
const MAX_STREAMS: usize = 64;

/// Which transfers a latency is fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regression {
    /// The fastest of each size: Mosaic's `MIN`.
    Fastest,
    /// All of them: its `AVG`.
    All,
}

/// One rank's.
#[derive(Default)]
pub(super) struct MosaicMetrics {
    sets: FxHashMap<SeriesKey, Set>,
    /// A chunk does not name its operation, so it waits here for the next one of its stream to end after it.
    unclaimed: FxHashMap<Stream, VecDeque<SentChunk>>,
}

/// A communicator's collectives, or its sends.
type Stream = (u64, bool);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SeriesKey {
    /// The communicator's id and size, and the rank in it. `None` in a fold.
    membership: Option<(u64, u32, u32)>,
    subject: SeriesSubject,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum SeriesSubject {
    Collective { function: Function, method: Method, channels: u32 },
    AllToAll,
    Send { peer: u32 },
    Link { peer: u32, channel: Option<u8> },
}

#[derive(Default)]
struct Set {
    window: Option<MosaicWindow>,
    active_at: i64,
    /// By name. A counter's value is the sum.
    totals: BTreeMap<&'static str, (Metric, Histogram)>,
}

impl MosaicMetrics {
    pub(super) fn chunk(&mut self, info: &CommunicatorInfo, chunk: &journal::Chunk) {
        let journal::Connection { origin, route } = chunk.connection;
        if !route.sends {
            return;
        }
        let transfer = SentChunk { bytes: chunk.bytes, began: chunk.began, ended: chunk.ended };
        for channel in [None, Some(route.channel)] {
            let link = SeriesSubject::Link { peer: route.peer, channel };
            window(&mut self.sets, info, origin.rank, link).timed_transfer(transfer);
        }
        if self.unclaimed.len() >= MAX_STREAMS {
            self.unclaimed.clear();
        }
        let unclaimed = self.unclaimed.entry((info.id, route.point_to_point)).or_default();
        // Under PXN the operation is another process's.
        if origin.rank == info.own_rank && unclaimed.len() < MAX_UNCLAIMED {
            unclaimed.push_back(transfer);
        }
    }

    /// Chunks may be only a sample, so totals come from the connections and the operations.
    pub(super) fn sent(&mut self, info: &CommunicatorInfo, connection: journal::Connection, bytes: u64) {
        let link = SeriesSubject::Link { peer: connection.route.peer, channel: None };
        window(&mut self.sets, info, connection.origin.rank, link).sent(bytes);
    }

    pub(super) fn operation(&mut self, info: &CommunicatorInfo, done: &Done) {
        let &Done { function, method, ref details, .. } = done;
        let subject = match (function, details.receiver) {
            (Function::AllToAll, _) => SeriesSubject::AllToAll,
            (Function::Send | Function::SendRecv, Some(peer)) => SeriesSubject::Send { peer },
            _ if function.is_point_to_point() => return,
            _ => SeriesSubject::Collective { function, method, channels: details.channels },
        };
        let window = window(&mut self.sets, info, info.own_rank, subject);
        window.operation(done.bytes_as_called(), done.seconds(), details.chunks_sent);
        let stream = self.unclaimed.get_mut(&(info.id, function.is_point_to_point()));
        if let Some((unclaimed, until)) = stream.zip(details.last_transfer) {
            while let Some(transfer) = unclaimed.pop_front_if(|transfer| transfer.ended <= until) {
                window.transfer(transfer);
            }
        }
    }

    pub(super) fn close_window(&mut self, now: Now, mode: Regression) {
        for (key, set) in &mut self.sets {
            let Some(window) = set.window.take() else { continue };
            set.active_at = now.nanos;
            for (metric, value) in window.samples(&key.subject, mode) {
                set.totals
                    .entry(metric.name)
                    .or_insert_with(|| (metric, Histogram::new(&[])))
                    .1
                    .observe(value);
            }
        }
        self.sets.retain(|_, set| now.age_of(set.active_at) < IDLE_AFTER);
        self.unclaimed.retain(|_, it| it.back().is_some_and(|last| now.age_of(last.ended) < IDLE_AFTER));
    }

    pub(super) fn write(
        &self,
        page: &mut MetricSet,
        base: &Labels,
        (number, node, gpu): (u32, &str, Option<&Gpu>),
    ) {
        let rank = base.with([
            ("hostname", node),
            ("gpu_pci_bus_id", gpu.map_or(UNKNOWN, |gpu| &gpu.bus_id)),
            ("gpu_uuid", gpu.map_or(UNKNOWN, |gpu| gpu.uuid.trim_start_matches("GPU-"))),
            ("scale_up_exec_mode", UNKNOWN),
        ]);
        for (key, set) in BTreeMap::from_iter(&self.sets) {
            let labels = key.labels(&rank, number);
            for (metric, totals) in set.totals.values() {
                match metric.kind {
                    MetricType::Histogram => page.set_histogram(*metric, &labels, totals),
                    _ => page.set(*metric, &labels, totals.sum),
                }
            }
        }
    }
}

fn window<'a>(
    sets: &'a mut FxHashMap<SeriesKey, Set>,
    info: &CommunicatorInfo,
    rank: u32,
    subject: SeriesSubject,
) -> &'a mut MosaicWindow {
    let mut key = SeriesKey { membership: Some((info.id, info.ranks, rank)), subject };
    let is_channel = matches!(subject, SeriesSubject::Link { channel: Some(_), .. });
    if sets.len() >= if is_channel { MAX_WITH_CHANNELS } else { MAX_LABEL_SETS } && !sets.contains_key(&key) {
        let subject = match subject {
            SeriesSubject::Collective { .. } | SeriesSubject::AllToAll => SeriesSubject::AllToAll,
            SeriesSubject::Send { .. } => SeriesSubject::Send { peer: 0 },
            SeriesSubject::Link { channel, .. } => {
                SeriesSubject::Link { peer: 0, channel: channel.and(Some(0)) }
            }
        };
        key = SeriesKey { membership: None, subject };
    }
    sets.entry(key).or_default().window.get_or_insert_default()
}

impl SeriesKey {
    /// `number` is the rank's in the job.
    fn labels(&self, base: &Labels, number: u32) -> Labels {
        let Some((id, ranks, rank)) = self.membership else {
            return base.with([("communicator", OTHER.into()), ("local_rank", number.to_string())]);
        };
        // Mosaic takes every communicator of two for a pipeline.
        let is_pair = ranks <= 2;
        let local_rank = if is_pair { number } else { rank };
        let mut info = base.with([
            ("communicator", id.to_string()),
            ("comm_nranks", ranks.to_string()),
            ("comm_type", if is_pair { "P2P" } else { "COLLECTIVE" }.into()),
            ("local_rank", local_rank.to_string()),
        ]);
        let operation = match self.subject {
            SeriesSubject::Collective { function, method: Method { algorithm, protocol }, channels } => {
                let (algorithm, protocol) = (algorithm.unwrap_or(UNKNOWN), protocol.unwrap_or(UNKNOWN));
                format!("Comm{id}_{function}_{algorithm}_{protocol}_{channels}Chnl")
            }
            SeriesSubject::AllToAll => format!("Comm{id}_AlltoAll_{ranks}Ranks"),
            // Its panels of sends select by this type, which later releases give to any send.
            SeriesSubject::Send { peer } => {
                info = info.with([("comm_type", "P2P")]);
                format!("Send Pipeline{rank}→Pipeline{peer} (Rank{local_rank})")
            }
            SeriesSubject::Link { peer, channel } => {
                let (from, to) = match is_pair {
                    true => (format!("Pipeline{rank} (Rank{local_rank})"), format!("Pipeline{peer}")),
                    false => (rank.to_string(), peer.to_string()),
                };
                let channel = channel.map(|channel| channel.to_string()).unwrap_or_default();
                return info.with([("source_rank", from), ("dest_rank", to), ("channel", channel)]);
            }
        };
        info.with([("rank", rank.to_string()), ("operation", operation)])
    }
}
