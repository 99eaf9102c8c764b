//! How figures and places are put in messages.

use ncclscope_model::Place;
use ncclscope_model::observation::{Hardware, Wait};
pub(crate) use ncclscope_model::words::{rate, rounded};

use crate::Nanos;

pub(crate) fn time(nanos: Nanos) -> String {
    ncclscope_model::words::time(nanos as f64 / 1e9)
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
