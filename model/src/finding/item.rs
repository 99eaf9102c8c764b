//! What a finding keeps for a person to study. It is stored, so a field can be added but never renamed or removed.

use serde::{Deserialize, Serialize};

use crate::words::{clip, plain};

/// For one finding, so that a status stays small.
const MAX_BYTES: usize = 8 << 10;
const MAX_LINE_BYTES: usize = 256;
/// What a line or an item costs beyond its text.
const OVERHEAD_BYTES: usize = 16;

/// A stack, or some readings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct EvidenceItem {
    /// Stack, Threads, GPU, NIC, Host or Node.
    pub kind: String,
    /// Whose it is, or what was read.
    pub summary: String,
    /// A stack's frames, the innermost first, or a line for each group of threads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
}

impl EvidenceItem {
    /// Its words may be a job's own, and are made plain and short.
    pub fn new(kind: &str, summary: &str, lines: &[String]) -> Self {
        let tidy = |text: &str| plain(clip(text, MAX_LINE_BYTES));
        Self { kind: kind.into(), summary: tidy(summary), lines: lines.iter().map(|it| tidy(it)).collect() }
    }

    /// As many of the first as a finding has room for.
    pub fn fitting(items: &[Self]) -> Vec<Self> {
        let mut total = 0;
        let fits = |item: &&Self| {
            let texts = item.lines.iter().chain([&item.summary, &item.kind]);
            total += texts.map(|text| text.len() + OVERHEAD_BYTES).sum::<usize>();
            total <= MAX_BYTES
        };
        items.iter().take_while(fits).cloned().collect()
    }
}
