//! Who is in the job: ranks, their communicators, and the network ports that they send through.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ncclscope_model::Place;
use ncclscope_model::evidence::Ending;
use ncclscope_protocol::observation::{self, CommId, Hardware, LocalRank, Member, Membership};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Nanos;
use crate::agents::AgentId;
use crate::input::AgentIdentity;

/// Beyond this, a rank's further communicators are not followed.
const MAX_MEMBERSHIPS: usize = 2048;

/// Stays the same when the agent restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RankId {
    pub(crate) agent: AgentId,
    pid: u32,
    /// Which of the process's GPUs.
    gpu: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PortId(u32);

/// A sender and a receiver.
pub(crate) type Ports = (PortId, PortId);

pub(crate) struct Rank {
    pub(crate) place: Place,
    pub(crate) port: PortId,
    pub(crate) hardware: Hardware,
    pub(crate) exit: Option<Exit>,
    /// When it exited or left its last communicator.
    pub(crate) ended_at: Option<Nanos>,
    pub(crate) setup: String,
    pub(crate) local: LocalRank,
    /// Whether its agent still reports on it.
    pub(crate) is_listed: bool,
    job_rank: Option<u32>,
    memberships: Vec<Membership>,
}

impl Rank {
    /// As far as is known, once it has [`Self::ended_at`].
    pub(crate) fn ending(&self) -> Ending {
        match self.exit {
            Some(Exit { signal: Some(signal), .. }) => Ending::Killed(signal),
            Some(Exit { status: Some(0), .. }) => Ending::Finished,
            Some(Exit { status: Some(status), .. }) => Ending::Failed(status),
            Some(_) if self.memberships.iter().any(|it| !it.has_left) => Ending::Vanished,
            _ => Ending::Left,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    /// When we heard of it.
    pub(crate) at: Nanos,
    pub(crate) status: Option<u8>,
    pub(crate) signal: Option<u8>,
}

/// Where traffic enters and leaves the network. With RDMA each GPU has its own; sockets share the node's.
pub(crate) struct Port {
    pub(crate) place: Arc<Place>,
    pub(crate) hardware: Hardware,
    /// How many running ranks send through it.
    pub(crate) ranks: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum PortKey {
    OfTheNode,
    Named(Vec<String>),
    OfRank(RankId),
}

#[derive(Default)]
pub(crate) struct Communicator {
    pub(crate) ranks: u32,
    pub(crate) members: FxHashMap<u32, MemberState>,
}

/// The times are those at which we heard of it.
#[derive(Clone, Copy)]
pub(crate) struct MemberState {
    pub(crate) rank: RankId,
    /// It destroyed or aborted the communicator.
    pub(crate) left_at: Option<Nanos>,
    pub(crate) proxy_stopped_at: Option<Nanos>,
}

#[derive(Default)]
pub(crate) struct Roster {
    ranks: FxHashMap<RankId, Rank>,
    local: FxHashMap<AgentId, BTreeMap<LocalRank, RankId>>,
    communicators: FxHashMap<CommId, Communicator>,
    ports: FxHashMap<PortId, Port>,
    port_ids: HashMap<(String, PortKey), PortId>,
    /// Those that ranks have turned out not to have.
    mistaken_ports: FxHashSet<PortId>,
    /// By node, the nominal rate of each GPU's link.
    declared_rates: HashMap<String, Option<u64>>,
    has_used_rdma: bool,
    serial: u64,
    has_changed: bool,
    max_ranks: usize,
    max_nodes: usize,
    largest_communicator: usize,
    /// When we last heard that a rank had joined a communicator.
    pub(crate) joined_at: Nanos,
}

impl Roster {
    /// Takes an agent's whole list of ranks. Returns those that are no longer on it.
    pub(crate) fn replace(
        &mut self,
        agent: AgentId,
        identity: &AgentIdentity,
        listed: Vec<observation::Rank>,
        now: Nanos,
    ) -> Vec<RankId> {
        let mut before = self.unlist(agent);
        let mut local = BTreeMap::new();
        let mut gpus = FxHashMap::<u32, u32>::default();
        let shares_nics = |rank: &observation::Rank| {
            listed.iter().any(|other| other.id != rank.id && other.hardware.nics == rank.hardware.nics)
        };
        let sharing = Vec::from_iter(listed.iter().map(shares_nics));
        for (rank, shares_nics) in listed.into_iter().zip(sharing) {
            let gpu = gpus.entry(rank.pid).or_default();
            let id = RankId { agent, pid: rank.pid, gpu: *gpu };
            *gpu += 1;
            local.insert(rank.id, id);
            self.enter((id, shares_nics), identity, rank, now);
        }
        self.local.insert(agent, local);
        before.retain(|id| self.ranks.get(id).is_some_and(|rank| !rank.is_listed));
        before
    }

    /// Its pod is gone, and so are its processes, perhaps ever since it was last heard.
    pub(crate) fn retire(&mut self, agent: AgentId, last_heard: Nanos) {
        let ranks = self.unlist(agent);
        self.end(&ranks, last_heard);
    }

    /// Their processes are gone, and nobody saw how.
    pub(crate) fn end(&mut self, ranks: &[RankId], last_heard: Nanos) {
        for &id in ranks {
            self.ranks.entry(id).and_modify(|rank| {
                rank.exit.get_or_insert(Exit { at: last_heard, status: None, signal: None });
                rank.ended_at.get_or_insert(last_heard);
            });
        }
    }

    fn unlist(&mut self, agent: AgentId) -> Vec<RankId> {
        self.has_changed = true;
        let ids: Vec<_> = self.local.remove(&agent).unwrap_or_default().into_values().collect();
        for &id in &ids {
            self.ranks.entry(id).and_modify(|rank| rank.is_listed = false);
        }
        ids
    }

    fn enter(
        &mut self,
        (id, shares_nics): (RankId, bool),
        identity: &AgentIdentity,
        rank: observation::Rank,
        now: Nanos,
    ) {
        let observation::Rank { job_rank, mut memberships, hardware, setup, .. } = rank;
        memberships.truncate(MAX_MEMBERSHIPS);
        memberships.shrink_to_fit();
        for &Membership { member, ranks, has_left, has_proxy_stopped } in &memberships {
            let communicator = self.communicators.entry(member.communicator).or_default();
            communicator.ranks = ranks;
            self.largest_communicator = self.largest_communicator.max(ranks as usize);
            let known = communicator.members.get(&member.rank);
            self.joined_at = if known.is_none() { now } else { self.joined_at };
            let left_at = has_left.then(|| known.and_then(|it| it.left_at).unwrap_or(now));
            let proxy_stopped_at =
                has_proxy_stopped.then(|| known.and_then(|it| it.proxy_stopped_at).unwrap_or(now));
            communicator.members.insert(member.rank, MemberState { rank: id, left_at, proxy_stopped_at });
        }
        let are_named = hardware.uses_rdma && !hardware.are_nics_guessed;
        let nics = hardware.nics.iter().filter(|_| are_named).map(|nic| nic.name.clone());
        let place = Place {
            rank: None,
            node: identity.node.clone().unwrap_or(rank.node),
            pod: identity.pod.clone(),
            gpu: hardware.gpu.clone(),
            gpu_uuid: hardware.gpu_uuid.clone(),
            nics: nics.collect(),
        };
        self.serial += 1;
        let first_told = Exit { at: now, status: rank.exit_status, signal: rank.exit_signal };
        let exit = rank.has_exited.then(|| self.ranks.get(&id).and_then(|it| it.exit).unwrap_or(first_told));
        // Learning the name of a NIC that is the rank's alone changes nothing that was measured of it.
        let is_same_port = |before: &&Rank| {
            before.hardware.uses_rdma && before.hardware.are_nics_guessed && are_named && !shares_nics
        };
        let unnamed = self.ranks.get(&id).filter(is_same_port).map(|before| before.port);
        let port = self.port_of(id, &place, &hardware, unnamed);
        let (ended_at, local, is_listed) = (rank.ended_at.or(exit.map(|exit| exit.at)), rank.id, true);
        let rank =
            Rank { place, port, hardware, exit, ended_at, setup, local, is_listed, job_rank, memberships };
        let before = self.ranks.insert(id, rank).map(|before| before.port);
        self.mistaken_ports.extend(before.filter(|&before| before != port));
    }

    fn port_of(
        &mut self,
        rank: RankId,
        place: &Place,
        hardware: &Hardware,
        unnamed: Option<PortId>,
    ) -> PortId {
        let nic = match &place.gpu {
            _ if !hardware.uses_rdma => PortKey::OfTheNode,
            _ if !place.nics.is_empty() && !hardware.has_own_share => PortKey::Named(place.nics.clone()),
            Some(gpu) => PortKey::Named([gpu].into_iter().chain(&place.nics).cloned().collect()),
            None => PortKey::OfRank(rank),
        };
        let id = *self
            .port_ids
            .entry((place.node.clone(), nic))
            .or_insert(unnamed.unwrap_or(PortId(self.serial as u32)));
        self.ports.insert(id, Port { place: place.clone().into(), hardware: hardware.clone(), ranks: 1 });
        id
    }

    /// After a change: forgets what nobody can refer to any more, and numbers the ranks again.
    /// Returns whether there was one.
    pub(crate) fn tidy(&mut self) -> bool {
        if !std::mem::take(&mut self.has_changed) {
            return false;
        }
        let listed = self.ranks.values().filter(|rank| rank.is_listed);
        let live: FxHashSet<_> =
            listed.flat_map(|rank| &rank.memberships).map(|of| of.member.communicator).collect();
        self.communicators.retain(|id, _| live.contains(id));
        self.ranks.retain(|_, rank| {
            rank.is_listed || rank.memberships.iter().any(|of| live.contains(&of.member.communicator))
        });
        self.forget_mistaken_ports();
        self.number_ranks();
        self.place_ports();
        self.count();
        true
    }

    /// Forgets the ports that no rank has, but for these.
    pub(crate) fn retain_ports(&mut self, mut used: FxHashSet<PortId>) {
        used.extend(self.ranks.values().map(|rank| rank.port));
        self.ports.retain(|id, _| used.contains(id));
        self.port_ids.retain(|_, id| used.contains(id));
    }

    /// What was measured of them was put down to the wrong NIC, or the wrong kind of network.
    fn forget_mistaken_ports(&mut self) {
        let mut mistaken = std::mem::take(&mut self.mistaken_ports);
        if !mistaken.is_empty() {
            self.ranks.values().for_each(|rank| _ = mistaken.remove(&rank.port));
            self.ports.retain(|id, _| !mistaken.contains(id));
            self.port_ids.retain(|_, id| !mistaken.contains(id));
        }
    }

    /// The launcher's numbers where they are unique, else each rank's place in its largest communicator.
    fn number_ranks(&mut self) {
        let mut seen = FxHashSet::default();
        let mut running = self.ranks.values().filter(|rank| rank.is_listed && rank.exit.is_none());
        let are_unique = running.all(|rank| rank.job_rank.is_some_and(|number| seen.insert(number)));
        for rank in self.ranks.values_mut() {
            let largest = rank.memberships.iter().max_by_key(|of| (of.ranks, of.member.communicator));
            let in_largest = largest.map(|of| of.member.rank);
            rank.place.rank = if are_unique { rank.job_rank.or(in_largest) } else { in_largest };
        }
    }

    /// A port's place is what the ranks that use it have in common. Running ranks count before ended ones.
    fn place_ports(&mut self) {
        let mut placed = FxHashMap::<PortId, (bool, Place)>::default();
        self.ports.values_mut().for_each(|port| port.ranks = 0);
        for rank in self.ranks.values() {
            let is_running = rank.is_listed && rank.exit.is_none();
            self.ports.entry(rank.port).and_modify(|port| port.ranks += u32::from(is_running));
            match placed.get_mut(&rank.port) {
                Some((true, _)) if !is_running => {}
                Some((was_running, place)) if *was_running == is_running => {
                    let pod = place.pod.take().filter(|pod| Some(pod) == rank.place.pod.as_ref());
                    *place = Place { rank: None, gpu: None, gpu_uuid: None, pod, ..rank.place.clone() };
                }
                _ => drop(placed.insert(rank.port, (is_running, rank.place.clone()))),
            }
        }
        for (id, (_, place)) in placed {
            self.ports.entry(id).and_modify(|port| port.place = place.into());
        }
    }

    /// The most at one time, so that workers that restart are not counted again.
    fn count(&mut self) {
        let running = self.ranks.values().filter(|rank| rank.is_listed && rank.exit.is_none()).count();
        let largest = self.communicators.values().map(|communicator| communicator.members.len()).max();
        self.max_ranks = self.max_ranks.max(running).max(largest.unwrap_or(0));
        if !self.ranks.is_empty() {
            self.has_used_rdma = self.ranks.values().any(|rank| rank.hardware.uses_rdma);
        }
        let nodes: BTreeSet<_> = self.ranks.values().map(|rank| &rank.place.node).collect();
        self.max_nodes = self.max_nodes.max(nodes.len()).min(self.max_ranks);
    }

    pub(crate) fn declare_rate(&mut self, node: &str, bits_per_second_per_gpu: Option<u64>) {
        self.declared_rates.insert(node.into(), bits_per_second_per_gpu);
    }

    pub(crate) fn declared_rate(&self, port: &Port) -> Option<u64> {
        *self.declared_rates.get(&port.place.node)?
    }

    pub(crate) fn has_used_rdma(&self) -> bool {
        self.has_used_rdma
    }

    /// The most ranks, and nodes, that the job has had.
    pub(crate) fn size(&self) -> (usize, usize) {
        (self.max_ranks, self.max_nodes)
    }

    /// By NCCL's word, whether or not all of its ranks were seen.
    pub(crate) fn largest_communicator(&self) -> usize {
        self.largest_communicator
    }

    pub(crate) fn local(&self, agent: AgentId, rank: LocalRank) -> Option<RankId> {
        self.local.get(&agent)?.get(&rank).copied()
    }

    /// That of its first rank.
    pub(crate) fn place_of(&self, agent: AgentId) -> Option<&Place> {
        Some(&self.rank(*self.local.get(&agent)?.values().next()?)?.place)
    }

    pub(crate) fn ranks_of(&self, agent: AgentId) -> usize {
        self.local.get(&agent).map_or(0, BTreeMap::len)
    }

    pub(crate) fn has_running_ranks(&self, agent: AgentId) -> bool {
        let mut ranks = self.local.get(&agent).into_iter().flat_map(BTreeMap::values);
        ranks.any(|&id| self.rank(id).is_some_and(|rank| rank.exit.is_none()))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.agents().any(|agent| self.has_running_ranks(agent))
    }

    pub(crate) fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.local.keys().copied()
    }

    pub(crate) fn member(&self, member: Member) -> Option<RankId> {
        self.state_of(member).map(|state| state.rank)
    }

    pub(crate) fn state_of(&self, member: Member) -> Option<MemberState> {
        self.communicators.get(&member.communicator)?.members.get(&member.rank).copied()
    }

    /// When a member exited or left, whichever came first.
    pub(crate) fn ended_at(&self, member: MemberState) -> Option<Nanos> {
        let exit = self.rank(member.rank).and_then(|rank| rank.exit);
        exit.map(|exit| exit.at).into_iter().chain(member.left_at).min()
    }

    /// When a communicator first lost a member or a proxy thread. Its peers then meet errors, and stop too.
    pub(crate) fn broken_at(&self, id: CommId) -> Option<Nanos> {
        let members = self.communicator(id)?.members.values();
        members.flat_map(|&member| [self.ended_at(member), member.proxy_stopped_at]).flatten().min()
    }

    pub(crate) fn communicator(&self, id: CommId) -> Option<&Communicator> {
        self.communicators.get(&id)
    }

    pub(crate) fn communicators(&self) -> impl Iterator<Item = &Communicator> {
        self.communicators.values()
    }

    /// Those that are in some communicator.
    pub(crate) fn working(&self) -> impl Iterator<Item = (RankId, &Rank)> {
        self.ranks_by_id().filter(|(_, rank)| rank.is_listed && rank.ended_at.is_none())
    }

    pub(crate) fn rank(&self, id: RankId) -> Option<&Rank> {
        self.ranks.get(&id)
    }

    pub(crate) fn ranks(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.values()
    }

    pub(crate) fn ranks_by_id(&self) -> impl Iterator<Item = (RankId, &Rank)> {
        self.ranks.iter().map(|(&id, rank)| (id, rank))
    }

    pub(crate) fn port(&self, id: PortId) -> Option<&Port> {
        self.ports.get(&id)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.values()
    }

    /// The ports that two ranks talk through; `None` within a node, where there is no cable.
    pub(crate) fn between(&self, from: RankId, to: RankId) -> Option<Ports> {
        let (from, to) = (self.rank(from)?, self.rank(to)?);
        (from.place.node != to.place.node).then_some((from.port, to.port))
    }
}
