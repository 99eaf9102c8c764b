//! Places and shares as people read them. `page/format.js` spells these and the model's figures alike.

use ncclscope_model::Place;
pub use ncclscope_model::words::{bytes, count, plain, rate, time};

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// Such as `node3 (mlx5_2)`.
pub(crate) fn port(place: &Place) -> String {
    if place.nics.is_empty() {
        place.node.clone()
    } else {
        format!("{} ({})", place.node, place.nics.join(", "))
    }
}

/// Such as `rank 5 on node3`.
pub(crate) fn rank(place: &Place) -> String {
    place.rank.map_or(format!("a rank on {}", place.node), |rank| format!("rank {rank} on {}", place.node))
}
