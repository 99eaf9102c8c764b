//! What a pair's measurement found. People keep these as JSON, so a field can be added but never renamed or removed.

use serde::{Deserialize, Serialize};

use crate::{End, Transport, words};

/// The format that this release writes.
pub const VERSION: u32 = 1;

/// Up to this size, a message's time is all latency.
const SMALL_BYTES: u64 = 64;

/// Both directions between two hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurement {
    /// See [`VERSION`].
    pub version: u32,
    /// What carried the bytes.
    pub transport: Transport,
    /// The end that measured.
    pub near: End,
    /// Its peer.
    pub far: End,
    /// Half the round trip of the smallest messages.
    pub latency_seconds: f64,
    /// A stream from `near` to `far`, by itself.
    pub forward_bits_per_second: u64,
    /// A stream from `far` to `near`, by itself.
    pub backward_bits_per_second: u64,
    /// Whether a CPU held the forward stream back, so that the link may be faster.
    #[serde(default)]
    pub forward_cpu_bound: bool,
    /// The same of the backward stream.
    #[serde(default)]
    pub backward_cpu_bound: bool,
    /// Whether NCCL had an RDMA device open at both ends. If not, it used sockets, or NVLink.
    #[serde(default)]
    pub uses_rdma: bool,
    /// The ping-pong, by size.
    pub points: Vec<Point>,
    /// Whether both ends are one host.
    pub same_host: bool,
    /// Reasons not to take the figures for the link's.
    #[serde(deserialize_with = "words::foreign_list")]
    pub warnings: Vec<String>,
}

/// The time that one message takes one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// The message's size.
    pub bytes: u64,
    /// In the median batch of round trips.
    pub seconds: f64,
    /// In the fastest batch.
    pub best_seconds: f64,
    /// In the slowest batch.
    pub worst_seconds: f64,
}

impl Point {
    /// One that was timed once.
    pub(crate) fn new(bytes: u64, seconds: f64) -> Self {
        Self { bytes, seconds, best_seconds: seconds, worst_seconds: seconds }
    }

    /// The size over the time.
    pub fn bits_per_second(&self) -> f64 {
        self.bytes as f64 * 8.0 / self.seconds
    }
}

/// The median time of the small sizes, or the first size's if none is small.
pub(crate) fn latency(points: &[Point]) -> f64 {
    let small = points.iter().filter(|point| point.bytes <= SMALL_BYTES).map(|point| point.seconds);
    median(small.collect()).or(points.first().map(|point| point.seconds)).unwrap_or_default()
}

/// Of an even number of values, the upper of the middle two.
pub(crate) fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

impl Measurement {
    /// Fills in `same_host` and `warnings`.
    pub(crate) fn doubted(mut self) -> Self {
        let (near, far) = (&self.near, &self.far);
        self.same_host = near.is_same_host(far);
        if self.same_host {
            let how =
                if near.shares_network_with(far) { "" } else { ", in two containers or network namespaces" };
            self.warnings.push(format!(
                "Both ends are on the same host ({}){how}, so these figures say nothing of a cable or a switch.",
                near.name
            ));
        }
        let fastest = self.forward_bits_per_second.max(self.backward_bits_per_second);
        // A virtual interface makes its speed up, and between hosts may well be faster.
        let credible = [near, far].into_iter().filter(|end| !end.is_virtual || near.shares_kernel_with(far));
        let slowest = credible.filter_map(|end| Some((end.negotiated_bits_per_second?, &end.name))).min();
        if let Some((negotiated, name)) = slowest.filter(|&(rate, _)| fastest as f64 > rate as f64 * 1.02) {
            self.warnings.push(format!(
                "{} exceeds the {} that {name}'s interface negotiated, so the bytes took another path.",
                words::rate(fastest as f64),
                words::rate(negotiated as f64)
            ));
        }
        if self.forward_cpu_bound || self.backward_cpu_bound {
            let advice = "A stream was limited by a CPU, so the link may be faster. Try more streams.";
            self.warnings.push(advice.to_owned());
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(name: &str, boot: &str) -> End {
        let negotiated_bits_per_second = Some(40_000_000_000);
        End { name: name.into(), boot_id: boot.into(), negotiated_bits_per_second, ..End::default() }
    }

    fn warnings(near: End, far: End, gigabits: u64) -> Vec<String> {
        let backward_bits_per_second = gigabits * 1_000_000_000;
        Measurement { near, far, backward_bits_per_second, ..Measurement::default() }.doubted().warnings
    }

    #[test]
    fn a_rate_above_the_cables_is_doubted_unless_the_interface_is_virtual() {
        assert_eq!(warnings(end("a", "1"), end("b", "2"), 39), [""; 0]);
        assert_eq!(
            warnings(end("a", "1"), end("b", "2"), 350),
            [
                "350 Gbit/s exceeds the 40 Gbit/s that a's interface negotiated, so the bytes took another path."
            ]
        );
        let pod = |name, boot| End { is_virtual: true, ..end(name, boot) };
        assert_eq!(warnings(pod("a", "1"), pod("b", "2"), 90), [""; 0]);
    }

    #[test]
    fn one_kernel_is_one_host_unless_both_ends_are_named_as_different_nodes() {
        let node = |name, boot| End { is_node_name: true, ..end(name, boot) };
        assert!(warnings(end("a", "1"), end("b", "1"), 1)[0].contains("same host"));
        assert!(warnings(node("a", "1"), node("a", "2"), 1)[0].contains("same host"));
        assert_eq!(warnings(node("a", "1"), node("b", "1"), 1), [""; 0]);
        assert_eq!(warnings(end("localhost", "1"), end("localhost", "2"), 1), [""; 0]);
        assert_eq!(warnings(end("a", ""), end("b", ""), 1), [""; 0]);
    }
}
