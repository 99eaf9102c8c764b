//! The logs of nccl-tests, of any release, and its JSON.
//!
//! A rate is given to GPUs only where the log shows that it is theirs. Any other is kept with no ranks, and the reason.

mod debug_log;
mod json;
mod line;
mod network;
mod prefix;
mod section;
mod streams;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::Place;

pub(super) use self::json::parse_json;
use self::line::{LogLine, RankLine, TESTS, test_in};
use self::network::Networks;
use self::section::Section;
use super::files::lines;
use super::{GroupKey, ImportedRun, Sockets};
use crate::Point;
use crate::words::{count, list, printable, size};

const MISSING_RANKS: &str =
    "Rank lines are missing, so the log does not say which GPUs ran. Import the whole log.";
const WITHOUT_MPI: &str = " If one mpirun or srun started them, nccl-tests was built without MPI and each process ran \
                           alone: build it with MPI=1.";

pub(super) fn parse(file: &str, text: &str) -> Vec<ImportedRun> {
    let all: Vec<_> = lines(text).map(|(line, _)| line).collect();
    let last_word = text.rsplit(char::is_whitespace).next().unwrap_or_default();
    let (mut runs, mut turns, networks) = (Vec::new(), Turns::default(), Networks::of(&all));
    let mut run = |section: &Section| {
        run(section, file, networks.sockets(&Vec::from_iter(section.ranks.values())), &mut turns)
    };
    for stream in streams::separate(&all) {
        let whole = debug_log::remove(&stream);
        let mut sections = section::assemble(whole.iter().filter_map(|line| LogLine::parse(line)));
        if let Some(last) = sections.last_mut().filter(|last| last.is_cut_at(last_word)) {
            last.gigabytes_per_second = None;
        }
        let mut next = 0;
        for mixed in section::mixed(&sections) {
            runs.extend(sections[next..mixed.start].iter().map(&mut run));
            next = mixed.end;
            runs.extend(mixed_runs(&sections[mixed], file));
        }
        runs.extend(sections[next..].iter().map(&mut run));
    }
    runs
}

/// Two unnamed tests that look alike are taken to come in the same order for every set of GPUs.
#[derive(Default)]
struct Turns {
    finished: BTreeMap<(Vec<Place>, String), usize>,
    /// A run that failed may have been any test, or have been tried again.
    failed: BTreeMap<Vec<Place>, usize>,
}

impl Turns {
    fn next(&mut self, run: &ImportedRun, detail: &str) -> [usize; 2] {
        let failed = self.failed.entry(run.ranks.clone()).or_default();
        let finished = self.finished.entry((run.ranks.clone(), detail.to_owned())).or_default();
        *if run.failure.is_some() { &mut *failed } else { &mut *finished } += 1;
        [*finished, *failed]
    }
}

fn run(section: &Section, file: &str, sockets: Option<Sockets>, turns: &mut Turns) -> ImportedRun {
    let units_per_second = if section.has_milliseconds { 1e3 } else { 1e6 };
    let points = section.rows.iter().map(|row| Point::new(row.bytes, row.time / units_per_second)).collect();
    let last = section.rows.last();
    let rates = section.rows.iter().map(|row| (row.bytes, row.bus_bandwidth * 8e9)).collect();
    let outcome = outcome(section, file, test(section.name, file), last.map(|row| row.bytes));
    let mut run = ImportedRun { points, rates, sockets, ..outcome };
    if run.failure.is_none() && section.lacks_ranks() {
        return ImportedRun { unjudged: Some(MISSING_RANKS.to_owned()), ..run };
    }
    let ranks = || section.ranks.values();
    run.ranks = ranks().map(place).collect();
    // NCCL chooses a network even where nothing leaves the node.
    if run.nodes().len() == 1 {
        run.sockets = None;
    }

    let models: BTreeSet<_> = ranks().map(|rank| &rank.model).collect();
    let groups = ranks().filter_map(|rank| rank.group).collect::<BTreeSet<_>>().len();
    // People take out the first rows with the messages of NCCL that split them, so the settings stand for those.
    let first =
        section.settings.map(|it| it.join(" ")).or_else(|| Some(section.rows.first()?.bytes.to_string()));
    let shape = last.map(|row| (row.bytes, row.elements, row.words));
    let mut detail = format!("{first:?} {shape:?} {models:?} {groups}");
    if section.name.is_none() {
        detail += &format!(" {:?}", turns.next(&run, &detail));
    }
    // A run that only fell back to sockets stays among its peers, so that it is found to be slow.
    let how = if run.sockets.as_ref().is_some_and(|it| it.is_chosen) { " over sockets" } else { "" };
    let who = format!("{} on {}{how}", count(run.ranks.len(), "GPU"), count(run.nodes().len(), "node"));
    run.likeness = likeness(&run.test, &who, last.map(|row| row.bytes), detail);
    run
}

/// A run for each average, and a failed one for each run that began and has none.
fn mixed_runs(sections: &[Section], file: &str) -> Vec<ImportedRun> {
    let nodes = |section: &Section| section.ranks.values().map(|rank| printable(rank.node)).collect();
    let nodes: Vec<BTreeSet<_>> = sections.iter().map(nodes).collect();
    let why = format!(
        "runs on {} wrote to one log at the same time, so it does not say which rate is whose. Give each run a file, \
         or label the lines, as mpirun --tag-output and srun --label do.{}",
        list(nodes.iter().flatten().collect::<BTreeSet<_>>()),
        if nodes.iter().any(|nodes| nodes.len() == 1) { WITHOUT_MPI } else { "" }
    );
    let names: BTreeSet<_> = sections.iter().filter_map(|section| section.name).collect();
    let test = test(names.first().copied().filter(|_| names.len() == 1), file);
    let largest = sections.iter().flat_map(|section| &section.rows).map(|row| row.bytes).max();
    let finished = sections.iter().filter(|section| section.gigabytes_per_second.is_some());
    let begun = sections.iter().filter(|section| section.ranks.contains_key(&0)).count();
    let unfinished = Section { complaint: sections.iter().find_map(|it| it.complaint), ..Section::default() };
    let unfinished = ImportedRun {
        failure: Some(unfinished.complaint.map_or("it did not finish".to_owned(), complaint)),
        ..outcome(&unfinished, file, test.clone(), largest)
    };
    let mut runs: Vec<_> = finished.map(|section| outcome(section, file, test.clone(), largest)).collect();
    runs.resize(runs.len().max(begun), unfinished);
    runs.into_iter().map(|run| ImportedRun { unjudged: Some(why.clone()), ..run }).collect()
}

/// The rate or the failure, of nobody yet.
fn outcome(section: &Section, file: &str, test: String, largest: Option<u64>) -> ImportedRun {
    let failure = failure(section);
    let rate = section.gigabytes_per_second.filter(|_| failure.is_none());
    ImportedRun {
        has_wrong_results: section.has_wrong_values,
        file: file.to_owned(),
        likeness: likeness(&test, "unknown GPUs", largest, String::new()),
        test,
        bits_per_second: rate.map(|rate| (rate * 8e9).round() as u64),
        failure,
        ..ImportedRun::default()
    }
}

fn place(rank: &RankLine) -> Place {
    let (node, gpu) = (printable(rank.node), rank.bus.map(printable));
    Place { rank: Some(rank.number), node, gpu, ..Place::default() }
}

fn test(name: Option<&str>, file: &str) -> String {
    name.or_else(|| test_in(file.rsplit('/').next()?)).map_or("nccl-tests".to_owned(), |name| {
        let name = printable(name.rsplit('/').next().unwrap_or(name));
        if TESTS.contains(&name.as_str()) { name + "_perf" } else { name }
    })
}

fn likeness(test: &str, who: &str, largest: Option<u64>, detail: String) -> GroupKey {
    // Sizes are cut to a multiple of the ranks.
    let asked_for = |bytes: u64| {
        if bytes > 1 << 24 { bytes.checked_next_multiple_of(1 << 20).unwrap_or(bytes) } else { bytes }
    };
    let up_to = largest.map(|bytes| format!(" up to {}", size(asked_for(bytes)))).unwrap_or_default();
    GroupKey::new(format!("{test} of {who}"), &up_to, detail)
}

fn failure(section: &Section) -> Option<String> {
    match (section.gigabytes_per_second, section.complaint, section.rows.last()) {
        _ if section.has_wrong_values => Some("its results were wrong".to_owned()),
        (Some(_), ..) => None,
        (None, Some(line), _) => Some(complaint(line)),
        (None, None, Some(row)) => Some(format!("the log stops after {}", size(row.bytes))),
        (None, None, None) => Some("the log stops before the first size".to_owned()),
    }
}

/// NCCL's own words are in quotes, if there are any.
fn complaint(line: &str) -> String {
    printable(line.split('\'').nth(1).unwrap_or(line).trim_matches([' ', '/']))
}
