//! How figures and places are put in messages.

use ncclscope_model::Place;
use ncclscope_model::observation::{Hardware, Wait};

use crate::Nanos;

/// To three figures: the rest is noise, and would make the status change for nothing.
pub(crate) fn rounded(value: f64) -> u64 {
    let whole = value as u64;
    let unit = 10_u64.pow(whole.checked_ilog10().unwrap_or(0).saturating_sub(2));
    whole.saturating_add(unit / 2) / unit * unit
}

pub(crate) fn rate(bits_per_second: f64) -> String {
    match rounded(bits_per_second) as f64 {
        rate if rate >= 1e9 => format!("{} Gbit/s", rate / 1e9),
        rate if rate >= 1e6 => format!("{} Mbit/s", rate / 1e6),
        rate => format!("{} kbit/s", rate / 1e3),
    }
}

pub(crate) fn time(nanos: Nanos) -> String {
    match rounded(nanos as f64) as f64 {
        nanos if nanos >= 1e9 => format!("{} s", nanos / 1e9),
        nanos => format!("{} ms", nanos / 1e6),
    }
}

/// As in "node3 (mlx5_2)".
pub(crate) fn port(place: &Place) -> String {
    match (&place.nics[..], &place.gpu) {
        ([], None) => place.node.clone(),
        ([], Some(gpu)) => format!("{} (GPU {gpu})", place.node),
        (nics, _) => format!("{} ({})", place.node, nics.join(", ")),
    }
}

/// As in "Rank 5 on node3".
pub(crate) fn rank(place: &Place) -> String {
    place
        .rank
        .map_or_else(|| format!("A rank on {}", place.node), |rank| format!("Rank {rank} on {}", place.node))
}

/// As in "AllReduce #7 (1024 bytes)".
pub(crate) fn operation(wait: &Wait) -> String {
    let number =
        if wait.function.is_point_to_point() { String::new() } else { format!(" #{}", wait.sequence) };
    format!("{}{number} ({} bytes)", wait.function, wait.bytes)
}

/// A sentence for each of a port's RDMA devices, on what it says of itself.
pub(crate) fn nic_reports(place: &Place, hardware: &Hardware) -> String {
    let nics = hardware.nics.iter().filter(|_| hardware.uses_rdma);
    let sentences = nics.filter_map(|nic| {
        let facts = [
            nic.is_up.filter(|is_up| !is_up).map(|_| "is down".to_owned()),
            nic.negotiated_gigabits.map(|gigabits| format!("negotiated {gigabits} Gbit/s")),
            nic.times_down.map(|times| format!("went down {times} times")),
            nic.errors.map(|errors| format!("counts {errors} errors")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        (!facts.is_empty()).then(|| format!(" {} on {}: {}.", nic.name, place.node, facts.join(", ")))
    });
    sentences.take(2).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_have_three_digits_and_a_fitting_unit() {
        assert_eq!(super::rate(957_834_000.0), "958 Mbit/s");
        assert_eq!(super::rate(999_700_000.0), "1 Gbit/s");
        assert_eq!(super::rate(1_925_400_000.0), "1.93 Gbit/s");
        assert_eq!(super::time(186_420_000), "186 ms");
        assert_eq!(super::time(61_234_000_000), "61.2 s");
    }
}
