//! What was measured, and what was concluded from it.

use std::collections::BTreeSet;

use itertools::Itertools;
use ncclscope_model::{Finding, Link, Place};
use ncclscope_probe::import::Import;
use ncclscope_probe::words::count;
use ncclscope_probe::{Failure, Judgement, Measurement, Verdict};

use crate::run::Run;
use crate::{FailedPair, Paragraph, TestSummary, coverage, failures, paragraphs, run, test_summary};

/// Where the figures came from.
#[derive(Clone, Debug)]
pub enum Source {
    /// Our own probe.
    Probe {
        /// Those that could be measured.
        pairs: Vec<MeasuredPair>,
        /// Why each other pair or host could not.
        failures: Vec<Failure>,
    },
    /// Other tools' files.
    Import(Import),
}

/// A measurement, and its ends as they were judged.
#[derive(Clone, Debug)]
pub struct MeasuredPair {
    /// The near end and the far end.
    pub ends: [Place; 2],
    /// What was found.
    pub measurement: Measurement,
}

/// All that any output needs.
#[derive(Clone, Debug)]
pub struct Results {
    /// In one word.
    pub verdict: Verdict,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What could not be judged, and advice that blames no place.
    pub notes: Vec<String>,
    /// Each direction between two nodes that has a rate, the slowest first.
    pub links: Vec<Link>,
    /// What was judged.
    pub source: Source,
    /// The worst first.
    pub(crate) runs: Vec<Run>,
}

impl Results {
    /// Nothing passes while some host could not be measured.
    pub fn new(judgement: Judgement, source: Source) -> Self {
        let runs = run::all(&judgement, &source);
        let Judgement { mut verdict, findings, mut notes, links, .. } = judgement;
        match &source {
            Source::Probe { failures, .. } if verdict == Verdict::Passed && !failures.is_empty() => {
                verdict = Verdict::Inconclusive;
            }
            Source::Probe { .. } => {}
            Source::Import(import) => {
                let (skipped, failed) = (import.skipped.len(), failed(&runs));
                notes.extend((skipped > 0).then(|| format!("{} held no result.", count(skipped, "file"))));
                notes.extend(
                    (failed > 0).then(|| format!("{failed} of {} failed.", count(runs.len(), "run"))),
                );
            }
        }
        notes.extend(failures::in_common(&runs));
        Self { verdict, findings, notes, links, source, runs }
    }

    /// What it all comes to, in a sentence.
    pub fn summary(&self) -> String {
        let (what, failed, noun) = match &self.source {
            Source::Probe { pairs, failures } => {
                let pairs = pairs.iter().unique_by(|pair| BTreeSet::from_iter(&pair.ends)).count();
                (format!("{} measured", count(pairs, "pair")), failures.len(), "measurement")
            }
            Source::Import(import) => {
                let files = import.runs.iter().map(|run| &run.file).unique().count();
                let what = format!("{} in {}", count(import.runs.len(), "run"), count(files, "file"));
                (what, failed(&self.runs), "run")
            }
        };
        let found = match (self.findings.len(), self.verdict, &self.source) {
            (0, Verdict::Passed, _) => "no slow link or node was found".into(),
            (0, Verdict::Failed, Source::Import(_)) => "some results were wrong".into(),
            (0, ..) if self.runs.iter().all(|run| run.rate.is_none()) => "nothing was measured".into(),
            (0, ..) => "the links are not known to be healthy".into(),
            (findings, ..) => count(findings, "finding"),
        };
        let failed =
            if failed == 0 { String::new() } else { format!(", and {} failed", count(failed, noun)) };
        format!("{what}: {found}{failed}.")
    }

    /// How many nodes and pairs were measured, and which were not.
    pub fn coverage(&self) -> String {
        coverage::sentences(&self.runs)
    }

    /// The findings, with those that are alike as one.
    pub fn paragraphs(&self) -> Vec<Paragraph<'_>> {
        paragraphs::of(&self.findings)
    }

    /// Each group of comparable runs, in order of title.
    pub fn tests(&self) -> Vec<TestSummary<'_>> {
        test_summary::of(&self.runs)
    }

    /// What each kind of rate is, as in "Ping-pong bandwidth is NetPIPE's peak."
    pub fn measures(&self) -> Vec<String> {
        let measures = self.runs.iter().map(|run| run.measure).sorted().dedup();
        measures.map(|(name, meaning)| format!("{name} is {meaning}.")).collect()
    }

    /// Of an import, with those that failed most often first.
    pub fn failed_pairs(&self) -> Vec<FailedPair<'_>> {
        match &self.source {
            Source::Probe { .. } => Vec::new(),
            Source::Import(import) => failures::pairs(&import.runs),
        }
    }
}

fn failed(runs: &[Run]) -> usize {
    runs.iter().filter(|run| run.rate.is_none()).count()
}
