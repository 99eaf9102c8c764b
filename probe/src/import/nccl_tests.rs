//! The logs of nccl-tests, of any release.
//!
//! Schedulers put all sorts of things before a line, so each line is known by what it holds, not by how it begins.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::Place;

use super::files::lines;
use super::{Likeness, Run};
use crate::Point;
use crate::words::{count, printable, size};

const TESTS: [&str; 11] = [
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

/// One run's lines, as far as they have come.
#[derive(Default)]
struct Section<'a> {
    name: Option<&'a str>,
    /// The first size and the step, once the settings' line has come.
    sizes: Option<String>,
    ranks: BTreeMap<u32, Place>,
    models: BTreeSet<String>,
    groups: BTreeSet<&'a str>,
    /// As they were until 2019.
    has_milliseconds: bool,
    rows: Vec<Row<'a>>,
    gigabytes_per_second: Option<f64>,
    has_wrong_values: bool,
    complaint: Option<&'a str>,
}

struct Row<'a> {
    point: Point,
    elements: u64,
    /// The type and the reduction.
    words: [&'a str; 2],
}

pub(super) fn parse(file: &str, text: &str) -> Vec<Run> {
    let mut sections = vec![Section::default()];
    // Older releases do not name the test, but the script that ran them often does.
    let mut mentioned = None;
    for (line, _) in lines(text).filter(|(line, _)| !line.contains(" NCCL INFO ")) {
        let words: Vec<_> = line.split_whitespace().collect();
        let name =
            line.split_once("Collective test starting:").and_then(|(_, name)| name.split_whitespace().next());
        let (sizes, rank) = (sizes(&words), rank(&words));
        let last = sections.last().expect("there is always one");
        let has_begun = last.sizes.is_some() || !last.ranks.is_empty();
        let is_over =
            last.gigabytes_per_second.is_some() || !last.rows.is_empty() || last.complaint.is_some();
        if (name.is_some() && last.name.is_some())
            || ((name.is_some() || sizes.is_some()) && (has_begun || is_over))
            || rank.as_ref().is_some_and(|rank| is_over || last.ranks.contains_key(&rank.number))
        {
            sections.push(Section::default());
        }
        let section = sections.last_mut().expect("there is always one");
        if name.is_some() {
            section.name = name;
        } else if sizes.is_some() {
            (section.sizes, section.name) = (sizes, section.name.or(mentioned.take()));
        } else if let Some(rank) = rank {
            section.models.insert(rank.model);
            section.groups.extend(rank.group);
            section.ranks.insert(rank.number, rank.place);
        } else if words.windows(3).any(|headings| headings == ["bytes", "N", "type"]) {
            section.has_milliseconds = true;
        } else if let Some(row) = row(&words, if section.has_milliseconds { 1e3 } else { 1e6 }) {
            section.rows.push(row);
        } else if let Some(average) = after_colon(line, "Avg bus bandwidth") {
            section.gigabytes_per_second = Some(average);
        } else if let Some(wrong) = after_colon(line, "Out of bounds values") {
            section.has_wrong_values = wrong > 0.0;
        } else if COMPLAINTS.iter().any(|complaint| line.contains(complaint)) {
            section.complaint = section.complaint.or(Some(line));
        } else if line.contains("_perf") && !line.contains("concluded") {
            mentioned = test_in(line).or(mentioned);
        }
    }
    sections.retain(|section| section.name.is_some() || section.sizes.is_some() || !section.ranks.is_empty());
    let mut turns = BTreeMap::new();
    sections.into_iter().map(|section| section.into_run(file, &mut turns)).collect()
}

fn test_in(text: &str) -> Option<&'static str> {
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
fn sizes(words: &[&str]) -> Option<String> {
    after(words, "nGpus")?;
    Some(format!("{} {}", after(words, "minBytes")?, after(words, "step:")?))
}

struct Rank<'a> {
    number: u32,
    group: Option<&'a str>,
    place: Place,
    model: String,
}

/// From `Rank 0 Group 0 Pid 7 on node1 device 0 [0000:9d:00] NVIDIA H100`, which had no group or pid at first.
fn rank<'a>(words: &[&'a str]) -> Option<Rank<'a>> {
    let words = &words[words.iter().rposition(|word| word.ends_with("Rank"))?..];
    let number = words.get(1)?.parse().ok()?;
    let on = words.iter().position(|&word| word == "on")?;
    let ["on", node, "device", _, bus, model @ ..] = &words[on..] else { return None };
    let gpu = Some(printable(bus.strip_prefix('[')?.strip_suffix(']')?));
    let place = Place { rank: Some(number), node: printable(node), gpu, ..Place::default() };
    Some(Rank { number, group: after(words, "Group"), place, model: model.join(" ") })
}

/// From `size count type [redop] [root] time algbw busbw ...`.
fn row<'a>(words: &[&'a str], units_per_second: f64) -> Option<Row<'a>> {
    let is_name = |word: &str| word.starts_with(|letter: char| letter.is_ascii_lowercase());
    let is_rate = |word: &str| word.contains('.') && word.parse::<f64>().is_ok();
    (0..words.len()).find_map(|start| {
        let [bytes, elements, kind, rest @ ..] = &words[start..] else { return None };
        let (bytes, elements) = (bytes.rsplit([':', ']']).next()?.parse().ok()?, elements.parse().ok()?);
        let (reduction, rest) = rest.split_first().filter(|(word, _)| is_name(word)).unwrap_or((&"", rest));
        // The column after busbw never has a point in it.
        let has_root = rest.first()?.parse::<i32>().is_ok() && rest.get(3).is_some_and(|word| is_rate(word));
        let [time, algorithm, bus, ..] = rest[usize::from(has_root)..] else { return None };
        let time = time.parse::<f64>().ok().filter(|time| time.is_finite() && *time > 0.0)?;
        let point = Point::new(bytes, time / units_per_second);
        (is_name(kind) && is_rate(algorithm) && is_rate(bus)).then_some(Row {
            point,
            elements,
            words: [kind, reduction],
        })
    })
}

impl Section<'_> {
    /// `turns` counts the file's earlier runs that cannot be told from each other.
    fn into_run(self, file: &str, turns: &mut BTreeMap<(Vec<Place>, String), usize>) -> Run {
        let failure = self.failure();
        let name = self.name.or_else(|| test_in(file.rsplit('/').next()?));
        let test = name.map_or("nccl-tests".to_owned(), |name| {
            let name = printable(name.rsplit('/').next().unwrap_or(name));
            if TESTS.contains(&name.as_str()) { name + "_perf" } else { name }
        });
        // NCCL's own lines can break the first rows, so the settings' line stands for those.
        let last = self.rows.last();
        let shape = last.map(|row| (row.point.bytes, row.elements, row.words));
        let first = self.sizes.clone().or_else(|| Some(self.rows.first()?.point.bytes.to_string()));
        let mut detail = format!("{first:?} {shape:?} {:?} {}", self.models, self.groups.len());
        let ranks: Vec<_> = self.ranks.into_values().collect();
        if self.name.is_none() {
            // Two tests that look alike are taken to come in the same order for every set of GPUs.
            let turn = turns.entry((ranks.clone(), detail.clone())).or_default();
            *turn += 1;
            detail += &format!(" {turn}");
        }
        let mut run = Run {
            file: file.to_owned(),
            test,
            ranks,
            bits_per_second: self
                .gigabytes_per_second
                .filter(|_| failure.is_none())
                .map(|rate| (rate * 8e9).round() as u64),
            failure,
            points: self.rows.iter().map(|row| row.point).collect(),
            likeness: Likeness::default(),
        };
        let (gpus, nodes) = (count(run.ranks.len(), "GPU"), count(run.nodes().len(), "node"));
        // Sizes are cut to a multiple of the ranks.
        let asked_for = |bytes: u64| {
            if bytes > 1 << 24 { bytes.checked_next_multiple_of(1 << 20).unwrap_or(bytes) } else { bytes }
        };
        let up_to =
            last.map(|row| format!(" up to {}", size(asked_for(row.point.bytes)))).unwrap_or_default();
        run.likeness = Likeness { title: format!("{} of {gpus} on {nodes}{up_to}", run.test), detail };
        run
    }

    fn failure(&self) -> Option<String> {
        match (self.gigabytes_per_second, self.complaint) {
            _ if self.has_wrong_values => Some("its results were wrong".to_owned()),
            (Some(_), _) if self.ranks.is_empty() => Some("the log does not say which GPUs ran".to_owned()),
            (Some(_), _) => None,
            // NCCL's own words are in quotes, if there are any.
            (None, Some(line)) => {
                Some(printable(line.split('\'').nth(1).unwrap_or(line).trim_matches([' ', '/'])))
            }
            (None, None) => {
                Some(self.rows.last().map_or("the log stops before the first size".to_owned(), |row| {
                    format!("the log stops after {}", size(row.point.bytes))
                }))
            }
        }
    }
}
