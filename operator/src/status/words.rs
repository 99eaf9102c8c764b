//! A finding in a few words.

pub(crate) use ncclscope_metrics::place;
use ncclscope_model::Finding;

/// Room for any label and its value. A rail is named by the agent, and could be longer.
pub(super) const LONGEST_SHARED: usize = 384;

/// Such as `node3→node0 958 Mbit/s of 1.95 Gbit/s`, after what that link shares with other slow ones.
pub(crate) fn gist(finding: &Finding) -> String {
    let figure = match (finding.bits_per_second, finding.expected_bits_per_second) {
        (Some(actual), Some(expected)) => format!("{} of {}", rate(actual), rate(expected)),
        (Some(actual), None) => rate(actual),
        (None, _) => "stalled".into(),
    };
    let shared = if finding.shared.is_some() { place(finding) + ": " } else { String::new() };
    format!("{shared}{} {figure}", place(&Finding { shared: None, ..finding.clone() }))
}

/// To three figures.
fn rate(bits_per_second: u64) -> String {
    let mut value = bits_per_second as f64;
    let mut prefix = "";
    for next in ["k", "M", "G", "T"] {
        if value >= 999.5 {
            (value, prefix) = (value / 1000.0, next);
        }
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {prefix}bit/s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_have_three_figures() {
        assert_eq!(rate(958_400_000), "958 Mbit/s");
        assert_eq!(rate(999_900_000), "1.00 Gbit/s");
        assert_eq!(rate(47_810_000_000), "47.8 Gbit/s");
    }
}
