//! Reads the results of nccl-tests and NetPIPE, and judges them as a probe's own are judged.

mod files;
mod nccl_tests;
mod netpipe;

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use ncclscope_model::Place;
use serde::{Deserialize, Serialize};

pub use self::files::{ImportError, STANDARD_INPUT};
use crate::{Cause, Failure, Judgement, Point, Rules, Trial, judge, words};

/// One test of one set of GPUs or hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Where it was read.
    pub file: String,
    /// As in `sendrecv_perf`, or `NetPIPE`.
    pub test: String,
    /// Who took part. It is empty if the run failed before it said so.
    pub ranks: Vec<Place>,
    /// nccl-tests' average bus bandwidth, or NetPIPE's peak.
    pub bits_per_second: Option<u64>,
    /// Why there is no rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The time of each size. Of nccl-tests, that is the out-of-place time.
    #[serde(skip)]
    pub points: Vec<Point>,
    /// Runs of one kind should have the same rate.
    #[serde(skip)]
    kind: Kind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    /// What a reader needs to know which runs are meant.
    title: String,
    /// What else must be the same.
    detail: String,
}

impl Run {
    /// Each once, in order of name.
    pub fn nodes(&self) -> Vec<&str> {
        let mut nodes: Vec<_> = self.ranks.iter().map(|rank| rank.node.as_str()).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The test, how many took part, and its sizes.
    pub fn title(&self) -> &str {
        &self.kind.title
    }

    /// The time of its smallest messages.
    pub fn latency_seconds(&self) -> f64 {
        crate::measurement::latency(&self.points)
    }

    /// Whether NetPIPE made it.
    pub fn is_netpipe(&self) -> bool {
        self.test == netpipe::NAME
    }

    /// A run of one rank moves nothing, and one that failed does not say how far the network was to blame.
    fn trial(&self, group: String, at: Timestamp) -> Option<Trial> {
        let mut others: Vec<_> = self.ranks.iter().map(|rank| Place { rank: None, ..rank.clone() }).collect();
        let from = others.first()?.clone();
        let to = others.remove(
            others.iter().position(|rank| rank.node != from.node).or((others.len() > 1).then_some(1))?,
        );
        others.remove(0);
        let outcome = self
            .bits_per_second
            .ok_or_else(|| Failure::new(Cause::Nccl, self.failure.as_deref().unwrap_or("")));
        Some(Trial { others, is_both_ways: true, group, ..Trial::new(from, to, outcome, at) })
    }
}

/// What some files hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Import {
    /// In order of file.
    pub runs: Vec<Run>,
    /// Files in the folders that hold no result, each with the reason.
    pub skipped: Vec<String>,
}

impl Import {
    /// Folders are read to any depth. A file that is named must hold a result, and one that is only found may not.
    pub fn read(paths: &[PathBuf]) -> Result<Self, ImportError> {
        files::read_all(paths, |file, text| {
            let runs = nccl_tests::parse(file, text);
            if runs.is_empty() { netpipe::parse(file, text).map(Vec::from_iter) } else { Ok(runs) }
        })
    }

    /// `at` is given as the time of every finding, since logs hold none.
    pub fn judge(&self, rules: &Rules, at: Timestamp) -> Judgement {
        let mut details = BTreeMap::<_, Vec<_>>::new();
        let ran = || self.runs.iter().filter(|run| run.failure.is_none());
        let trials = ran().filter_map(|run| {
            let Kind { title, detail } = &run.kind;
            let known = details.entry(title).or_default();
            let index = known.iter().position(|&known| known == detail).unwrap_or(known.len());
            known.extend((index == known.len()).then_some(detail));
            run.trial(if index == 0 { title.clone() } else { format!("{title} (variant {})", index + 1) }, at)
        });
        let mut judgement = judge(&trials.collect::<Vec<_>>(), rules);
        let alone = ran().filter(|run| run.nodes().len() == 1).count();
        judgement.notes.extend((alone > 0).then(|| {
            format!(
                "{} had every rank on the same host, which says nothing of the network.",
                words::count(alone, "run")
            )
        }));
        judgement
    }
}
