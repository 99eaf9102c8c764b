//! A job as it runs: ranks, kernels, proxies and the network, each acting when it has something to do.

mod agenda;
mod fabric;
mod faults;
mod journals;
mod kernels;
mod noise;
mod patterns;
mod pipe;
mod plan;
mod ports;
mod proxy;
mod ranks;
mod workloads;

use ncclscope_agent::Scan;
use ncclscope_diagnosis::AgentIdentity;
use ncclscope_journal::{
    Communicator, Connection, ConnectionState, Gpu, Member, Omission, Process, Record, Route, Vitals,
};

use self::agenda::{Actor, Agenda};
use self::fabric::Fabric;
use self::faults::Effect;
use self::journals::Journals;
use self::kernels::{LaneState, MeetingState};
use self::noise::Checkpoint;
use self::pipe::{End, Pipe};
pub(crate) use self::plan::Plan;
use self::plan::{Wire, WireName};
use self::ranks::Rank;
use crate::Nanos;
use crate::collect::{Entry, Event, Job};
use crate::dice::Dice;
use crate::machine::{self, NodeSysfs};
use crate::scenario::{Cluster, Fault, Noise, Scenario, Training, TransportTraits, Workload};

/// A simulated job, with one pod on each node and one process for each GPU.
pub struct World {
    seed: u64,
    training: Training,
    noise: Noise,
    faults: Vec<Fault>,
    manners: TransportTraits,
    plan: Plan,
    /// For each rank, the wires that its proxy drives and whether it sends on them.
    ends: Vec<Vec<(usize, bool)>>,

    agenda: Agenda,
    dice: Dice,
    ranks: Vec<Rank>,
    meetings: Vec<MeetingState>,
    lanes: Vec<LaneState>,
    pipes: Vec<Pipe>,
    fabric: Fabric,
    journals: Journals,
    checkpoint: Checkpoint,
    effects: Vec<Effect>,
    /// When rank 0 began each training step.
    step_starts: Vec<Nanos>,
}

impl World {
    /// The job at its start, with its communicators made.
    pub fn new(scenario: &Scenario) -> Self {
        let Scenario { seed, cluster, training, noise, faults } = scenario.clone();
        let plan = Plan::new(&cluster, &training);
        let mut dice = Dice::new(seed, "world");
        let mut ends = vec![Vec::new(); cluster.ranks()];
        for (index, wire) in plan.wires.iter().enumerate() {
            ends[wire.carrier].push((index, true));
            ends[wire.receiver].push((index, false));
        }
        let mut world = Self {
            agenda: Agenda::new(plan.wires.len().max(cluster.ranks())),
            ranks: (0..cluster.ranks()).map(|_| Rank::new(&noise, &mut dice)).collect(),
            meetings: vec![MeetingState::default(); plan.meetings.len()],
            lanes: vec![LaneState::default(); plan.lanes.len()],
            pipes: plan.wires.iter().map(pipe).collect(),
            fabric: Fabric::new(&plan, faults.len(), &mut dice),
            journals: Journals::new(scenario),
            checkpoint: Checkpoint::default(),
            effects: vec![Effect::default(); faults.len()],
            step_starts: Vec::new(),
            manners: cluster.manners(),
            seed,
            training,
            noise,
            faults,
            plan,
            ends,
            dice,
        };
        world.launch();
        world
    }

    fn launch(&mut self) {
        let cluster = &self.plan.cluster;
        self.agenda.wake(Actor::Faults, 0);
        for rank in 0..cluster.ranks() {
            self.journals.announce(rank, Event::Started(process(cluster, rank)));
            self.agenda.wake(Actor::Rank(rank), 0);
        }
        for (index, ranks) in self.plan.communicators.iter().enumerate() {
            let nodes = self.plan.sites(index).len();
            for (number, &rank) in ranks.iter().enumerate() {
                self.journals
                    .announce(rank, joined(cluster, rank, member(index, number), (ranks.len(), nodes)));
            }
        }
    }

    fn exit(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.ranks[rank].has_exited, true) {
            self.journals.announce(rank, Event::Exited);
        }
    }
}

impl Job for World {
    fn pods(&self) -> Vec<AgentIdentity> {
        pods(&self.plan.cluster)
    }

    fn run_until(&mut self, time: Nanos, entries: &mut Vec<Entry>) {
        self.journals.begin_stretch(time);
        while let Some(actor) = self.agenda.next(time) {
            match actor {
                Actor::Faults => self.drive_faults(),
                Actor::Rank(rank) => self.drive_rank(rank),
                Actor::Sender(wire) => self.drive_sender(wire),
                Actor::Receiver(wire) => self.drive_receiver(wire),
                Actor::Path(path) => self.drive_path(path),
            }
        }
        self.journals.hand_over(entries);
    }

    fn vitals(&self, pod: usize, process: usize) -> Vitals {
        let run_delay = self.run_delay(pod * self.plan.cluster.gpus_per_node + process);
        let is_blind = self.training.workload == Workload::Graph && self.plan.cluster.gpus_per_node > 1;
        Vitals {
            omissions: if is_blind { Omission::KernelsInGraphs as u64 } else { 0 },
            heartbeat: run_delay.map(|_| self.agenda.now),
            held_up_nanos: run_delay.unwrap_or(0) as u64,
            ..Vitals::default()
        }
    }

    fn connections(&mut self, pod: usize, process: usize) -> Vec<ConnectionState> {
        let ends = &self.ends[pod * self.plan.cluster.gpus_per_node + process];
        ends.iter().filter_map(|&(wire, sends)| self.pipes[wire].state(sends)).collect()
    }

    fn scan(&self, pod: usize, scan: &mut Scan) {
        scan.read(&NodeSysfs::new(&self.plan.cluster, pod, self.ports_of(pod)));
    }
}

fn pipe(wire: &Wire) -> Pipe {
    let WireName { communicator, from, to, channel, point_to_point } = wire.name;
    let connection = |here, peer: usize, sends| Connection {
        origin: member(communicator, here),
        route: Route { peer: peer as u32, channel: channel as u8, sends, point_to_point },
    };
    Pipe::new(
        End::new(connection(from, to, true), wire.carrier),
        End::new(connection(to, from, false), wire.receiver),
    )
}

pub(crate) fn node_name(node: usize) -> String {
    format!("node{node}")
}

pub(crate) fn pods(cluster: &Cluster) -> Vec<AgentIdentity> {
    let pod = |node| AgentIdentity {
        id: format!("uid{node}"),
        pod: Some(format!("pod{node}")),
        node: Some(node_name(node)),
    };
    (0..cluster.nodes).map(pod).collect()
}

pub(crate) fn process(cluster: &Cluster, rank: usize) -> Process {
    let process = Process {
        pid: 100 + (rank % cluster.gpus_per_node) as u32,
        node: node_name(cluster.node_of(rank)),
        job_rank: Some(rank as u32),
        ..Process::default()
    };
    machine::with_rdma(cluster, process)
}

/// The plugin names a communicator by 38 bits of a hash.
pub(crate) fn member(communicator: usize, rank: usize) -> Member {
    Member {
        communicator: (communicator as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 26,
        rank: rank as u32,
    }
}

pub(crate) fn joined(
    cluster: &Cluster,
    rank: usize,
    member: Member,
    (ranks, nodes): (usize, usize),
) -> Event {
    let gpu = Some(Gpu {
        bus_id: machine::gpu_bus_id(rank % cluster.gpus_per_node),
        uuid: format!("GPU-00000000-0000-0000-0000-{rank:012x}"),
    });
    let (id, ranks, nodes) = (member.communicator, ranks as u32, nodes as u32);
    Event::Wrote(Record::Joined(Communicator { member, id, name: String::new(), ranks, nodes, gpu }))
}
