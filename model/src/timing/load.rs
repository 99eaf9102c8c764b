//! What else a NIC was carrying while a transfer was under way.

use super::Transfer;

/// The bytes that crossed one direction of a NIC, over time.
#[derive(Debug, Default)]
pub struct Load {
    /// A time, the bytes until then, and the bytes per nanosecond from then on.
    corners: Vec<(i64, f64, f64)>,
}

impl Load {
    /// Spreads each transfer evenly from its earliest start to its arrival.
    pub fn of<'a>(transfers: impl IntoIterator<Item = &'a Transfer>) -> Self {
        let mut corners = Vec::new();
        for transfer in transfers {
            let start = transfer.earliest.min(transfer.arrived - 1);
            let rate = f64::from(transfer.bytes) / (transfer.arrived - start) as f64;
            corners.extend([(start, 0.0, rate), (transfer.arrived, 0.0, -rate)]);
        }
        corners.sort_by_key(|corner| corner.0);
        for index in 1..corners.len() {
            let (time, bytes, rate) = corners[index - 1];
            let corner = &mut corners[index];
            (corner.1, corner.2) = (bytes + rate * (corner.0 - time) as f64, rate + corner.2);
        }
        Self { corners }
    }

    /// The bytes that crossed while `transfer` was certainly under way.
    pub fn during(&self, transfer: &Transfer) -> f64 {
        (self.until(transfer.arrived) - self.until(transfer.latest)).max(0.0)
    }

    /// The same, for a load that `transfer` is part of, without its own bytes.
    pub fn beside(&self, transfer: &Transfer) -> f64 {
        (self.during(transfer) - transfer.certain_bytes()).max(0.0)
    }

    fn until(&self, time: i64) -> f64 {
        let corner = self.corners.partition_point(|corner| corner.0 <= time).checked_sub(1);
        corner
            .map(|index| self.corners[index])
            .map_or(0.0, |(at, bytes, rate)| bytes + rate * (time - at) as f64)
    }
}
