//! What the ports of a node's NICs have counted.

use super::World;
use crate::machine::{PortSign, PortState};
use crate::scenario::Defect;

const NANOS_A_TICK: f64 = 4.0;
/// While a damaged path is busy.
const NANOS_AN_ERROR: f64 = 20_000.0;
/// A healthy job waits too, and more at some NICs than at others.
const BYTES_A_USUAL_TICK: [u64; 3] = [4_000, 6_000, 9_000];

impl World {
    pub(super) fn ports_of(&self, node: usize) -> Vec<PortState> {
        let cluster = &self.plan.cluster;
        let (mut ports, first) =
            (vec![PortState::default(); cluster.nics_per_node()], node * cluster.nics_per_node());
        for &(wire, sends) in
            self.ends[node * cluster.gpus_per_node..][..cluster.gpus_per_node].iter().flatten()
        {
            let (from, to) = self.plan.nics_of(&self.plan.wires[wire]);
            let bytes = self.pipes[wire].state(sends).map_or(0, |state| state.bytes);
            match sends {
                true => ports[from - first].sent_bytes += bytes,
                false => ports[to - first].received_bytes += bytes,
            }
        }
        for (nic, port) in (first..).zip(&mut ports) {
            port.wait_ticks = port.sent_bytes / BYTES_A_USUAL_TICK[nic % BYTES_A_USUAL_TICK.len()];
            if cluster.machine.shows != PortSign::Nothing {
                self.add_signs(nic, port);
            }
        }
        ports
    }

    fn add_signs(&self, nic: usize, port: &mut PortState) {
        for (fault, exposure) in self.faults.iter().zip(&self.fabric.exposures) {
            let paths = self.paths_of(fault.defect);
            let own = paths.iter().filter(|&&path| self.fabric.paths[path].nics.0 == nic).count();
            let waited = (exposure.took - exposure.needed).max(0.0) * own as f64 / paths.len().max(1) as f64;
            port.wait_ticks += (waited / NANOS_A_TICK) as u64;
            match (self.plan.cluster.machine.shows, fault.defect) {
                (PortSign::Errors, Defect::SlowLink { to: at, .. } | Defect::SlowNic { nic: at, .. })
                    if at == nic =>
                {
                    port.errors += (exposure.took / NANOS_AN_ERROR) as u64;
                }
                (PortSign::NarrowPcie, Defect::SlowNic { nic: at, .. }) if at == nic => {
                    port.is_narrow = fault.at(self.agenda.now).0;
                }
                _ => {}
            }
        }
    }
}
