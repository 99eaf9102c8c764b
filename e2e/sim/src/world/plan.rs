//! A training step laid out as NCCL would: connections, and what each kernel does with them.
//!
//! Hops within a node leave no record, so they are not played. A node's ranks in a collective act as one
//! [`CollectiveCall`], which starts when the last has come and which they leave together.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use ncclscope_journal::{Algorithm, Function, Protocol};

use crate::Nanos;
use crate::machine::Layout;
use crate::scenario::Cluster;

/// A path that carries less in a training step has only small messages.
const BULK_BYTES: u64 = 64 << 10;

pub(crate) struct Plan {
    pub cluster: Cluster,
    /// The job's ranks in each communicator. The first has them all.
    pub communicators: Vec<Vec<usize>>,
    pub wires: Vec<Wire>,
    /// Wires whose chunks the network posts together, when the last is ready.
    pub bundles: Vec<Vec<usize>>,
    pub lanes: Vec<Lane>,
    pub meetings: Vec<CollectiveCall>,
    /// Each rank's training step.
    pub programs: Vec<Vec<Stage>>,
    known_wires: HashMap<WireName, usize>,
    computing: Vec<Nanos>,
}

/// One direction of one channel. `from` and `to` count within the communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WireName {
    pub communicator: usize,
    pub from: usize,
    pub to: usize,
    pub channel: usize,
    pub point_to_point: bool,
}

pub(crate) struct Wire {
    pub name: WireName,
    /// The rank whose proxy and NIC send. Under PXN it is not the one whose data it is.
    pub carrier: usize,
    pub receiver: usize,
    pub bundle: Option<usize>,
    /// What it carries in a training step.
    pub bytes: u64,
}

/// How one operation's data is cut up on a wire.
#[derive(Clone, Copy)]
pub(crate) struct Slicing {
    pub bytes: u32,
    /// Chunks in each loop.
    pub chunks: u64,
    pub loops: u64,
    /// How many chunks of a loop are sent before the first is received.
    pub lead: u64,
    /// How many chunks the connection's buffer holds.
    pub depth: u64,
}

/// A thread block: over and over, it takes a chunk from each input and gives one to each output.
pub(crate) struct Lane {
    pub meeting: usize,
    /// The rank that must have come for it to start. To pass data on, a collective needs all.
    pub owner: usize,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub slicing: Slicing,
}

pub(crate) struct CollectiveCall {
    pub communicator: usize,
    pub call: Call,
    pub seats: Vec<Participant>,
    pub lanes: Range<usize>,
    /// What moves over NVLink, to or from each rank.
    pub local_bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub function: Function,
    pub bytes: u64,
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    pub channels: usize,
}

pub(crate) struct Participant {
    pub rank: usize,
    /// Its number in the communicator.
    pub member: usize,
    /// Peer, bytes, and whether it sends.
    pub messages: Vec<(usize, u64, bool)>,
    /// Wire, slicing, and whether it sends.
    pub transfers: Vec<(usize, Slicing, bool)>,
}

/// Some computing, and then a call.
#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub compute: Nanos,
    pub meeting: usize,
    pub seat: usize,
}

impl Plan {
    pub(super) fn empty(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            communicators: vec![(0..cluster.ranks()).collect()],
            wires: Vec::new(),
            bundles: Vec::new(),
            lanes: Vec::new(),
            meetings: Vec::new(),
            programs: vec![Vec::new(); cluster.ranks()],
            known_wires: HashMap::new(),
            computing: vec![0; cluster.ranks()],
        }
    }

    /// The pairs of NICs between which more than small messages go.
    pub(crate) fn bulk_paths(&self) -> Vec<(usize, usize)> {
        let bulk = self.wires.iter().filter(|wire| wire.bytes >= BULK_BYTES);
        bulk.map(|wire| self.nics_of(wire)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The NICs at a wire's two ends.
    pub(crate) fn nics_of(&self, wire: &Wire) -> (usize, usize) {
        let is_spread = self.cluster.machine.layout == Layout::Paired
            && !wire.name.point_to_point
            && self.communicators[wire.name.communicator].len() <= self.cluster.nodes
            && self.sites(wire.name.communicator).iter().all(|site| site.len() == 1);
        let nic = |rank| match self.cluster.nic_of(rank) {
            own if is_spread => (own & !1) + wire.name.channel % 2,
            own => own,
        };
        (nic(wire.carrier), nic(wire.receiver))
    }

    /// How many network transfers a training step has.
    pub(crate) fn chunks(&self) -> u64 {
        self.lanes
            .iter()
            .map(|lane| lane.outputs.len() as u64 * lane.slicing.chunks * lane.slicing.loops)
            .sum()
    }

    pub(super) fn communicator(&mut self, ranks: impl IntoIterator<Item = usize>) -> usize {
        self.communicators.push(ranks.into_iter().collect());
        self.communicators.len() - 1
    }

    /// A communicator's members, node by node.
    pub(super) fn sites(&self, communicator: usize) -> Vec<Range<usize>> {
        let mut end = 0;
        self.communicators[communicator]
            .chunk_by(|&a, &b| self.cluster.node_of(a) == self.cluster.node_of(b))
            .map(|ranks| {
                end += ranks.len();
                end - ranks.len()..end
            })
            .collect()
    }

    pub(super) fn compute(&mut self, ranks: Range<usize>, nanos: Nanos) {
        self.computing[ranks].iter_mut().for_each(|so_far| *so_far += nanos);
    }

    /// `through` is the member whose NIC is best for it, which takes PXN if that is not the sender.
    pub(super) fn wire(&mut self, name: WireName, through: usize) -> usize {
        *self.known_wires.entry(name).or_insert_with(|| {
            let ranks = &self.communicators[name.communicator];
            let carrier = if self.cluster.nics_per_node() > 1 { through } else { name.from };
            let (carrier, receiver) = (ranks[carrier], ranks[name.to]);
            self.wires.push(Wire { name, carrier, receiver, bundle: None, bytes: 0 });
            self.wires.len() - 1
        })
    }

    /// Makes this the members' next call. Lanes and messages are then added to it.
    pub(super) fn meet(
        &mut self,
        communicator: usize,
        members: impl IntoIterator<Item = usize>,
        call: Call,
        local_bytes: u64,
    ) {
        let meeting = self.meetings.len();
        let seat = |(seat, member): (usize, usize)| {
            let rank = self.communicators[communicator][member];
            let compute = std::mem::take(&mut self.computing[rank]);
            self.programs[rank].push(Stage { compute, meeting, seat });
            Participant { rank, member, messages: Vec::new(), transfers: Vec::new() }
        };
        let seats = members.into_iter().enumerate().map(seat).collect();
        let lanes = self.lanes.len()..self.lanes.len();
        self.meetings.push(CollectiveCall { communicator, call, seats, lanes, local_bytes });
    }

    pub(super) fn lane(&mut self, inputs: Vec<usize>, outputs: Vec<usize>, slicing: Slicing) {
        let mut owner = 0;
        let ends = inputs.iter().map(|&wire| (wire, false)).chain(outputs.iter().map(|&wire| (wire, true)));
        for (index, sends) in ends {
            let wire = &mut self.wires[index];
            wire.bytes += u64::from(sends) * u64::from(slicing.bytes) * slicing.chunks * slicing.loops;
            let member = if sends { wire.name.from } else { wire.name.to };
            let seat = self.seat(member);
            seat.transfers.push((index, slicing, sends));
            owner = seat.rank;
        }
        let meeting = self.meetings.len() - 1;
        self.lanes.push(Lane { meeting, owner, inputs, outputs, slicing });
        self.meetings[meeting].lanes.end += 1;
    }

    pub(super) fn seat(&mut self, member: usize) -> &mut Participant {
        let mut seats = self.meetings.last_mut().into_iter().flat_map(|meeting| &mut meeting.seats);
        seats.find(|seat| seat.member == member).expect("the member is in the latest meeting")
    }
}
