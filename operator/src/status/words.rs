//! A finding in a few words.

pub(crate) use ncclscope_metrics::place;
use ncclscope_model::{Finding, words};

/// Room for any label and its value. A rail is named by the agent, and could be longer.
pub(super) const LONGEST_SHARED: usize = 384;

/// Such as `node3→node0 958 Mbit/s of 1.95 Gbit/s`, after what that link shares with other slow ones.
pub(crate) fn gist(finding: &Finding) -> String {
    let rate = |bits_per_second: u64| words::rate(bits_per_second as f64);
    let figure = match (finding.bits_per_second, finding.expected_bits_per_second) {
        (Some(actual), Some(expected)) => format!("{} of {}", rate(actual), rate(expected)),
        (Some(actual), None) => rate(actual),
        (None, _) => "stalled".into(),
    };
    let shared = if finding.shared.is_some() { place(finding) + ": " } else { String::new() };
    format!("{shared}{} {figure}", place(&Finding { shared: None, ..finding.clone() }))
}
