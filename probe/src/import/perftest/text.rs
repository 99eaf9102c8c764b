//! What perftest prints. As with nccl-tests, a line is known by what it holds, not by how it begins.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::Ipv6Addr;

use itertools::Itertools;

use super::{GIGABIT, MEBIBYTE, Output, number};
use crate::import::files::lines;
use crate::words::printable;

const VERBS: [&str; 4] = ["RDMA_Write", "RDMA_Read", "Send", "Atomic"];
/// These end a run, even one that has printed nothing else.
const FAILURES: [&str; 9] = [
    "Completion with error",
    "Couldn't create IB resources",
    "Couldn't get context for the device",
    "Failed to complete run_iter",
    "Incompatibility issue with GID types",
    "Unable to Connect the HCA's",
    "Unable to find the Infiniband/RoCE device",
    "Unable to init the socket connection",
    "Unable to perform rdma_",
];
/// These come just before or after one of those, and say more.
const DETAILS: [&str; 3] = ["Couldn't connect to ", "Failed status", "Port number "];

/// Where a table's figure is.
#[derive(Clone, Copy)]
struct Table {
    /// How many whole numbers a row begins with.
    integers: usize,
    /// Among the decimals after those.
    column: usize,
    /// In bits per second, or in seconds.
    unit: f64,
    is_latency: bool,
}

/// One writer's runs.
#[derive(Default)]
struct Stream {
    outputs: Vec<Output>,
    current: Output,
    table: Option<Table>,
    /// The end whose address came last, since its GID is on the next line.
    end: usize,
    detail: Option<String>,
    has_cuda: bool,
    /// `--report-both` repeats each direction's share after the total.
    is_past_total: bool,
}

pub(super) fn parse(text: &str) -> Result<Vec<Output>, String> {
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    if !has_any(&["#iterations", "BW Test", "Latency Test"]) && !has_any(&FAILURES) {
        return Ok(Vec::new());
    }
    let labels: BTreeSet<_> = lines(text).filter_map(|(line, _)| label(line)).collect();
    let mut streams = BTreeMap::<_, Stream>::new();
    for (line, number) in lines(text) {
        let words = line.split_whitespace().collect_vec();
        let writer = words.first().copied().filter(|word| labels.contains(word));
        if !streams.entry(writer).or_default().take(&words) {
            return Err(format!("perftest's runs are mixed at line {number}; give each run a file"));
        }
    }
    streams.values_mut().for_each(Stream::close);
    Ok(streams.into_values().flat_map(|stream| stream.outputs).collect())
}

/// What pdsh, srun, mpirun or kubectl put before a title. A time is no label.
fn label(line: &str) -> Option<&str> {
    let words = line.split_whitespace().collect_vec();
    let first = *words.first().filter(|_| title(&words).is_some())?;
    let is_time = first
        .as_bytes()
        .windows(3)
        .any(|it| it[0].is_ascii_digit() && it[1] == b':' && it[2].is_ascii_digit());
    let is_bracketed_name = first.ends_with(']') && first.contains(char::is_alphabetic);
    (!is_time && (first.ends_with(':') || is_bracketed_name)).then_some(first)
}

impl Stream {
    /// Returns false for a line that shows two runs to have written at once.
    fn take(&mut self, words: &[&str]) -> bool {
        let line = words.join(" ");
        if let Some(title) = title(words) {
            self.close();
            self.current.is_latency = title.contains("Latency");
            (self.current.title, self.current.uses_gpu_memory) = (title, mem::take(&mut self.has_cuda));
        } else if let Some(table) = table(&line) {
            if self.table.is_some() && !self.is_past_total {
                if self.follows_unfinished() {
                    return false;
                }
                self.close();
            }
            (self.table, self.current.is_latency) = (Some(table), table.is_latency);
        } else if let Some(row) =
            self.table.and_then(|table| table.row(words)).filter(|_| !self.is_past_total)
        {
            let last = self.current.rows.last().map(|&(bytes, _)| bytes);
            if last > Some(row.0) || (last == Some(row.0) && self.follows_unfinished()) {
                return false;
            }
            self.current.rows.push(row);
        } else if self.table.is_none() && self.follows_unfinished() && ANY_TABLE.row(words).is_some() {
            return false;
        } else {
            self.take_failure(&line);
            self.has_cuda |= line.contains("initializing CUDA");
            self.is_past_total |= line.contains("Local results");
            return self.table.is_some() || self.take_setting(&line);
        }
        true
    }

    fn take_failure(&mut self, line: &str) {
        let from = |phrases: &[&str]| phrases.iter().find_map(|it| Some(line[line.find(it)?..].to_owned()));
        if let Some(detail) = from(&DETAILS) {
            if detail.starts_with("Failed") {
                self.current.failure = Some(detail);
            } else {
                self.detail = Some(detail);
            }
        } else if let Some(failure) = from(&FAILURES) {
            // One that never began comes after the table of another.
            if self.table.is_some() && !failure.starts_with("Completion") && !failure.starts_with("Failed") {
                self.close();
            }
            self.current.failure = self.current.failure.take().or(self.detail.take()).or(Some(failure));
        }
    }

    /// Returns false if the run already has another device.
    fn take_setting(&mut self, line: &str) -> bool {
        let after = |key: &str| Some(printable(line.split_once(key)?.1.split(' ').next()?));
        let output = &mut self.current;
        for (setting, key) in
            output.settings.iter_mut().zip(["Number of qps : ", "Connection type : ", "Link type : "])
        {
            *setting = after(key).unwrap_or(mem::take(setting));
        }
        output.has_send_queue |= line.contains("TX depth");
        let lids = ["local address: LID ", "remote address: LID "].map(after);
        if let Some((end, lid)) = lids.into_iter().enumerate().find_map(|(end, lid)| Some((end, lid?))) {
            self.end = end;
            // RoCE has no LIDs, and prints 0000.
            if lid.starts_with("0x") {
                output.addresses[end].get_or_insert(format!("LID {lid}"));
            }
        } else if let Some(address) = after("GID: ").and_then(|gid| address(&gid)) {
            output.addresses[self.end].get_or_insert(address);
        }
        after("Device : ")
            .is_none_or(|device| output.device.replace(device).is_none() || output.title.is_empty())
    }

    /// Whether the run before stopped without a result or an error, so that it may be writing still.
    fn follows_unfinished(&self) -> bool {
        self.outputs.last().is_some_and(|last| last.rows.is_empty() && last.failure.is_none())
    }

    fn close(&mut self) {
        let output = mem::take(&mut self.current);
        if !output.title.is_empty() || !output.rows.is_empty() || output.failure.is_some() {
            self.outputs.push(output);
        }
        (self.table, self.is_past_total) = (None, false);
    }
}

/// From `RDMA_Write Bidirectional BW Test`.
fn title(words: &[&str]) -> Option<String> {
    let words = &words[words.iter().position(|word| VERBS.iter().any(|verb| word.starts_with(verb)))?..];
    let is_title = words.last() == Some(&"Test") && words.iter().any(|word| ["BW", "Latency"].contains(word));
    (is_title && words.len() < 8).then(|| printable(&words.join(" ")))
}

const ANY_TABLE: Table = Table { integers: 2, column: 1, unit: 1.0, is_latency: false };

/// From `#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]`, or a latency test's headings.
fn table(line: &str) -> Option<Table> {
    let headings = line.split_once("#bytes ").filter(|(_, rest)| rest.contains("#iterations"))?.1;
    let integers = 2 + usize::from(headings.contains("#sl"));
    if let Some((_, unit)) = headings.split_once("BW average[") {
        let unit = if unit.starts_with("Gb") { GIGABIT } else { MEBIBYTE };
        return Some(Table { integers, unit, ..ANY_TABLE });
    }
    let mut times = headings.split(' ').filter(|heading| heading.ends_with("[usec]"));
    let column =
        times.position(|heading| heading.starts_with("t_typical") || heading.starts_with("t_avg"))?;
    Some(Table { integers, column, unit: 1e-6, is_latency: true })
}

impl Table {
    /// The size and the figure.
    fn row(self, words: &[&str]) -> Option<(u64, f64)> {
        (0..words.len()).find_map(|start| {
            let (integers, rest) = words[start..].split_at_checked(self.integers)?;
            let bytes =
                integers[0].parse().ok().filter(|_| integers.iter().all(|it| it.parse::<u64>().is_ok()))?;
            let decimals =
                rest.iter().map_while(|word| number(word).filter(|_| word.contains('.'))).collect_vec();
            // A figure with another after it was not cut short.
            let figure =
                *decimals.get(self.column).filter(|_| decimals.len() > self.column + 1 || self.is_latency)?;
            (!self.is_latency || figure >= 0.01).then_some((bytes, figure * self.unit))
        })
    }
}

/// From sixteen bytes in decimal, as an IP address, which it is with RoCE v2.
fn address(gid: &str) -> Option<String> {
    let bytes: [u8; 16] =
        gid.split(':').map(|byte| byte.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(Ipv6Addr::from(bytes)).filter(|it| !it.is_unspecified()).map(|it| it.to_canonical().to_string())
}
