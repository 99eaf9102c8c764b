//! Traffic for benchmarks: the same all-reduce over and over, which costs little to make at any size.
//!
//! Its chunks are laid out by arithmetic and wait for nothing, so it says nothing about accuracy.

use ncclscope_agent::Scan;
use ncclscope_diagnosis::AgentIdentity;
use ncclscope_journal::{
    Algorithm, Chunk, Connection, ConnectionState, Function, Member, Operation, Protocol, Record, Route,
};

use crate::collect::{Entry, Event, Job};
use crate::machine::NodeSysfs;
use crate::scenario::Cluster;
use crate::world::{joined, member, pods, process};
use crate::{MICROSECOND, MILLISECOND, Nanos, scaled};

const CHUNK_BYTES: u32 = 256 << 10;
const IN_FLIGHT: Nanos = 4;
const SOCKET_WRITE: Nanos = 50 * MICROSECOND;

/// What a [`Periodic`] job does.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The GPUs of each slot make a ring across the nodes.
    pub cluster: Cluster,
    /// From one all-reduce to the next.
    pub period: Nanos,
    /// How many chunks each rank sends in one, and receives.
    pub chunks: u32,
    /// The rings are destroyed and made anew after so many.
    pub operations_per_communicator: u32,
    /// From then on, rank 0's NIC sends at half its rate.
    pub slow_from: Option<Nanos>,
}

/// A job that keeps a [`Schedule`].
pub struct Periodic {
    schedule: Schedule,
    operations: u32,
    last_end: Nanos,
}

impl Periodic {
    /// The job at its start.
    pub fn new(schedule: Schedule) -> Self {
        Self { schedule, operations: 0, last_end: 0 }
    }

    fn start_of_next(&self) -> Nanos {
        Nanos::from(self.operations) * self.schedule.period + MILLISECOND
    }

    fn chunk_time(&self, sender: usize) -> Nanos {
        let cluster = &self.schedule.cluster;
        let is_slow = cluster.nic_of(sender) == 0
            && self.schedule.slow_from.is_some_and(|from| self.start_of_next() >= from);
        let sharing = cluster.gpus_per_node / cluster.nics_per_node() * if is_slow { 2 } else { 1 };
        let rate = cluster.gigabits / 8.0 * cluster.manners().efficiency;
        scaled(CHUNK_BYTES.into(), sharing as f64 / rate)
    }

    fn ring_member(&self, rank: usize, operation: u32) -> Member {
        let width = self.schedule.cluster.gpus_per_node;
        let generation = (operation / self.schedule.operations_per_communicator) as usize;
        member(1 + generation * width + rank % width, rank / width)
    }

    fn connection(&self, origin: Member, sends: bool) -> Connection {
        let nodes = self.schedule.cluster.nodes as u32;
        let peer = (origin.rank + if sends { 1 } else { nodes - 1 }) % nodes;
        Connection { origin, route: Route { peer, channel: 0, sends, point_to_point: false } }
    }

    fn all_reduce(&self, rank: usize, end: Nanos, mut tell: impl FnMut(Event)) {
        let Schedule { cluster, chunks, operations_per_communicator, .. } = &self.schedule;
        let (start, own) = (self.start_of_next(), self.ring_member(rank, self.operations));
        let sequence = self.operations % operations_per_communicator;
        if self.operations == 0 {
            tell(Event::Started(process(cluster, rank)));
            tell(joined(cluster, rank, member(0, rank), (cluster.ranks(), cluster.nodes)));
        } else if sequence == 0 {
            tell(Event::Wrote(Record::Left(self.ring_member(rank, self.operations - 1))));
        }
        if sequence == 0 {
            tell(joined(cluster, rank, own, (cluster.nodes, cluster.nodes)));
        }
        let mut write = |record| tell(Event::Wrote(record));
        let operation = Operation { member: own, function: Function::AllReduce, sequence };
        let bytes = u64::from(chunks * (CHUNK_BYTES / 2));
        write(Record::Collective {
            operation,
            bytes,
            algorithm: Algorithm::Ring,
            protocol: Protocol::Simple,
        });
        (0..2).for_each(|_| write(Record::TransferOpened { operation, chunks_to_send: 0 }));
        write(Record::KernelStarted { operation, at: start, gpu_nanos: start as u64 });
        write(Record::Sending { operation, at: start });
        let upstream = (rank + cluster.ranks() - cluster.gpus_per_node) % cluster.ranks();
        let ends = [(true, rank), (false, upstream)]
            .map(|(sends, from)| (self.connection(own, sends), self.chunk_time(from)));
        for index in 0..*chunks {
            for (connection, each) in ends {
                let through = start + Nanos::from(index + 1) * each;
                let began = start.max(through - IN_FLIGHT * each);
                let is_copied = connection.route.sends && !cluster.transport.uses_rdma();
                let ended = if is_copied { began + SOCKET_WRITE } else { through };
                let was_held = connection.route.sends && cluster.transport.uses_rdma() && index == 0;
                let ordinal = (sequence * chunks).wrapping_add(index);
                write(Record::Chunk(Chunk {
                    connection,
                    ordinal,
                    bytes: CHUNK_BYTES,
                    began,
                    ended,
                    was_held,
                }));
            }
        }
        [true, false]
            .into_iter()
            .for_each(|sends| write(Record::TransferClosed { operation, at: end, sends }));
        write(Record::KernelStopped { operation, at: end, gpu_nanos: end as u64 });
    }
}

impl Job for Periodic {
    fn pods(&self) -> Vec<AgentIdentity> {
        pods(&self.schedule.cluster)
    }

    fn run_until(&mut self, time: Nanos, entries: &mut Vec<Entry>) {
        let width = self.schedule.cluster.gpus_per_node;
        while let end = self.start_of_next() + Nanos::from(self.schedule.chunks) * self.chunk_time(0)
            && end <= time
        {
            for rank in 0..self.schedule.cluster.ranks() {
                self.all_reduce(rank, end, |event| {
                    entries.push(Entry { pod: rank / width, process: rank % width, event })
                });
            }
            (self.operations, self.last_end) = (self.operations + 1, end);
        }
    }

    fn connections(&mut self, pod: usize, process: usize) -> Vec<ConnectionState> {
        let latest = self.operations.saturating_sub(1);
        let own = self.ring_member(pod * self.schedule.cluster.gpus_per_node + process, latest);
        let chunks = u64::from(latest % self.schedule.operations_per_communicator + 1)
            * u64::from(self.schedule.chunks);
        let state = |sends| ConnectionState {
            connection: self.connection(own, sends),
            begun: chunks,
            finished: chunks,
            bytes: chunks * u64::from(CHUNK_BYTES),
            is_held: false,
            quiet_since: self.last_end,
        };
        vec![state(true), state(false)]
    }

    fn scan(&self, pod: usize, scan: &mut Scan) {
        scan.read(&NodeSysfs::new(&self.schedule.cluster, pod, Vec::new()));
    }
}
