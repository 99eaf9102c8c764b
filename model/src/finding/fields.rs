//! A finding as reports and statuses store it. A field can be added but never renamed or removed, and the comments
//! are what `kubectl explain` shows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{EvidenceItem, Finding, FindingKind, Location, Measure, NetworkCause, SuspectEnd};
use crate::Place;

/// One fault, named at its cause.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct Fields {
    /// Stays the same for as long as the finding is listed.
    id: String,
    /// What is wrong.
    kind: FindingKind,
    /// The sending end of a SlowLink, StalledLink or FlappingLink.
    from: Option<Place>,
    /// The receiving end of a SlowLink, StalledLink or FlappingLink.
    to: Option<Place>,
    /// Where a SlowNode, Straggler, Hang or Crash is.
    at: Option<Place>,
    /// What several slow links have in common, such as a rail. `from` and `to` are then the worst of them.
    shared: Option<String>,
    /// Which of `from` and `to` the evidence points to. Empty if that is not known.
    suspect_end: Option<SuspectEnd>,
    /// What the NICs' counters point to. Empty if they show nothing.
    cause: Option<NetworkCause>,
    /// The rate measured while it was slow.
    bits_per_second: Option<u64>,
    /// The rate it should have.
    expected_bits_per_second: Option<u64>,
    /// How much longer a Straggler or a Slowdown makes each training step, or how long a FlappingLink stands still.
    delay_seconds: Option<f64>,
    /// What is wrong, and by how much.
    message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    remedy: String,
    /// How many times it has come, if more than once.
    episodes: Option<u32>,
    /// When it began.
    since: Timestamp,
    /// When it was first shown.
    detected_at: Timestamp,
    /// When it ended. Empty if it was not seen to end.
    #[serialize_always]
    until: Option<Timestamp>,
    /// True if it was closed only because it could no longer be seen, as when recording was switched off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    end_unseen: bool,
    /// How much longer the job has taken because of it. Empty if the job's usual speed is not known.
    lost_seconds: Option<f64>,
    /// Stacks, the states of threads, and what the hardware says.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    evidence: Vec<EvidenceItem>,
}

impl From<Fields> for Finding {
    fn from(fields: Fields) -> Self {
        let Fields { id, kind, message, remedy, since, detected_at, until, .. } = fields;
        let location = Location::of_fields(fields.shared, fields.from, fields.to, fields.at);
        let measure =
            Measure::of_fields(fields.bits_per_second, fields.expected_bits_per_second, fields.delay_seconds);
        Self {
            suspect_end: fields.suspect_end,
            cause: fields.cause,
            measure,
            message,
            remedy,
            episodes: fields.episodes.unwrap_or(1),
            detected_at,
            until,
            is_end_unseen: fields.end_unseen,
            lost_seconds: fields.lost_seconds,
            evidence: fields.evidence,
            ..Self::new(id, kind, location, since)
        }
    }
}

impl From<Finding> for Fields {
    fn from(finding: Finding) -> Self {
        let Finding { id, kind, location, measure, message, remedy, since, detected_at, until, .. } = finding;
        let (from, to) = location.ends().map(|(from, to)| (from.clone(), to.clone())).unzip();
        Self {
            id,
            kind,
            from,
            to,
            at: location.at().cloned(),
            shared: location.shared().map(Into::into),
            suspect_end: finding.suspect_end,
            cause: finding.cause,
            bits_per_second: measure.bits_per_second(),
            expected_bits_per_second: measure.expected_bits_per_second(),
            delay_seconds: measure.delay_seconds(),
            message,
            remedy,
            episodes: Some(finding.episodes).filter(|&episodes| episodes > 1),
            since,
            detected_at,
            until,
            end_unseen: finding.is_end_unseen,
            lost_seconds: finding.lost_seconds,
            evidence: finding.evidence,
        }
    }
}
