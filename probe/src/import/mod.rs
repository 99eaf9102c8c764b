//! Reads the results of nccl-tests and NetPIPE, and judges them as a probe's own are judged.

mod files;
mod nccl_tests;
mod netpipe;
mod repeats;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::Place;
use serde::{Deserialize, Serialize};

pub use self::files::{ImportError, STANDARD_INPUT};
use crate::{Judgement, Point, Rules, Trial, Verdict, judge, words};

/// One test of one set of GPUs or hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportedRun {
    /// Where it was read.
    pub file: String,
    /// As in `sendrecv_perf`, or `NetPIPE`.
    pub test: String,
    /// Who took part. It is empty if the log does not say.
    pub ranks: Vec<Place>,
    /// nccl-tests' average bus bandwidth, or NetPIPE's peak.
    pub bits_per_second: Option<u64>,
    /// Why there is no rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why its rate cannot be given to any GPUs, and what to do about that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unjudged: Option<String>,
    /// Whether that is because its sums were wrong.
    #[serde(skip)]
    pub has_wrong_results: bool,
    /// The time of each size. Of nccl-tests, that is the out-of-place time.
    #[serde(skip)]
    pub points: Vec<Point>,
    /// Runs that are alike in this should have the same rate.
    #[serde(skip)]
    likeness: GroupKey,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    /// What a reader needs to know which runs are meant.
    title: String,
    /// What else must be the same.
    detail: String,
}

impl ImportedRun {
    /// Each once, in order of name.
    pub fn nodes(&self) -> Vec<&str> {
        self.ranks.iter().map(|rank| rank.node.as_str()).sorted().dedup().collect()
    }

    /// The time of its smallest messages.
    pub fn latency_seconds(&self) -> f64 {
        crate::measurement::latency(&self.points)
    }

    /// Whether NetPIPE made it.
    pub fn is_netpipe(&self) -> bool {
        self.test == netpipe::NAME
    }

    /// A run of one rank moves nothing.
    fn trial(&self, group: String, at: Timestamp) -> Option<Trial> {
        let mut others: Vec<_> = self.ranks.iter().map(|rank| Place { rank: None, ..rank.clone() }).collect();
        let from = others.first()?.clone();
        let to = others.remove(
            others.iter().position(|rank| rank.node != from.node).or((others.len() > 1).then_some(1))?,
        );
        others.remove(0);
        Some(Trial {
            others,
            is_both_ways: true,
            latency: Duration::try_from_secs_f64(self.latency_seconds()).ok().filter(|_| self.is_netpipe()),
            group,
            ..Trial::new(from, to, Ok(self.bits_per_second?), at)
        })
    }
}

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
    /// In order of file.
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
        let ran = || kinds.iter().flat_map(|kind| kind.runs.iter().map(move |run| (&kind.title, run)));
        let trials: Vec<_> = ran().filter_map(|(title, run)| run.trial(title.clone(), at)).collect();
        let mut judgement = judge(&trials, rules);
        let alone = ran().filter(|(_, run)| run.nodes().len() == 1).count();
        if alone > 0 {
            let runs = words::count(alone, "run");
            judgement
                .notes
                .push(format!("{runs} had every rank on the same host, which says nothing of the network."));
        }
        let mut doubts = self.unjudged_notes();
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

/// There are no runs in a file of another kind.
fn parse(file: &str, text: &str) -> Result<Vec<ImportedRun>, String> {
    let runs = nccl_tests::parse(file, text);
    if runs.is_empty() { netpipe::parse(file, text) } else { Ok(runs) }
}
