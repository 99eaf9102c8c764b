//! How much of a chunk's time is not the wire's. Chunks that trickle over a healthy link overlap by their
//! latency, and would pass for a queue unless each is taken to start that much later.

use super::{Transfer, quantile};
use crate::observation::Hardware;

/// In bits a second. No wire is faster.
const FASTEST: f64 = 800e9;

/// In each batch. A path's latency may change, but a slow wire must not pass for that while it is being judged.
const RISES_BY_ONE_IN: i64 = 2048;

/// The room that a kind of network is given, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LatencyAllowance {
    /// The most that is put down to latency.
    pub max_latency: i64,
    /// How much more than a quick chunk's latency another's may be.
    pub spread: i64,
    /// How far the time between two arrivals may be off.
    pub jitter: i64,
    /// How many chunks of a connection may share the wire and so end together, as on several queue pairs.
    pub clump: usize,
    /// How many chunks of each connection a sample spans. They share the wire, and a socket's buffer holds a few more.
    pub turns: usize,
}

impl LatencyAllowance {
    /// EFA sprays packets over many paths, and a socket's go through two kernels.
    pub fn of(hardware: &Hardware) -> Self {
        let (max_latency, spread, jitter, clump, turns) = match hardware.uses_rdma {
            true if hardware.is_infiniband_or_roce() => (15_000, 4_000, 500, 4, 4),
            true => (100_000, 9_000, 2_000, 1, 4),
            false => (300_000, 75_000, 10_000, 1, 8),
        };
        Self { max_latency, spread, jitter, clump, turns }
    }
}

/// The time for a byte, in nanoseconds, over a wire of `max_rate`.
fn nanos_a_byte(max_rate: Option<f64>) -> f64 {
    8e9 / max_rate.unwrap_or(FASTEST).clamp(1.0, FASTEST)
}

/// An upper estimate of latency: how much later than over a wire of `max_rate` the quicker chunks arrive.
/// Each is taken to be ready at its `earliest`.
pub fn beyond_the_wire<'a>(
    transfers: impl IntoIterator<Item = &'a Transfer>,
    max_rate: Option<f64>,
) -> Option<i64> {
    let nanos_a_byte = nanos_a_byte(max_rate);
    let (mut readies, mut arrivals): (Vec<_>, Vec<_>) =
        transfers.into_iter().map(|it| (it.earliest, (it.arrived, it.bytes))).unzip();
    readies.sort_unstable();
    arrivals.sort_unstable();
    let mut through = i64::MIN;
    let excess = |(ready, (arrived, bytes)): (i64, (i64, u32))| {
        through = through.max(ready).saturating_add((f64::from(bytes) * nanos_a_byte) as i64);
        arrived.saturating_sub(through) as f64
    };
    // Not the very quickest: a sender that is descheduled stamps its send late.
    quantile(&mut readies.into_iter().zip(arrivals).map(excess).collect::<Vec<_>>(), 0.1).map(|it| it as i64)
}

/// The latency of a link that is timed on one clock. A queue only adds to it, so the least of late counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    nanos: Option<i64>,
    last_seen: [Option<i64>; 2],
}

impl Latency {
    /// Learns from a batch of sends, each from when it was taken until it was acknowledged.
    pub fn learn(&mut self, sends: &[Transfer], max_rate: Option<f64>, slack: LatencyAllowance) -> i64 {
        // Behind a slow wire nearly all chunks queue, and only those that found the link idle tell its latency.
        let excess =
            |it: &Transfer| (it.arrived - it.earliest) as f64 - f64::from(it.bytes) * nanos_a_byte(max_rate);
        let mut first = Vec::from_iter(on_an_idle_link(sends).map(excess));
        let first = quantile(&mut first, 0.5).map_or(i64::MAX, |nanos| nanos as i64);
        let seen = beyond_the_wire(sends, max_rate).map(|nanos| nanos.min(first)).filter(|&nanos| nanos > 0);
        let seen = seen.or_else(|| beyond_the_wire(sends, None)).unwrap_or(0).clamp(0, slack.max_latency);
        // An odd batch or two must not be remembered.
        let before = self.last_seen;
        self.last_seen = [Some(seen), before[0]];
        if let [Some(last), Some(earlier)] = before {
            let thrice = seen.max(last).max(earlier);
            self.nanos =
                Some(self.nanos.map_or(thrice, |known| thrice.min(known + known / RISES_BY_ONE_IN + 1)));
        }
        self.nanos.unwrap_or(seen)
    }
}

/// Those that were sent after all earlier ones had arrived. They come in order of arrival.
fn on_an_idle_link(sends: &[Transfer]) -> impl Iterator<Item = &Transfer> {
    let after_idleness = sends.windows(2).filter(|it| it[1].earliest > it[0].arrived).map(|it| &it[1]);
    sends.first().into_iter().chain(after_idleness)
}

impl Transfer {
    /// Takes it to have begun later by a latency, or a little more.
    pub fn allow_for(&mut self, latency: i64, slack: LatencyAllowance) {
        self.likely = self.latest + latency;
        self.latest = self.likely + slack.spread;
    }
}
