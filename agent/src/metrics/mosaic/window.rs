//! What one label set gathers in a window, and the samples that it then yields.

use ncclscope_metrics::Metric;
use ncclscope_protocol::timing::Fit;

use super::names::*;
use super::{Regression, SeriesSubject};

#[derive(Default)]
pub(super) struct MosaicWindow {
    operations: f64,
    operation_bytes: f64,
    timed_operations: f64,
    operation_micros: f64,
    sent_bytes: f64,
    sent_chunks: f64,
    /// From here on, of the chunks that were sampled.
    transfers: f64,
    transfer_bytes: f64,
    transfer_micros: f64,
    /// With at least one transfer under way.
    busy_micros: f64,
    busy_until: i64,
    fit: Fit,
}

/// A send chunk, as the sender alone timed it.
#[derive(Clone, Copy)]
pub(super) struct SentChunk {
    pub(super) bytes: u32,
    pub(super) began: i64,
    pub(super) ended: i64,
}

impl MosaicWindow {
    pub(super) fn operation(&mut self, bytes: u64, seconds: Option<f64>, chunks: u32) {
        self.sent_chunks += f64::from(chunks);
        self.operations += 1.0;
        self.operation_bytes += bytes as f64;
        self.timed_operations += f64::from(seconds.is_some());
        self.operation_micros += seconds.unwrap_or(0.0) * 1e6;
    }

    pub(super) fn sent(&mut self, bytes: u64) {
        self.sent_bytes += bytes as f64;
    }

    pub(super) fn transfer(&mut self, SentChunk { bytes, began, ended }: SentChunk) {
        self.transfers += 1.0;
        self.transfer_bytes += f64::from(bytes);
        self.transfer_micros += micros(began, ended);
    }

    /// Likewise, for a rate and a latency too. Transfers come in the order that they ended.
    pub(super) fn timed_transfer(&mut self, transfer: SentChunk) {
        let SentChunk { bytes, began, ended } = transfer;
        let from = if self.transfers == 0.0 { began } else { began.max(self.busy_until) };
        (self.busy_micros, self.busy_until) = (self.busy_micros + micros(from, ended), ended);
        self.fit.add(bytes, ended.saturating_sub(began));
        self.transfer(transfer);
    }

    /// A counter's increase, or a histogram's one observation. What cannot be told is left out.
    pub(super) fn samples(&self, subject: &SeriesSubject, mode: Regression) -> Vec<(Metric, f64)> {
        let time = self.operation_micros / self.timed_operations;
        let transfers = if self.sent_chunks > 0.0 { self.sent_chunks / self.operations } else { f64::NAN };
        let (size, transfer_time) =
            (self.transfer_bytes / self.transfers, self.transfer_micros / self.transfers);
        let lines = self.fit.lines();
        let line = if mode == Regression::Fastest { lines.fastest } else { lines.all };
        let latency = line.map_or(f64::NAN, |line| f64::from(line.latency_nanos) / 1e3);
        let mut samples = match subject {
            SeriesSubject::Collective { .. } | SeriesSubject::AllToAll => vec![
                (COLLECTIVE_BYTES, self.operation_bytes),
                (COLLECTIVE_COUNT, self.operations),
                (COLLECTIVE_TIME, time),
                (COLLECTIVE_TRANSFERS, transfers),
                (COLLECTIVE_TRANSFER_SIZE, size),
                (COLLECTIVE_TRANSFER_TIME, transfer_time),
            ],
            SeriesSubject::Send { .. } => vec![
                (P2P_BYTES, self.operation_bytes / self.operations),
                (P2P_TIME, time),
                (P2P_TRANSFERS, transfers),
                (P2P_TRANSFER_SIZE, size),
                (P2P_TRANSFER_TIME, transfer_time),
            ],
            SeriesSubject::Link { channel: None, .. } => vec![
                (RANK_BYTES, self.sent_bytes),
                (RANK_RATE, self.transfer_bytes / self.busy_micros),
                (RANK_LATENCY, latency),
            ],
            SeriesSubject::Link { .. } => {
                vec![(TRANSFER_SIZE, size), (TRANSFER_TIME, transfer_time), (TRANSFER_LATENCY, latency)]
            }
        };
        samples.retain(|(_, value)| value.is_finite());
        samples
    }
}

fn micros(from: i64, to: i64) -> f64 {
    to.saturating_sub(from).max(0) as f64 / 1e3
}
