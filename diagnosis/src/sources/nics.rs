//! What the RDMA devices at a fault's place say of themselves.

use ncclscope_model::Location;
use ncclscope_model::evidence::{Fact, Fault};

use crate::job::JobContext;
use crate::source::{Registration, Source};

const MAX_NICS_PER_PORT: usize = 2;

#[derive(Default)]
struct Nics;

impl Source for Nics {
    fn annotate(&self, job: &JobContext, fault: &mut Fault) {
        // A group's worst link is only an example.
        if !fault.symptom.kind().blames_network() || matches!(fault.location, Location::Shared { .. }) {
            return;
        }
        for place in fault.location.places().filter(|place| !place.nics.is_empty()) {
            let port = job.roster.ports().find(|port| *port.place == *place);
            let nics = port.into_iter().flat_map(|port| &port.hardware.nics).take(MAX_NICS_PER_PORT);
            fault.facts.extend(nics.map(|nic| Fact::Nic {
                node: place.node.clone(),
                name: nic.name.clone(),
                is_down: nic.is_up == Some(false),
                negotiated_gigabits: nic.negotiated_gigabits,
                times_down: nic.times_down,
                errors: nic.errors,
            }));
        }
    }
}

inventory::submit!(Registration::of::<Nics>());
