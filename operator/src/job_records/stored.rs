//! A job's record as it is stored: JSON that people read too. A later release may add fields to version 1.

use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;
use ncclscope_dashboards::ExternalProfiler;
use ncclscope_model::{Baselines, CoverageGap, Finding, Goodput};
use serde::{Deserialize, Serialize};

use super::Record;
use super::details::fitting;
use crate::profile::{Coverage, Phase, Run};

const VERSION: u32 = 1;
/// Indented, that still fits a ConfigMap's 1 MiB.
const MAX_FINDINGS_BYTES: usize = 384 << 10;
const MAX_GAPS_BYTES: usize = 16 << 10;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    job: Run,
    phase: Phase,
    finished_at: Option<Timestamp>,
    ranks: usize,
    nodes: usize,
    #[serde(flatten)]
    coverage: Coverage,
    gaps: Option<Vec<CoverageGap>>,
    goodput: Option<Goodput>,
    findings: Vec<StoredFinding>,
    baselines: Option<Baselines>,
    #[serde(rename = "guest")]
    external_profiler: Option<ExternalProfiler>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredFinding {
    #[serde(flatten)]
    finding: Finding,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    whereabouts: Vec<String>,
}

impl Record {
    /// If not all findings fit, the last are left out: they are closed, or the least bad.
    pub(crate) fn to_text(&self, run: &Run) -> String {
        let findings = self.findings.iter().map(|finding| StoredFinding {
            finding: finding.shortened(),
            whereabouts: self.whereabouts.get(&finding.id).cloned().unwrap_or_default(),
        });
        let stored = Stored {
            version: VERSION,
            job: run.clone(),
            phase: self.phase,
            finished_at: self.finished_at,
            ranks: self.ranks,
            nodes: self.nodes,
            coverage: self.coverage.clone(),
            gaps: self.gaps.as_ref().map(|gaps| fitting(gaps, MAX_GAPS_BYTES)),
            goodput: self.goodput,
            findings: fitting(&Vec::from_iter(findings), MAX_FINDINGS_BYTES),
            baselines: self.baselines.as_deref().cloned(),
            external_profiler: self.external_profiler.as_deref().cloned(),
        };
        serde_json::to_string_pretty(&stored).expect("a record has only text for keys") + "\n"
    }

    pub(crate) fn from_text(text: &str, profile_uid: &str) -> anyhow::Result<(Run, Self)> {
        let stored @ Stored { version, ranks, nodes, .. } = serde_json::from_str(text)?;
        ensure!(version == VERSION, "it has version {version}, and this release reads {VERSION}");
        let mut record = Self {
            profile_uid: profile_uid.into(),
            ranks,
            nodes,
            coverage: stored.coverage,
            gaps: stored.gaps,
            goodput: stored.goodput,
            baselines: stored.baselines.map(Arc::new),
            external_profiler: stored.external_profiler.map(Arc::new),
            ..Self::new(stored.phase, stored.finished_at)
        };
        for StoredFinding { finding, whereabouts } in stored.findings {
            record.restore(finding, &whereabouts);
        }
        Ok((stored.job, record))
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_diagnosis::{Diagnosis, Settings};
    use ncclscope_model::{FindingKind, Location, Place};

    use super::*;
    use crate::fixtures::{at, slow_link};
    use ncclscope_fuzz::{damaged_json, fuzz};

    /// Clusters hold records like it, so it never changes.
    const VERSION_1: &str = include_str!("record-v1.json");

    #[test]
    fn version_1_is_read_and_written_back_as_it_was() {
        let (run, record) = Record::from_text(VERSION_1, "uid").unwrap();
        let [hang, link] = &record.findings[..] else { panic!("{record:?}") };
        assert_eq!((&*run.name, run.attempt, record.ranks, record.coverage.links), ("llama", 2, 4, 8));
        assert_eq!((hang.kind, hang.is_open(), link.is_open()), (FindingKind::Hang, true, false));
        assert_eq!(record.whereabouts[&hang.id][0], "rank 1: not seen in any operation");
        assert_eq!(record.to_text(&run), VERSION_1);
    }

    #[test]
    fn another_version_is_refused_by_name() {
        let error = Record::from_text(&VERSION_1.replacen(": 1,", ": 2,", 1), "uid").unwrap_err();
        assert_eq!(error.to_string(), "it has version 2, and this release reads 1");
    }

    #[test]
    fn the_largest_record_fits_a_config_map_and_keeps_its_first_findings() {
        let (run, mut record) = Record::from_text(VERSION_1, "uid").unwrap();
        for length in [0, 9000] {
            let text = || "\"".repeat(length);
            let place = || Place { gpu: Some(text()), nics: vec![text(); 32], ..Place::default() };
            let long = |n| Finding {
                message: text(),
                remedy: text(),
                location: Location::Link { from: place(), to: place() },
                ..slow_link(n, 0, 1)
            };
            record.findings = (0..400).map(long).collect();
            let stored = record.to_text(&run);
            assert!(stored.len() < 1 << 20, "{} bytes", stored.len());
            assert_eq!(Record::from_text(&stored, "uid").unwrap().1.findings[0].id, "slow-0-0");
        }
    }

    /// A tenant can edit its records.
    #[test]
    fn a_damaged_record_is_refused_or_can_be_stored_again_and_carried_on() {
        fuzz(3000, damaged_json(serde_json::from_str(VERSION_1).unwrap()), |json| {
            let Ok((run, record)) = Record::from_text(&json.to_string(), "uid") else { return false };
            let stored = record.to_text(&run);
            assert_eq!(Record::from_text(&stored, "uid").unwrap().1.to_text(&run), stored);
            let mut diagnosis = Diagnosis::resume(
                Settings::default(),
                record.findings,
                record.baselines.as_deref().cloned().unwrap_or_default(),
            );
            [0, 1, 3600].into_iter().for_each(|second| diagnosis.conclude(at(second)));
            assert!(diagnosis.findings().len() <= 2);
            true
        });
    }
}
