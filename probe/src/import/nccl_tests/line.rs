//! What one line of nccl-tests says.
//!
//! Launchers put all sorts of things before a line, so each line is known by what it holds, not by how it begins.

pub(super) const TESTS: [&str; 11] = [
    "all_gather",
    "all_reduce",
    "alltoallv",
    "alltoall",
    "broadcast",
    "hypercube",
    "reduce_scatter",
    "sendrecv",
    "gather",
    "reduce",
    "scatter",
];
const COMPLAINTS: [&str; 4] = ["NCCL failure", "CUDA failure", "Cuda failure", "Test timeout"];

#[derive(Clone)]
pub(super) enum LogLine<'a> {
    Name(&'a str),
    /// The first size and the step.
    Settings([&'a str; 2]),
    RankLine(RankLine<'a>),
    /// The table's headings as they were until 2019, when times were in milliseconds.
    OldHeadings,
    ResultRow(ResultRow<'a>),
    Check {
        has_wrong_values: bool,
    },
    /// In GB/s.
    Average(f64),
    Complaint(&'a str),
    /// Older releases do not name the test, but the script that ran them often does.
    Mention(&'static str),
}

#[derive(Clone)]
pub(super) struct RankLine<'a> {
    pub(super) number: u32,
    pub(super) group: Option<&'a str>,
    pub(super) pid: Option<&'a str>,
    pub(super) node: &'a str,
    pub(super) bus: Option<&'a str>,
    pub(super) model: String,
}

/// Its figures are those out of place.
#[derive(Clone, Copy)]
pub(super) struct ResultRow<'a> {
    pub(super) bytes: u64,
    pub(super) elements: u64,
    /// The type and the reduction.
    pub(super) words: [&'a str; 2],
    /// In the table's unit.
    pub(super) time: f64,
    pub(super) algorithm_bandwidth: f64,
    pub(super) bus_bandwidth: f64,
}

impl<'a> LogLine<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let name = line.split_once("Collective test starting:");
        let has_old_headings = || words.windows(3).any(|headings| headings == ["bytes", "N", "type"]);
        let check = |wrong| Self::Check { has_wrong_values: wrong > 0.0 };
        let is_complaint = || COMPLAINTS.iter().any(|complaint| line.contains(complaint));
        let is_mention = |line: &&str| line.contains("_perf") && !line.contains("concluded");
        (name.and_then(|(_, name)| name.split_whitespace().next()).map(Self::Name))
            .or_else(|| settings(&words).map(Self::Settings))
            .or_else(|| rank(&words).map(Self::RankLine))
            .or_else(|| has_old_headings().then_some(Self::OldHeadings))
            .or_else(|| row(&words).map(Self::ResultRow))
            .or_else(|| after_colon(line, "Avg bus bandwidth").map(Self::Average))
            .or_else(|| after_colon(line, "Out of bounds values").map(check))
            .or_else(|| is_complaint().then_some(Self::Complaint(line)))
            .or_else(|| Some(line).filter(is_mention).and_then(test_in).map(Self::Mention))
    }
}

pub(super) fn test_in(text: &str) -> Option<&'static str> {
    TESTS.into_iter().find(|test| text.contains(test))
}

fn after<'a>(words: &[&'a str], key: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == key).map(|pair| pair[1])
}

fn after_colon(line: &str, label: &str) -> Option<f64> {
    let value = line.split_once(label)?.1.split_once(':')?.1.split_whitespace().next()?;
    value.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

/// From `nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor) ...`.
fn settings<'a>(words: &[&'a str]) -> Option<[&'a str; 2]> {
    after(words, "nGpus")?;
    Some([after(words, "minBytes")?, after(words, "step:")?])
}

/// From `Rank 0 Group 0 Pid 7 on node1 device 0 [0000:9d:00] NVIDIA H100`, which had no group or pid at first.
fn rank<'a>(words: &[&'a str]) -> Option<RankLine<'a>> {
    let words = &words[words.iter().rposition(|word| word.ends_with("Rank"))?..];
    let number = words.get(1)?.parse().ok()?;
    let on = words.iter().position(|&word| word == "on")?;
    let ["on", node, "device", _, bus, model @ ..] = &words[on..] else { return None };
    let bus = bus.strip_prefix('[')?.strip_suffix(']')?;
    let [group, pid] = ["Group", "Pid"].map(|key| after(words, key));
    Some(RankLine { number, group, pid, node, bus: Some(bus), model: model.join(" ") })
}

/// From `size count type [redop] [root] time algbw busbw ...`.
fn row<'a>(words: &[&'a str]) -> Option<ResultRow<'a>> {
    let is_name = |word: &str| word.starts_with(|letter: char| letter.is_ascii_lowercase());
    let rate = |word: &str| word.parse::<f64>().ok().filter(|_| word.contains('.'));
    // A row is written in pieces, and mpirun tags each piece.
    let untagged = |word: &'a str| word.split('[').next().filter(|word| !word.is_empty());
    (0..words.len()).find_map(|start| {
        let [bytes, elements, rest @ ..] = &words[start..] else { return None };
        let (elements, bytes) = (elements.parse().ok()?, bytes.rsplit([':', ']', '|']).next()?.parse().ok()?);
        let rest: Vec<_> = rest.iter().copied().filter_map(untagged).take(6).collect();
        let (&kind, rest) = rest.split_first().filter(|(kind, _)| is_name(kind))?;
        let (&reduction, rest) = rest.split_first().filter(|(word, _)| is_name(word)).unwrap_or((&"", rest));
        // The column after busbw never has a point in it.
        let has_root =
            rest.first()?.parse::<i32>().is_ok() && rest.get(3).is_some_and(|word| rate(word).is_some());
        let [time, algorithm, bus, ..] = rest[usize::from(has_root)..] else { return None };
        Some(ResultRow {
            bytes,
            elements,
            words: [kind, reduction],
            time: time.parse::<f64>().ok().filter(|time| time.is_normal() && *time > 0.0)?,
            algorithm_bandwidth: rate(algorithm)?,
            bus_bandwidth: rate(bus)?,
        })
    })
}
