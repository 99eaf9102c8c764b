//! Reads the results of nccl-tests, perftest and NetPIPE, and judges them as a probe's own are judged.

mod file_name;
mod files;
mod nccl_tests;
mod netpipe;
mod perftest;
mod repeats;
mod run;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;
use jiff::Timestamp;

pub use self::files::{ImportError, STANDARD_INPUT};
use self::run::GroupKey;
pub use self::run::{ImportedRun, Tool};
pub use self::sockets::Sockets;
use crate::{Judgement, Rules, Trial, Verdict, judge, words};

/// Runs that can be compared.
#[derive(Clone, Debug, PartialEq)]
pub struct RunGroup<'a> {
    /// The test, how many took part, and its sizes.
    pub title: String,
    /// At least one, the slowest first.
    pub runs: Vec<&'a ImportedRun>,
}

/// What some files hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Import {
    /// In order of file, with perftest's last.
    pub runs: Vec<ImportedRun>,
    /// Files in the folders that hold no result, each with the reason.
    pub skipped: Vec<String>,
    /// Files, folders and links in them that could not be read, each with the reason.
    pub unreadable: Vec<String>,
}

impl Import {
    /// Folders are read to any depth. A file that is named must hold a result, and one that is only found may not.
    pub fn read(paths: &[PathBuf]) -> Result<Self, ImportError> {
        files::read_all(paths)
    }

    /// The runs that finished, in order of title.
    pub fn kinds(&self) -> Vec<RunGroup<'_>> {
        let finished = self.runs.iter().filter(|run| run.failure.is_none());
        let groups = finished.into_group_map_by(|run| (&run.likeness.title, &run.likeness.detail));
        let mut variants = BTreeMap::<_, usize>::new();
        let kinds = BTreeMap::from_iter(groups).into_iter().map(|((title, _), mut runs)| {
            runs.sort_by_key(|run| run.bits_per_second);
            match *variants.entry(title).and_modify(|count| *count += 1).or_insert(1) {
                1 => RunGroup { title: title.clone(), runs },
                variant => RunGroup { title: format!("{title} (variant {variant})"), runs },
            }
        });
        kinds.collect()
    }

    /// A failed run accuses nobody, since its log seldom says whose fault it was. `at` is given as the time of every
    /// finding, since logs hold none.
    pub fn judge(&self, rules: &Rules, at: Timestamp) -> Judgement {
        let kinds = self.kinds();
        let trials = kinds.iter().flat_map(|kind| {
            let expected_bits_per_second = netpipe::reference_of_short_sweeps(kind, &self.runs);
            let trials = kind.runs.iter().filter_map(|run| run.trial(kind.title.clone(), at));
            trials.map(move |trial| Trial { expected_bits_per_second, ..trial })
        });
        let mut judgement = judge(&Vec::from_iter(trials), rules);
        let alone = kinds.iter().flat_map(|kind| &kind.runs).filter(|run| run.nodes().len() == 1).count();
        if alone > 0 {
            let runs = words::count(alone, "run");
            judgement
                .notes
                .push(format!("{runs} had every rank on the same host, which says nothing of the network."));
        }
        judgement.notes.extend(sockets::note_of_choice(&self.runs));
        let mut doubts = Vec::from_iter(sockets::note_of_fallback(&self.runs));
        doubts.extend(self.unjudged_notes());
        doubts.extend(repeats::note(&kinds, rules, at));
        if let Some(first) = self.unreadable.first() {
            let paths = words::count(self.unreadable.len(), "path");
            doubts.push(format!("{paths} could not be read, and may hold results: {first}."));
        }
        if self.runs.iter().any(|run| run.has_wrong_results) {
            judgement.verdict = Verdict::Failed;
        } else if judgement.verdict == Verdict::Passed
            && (!doubts.is_empty() || self.runs.iter().any(|run| run.failure.is_some()))
        {
            judgement.verdict = Verdict::Inconclusive;
        }
        judgement.notes.extend(doubts);
        judgement
    }

    fn unjudged_notes(&self) -> Vec<String> {
        let unjudged = self.runs.iter().filter_map(|run| Some((run.unjudged.as_ref()?, &run.file)));
        let notes = BTreeMap::from_iter(unjudged.into_group_map()).into_iter().map(|(why, files)| {
            let runs = words::count(files.len(), "run");
            format!("{runs} in {} could not be judged: {why}", words::list(BTreeSet::from_iter(files)))
        });
        notes.collect()
    }
}

/// The files that have been parsed. perftest's wait for each other, since one may name the ends of another.
#[derive(Default)]
struct Parsed {
    import: Import,
    perftests: Vec<perftest::Output>,
}

impl Parsed {
    /// Returns whether the text is any tool's.
    fn add(&mut self, file: &str, text: &str) -> Result<bool, String> {
        let mut runs = nccl_tests::parse_json(file, text);
        if runs.is_empty() {
            runs = nccl_tests::parse(file, text);
        }
        // A node's acceptance script may put both tools in one log.
        let perftests = match perftest::parse(file, text) {
            Err(why) if !runs.is_empty() => {
                self.import.unreadable.push(format!("{file}: {why}"));
                Vec::new()
            }
            outputs => outputs?,
        };
        if runs.is_empty() && perftests.is_empty() {
            runs = netpipe::parse(file, text)?;
        }
        let is_known = !runs.is_empty() || !perftests.is_empty();
        self.import.runs.extend(runs);
        self.perftests.extend(perftests);
        Ok(is_known)
    }

    fn finish(self) -> Import {
        let Self { mut import, perftests } = self;
        let (runs, skipped) = perftest::runs(&perftests);
        import.runs.extend(runs);
        import.skipped.extend(skipped);
        import
    }
}
