//! Which ports NCCL gives a GPU. It takes those with the fastest path, the nearest of these, and divides them among
//! the GPUs of a communicator that are as near.

use std::collections::BTreeSet;

use ncclscope_journal::Process;

use super::hca_list;
use super::machine::{Function, Gpu, Machine, Port};

/// About what NCCL expects between two sockets.
const GIGABITS_BETWEEN_SOCKETS: u32 = 80;

/// Indexes in [`Machine::ports`].
pub(super) type Ports = BTreeSet<usize>;

/// What NCCL found when a process started. It never looks again.
#[derive(Clone, Default)]
pub(super) struct Candidates {
    pub(super) usable: Ports,
    pub(super) best: Ports,
    /// Those that would have been as near, whatever their state.
    pub(super) near: Ports,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Choice {
    pub(super) ports: Ports,
    pub(super) sharing: Sharing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Sharing {
    /// Any other GPU that uses one of the ports uses them all alike.
    #[default]
    Exact,
    /// So many GPUs each spread their traffic over all of them, and there is a card or more for each.
    Striped(u32),
    /// There are fewer cards than GPUs, and who has which is not known.
    Pooled,
    /// The GPU has that many to itself, but maybe not these.
    Guessed,
}

impl Candidates {
    pub(super) fn of(machine: &Machine, process: &Process, gpu: Option<&Gpu>) -> Self {
        let is_open = |it: &Function| it.verbs_device.is_some_and(|it| process.verbs_devices.contains(&it));
        let knows_open = machine.ports.iter().flat_map(|port| &port.functions).any(is_open);
        // The list is for NCCL's own code, which does not drive EFA.
        let is_listed = |port: &Port, function: &Function| {
            port.model.as_ref().is_some_and(|model| model.starts_with("0x1d0f:"))
                || hca_list::allows(&process.hca_list, &function.name, port.number)
        };
        let those = |is_so: &dyn Fn(&Port) -> bool| {
            Ports::from_iter((0..machine.ports.len()).filter(|&index| is_so(&machine.ports[index])))
        };
        let usable = those(&|port| {
            port.is_up && port.functions.iter().any(|it| is_listed(port, it) && (is_open(it) || !knows_open))
        });
        let best = best_of(machine, &usable, gpu);
        let near = gpu.zip(best.first()).map(|(gpu, &first)| {
            let least = gpu.pci.nearness(&machine.ports[first].pci);
            those(&|port| {
                gpu.pci.nearness(&port.pci) >= least && port.functions.iter().any(|it| is_listed(port, it))
            })
        });
        Self { near: near.unwrap_or_else(|| best.clone()), usable, best }
    }
}

pub(super) fn best_of(machine: &Machine, ports: &Ports, gpu: Option<&Gpu>) -> Ports {
    let cards = cards(machine, ports);
    let Some(gpu) = gpu else { return if cards.len() == 1 { ports.clone() } else { Ports::new() } };
    let worth = |card: &Ports| {
        let nearness = gpu.pci.nearness(&machine.ports[*card.first()?].pci);
        let across = (!nearness.is_same_socket).then_some(GIGABITS_BETWEEN_SOCKETS);
        let limits = [gigabits(machine, card), gpu.pcie.map(|link| link.gigabits()), across];
        Some((limits.into_iter().flatten().min(), nearness))
    };
    let most = cards.iter().map(worth).max();
    cards.iter().filter(|card| Some(worth(card)) == most).flatten().copied().collect()
}

/// `rivals` are the best ports of each rank here. `is_without` says whether the rank is in a communicator between
/// nodes that lacks one of these GPUs.
pub(super) fn choose(
    machine: &Machine,
    (bus_id, best): (Option<&str>, &Ports),
    rivals: &BTreeSet<Ports>,
    is_without: impl FnOnce(&[&str]) -> bool,
) -> Choice {
    let mut pool = best.clone();
    while let Some(more) = rivals.iter().find(|its| !its.is_disjoint(&pool) && !its.is_subset(&pool)) {
        pool.extend(more);
    }
    // A GPU with no NIC of its own borrows its neighbours'.
    if rivals.iter().any(|its| !its.is_disjoint(&pool) && *its != pool) {
        return Choice { ports: pool, sharing: Sharing::Pooled };
    }
    let cards = cards(machine, best);
    let Some((bus_id, gpu)) =
        bus_id.and_then(|it| machine.gpus.get_key_value(it)).filter(|_| cards.len() > 1)
    else {
        return Choice { ports: pool, sharing: Sharing::Exact };
    };
    let nearness = |gpu: &Gpu| best.iter().map(|&port| gpu.pci.nearness(&machine.ports[port].pci)).min();
    let siblings = machine.gpus.iter().filter(|(_, other)| nearness(other) >= nearness(gpu));
    let siblings = Vec::from_iter(siblings.map(|(bus_id, _)| bus_id.as_str()));
    let (gpus, position) = (siblings.len(), siblings.iter().position(|it| it == bus_id).unwrap_or(0));
    let share = |first: usize| {
        (0..cards.len().div_ceil(gpus)).flat_map(|it| &cards[(first + it) % cards.len()]).copied().collect()
    };

    // On a flat bus NCCL goes by a topology file, which only the job's own container has.
    let is_on_a_switch = match nearness(gpu).map_or(0, |it| it.common_bridges) {
        0 => false,
        1 => machine.gpus.values().any(|other| other.pci.nearness(&gpu.pci).common_bridges == 0),
        _ => true,
    };
    let divides_evenly = cards.len() <= gpus || (cards.len().is_power_of_two() && gpus.is_power_of_two());
    let (ports, sharing) = match is_on_a_switch {
        _ if gpus == 1 => (pool, Sharing::Exact),
        true if divides_evenly && !is_without(&siblings) => {
            (share(first_card(position, cards.len())), Sharing::Exact)
        }
        _ if cards.len() < gpus => (pool, Sharing::Pooled),
        true => (pool, Sharing::Striped(gpus as u32)),
        false => (share(position * (cards.len() / gpus)), Sharing::Guessed),
    };
    Choice { ports, sharing }
}

/// NCCL reverses the bits of a GPU's number, so that neighbours start far apart.
fn first_card(gpu: usize, cards: usize) -> usize {
    if cards.is_power_of_two() { gpu.reverse_bits() >> (usize::BITS - cards.ilog2()) } else { gpu }
}

/// The ports, card by card, in the order of their addresses.
pub(super) fn cards(machine: &Machine, ports: &Ports) -> Vec<Ports> {
    let card = |&index: &usize| machine.ports[index].pci.card();
    let mut ports = Vec::from_iter(ports.iter().copied());
    ports.sort_by_key(card);
    ports
        .chunk_by(|a, b| card(a).is_some() && card(a) == card(b))
        .map(|its| its.iter().copied().collect())
        .collect()
}

pub(super) fn gigabits(machine: &Machine, ports: &Ports) -> Option<u32> {
    ports.iter().try_fold(0, |sum: u32, &index| Some(sum.saturating_add(machine.ports[index].gigabits?)))
}
