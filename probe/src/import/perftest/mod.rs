//! The results of perftest's `ib_write_bw` and its like, from the client or the server.
//!
//! A latency test has no rate to judge. It gives its latency to the bandwidth tests between the same two ports.

mod ends;
mod json;
#[cfg(test)]
pub(super) mod tests;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::Place;

use super::{GroupKey, ImportedRun, Tool};
use crate::Point;
use crate::measurement::median;
use crate::words::{printable, size};

/// In bits per second. perftest's megabyte has always been 2^20 bytes, though it was called MB until 2024.
const MEBIBYTE: f64 = 8.0 * 1_048_576.0;
const GIGABIT: f64 = 1e9;

/// What one end wrote of one run.
#[derive(Clone, Debug, Default)]
pub(super) struct Output {
    file: String,
    /// As in `RDMA_Write Bidirectional BW Test`. It is empty where only the table was kept.
    title: String,
    device: Option<String>,
    /// The queue pairs, the connection type and the link type, which comparable runs share.
    settings: [String; 3],
    uses_gpu_memory: bool,
    /// Only a client, or either end of a bidirectional test, has a `TX depth`.
    has_send_queue: bool,
    /// The LID or GID of this end, and of the other.
    addresses: [Option<String>; 2],
    /// Sizes, each with its bits per second, or in a latency test its seconds.
    rows: Vec<(u64, f64)>,
    is_latency: bool,
    failure: Option<String>,
}

/// There are none in another kind of file.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<Output>, String> {
    let outputs = if text.contains("test_info") { json::parse(text) } else { Vec::new() };
    let outputs = if outputs.is_empty() { text::parse(text)? } else { outputs };
    Ok(outputs.into_iter().map(|output| Output { file: file.to_owned(), ..output }).collect())
}

/// The runs, and why each other output gave none.
pub(super) fn runs(outputs: &[Output]) -> (Vec<ImportedRun>, Vec<String>) {
    let placed: Vec<_> = outputs.iter().zip(ends::of(outputs)).collect();
    let (latencies, others): (Vec<_>, Vec<_>) =
        placed.iter().partition(|(output, _)| output.is_latency && output.failure().is_none());
    let link = |ends: &ends::Ends| BTreeSet::<Place>::from(ends.places.clone());
    let by_link: BTreeMap<_, _> =
        latencies.iter().map(|(output, ends)| (link(ends), output.curve())).collect();
    let runs = others.iter().map(|(output, ends)| {
        let times = by_link.get(&link(ends)).into_iter().flatten();
        ImportedRun {
            points: times.map(|&(bytes, seconds)| Point::new(bytes, seconds)).collect(),
            ..output.run(ends)
        }
    });
    let measured: BTreeSet<_> = others.iter().map(|(_, ends)| link(ends)).collect();
    let unused = latencies.iter().filter(|(_, ends)| !measured.contains(&link(ends))).map(|(output, _)| {
        format!("{}: a latency test is judged only with a bandwidth test of the same two ports", output.file)
    });
    (runs.collect(), unused.collect::<BTreeSet<_>>().into_iter().collect())
}

impl Output {
    fn is_bidirectional(&self) -> bool {
        self.title.contains("Bidirectional")
    }

    fn is_client(&self) -> bool {
        self.has_send_queue || self.title.is_empty()
    }

    /// In a test of reads, the data flows to the client.
    fn is_sender(&self) -> bool {
        self.is_client() != self.title.contains("Read")
    }

    fn program(&self) -> String {
        let verb = ["Write", "Read", "Send", "Atomic"].into_iter().find(|verb| self.title.contains(verb));
        let kind = if self.is_latency { "lat" } else { "bw" };
        verb.map_or("perftest".to_owned(), |verb| format!("ib_{}_{kind}", verb.to_lowercase()))
    }

    fn failure(&self) -> Option<String> {
        let stops = || self.rows.is_empty().then(|| "the log stops before the first result".to_owned());
        self.failure.as_deref().map(printable).or_else(stops)
    }

    /// With `--run_infinitely` a size comes again and again, and its median counts.
    fn curve(&self) -> Vec<(u64, f64)> {
        let sizes = self.rows.chunk_by(|one, next| one.0 == next.0);
        sizes.filter_map(|rows| Some((rows[0].0, median(rows.iter().map(|row| row.1).collect())?))).collect()
    }

    fn run(&self, ends: &ends::Ends) -> ImportedRun {
        let (test, rates, failure) = (self.program(), self.curve(), self.failure());
        let both = if self.is_bidirectional() { " both ways" } else { "" };
        let memory = if self.uses_gpu_memory { " on GPU memory" } else { "" };
        let sizes = match rates[..] {
            [] => String::new(),
            [(bytes, _)] => format!(" of {}", size(bytes)),
            [.., (bytes, _)] => format!(" up to {}", size(bytes)),
        };
        let best = rates.iter().map(|&(_, rate)| rate.round() as u64).max();
        ImportedRun {
            file: self.file.clone(),
            likeness: GroupKey::new(format!("{test}{both}{memory}"), &sizes, self.settings.join(" ")),
            test,
            tool: Tool::Perftest,
            ranks: ends.places.to_vec(),
            has_unnamed_hosts: ends.are_unnamed,
            is_one_way: !self.is_bidirectional(),
            bits_per_second: best.filter(|_| failure.is_none()),
            rates: if self.is_latency { Vec::new() } else { rates },
            failure,
            ..ImportedRun::default()
        }
    }
}

fn number(word: &str) -> Option<f64> {
    word.parse().ok().filter(|number: &f64| (0.0..1e15).contains(number))
}
