//! When each of a link's steps had the wire.

use super::quantile;
use crate::observation::{Connection, Hardware};

/// 800 Gbit/s. No wire takes less time for a step than this one.
const FASTEST_BYTES_PER_NANO: i64 = 100;
/// `NCCL_NET_IB_MAX_RECVS`.
const MOST_IN_A_GROUP: usize = 8;

/// One step's passage over a link, in nanoseconds on any one clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// It cannot have started before this.
    pub earliest: i64,
    /// By this time both ends were certainly ready.
    pub latest: i64,
    /// When it had arrived.
    pub arrived: i64,
    /// Its size on the wire.
    pub bytes: u32,
    /// Which connection of the link carried it.
    pub connection: Connection,
    /// Its time on that connection, which [`take_turns`] works out.
    pub(super) own_nanos: i64,
}

impl Transfer {
    /// One that began within `(earliest, latest)`.
    pub fn new(connection: Connection, bytes: u32, (earliest, latest): (i64, i64), arrived: i64) -> Self {
        Self { earliest, latest, arrived, bytes, connection, own_nanos: 0 }
    }

    /// A number below 64 that mostly differs between a link's connections.
    pub(super) fn lane(&self) -> usize {
        let Connection { communicator, from, to, channel, point_to_point } = self.connection;
        let others =
            (communicator.0 as usize).wrapping_add(usize::from(point_to_point) * 29 + to as usize * 32);
        others.wrapping_add(from as usize * 8 + usize::from(channel)) % 64
    }

    /// How much of it crossed while it was certainly under way, if it crossed evenly.
    pub(super) fn certain_bytes(&self) -> f64 {
        f64::from(self.bytes) * (self.arrived - self.latest) as f64
            / (self.arrived - self.earliest).max(1) as f64
    }
}

/// The most of a step's time, in nanoseconds, that is put down to latency.
pub fn most_latency(hardware: &Hardware) -> i64 {
    match hardware.uses_rdma {
        true if hardware.is_infiniband_or_roce() => 15_000,
        true => 100_000,
        false => 300_000,
    }
}

/// An upper estimate of a link's latency, from the sizes and times of its steps. Steps that trickle over
/// a healthy link overlap by their latency, and would pass for a queue unless each starts this much later.
pub fn latency(steps: impl Iterator<Item = (u32, i64)>) -> Option<i64> {
    let beyond_the_wire =
        steps.map(|(bytes, nanos)| (nanos - i64::from(bytes) / FASTEST_BYTES_PER_NANO) as f64);
    // Not the very quickest: a sender that is descheduled stamps its send late.
    quantile(&mut beyond_the_wire.collect::<Vec<_>>(), 0.02).map(|nanos| nanos as i64)
}

/// Under PXN, several ranks' point-to-point sends to one peer are posted together, once the last of
/// them is ready. Call this on an RDMA link's transfers before [`take_turns`].
pub fn start_groups_together(transfers: &mut [Transfer]) {
    let group = |transfer: &Transfer| Connection { from: 0, ..transfer.connection };
    transfers.sort_by_key(|transfer| (group(transfer), transfer.arrived));
    let chunks = transfers.chunk_by_mut(|a, b| group(a) == group(b));
    for sends in chunks.filter(|sends| sends[0].connection.point_to_point) {
        if sends.iter().all(|send| send.connection.from == sends[0].connection.from) {
            continue;
        }
        let originals = sends.to_vec();
        for (index, send) in sends.iter_mut().enumerate() {
            // A group completes as one, so it is the send of each rank that arrived closest to this one.
            let nearby =
                index.saturating_sub(MOST_IN_A_GROUP - 1)..originals.len().min(index + MOST_IN_A_GROUP);
            let mut group: Vec<_> =
                originals[nearby].iter().filter(|other| other.earliest < send.arrived).collect();
            group.sort_by_key(|other| (other.connection.from, (other.arrived - send.arrived).abs()));
            group.dedup_by_key(|other| other.connection.from);
            for other in group {
                (send.earliest, send.latest) =
                    (send.earliest.max(other.earliest), send.latest.max(other.latest));
            }
        }
    }
}

/// Puts one link's transfers in order of arrival, and gives each the link's busy time since the arrival
/// before it. Their spans then never overlap, and add up to the union of the original ones.
pub fn take_turns(transfers: &mut [Transfer], previous_arrival: Option<i64>) {
    transfers.sort_by_key(|transfer| transfer.arrived);
    let mut arrivals = [previous_arrival.unwrap_or(i64::MIN); 64];
    for transfer in transfers.iter_mut() {
        let before = std::mem::replace(&mut arrivals[transfer.lane()], transfer.arrived);
        transfer.own_nanos = (transfer.arrived - transfer.latest.max(before)).max(0);
    }
    let (mut earliest, mut latest) = (i64::MAX, i64::MAX);
    for index in (0..transfers.len()).rev() {
        let before = index.checked_sub(1).map(|before| transfers[before].arrived).or(previous_arrival);
        let transfer = &mut transfers[index];
        (earliest, latest) = (earliest.min(transfer.earliest), latest.min(transfer.latest));
        transfer.earliest = earliest.max(before.unwrap_or(earliest)).min(transfer.arrived);
        transfer.latest = latest.clamp(transfer.earliest, transfer.arrived);
    }
}
