//! One process of a pod: its ranks, which of them carries each connection, and what it says of its own life.

use ncclscope_journal::{self as journal, Connection, ConnectionState, Omission, Vitals};
use ncclscope_protocol::BlindSpot;
use rustc_hash::FxHashMap;

use crate::metrics::Metrics;
use crate::operations::Shape;
use crate::rank::Rank;

pub(crate) struct ProcessState {
    pub(crate) facts: journal::Process,
    /// One for each GPU that it drives.
    pub(crate) ranks: Vec<Rank>,
    /// Sends that one of them makes for another rank.
    carriers: FxHashMap<Connection, journal::Member>,
    pub(crate) vitals: Vitals,
    pub(crate) exited_at: Option<i64>,
    pub(crate) exit_signal: Option<u8>,
}

impl ProcessState {
    pub(crate) fn new(facts: journal::Process) -> Self {
        let (ranks, carriers, vitals) = Default::default();
        Self { facts, ranks, carriers, vitals, exited_at: None, exit_signal: None }
    }

    pub(crate) fn rank_of(&mut self, member: journal::Member) -> Option<&mut Rank> {
        self.ranks.iter_mut().find(|rank| rank.has(member))
    }

    /// Whose NIC carries a connection. Under PXN that is not its origin, which may be in another process.
    pub(crate) fn carrier_of(&self, connection: Connection) -> Option<&Rank> {
        self.ranks.get(self.index_of_carrier(connection))
    }

    fn index_of_carrier(&self, connection: Connection) -> usize {
        if self.ranks.len() > 1 {
            let carrier = self.carriers.get(&connection).copied().unwrap_or(connection.origin);
            self.ranks.iter().position(|rank| rank.has(carrier)).unwrap_or(0)
        } else {
            0
        }
    }

    pub(crate) fn add_carriers(&mut self, carriers: Vec<(Connection, journal::Member)>) {
        // A connection that has closed keeps its carrier, or its bytes would be counted again.
        self.carriers.retain(|_, carrier| self.ranks.iter().any(|rank| rank.has(*carrier)));
        self.carriers.extend(carriers);
    }

    pub(crate) fn update_connections(&mut self, states: Vec<ConnectionState>, metrics: &mut Metrics) {
        let mut by_carrier = vec![Vec::new(); self.ranks.len()];
        for state in states {
            let its = by_carrier.get_mut(self.index_of_carrier(state.connection));
            its.into_iter().for_each(|its| its.push(state));
        }
        for (rank, states) in self.ranks.iter_mut().zip(by_carrier) {
            rank.update_connections(states, metrics);
        }
    }

    /// Returns the earlier ones.
    pub(crate) fn update_vitals(&mut self, vitals: Vitals) -> Vitals {
        for operations in self.ranks.iter_mut().map(|rank| &mut rank.operations) {
            operations.has_unseen_graphs = vitals.omits(Omission::KernelsInGraphs);
            operations.has_given_up_kernels = vitals.omissions & !(Omission::Chunks as u64) != 0;
        }
        std::mem::replace(&mut self.vitals, vitals)
    }

    /// What its plugin leaves out, where that matters.
    pub(crate) fn blind_spots(&self) -> Vec<BlindSpot> {
        let any = |is_so: fn(Shape) -> bool| self.ranks.iter().flat_map(Rank::shapes).any(is_so);
        let all = [
            (Omission::KernelsForRoom, BlindSpot::SmallShm, true),
            (Omission::KernelsInGraphs, BlindSpot::CudaGraphs, true),
            (Omission::KernelsForCost, BlindSpot::KernelsTooCostly, true),
            (Omission::StaleKernels, BlindSpot::KernelsMiscounted, true),
            (Omission::KernelsForVersion, BlindSpot::KernelsNeedNewerNccl, true),
            // Between nodes, transfers show what kernels would.
            (Omission::Kernels, BlindSpot::KernelsOff, any(|shape| shape.ranks > shape.nodes)),
            (Omission::Chunks, BlindSpot::TransfersOff, any(|shape| shape.nodes > 1)),
        ];
        let present =
            all.into_iter().filter(|&(omission, _, matters)| matters && self.vitals.omits(omission));
        present.map(|(_, reason, _)| reason).collect()
    }
}
