//! A job in one word, and what could not be seen of it.

use serde::{Deserialize, Serialize};

use crate::Finding;

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[allow(missing_docs, reason = "comments here would split the schema's list of values")]
pub enum Health {
    Faulty,
    Unknown,
    Healthy,
}

impl Health {
    /// The one rule. A job that runs is judged by its present, and one that has ended by its whole life.
    pub fn of(findings: &[Finding], gaps: &[CoverageGap], has_ended: bool) -> Self {
        if findings.iter().any(|finding| has_ended || finding.is_open()) {
            Self::Faulty
        } else if gaps.iter().any(|gap| gap.counts(has_ended)) {
            Self::Unknown
        } else {
            Self::Healthy
        }
    }
}

/// Why some kind of fault could not have been seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CoverageGap {
    /// A fixed word, such as `small_shm`.
    pub reason: String,
    /// What could not be seen, and what to do.
    pub message: String,
    /// Whether it held for a good part of the job, and no longer does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_past: bool,
}

impl CoverageGap {
    /// Ranks wait and nothing finishes, but not yet for long enough to be a hang.
    pub const STANDING_STILL: &str = "standing_still";
    /// No process has been seen to use NCCL.
    pub const NO_RANKS: &str = "no_ranks";

    /// One that holds now.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), is_past: false }
    }

    /// Whether it bears on the job's health.
    pub fn counts(&self, job_has_ended: bool) -> bool {
        job_has_ended || !self.is_past
    }

    /// Whether ranks may have gone on working after they were last seen.
    pub fn ends_recording(&self) -> bool {
        let reasons = [
            "switched_off",
            "plugin_failed",
            "unreadable_journal",
            "folder_removed",
            "mask_overridden",
            "agents_silent",
        ];
        !self.is_past && reasons.contains(&&*self.reason)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::Health::*;
    use super::*;
    use crate::{FindingKind, Location};

    #[test]
    fn a_running_job_is_judged_by_its_present_and_a_finished_one_by_its_whole_life() {
        let open = Finding::new("f", FindingKind::Hang, Location::Job, Timestamp::UNIX_EPOCH);
        let cleared = Finding { until: Some(open.since), ..open.clone() };
        let gap = CoverageGap::new("small_shm", "");
        let past = CoverageGap { is_past: true, ..gap.clone() };
        for (findings, gaps, expected) in [
            (vec![], vec![], [Healthy, Healthy]),
            (vec![open], vec![gap.clone()], [Faulty, Faulty]),
            (vec![cleared.clone()], vec![], [Healthy, Faulty]),
            (vec![cleared], vec![gap], [Unknown, Faulty]),
            (vec![], vec![past], [Healthy, Unknown]),
        ] {
            assert_eq!([false, true].map(|has_ended| Health::of(&findings, &gaps, has_ended)), expected);
        }
    }
}
