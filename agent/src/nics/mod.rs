//! Which RDMA ports each rank uses, and what those say of themselves. NCCL tells a profiler nothing of that, so
//! `choice` follows its rule, and `audit` holds the outcome against the ports' counters.
//!
//! A NIC's firmware answers for its counters, which can be slow. So all reading is in a [`Scan`], which can run on
//! another thread.

mod audit;
mod choice;
mod counters;
mod hca_list;
mod machine;
mod pci;
mod sysfs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_journal::Process;
use ncclscope_protocol::observation::{Hardware, LocalRank, Nic, NicStatus};

use self::audit::Audit;
use self::choice::{Candidates, Choice, Ports, Sharing};
use self::machine::{Machine, Port};
pub use self::sysfs::Sysfs;
use crate::SECOND;
use crate::rank::Rank;
use crate::rounds::Now;

const SCAN_EVERY: i64 = 2 * SECOND;
/// A reply's limit.
const MAX_NICS_OF_A_RANK: usize = 32;

/// One reading of sysfs.
pub struct Scan {
    machine: Machine,
    /// The verbs devices and GPUs to look for, if ranks have come.
    wanted: Option<(BTreeSet<u32>, BTreeSet<String>)>,
}

impl Scan {
    /// It may block.
    pub fn read(&mut self, sysfs: &dyn Sysfs) {
        if let Some((verbs_devices, gpus)) = &self.wanted {
            self.machine.discover(sysfs, verbs_devices, gpus);
        }
        self.machine.refresh(sysfs);
    }
}

#[derive(Default)]
pub(crate) struct Nics {
    machine: Machine,
    scanned_at: i64,
    first_interface_bytes: Option<u64>,
    pub(crate) statuses: Vec<NicStatus>,
    /// The round in which they were last read.
    pub(crate) read_in: u64,
}

/// What is known of one rank's.
#[derive(Default)]
pub(crate) struct RankNics {
    is_looked_for: bool,
    candidates: Option<Candidates>,
    /// It stays, so that communicators that come and go do not change the rank's port.
    was_without_a_sibling: bool,
    audit: Audit,
}

impl RankNics {
    /// Takes all that the rank's NIC has sent for NCCL.
    pub(crate) fn count(&mut self, sent_bytes: u64) {
        if self.candidates.is_some() {
            self.audit.count(sent_bytes);
        }
    }
}

/// Running ranks, each with its process.
pub(crate) type Ranks<'a> = Vec<(&'a Process, &'a mut Rank)>;

impl Nics {
    pub(crate) fn is_due<'a>(&self, now: Now, mut ranks: impl Iterator<Item = &'a Rank>) -> bool {
        let is_stale = !self.machine.ports.is_empty() && now.age_of(self.scanned_at) >= SCAN_EVERY;
        ranks.any(|rank| !rank.nics.is_looked_for || (is_stale && rank.hardware.uses_rdma))
    }

    pub(crate) fn begin_scan(&mut self, now: Now, mut ranks: Ranks) -> Scan {
        let wanted = ranks.iter().any(|(_, rank)| !rank.nics.is_looked_for).then(|| {
            let verbs_devices = ranks.iter().flat_map(|(process, _)| &process.verbs_devices).copied();
            (verbs_devices.collect(), ranks.iter().filter_map(|(_, rank)| bus_id(rank)).collect())
        });
        for (_, rank) in &mut ranks {
            rank.nics.is_looked_for = true;
            rank.nics.audit.begin_scan();
        }
        self.scanned_at = now.nanos;
        Scan { machine: self.machine.clone(), wanted }
    }

    /// Returns whether some rank's hardware has changed.
    pub(crate) fn finish_scan(&mut self, now: Now, Scan { machine, .. }: Scan, mut ranks: Ranks) -> bool {
        ranks.retain(|(_, rank)| rank.nics.is_looked_for);
        let gpu = |rank: &Rank| machine.gpus.get(&bus_id(rank)?);
        for (process, rank) in ranks.iter_mut().filter(|(_, rank)| rank.nics.candidates.is_none()) {
            rank.nics.candidates = Some(Candidates::of(&machine, process, gpu(rank)));
        }
        let first = *self.first_interface_bytes.get_or_insert(machine.interface_bytes);
        let over_rdma = || ranks.iter().map(|(_, rank)| &**rank).filter(|rank| rank.hardware.uses_rdma);
        let sent = over_rdma().map(|rank| rank.nics.audit.covered_bytes()).fold(0, u64::saturating_add);
        let is_over_sockets =
            audit::went_over_sockets(&machine, machine.interface_bytes.saturating_sub(first), sent);

        let rivals =
            BTreeSet::from_iter(over_rdma().filter_map(|it| Some(it.nics.candidates.as_ref()?.best.clone())));
        let choose = |rank: &Rank| {
            let mut is_without = rank.nics.was_without_a_sibling;
            let best = rank.nics.candidates.as_ref().map(|it| it.best.clone()).unwrap_or_default();
            let choice = choice::choose(&machine, (bus_id(rank).as_deref(), &best), &rivals, |siblings| {
                is_without = is_without || is_without_some(now, rank, siblings, machine.gpus.len(), &ranks);
                is_without
            });
            (choice, is_without)
        };
        let choices = Vec::from_iter(ranks.iter().map(|(_, rank)| choose(rank)));

        let (mut statuses, mut has_changed) = (BTreeMap::new(), false);
        for ((_, rank), (choice, is_without)) in ranks.iter_mut().zip(choices) {
            let mut hardware = Hardware {
                gpu: rank.hardware.gpu.clone(),
                gpu_uuid: rank.hardware.gpu_uuid.clone(),
                ..Hardware::default()
            };
            let gpu = gpu(rank);
            let RankNics { candidates, audit, was_without_a_sibling, .. } = &mut rank.nics;
            *was_without_a_sibling = is_without;
            if let Some(candidates) =
                candidates.as_ref().filter(|_| rank.hardware.uses_rdma && !is_over_sockets)
            {
                let choice = audit.correct(&machine, candidates, gpu, choice);
                let used = if choice.sharing == Sharing::Guessed { &candidates.best } else { &choice.ports };
                for &index in candidates.near.union(used) {
                    let status =
                        statuses.entry(index).or_insert_with(|| status(&machine.ports[index], rank.id));
                    if used.contains(&index) && !status.is_used {
                        (status.is_used, status.rank) = (true, rank.id);
                    }
                }
                describe(&machine, &choice, &mut hardware);
            } else {
                hardware.nics.extend(machine.ports.iter().find(|port| port.is_up).map(nic));
            }
            has_changed |= rank.set_hardware(hardware);
        }
        if !ranks.is_empty() {
            (self.statuses, self.read_in) = (statuses.into_values().collect(), now.round);
            self.statuses.sort_by(|a, b| a.name.cmp(&b.name));
        }
        self.machine = machine;
        has_changed
    }
}

fn bus_id(rank: &Rank) -> Option<String> {
    rank.hardware.gpu.as_ref().map(|bus_id| bus_id.to_ascii_lowercase())
}

/// Whether the rank is in a communicator between nodes that lacks one of these GPUs. NCCL then gives it their NICs too.
fn is_without_some(now: Now, rank: &Rank, gpus: &[&str], gpus_of_the_machine: usize, ranks: &Ranks) -> bool {
    rank.communicators().any(|(id, shape, joined_at)| {
        let is_member = |gpu: &&str| {
            ranks.iter().any(|(_, it)| bus_id(it).as_deref() == Some(*gpu) && it.shape_in(id).is_some())
        };
        // The ranks of a node join within a moment of each other.
        let is_known_to_lack = || now.age_of(joined_at) > SECOND && !gpus.iter().all(is_member);
        shape.nodes > 1
            && ((shape.ranks / shape.nodes) as usize) < gpus_of_the_machine
            && (shape.ranks == shape.nodes || is_known_to_lack())
    })
}

fn describe(machine: &Machine, Choice { ports, sharing }: &Choice, hardware: &mut Hardware) {
    let gigabits = |ports: &Ports| choice::gigabits(machine, ports);
    hardware.uses_rdma = true;
    hardware.nics = ports.iter().take(MAX_NICS_OF_A_RANK).map(|&index| nic(&machine.ports[index])).collect();
    hardware.nics.sort_by(|a, b| a.name.cmp(&b.name));
    hardware.has_own_share = matches!(sharing, Sharing::Striped(_));
    hardware.are_nics_guessed = *sharing == Sharing::Guessed;
    hardware.assured_gigabits = match *sharing {
        Sharing::Exact => None,
        Sharing::Striped(gpus) => gigabits(ports).map(|all| all / gpus),
        Sharing::Pooled => choice::cards(machine, ports).iter().filter_map(gigabits).max(),
        Sharing::Guessed => gigabits(ports),
    };
}

fn nic(port: &Port) -> Nic {
    Nic { name: port.name(), model: port.model.clone(), negotiated_gigabits: port.gigabits }
}

fn status(port: &Port, rank: LocalRank) -> NicStatus {
    NicStatus {
        name: port.name(),
        rank,
        is_used: false,
        model: port.model.clone(),
        // A device in software has no address.
        slot: port
            .pci
            .card()
            .map_or_else(|| port.name(), |_| format!("{}/{}", port.pci.address, port.number)),
        is_up: port.is_up,
        gigabits: port.gigabits,
        pcie: port.pcie,
        counters: port.growth,
    }
}
