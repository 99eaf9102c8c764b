//! Counts and median times by kind and size of operation, in bounded memory.

use std::collections::BTreeMap;

use ncclscope_protocol::Function;

use super::{Done, Method};

/// Beyond this many exact sizes, a new one is rounded down to a power of two.
const MAX_SIZES: usize = 512;
/// Times are counted in buckets this much apart, so a median is within half of it.
const BUCKET_RATIO: f64 = 1.005;
const MAX_QUANTILES: u64 = 64;

/// All the operations of one kind and size.
#[derive(Clone, Debug, PartialEq)]
pub struct OperationSummary {
    /// What they did.
    pub function: Function,
    /// Their size, as nccl-tests counts it.
    pub bytes: u64,
    /// Each rank's part counts as one.
    pub count: u64,
    /// `None` if none could be timed.
    pub median_seconds: Option<f64>,
    /// Seconds, rising, each for an equal share of the times. Several agents' give a common median.
    pub quantiles: Vec<f32>,
    /// What NCCL chose most often, as it spells it. Sends and receives have none.
    pub algorithm: Option<&'static str>,
    /// The protocol that went with it.
    pub protocol: Option<&'static str>,
    /// nccl-tests' factor from algorithm bandwidth to bus bandwidth: the mean, if communicators differ in size.
    pub bus_factor: f64,
}

impl OperationSummary {
    /// The size over the median time, which is nccl-tests' `algbw`.
    pub fn algorithm_bytes_per_second(&self) -> Option<u64> {
        self.rate(1.0)
    }

    /// nccl-tests' `busbw`.
    pub fn bus_bytes_per_second(&self) -> Option<u64> {
        self.rate(self.bus_factor)
    }

    fn rate(&self, factor: f64) -> Option<u64> {
        self.median_seconds.map(|seconds| (self.bytes as f64 * factor / seconds).round() as u64)
    }
}

#[derive(Default)]
pub(crate) struct Summaries(BTreeMap<(Function, u64), Times>);

#[derive(Default)]
struct Times {
    count: u64,
    buckets: BTreeMap<u16, u64>,
    methods: BTreeMap<Method, u64>,
    sum_of_bus_factors: f64,
}

impl Summaries {
    pub(crate) fn add(&mut self, done: &Done) {
        let &Done { function, bytes, nanos, method, .. } = done;
        let has_room = self.0.len() < MAX_SIZES || self.0.contains_key(&(function, bytes));
        let bytes = if has_room { bytes } else { bytes.checked_ilog2().map_or(0, |power| 1 << power) };
        let times = self.0.entry((function, bytes)).or_default();
        times.count += 1;
        times.sum_of_bus_factors += done.bus_factor();
        *times.methods.entry(method).or_default() += 1;
        if let Some(nanos) = nanos {
            *times.buckets.entry((nanos as f64).log(BUCKET_RATIO).round() as u16).or_default() += 1;
        }
    }

    pub(crate) fn list(&self) -> Vec<OperationSummary> {
        let summary = |(&(function, bytes), times): (_, &Times)| {
            let commonest = times.methods.iter().max_by_key(|(_, count)| **count);
            let Method { algorithm, protocol } = commonest.map(|(method, _)| *method).unwrap_or_default();
            OperationSummary {
                function,
                bytes,
                count: times.count,
                median_seconds: times.median_nanos().map(|nanos| nanos.round() / 1e9),
                quantiles: times.quantiles(),
                algorithm,
                protocol,
                bus_factor: times.sum_of_bus_factors / times.count as f64,
            }
        };
        self.0.iter().map(summary).collect()
    }
}

impl Times {
    fn quantiles(&self) -> Vec<f32> {
        let timed: u64 = self.buckets.values().sum();
        let (wanted, mut passed, mut quantiles) = (timed.min(MAX_QUANTILES), 0, Vec::new());
        for (&bucket, count) in &self.buckets {
            passed += count;
            let reached = (2 * passed * wanted + timed) / (2 * timed);
            quantiles.resize(reached as usize, (BUCKET_RATIO.powi(bucket.into()) / 1e9) as f32);
        }
        quantiles
    }

    fn median_nanos(&self) -> Option<f64> {
        let timed: u64 = self.buckets.values().sum();
        let nth = |index: u64| {
            let mut passed = 0;
            let bucket = self.buckets.iter().find(|(_, count)| {
                passed += *count;
                passed > index
            });
            bucket.map(|(&bucket, _)| BUCKET_RATIO.powi(bucket.into()))
        };
        Some(nth(timed.checked_sub(1)? / 2)?.midpoint(nth(timed / 2)?))
    }
}
