//! When each of a link's chunks had the wire.

use std::collections::BTreeSet;

use crate::observation::Connection;

/// `NCCL_NET_IB_MAX_RECVS`.
const MAX_IN_A_GROUP: usize = 8;
/// On several queue pairs so many groups can end together, with their sends in any order.
const MAX_GROUPS_AT_ONCE: usize = 4;

/// One chunk's passage over a link, in nanoseconds on any one clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// It cannot have started before this.
    pub earliest: i64,
    /// The best guess, by which it is counted as a load on its NICs.
    pub likely: i64,
    /// By this time both ends were certainly ready.
    pub latest: i64,
    /// When it had arrived.
    pub arrived: i64,
    /// Whether the receiver was waiting. If not, it may have lain in a buffer until `arrived`.
    pub is_prompt: bool,
    /// Its size on the wire.
    pub bytes: u32,
    /// Which connection of the link carried it.
    pub connection: Connection,
    /// See [`super::Departures`].
    pub was_overtaken: bool,
    /// The rest is what [`take_turns`] works out: when the chunk before it on its connection arrived,
    pub follows: Option<i64>,
    /// `likely` as it was without regard to that,
    pub sent: i64,
    /// and a time before which none of it can have crossed.
    pub not_before: i64,
}

impl Transfer {
    /// One that both ends were ready for at `ready`, with no allowance made yet.
    pub fn new(connection: Connection, bytes: u32, ready: i64, arrived: i64) -> Self {
        let [earliest, likely, latest, sent, not_before] = [ready; 5];
        Self {
            earliest,
            likely,
            latest,
            arrived,
            is_prompt: true,
            bytes,
            connection,
            was_overtaken: false,
            follows: None,
            sent,
            not_before,
        }
    }

    /// A number below 64 that mostly differs between a link's connections.
    pub(super) fn lane(&self) -> u8 {
        let Connection { communicator, from, to, channel, point_to_point } = self.connection;
        let others =
            (communicator.0 as usize).wrapping_add(usize::from(point_to_point) * 29 + to as usize * 32);
        (others.wrapping_add(from as usize * 8 + usize::from(channel)) % 64) as u8
    }
}

/// Under PXN, several ranks' point-to-point sends to one peer are posted together, once the last of
/// them is ready. Call this on an RDMA link's transfers before [`take_turns`].
pub fn start_groups_together(transfers: &mut [Transfer]) {
    let group = |transfer: &Transfer| Connection { from: 0, ..transfer.connection };
    let mut messages: Vec<_> = transfers.iter_mut().filter(|it| it.connection.point_to_point).collect();
    messages.sort_by_key(|transfer| (group(transfer), transfer.arrived));
    for sends in messages.chunk_by_mut(|a, b| group(a) == group(b)) {
        let ranks = BTreeSet::from_iter(sends.iter().map(|send| send.connection.from)).len();
        if ranks == 1 {
            continue;
        }
        let originals: Vec<_> = sends.iter().map(|send| **send).collect();
        for (index, send) in sends.iter_mut().enumerate() {
            // A group completes as one, so it is the send of each rank that arrived closest to this one.
            let within = |reach: usize| {
                let nearby = &originals[index.saturating_sub(reach - 1)..originals.len().min(index + reach)];
                let mut group = Vec::from_iter(nearby.iter().filter(|other| other.earliest < send.arrived));
                group.sort_by_key(|other| (other.connection.from, (other.arrived - send.arrived).abs()));
                group.dedup_by_key(|other| other.connection.from);
                group
            };
            let group = Some(within(MAX_IN_A_GROUP)).filter(|group| group.len() == ranks);
            let group = group.unwrap_or_else(|| within(MAX_IN_A_GROUP * MAX_GROUPS_AT_ONCE));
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
    transfers.sort_by_key(|transfer| (transfer.connection, transfer.arrived));
    for chunks in transfers.chunk_by_mut(|a, b| a.connection == b.connection) {
        let mut before: Option<Transfer> = None;
        for chunk in chunks {
            chunk.follows = before.map(|before| before.arrived);
            (chunk.sent, chunk.not_before) = (chunk.likely, chunk.earliest);
            chunk.likely =
                chunk.likely.max(chunk.follows.or(previous_arrival).unwrap_or(i64::MIN)).min(chunk.arrived);
            if let Some(before) = before {
                chunk.is_prompt |= before.is_prompt && chunk.latest <= before.arrived;
                let crossed_by = if before.is_prompt { before.arrived } else { before.not_before };
                chunk.not_before = chunk.not_before.max(crossed_by);
            }
            before = Some(*chunk);
        }
    }
    transfers.sort_by_key(|transfer| transfer.arrived);
    let (mut earliest, mut latest) = (i64::MAX, i64::MAX);
    for index in (0..transfers.len()).rev() {
        let before = index.checked_sub(1).map(|before| transfers[before].arrived).or(previous_arrival);
        let transfer = &mut transfers[index];
        (earliest, latest) = (earliest.min(transfer.earliest), latest.min(transfer.latest));
        transfer.earliest = earliest.max(before.unwrap_or(earliest)).min(transfer.arrived);
        transfer.latest = latest.clamp(transfer.earliest, transfer.arrived);
    }
}
