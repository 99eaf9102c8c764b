//! People keep these files, so a field can be added but never renamed or removed.

use itertools::Itertools;
use ncclscope_model::{Finding, Health};
use ncclscope_probe::import::ImportedRun;
use ncclscope_probe::{Failure, Measurement, VERSION, Verdict};
use ncclscope_report::Report;
use serde::Serialize;

use crate::{FailedPair, Results, Source};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProbeFile<'a> {
    version: u32,
    verdict: Verdict,
    health: Health,
    findings: &'a [Finding],
    notes: &'a [String],
    measurements: Vec<&'a Measurement>,
    failures: &'a [Failure],
}

/// A job's report, and what only an import has.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ImportFile<'a> {
    #[serde(flatten)]
    report: Report,
    verdict: Verdict,
    failed_pairs: Vec<FailedPair<'a>>,
    runs: &'a [ImportedRun],
}

impl Results {
    /// The text of a `.json` file.
    pub fn to_json(&self) -> String {
        let Self { verdict, findings, notes, links, .. } = self;
        let (verdict, health) = (*verdict, verdict.health());
        let text = match &self.source {
            Source::Probe { pairs, failures } => serde_json::to_string_pretty(&ProbeFile {
                version: VERSION,
                verdict,
                health,
                findings,
                notes,
                measurements: pairs.iter().map(|pair| &pair.measurement).collect(),
                failures,
            }),
            Source::Import(import) => serde_json::to_string_pretty(&ImportFile {
                report: Report {
                    health: Some(health),
                    ranks: import.runs.iter().map(|run| run.ranks.len()).max().unwrap_or(0),
                    nodes: import.runs.iter().flat_map(ImportedRun::nodes).unique().count(),
                    findings: findings.clone(),
                    notes: notes.clone(),
                    links: links.clone(),
                    ..Report::default()
                },
                verdict,
                failed_pairs: self.failed_pairs(),
                runs: &import.runs,
            }),
        };
        text.expect("a result has only plain values") + "\n"
    }
}
