//! What the ports of a pod's RDMA devices say of themselves.

#![allow(missing_docs, reason = "a field is documented where its name is not enough")]

use minicbor::{Decode, Encode};

use crate::observation::LocalRank;

/// An agent reports on no more.
pub const MAX_NIC_STATUSES: usize = 64;

/// A port that a rank uses, or that is as near to its GPU as one that it does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct NicStatus {
    #[n(0)] pub name: String,
    /// One such rank.
    #[n(1)] pub rank: LocalRank,
    #[n(2)] pub is_used: bool,
    /// Its PCI vendor and device.
    #[n(3)] pub model: Option<String>,
    /// Its PCI address and port, which are the same on machines of one design.
    #[n(4)] pub slot: String,
    #[n(5)] pub is_up: bool,
    /// What it negotiated, when it was last up.
    #[n(6)] pub gigabits: Option<u32>,
    #[n(7)] pub pcie: Option<PcieLink>,
    #[n(8)] pub counters: NicCounters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct PcieLink {
    #[n(0)] pub lanes: u8,
    /// Of each lane, in a second.
    #[n(1)] pub gigatransfers: u8,
}

impl PcieLink {
    /// About what it leaves for data.
    pub fn gigabits(self) -> u32 {
        u32::from(self.lanes) * u32::from(self.gigatransfers) * 4 / 5
    }
}

/// What a port's counters have grown by since the agent first read them. `None` where the driver has no such counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct NicCounters {
    #[n(0)] pub sent_bytes: Option<u64>,
    #[n(1)] pub received_bytes: Option<u64>,
    /// Of the signal on its own cable.
    #[n(2)] pub errors: Option<u64>,
    #[n(3)] pub times_down: Option<u64>,
    /// After a loss anywhere on the path.
    #[n(4)] pub retransmissions: Option<u64>,
    /// Ticks in which it had data, and the switch had no room.
    #[n(5)] pub wait_ticks: Option<u64>,
    /// Packets that told it to send more slowly.
    #[n(6)] pub congestion_notices: Option<u64>,
    /// Packets that came with an ECN mark.
    #[n(7)] pub ecn_marks: Option<u64>,
}
