//! NCCL's algorithms, with its default buffer: 4 MiB in eight slots.

use ncclscope_journal::{Algorithm, Function, Protocol};

use super::plan::{Call, Plan, Slicing, WireName};
use crate::scenario::Transport;

const SLOTS: u64 = 8;
const SLOT_BYTES: u64 = 512 << 10;
/// A ring moves a chunk of four slots as two slices.
const SLICES_PER_CHUNK: u64 = 2;
const CHUNK_BYTES: u64 = 4 * SLOT_BYTES;
const MESSAGE_CHUNK_BYTES: u64 = 128 << 10;
/// Small collectives use the LL protocol, which sends a flag with each word, on one channel.
const LL_UP_TO: u64 = 64 << 10;
/// The slots that all the wires of one bundle share.
const SHARED_SLOTS: u64 = 16;

const MESSAGES: Call = Call {
    function: Function::PointToPoint,
    bytes: 0,
    algorithm: Algorithm::Unknown,
    protocol: Protocol::Simple,
    channels: 1,
};

impl Plan {
    /// `bytes` is the whole buffer.
    pub(super) fn ring(&mut self, communicator: usize, function: Function, bytes: u64, channels: usize) {
        let sites = self.sites(communicator);
        let ranks = self.communicators[communicator].len() as u64;
        let mut call = self.call(communicator, bytes, Algorithm::Ring, channels);
        let (passes, counted) = if function == Function::AllReduce { (2, bytes) } else { (1, bytes / ranks) };
        (call.function, call.bytes) = (function, counted);

        let share = bytes.div_ceil(call.channels as u64 * ranks);
        let (nccl_chunks, loops) = (passes * (ranks - 1), share.div_ceil(CHUNK_BYTES));
        let slicing = match call.protocol {
            Protocol::Ll => {
                Slicing { bytes: ll_bytes(share), chunks: nccl_chunks, loops, lead: 1, depth: SLOTS }
            }
            _ => Slicing {
                bytes: (share / loops / SLICES_PER_CHUNK) as u32,
                chunks: nccl_chunks * SLICES_PER_CHUNK,
                loops,
                lead: SLICES_PER_CHUNK,
                depth: CHUNK_BYTES / SLOT_BYTES,
            },
        };
        for (index, site) in sites.iter().enumerate() {
            self.meet(communicator, site.clone(), call, passes * bytes * u64::from(site.len() > 1));
            for channel in (0..call.channels).filter(|_| sites.len() > 1) {
                // A ring enters a node at one GPU, and leaves from the GPU before it through the same NIC.
                let mut leaving = |index: usize| {
                    let (here, next) = (&sites[index % sites.len()], &sites[(index + 1) % sites.len()]);
                    let from = here.start + (channel + here.len() - 1) % here.len();
                    let to = next.start + channel % next.len();
                    let name = WireName { communicator, from, to, channel, point_to_point: false };
                    self.wire(name, here.start + channel % here.len())
                };
                let (input, output) = (leaving(index + sites.len() - 1), leaving(index));
                self.lane(vec![input], vec![output], slicing);
            }
        }
    }

    /// An all-reduce up and down a binary tree of nodes. Half the channels use a second tree.
    pub(super) fn tree(&mut self, communicator: usize, bytes: u64, channels: usize) {
        let sites = self.sites(communicator);
        let call = self.call(communicator, bytes, Algorithm::Tree, channels);
        let share = bytes.div_ceil(call.channels as u64);
        let chunks = share.div_ceil(SLOT_BYTES);
        let chunk_bytes =
            if call.protocol == Protocol::Ll { ll_bytes(share) } else { (share / chunks) as u32 };
        let slicing = Slicing { bytes: chunk_bytes, chunks, loops: 1, lead: 0, depth: SLOTS };
        for (index, site) in sites.iter().enumerate() {
            self.meet(communicator, site.clone(), call, 2 * bytes * u64::from(site.len() > 1));
            for channel in (0..call.channels).filter(|_| sites.len() > 1) {
                let parent_of = |site| parent(site, sites.len(), channel >= call.channels.div_ceil(2));
                let mut wire = |from: usize, to: usize| {
                    let [from, to] = [from, to].map(|at| sites[at].start + channel % sites[at].len());
                    self.wire(WireName { communicator, from, to, channel, point_to_point: false }, from)
                };
                let children = (0..sites.len()).filter(|&child| parent_of(child) == Some(index));
                let (up, down) = children.map(|child| (wire(child, index), wire(index, child))).unzip();
                match parent_of(index).map(|parent| (wire(index, parent), wire(parent, index))) {
                    Some((to_parent, from_parent)) => {
                        self.lane(up, vec![to_parent], slicing);
                        self.lane(vec![from_parent], down, slicing);
                    }
                    None => self.lane(up, down, slicing),
                }
            }
        }
    }

    /// Every member sends every other what `bytes_to` says for the receiver.
    pub(super) fn all_to_all(&mut self, communicator: usize, bytes_to: impl Fn(usize) -> u64) {
        let sites = self.sites(communicator);
        let is_bundled = self.cluster.transport == Transport::InfiniBand && sites[0].len() > 1;
        let depth = if is_bundled { SHARED_SLOTS / sites[0].len() as u64 } else { SLOTS };
        for site in &sites {
            self.meet(communicator, site.clone(), MESSAGES, bytes_to(site.start) * (site.len() as u64 - 1));
            for (other, peer) in sites.iter().flat_map(|other| other.clone().map(move |peer| (other, peer))) {
                let mut bundle = Vec::new();
                for member in site.clone() {
                    let messages = [(peer, bytes_to(peer), true), (peer, bytes_to(member), false)];
                    self.seat(member).messages.extend(messages);
                    if other != site {
                        // PXN keeps traffic on the receiver's rail.
                        let (out, back) =
                            (site.start + peer - other.start, other.start + member - site.start);
                        let output = self.wire(message_wire(communicator, member, peer), out);
                        let input = self.wire(message_wire(communicator, peer, member), back);
                        self.lane(Vec::new(), vec![output], message_slicing(bytes_to(peer), depth));
                        self.lane(vec![input], Vec::new(), message_slicing(bytes_to(member), depth));
                        bundle.push(output);
                    }
                }
                if is_bundled && bundle.first().is_some_and(|&wire| self.wires[wire].bundle.is_none()) {
                    bundle.iter().for_each(|&wire| self.wires[wire].bundle = Some(self.bundles.len()));
                    self.bundles.push(bundle);
                }
            }
        }
    }

    /// Each of `senders` sends to one member, which receives from all in one launch. They are either all
    /// on other nodes, or one neighbour.
    pub(super) fn send(&mut self, communicator: usize, senders: &[usize], to: usize, bytes: u64) {
        let node_of = |member: usize| self.cluster.node_of(self.communicators[communicator][member]);
        if let &[from] = senders
            && node_of(from) == node_of(to)
        {
            self.meet(communicator, [from, to], MESSAGES, bytes);
            self.seat(from).messages.push((to, bytes, true));
            return self.seat(to).messages.push((from, bytes, false));
        }
        let slicing = message_slicing(bytes, SLOTS);
        for &from in senders {
            let wire = self.wire(message_wire(communicator, from, to), from);
            self.meet(communicator, [from], MESSAGES, 0);
            self.seat(from).messages.push((to, bytes, true));
            self.lane(Vec::new(), vec![wire], slicing);
        }
        self.meet(communicator, [to], MESSAGES, 0);
        for &from in senders {
            let wire = self.wire(message_wire(communicator, from, to), from);
            self.seat(to).messages.push((from, bytes, false));
            self.lane(vec![wire], Vec::new(), slicing);
        }
    }

    fn call(&self, communicator: usize, bytes: u64, algorithm: Algorithm, channels: usize) -> Call {
        let sites = self.sites(communicator);
        let nics = if sites.len() > 1 { sites[0].len().min(self.cluster.nics_per_node()) } else { 1 };
        let (protocol, channels) =
            if bytes <= LL_UP_TO { (Protocol::Ll, 1) } else { (Protocol::Simple, channels.max(nics)) };
        Call { function: Function::AllReduce, bytes, algorithm, protocol, channels }
    }
}

fn ll_bytes(payload: u64) -> u32 {
    2 * payload.next_multiple_of(8) as u32
}

fn message_wire(communicator: usize, from: usize, to: usize) -> WireName {
    WireName { communicator, from, to, channel: 0, point_to_point: true }
}

fn message_slicing(bytes: u64, depth: u64) -> Slicing {
    let chunks = bytes.div_ceil(MESSAGE_CHUNK_BYTES);
    Slicing { bytes: (bytes / chunks) as u32, chunks, loops: 1, lead: 0, depth }
}

/// In the first tree node 0 is the root and odd nodes are leaves. The second is its mirror image, or with an
/// odd count its shift by one, so that the leaves of one are the inner nodes of the other.
fn parent(node: usize, nodes: usize, is_second: bool) -> Option<usize> {
    let first = |node: usize| {
        let bit = node & node.wrapping_neg();
        let above = (node ^ bit) | (bit << 1);
        (node != 0).then_some(if above < nodes { above } else { node ^ bit })
    };
    match (is_second, nodes.is_multiple_of(2)) {
        (false, _) => first(node),
        (true, true) => first(nodes - 1 - node).map(|parent| nodes - 1 - parent),
        (true, false) => first((node + nodes - 1) % nodes).map(|parent| (parent + 1) % nodes),
    }
}
