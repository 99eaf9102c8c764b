//! Counts and median times by kind and size of operation, in bounded memory.

use std::collections::BTreeMap;

use ncclscope_model::Function;

use super::Done;

/// Beyond this many exact sizes, a new one is rounded down to a power of two.
const MOST_SIZES: usize = 512;
/// Times are counted in buckets this much apart, so a median is within half of it.
const BUCKET_RATIO: f64 = 1.005;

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
}

#[derive(Default)]
pub(crate) struct Summaries(BTreeMap<(Function, u64), Times>);

#[derive(Default)]
struct Times {
    count: u64,
    buckets: BTreeMap<u16, u64>,
}

impl Summaries {
    pub(crate) fn add(&mut self, &Done { function, bytes, nanos, .. }: &Done) {
        let has_room = self.0.len() < MOST_SIZES || self.0.contains_key(&(function, bytes));
        let bytes = if has_room { bytes } else { bytes.checked_ilog2().map_or(0, |power| 1 << power) };
        let times = self.0.entry((function, bytes)).or_default();
        times.count += 1;
        if let Some(nanos) = nanos {
            *times.buckets.entry((nanos as f64).log(BUCKET_RATIO).round() as u16).or_default() += 1;
        }
    }

    pub(crate) fn list(&self) -> Vec<OperationSummary> {
        let summary = |(&(function, bytes), times): (_, &Times)| OperationSummary {
            function,
            bytes,
            count: times.count,
            median_seconds: times.median_nanos().map(|nanos| nanos.round() / 1e9),
        };
        self.0.iter().map(summary).collect()
    }
}

impl Times {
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
