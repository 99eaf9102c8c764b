//! The order and length of a measurement's legs, whatever carries the bytes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::channel::ChannelError;
use crate::measurement::{latency, median};
use crate::{Measurement, Plan, Point, words};

const BATCHES: usize = 5;
const BATCH_TIME: Duration = Duration::from_millis(10);
/// A size gets no further batch after this long.
const SIZE_TIME: Duration = Duration::from_millis(80);
const MAX_TRIPS: u32 = 5000;

/// Where a measurement is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Leg {
    /// Connecting, and starting NCCL.
    #[display("at the start")]
    Start,
    /// Messages of this many bytes go back and forth.
    #[display("at {}", words::size(*_0))]
    PingPong(u64),
    /// One end sends all that it can.
    #[display("streaming {}", if *backward { "back" } else { "out" })]
    Stream {
        /// Whether that is the peer.
        backward: bool,
    },
}

/// The caller sends `out` bytes, and when they have arrived its peer sends `back`; and so `trips` times.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RoundTrip {
    pub(crate) out: u64,
    pub(crate) back: u64,
    pub(crate) trips: u32,
}

impl RoundTrip {
    /// A payload in one direction, and a byte in the other.
    pub(crate) fn one_way(bytes: u64, backward: bool) -> Self {
        let (out, back) = if backward { (1, bytes) } else { (bytes, 1) };
        Self { out, back, trips: 1 }
    }
}

/// What arrived of a stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Streamed {
    pub(crate) bits_per_second: f64,
    pub(crate) is_cpu_bound: bool,
}

/// A way to the peer. It verifies what it carries.
pub(crate) trait Wire {
    /// How long it took. It may take well over `expected` before it counts as stalled.
    fn exchange(&mut self, exchange: RoundTrip, expected: Duration) -> Result<Duration, ChannelError>;

    fn stream(&mut self, backward: bool) -> Result<Streamed, ChannelError>;
}

/// Fills in a measurement's figures. Each leg is announced before it begins.
pub(crate) fn sweep(
    route: &mut impl Wire,
    plan: &Plan,
    measurement: &mut Measurement,
    announce: &mut impl FnMut(Leg),
) -> Result<(), ChannelError> {
    for bytes in plan.sizes() {
        let expected = measurement.points.last().map_or(BATCH_TIME, |last| {
            Duration::from_secs_f64((2.0 * last.best_seconds * bytes as f64 / last.bytes as f64).min(3600.0))
        });
        if !measurement.points.is_empty() && plan.longest_trip.is_some_and(|longest| expected > longest) {
            break;
        }
        announce(Leg::PingPong(bytes));
        measurement.points.push(ping_pong(route, bytes, expected)?);
    }
    measurement.latency_seconds = latency(&measurement.points);
    let mut stream = |backward| {
        announce(Leg::Stream { backward });
        route.stream(backward).map(|streamed| (streamed.bits_per_second as u64, streamed.is_cpu_bound))
    };
    (measurement.forward_bits_per_second, measurement.forward_cpu_bound) = stream(false)?;
    (measurement.backward_bits_per_second, measurement.backward_cpu_bound) = stream(true)?;
    Ok(())
}

fn ping_pong(route: &mut impl Wire, bytes: u64, mut trip: Duration) -> Result<Point, ChannelError> {
    let (mut seconds, mut spent) = (Vec::new(), Duration::ZERO);
    while seconds.len() < BATCHES && spent < SIZE_TIME {
        let trips = (BATCH_TIME.div_duration_f64(trip) as u32).clamp(1, MAX_TRIPS);
        let took = route.exchange(RoundTrip { out: bytes, back: bytes, trips }, trip * trips)?;
        trip = (took / trips).max(Duration::from_nanos(2));
        spent += took;
        seconds.push(trip.as_secs_f64() / 2.0);
    }
    Ok(Point {
        bytes,
        best_seconds: seconds.iter().copied().fold(f64::INFINITY, f64::min),
        worst_seconds: seconds.iter().copied().fold(0.0, f64::max),
        seconds: median(seconds).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A link with 20 us of latency, which adds up the time that it is used.
    struct FakeWire {
        bits_per_second: f64,
        used: Duration,
    }

    impl Wire for FakeWire {
        fn exchange(&mut self, exchange: RoundTrip, _: Duration) -> Result<Duration, ChannelError> {
            let trip = 40e-6 + (exchange.out + exchange.back) as f64 * 8.0 / self.bits_per_second;
            let took = Duration::from_secs_f64(trip) * exchange.trips;
            self.used += took;
            Ok(took)
        }

        fn stream(&mut self, _: bool) -> Result<Streamed, ChannelError> {
            self.used += Plan::default().stream_for;
            Ok(Streamed { bits_per_second: self.bits_per_second, is_cpu_bound: false })
        }
    }

    #[test]
    fn a_default_sweep_takes_under_ten_seconds_at_any_speed_and_reaches_the_links_rate() {
        for bits_per_second in [1e6, 1e8, 1e9, 5e9, 1e11] {
            let (mut wire, mut found) =
                (FakeWire { bits_per_second, used: Duration::ZERO }, Measurement::default());
            sweep(&mut wire, &Plan::default(), &mut found, &mut |_| ()).unwrap();
            assert!(wire.used < Duration::from_secs(8), "{:?} at {bits_per_second}", wire.used);
            assert!(found.points.last().unwrap().bits_per_second() > 0.95 * bits_per_second);
            assert!(bits_per_second < 1e9 || (found.latency_seconds / 20e-6 - 1.0).abs() < 0.01);
        }
    }
}
