//! Operations by size and algorithm, over all the agent's ranks.
//!
//! When there is no room for another class, the one that has taken least time gives way to an operation that took
//! longer. So the classes that matter get series, whichever came first.

use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_protocol::Function;
use rustc_hash::FxHashMap;

use super::{CommunicatorInfo, OTHER};
use crate::SECOND;
use crate::operations::Done;
use crate::rounds::Now;

const OPERATIONS: Metric =
    Metric::counter("ncclscope_sized_operations_total", "Timed operations, by size and algorithm");
const SECONDS: Metric = Metric::counter(
    "ncclscope_sized_operation_seconds_total",
    "The time of operations, by size and algorithm",
);
const BUS_BYTES: Metric = Metric::counter(
    "ncclscope_sized_operation_bus_bytes_total",
    "The size of timed operations times the bus bandwidth factor, by size and algorithm",
);

const CLASSES_PER_RANK: usize = 14;
const MAX_CLASSES: usize = 112;
/// Folds that keep their operation and scope. One more takes the rest.
const MAX_FOLDS: usize = 6;
/// Below 2 to this power, an operation's time has little to do with its size.
const MIN_POWER: u32 = 16;
/// A class that has been idle for this long gives way to any other.
const IDLE_AFTER: i64 = 300 * SECOND;

#[derive(Default)]
pub(super) struct SizeHistogram {
    classes: FxHashMap<SizeClass, Totals>,
    folds: FxHashMap<Option<CoarseClass>, Totals>,
    pub(super) folded: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CoarseClass {
    function: Function,
    is_on_one_node: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SizeClass {
    broad: CoarseClass,
    /// Its operations have at most 2 to this power of bytes.
    power: u32,
    algorithm: Option<&'static str>,
}

#[derive(Default)]
struct Totals {
    count: u64,
    seconds: f64,
    bus_bytes: f64,
    active_at: i64,
}

impl SizeHistogram {
    pub(super) fn add(&mut self, now: Now, ranks: usize, info: &CommunicatorInfo, done: &Done, seconds: f64) {
        let broad = CoarseClass { function: done.function, is_on_one_node: info.nodes <= 1 };
        let bits = u64::BITS - done.bytes.saturating_sub(1).leading_zeros();
        let power = bits.next_multiple_of(2).max(MIN_POWER);
        let class = SizeClass { broad, power, algorithm: done.method.algorithm };

        let has_room = self.classes.len() < (ranks * CLASSES_PER_RANK).min(MAX_CLASSES);
        let totals = if has_room || self.classes.contains_key(&class) || self.make_room(now, seconds) {
            self.classes.entry(class).or_default()
        } else {
            self.folded += 1;
            let fits =
                |broad: &CoarseClass| self.folds.len() < MAX_FOLDS || self.folds.contains_key(&Some(*broad));
            self.folds.entry(Some(broad).filter(fits)).or_default()
        };
        totals.count += 1;
        totals.seconds += seconds;
        totals.bus_bytes += done.bus_bytes();
        totals.active_at = now.nanos;
    }

    fn make_room(&mut self, now: Now, seconds: f64) -> bool {
        let weight = |it: &Totals| if now.age_of(it.active_at) > IDLE_AFTER { 0.0 } else { it.seconds };
        let weights = self.classes.iter().map(|(&class, totals)| (class, weight(totals)));
        let lightest = weights.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, weight)| weight < seconds);
        lightest.and_then(|(class, _)| self.classes.remove(&class)).is_some()
    }

    pub(super) fn write(&self, page: &mut MetricSet, base: &Labels) {
        let mut write = |broad: Option<CoarseClass>, size: &str, algorithm: &str, totals: &Totals| {
            let labels = base.with([
                ("operation", broad.map_or(OTHER, |broad| broad.function.name())),
                ("size", size),
                ("algorithm", algorithm),
                ("scope", broad.map_or(OTHER, |it| if it.is_on_one_node { "node" } else { "network" })),
            ]);
            page.set(OPERATIONS, &labels, totals.count as f64);
            page.set(SECONDS, &labels, totals.seconds);
            page.set(BUS_BYTES, &labels, totals.bus_bytes);
        };
        let mut classes: Vec<_> = self.classes.iter().collect();
        classes.sort_by_key(|(class, _)| **class);
        for (&SizeClass { broad, power, algorithm }, totals) in classes {
            write(Some(broad), &(1_u128 << power).to_string(), algorithm.unwrap_or("none"), totals);
        }
        self.folds.iter().for_each(|(&broad, totals)| write(broad, OTHER, OTHER, totals));
    }
}
