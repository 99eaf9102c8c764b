//! NICs that have come up slower than they should. Many are slow by design, such as those for storage, and a card
//! may sit in a narrow slot. So a NIC is held only to the same model in the same slot, where other nodes use it.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use ncclscope_model::evidence::{Basis, Evidence, Fault, NicLimit, Shortfall, Symptom};
use ncclscope_model::{FindingKind, Location, Place};
use ncclscope_protocol::observation::{NicStatus, PcieLink};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Nic, Node};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::{Nanos, SECOND};

/// A job's nodes report one after another, and the first few may not be typical.
const CONFIRMED_AFTER: Nanos = 3 * SECOND;
const MAX_FAULTS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Nameplate {
    pub(super) is_used: bool,
    /// And was when the job started.
    is_down: bool,
    model: u64,
    /// With the model.
    slot: u64,
    gigabits: Option<u32>,
    pcie: Option<PcieLink>,
}

impl Nameplate {
    pub(super) fn of(
        &NicStatus { is_used, ref model, ref slot, is_up, gigabits, pcie, .. }: &NicStatus,
    ) -> Self {
        let (model, slot) = (FxBuildHasher.hash_one(model), FxBuildHasher.hash_one((model, slot)));
        Self { is_used, is_down: !is_up && !is_used, model, slot, gigabits, pcie }
    }

    /// In gigabits a second: the port's, and the PCIe link's.
    fn limits(&self) -> [Option<u32>; 2] {
        [self.gigabits, self.pcie.map(PcieLink::gigabits)]
    }
}

#[derive(Default)]
pub(super) struct Degraded {
    /// By node and NIC.
    faults: BTreeMap<(String, String), Fault>,
}

/// The limits of the NICs that are in use in one slot, each in order.
type Peers = [Vec<u32>; 2];

struct Comparison {
    slots: FxHashMap<u64, Peers>,
    /// The most that a node uses, by its number of ranks.
    used_nics: FxHashMap<usize, usize>,
    slow_below: f64,
}

impl Degraded {
    pub(super) fn compare(&mut self, job: &JobContext, nodes: &mut BTreeMap<String, Node>) {
        if nodes.is_empty() {
            return;
        }
        let mut ranks = FxHashMap::<&str, usize>::default();
        job.roster.working().for_each(|(_, rank)| *ranks.entry(&rank.place.node).or_default() += 1);
        nodes
            .iter_mut()
            .for_each(|(name, node)| node.ranks = node.ranks.max(ranks.get(&**name).copied().unwrap_or(0)));

        let comparison = Comparison::of(nodes, f64::from(job.settings.slow_below_percent) / 100.0);
        let all = nodes.iter().flat_map(|(name, node)| node.nics.iter().map(move |nic| (name, node, nic)));
        let found = all.filter_map(|(name, node, nic)| {
            Some(((name.clone(), nic.name.clone()), comparison.accuse(node, nic)?))
        });
        let mut earlier = std::mem::take(&mut self.faults);
        for (key, symptom) in found.take(MAX_FAULTS) {
            let fault = match earlier.remove(&key) {
                Some(fault) => Fault { symptom, ..fault },
                None => Fault::new(symptom, Location::At(place(job, &key)), job.time(job.now)),
            };
            self.faults.insert(key, fault);
        }
    }

    pub(super) fn evidence(
        &self,
        job: &JobContext,
        nodes: &BTreeMap<String, Node>,
        findings: &Lifecycle,
    ) -> Vec<Evidence> {
        let confirmed =
            self.faults.values().filter(|fault| job.now - job.nanos(fault.since) >= CONFIRMED_AFTER);
        // No traffic would ever clear an earlier diagnosis's finding of a NIC that is not in use.
        let is_mended = |at: &Place, expected: Option<u64>| {
            let mut nics = nodes.get(&at.node).into_iter().flat_map(|node| &node.nics);
            nics.any(|Nic { name, nameplate: it, .. }| {
                let is_fast = it.limits().into_iter().flatten().min().map(|it| u64::from(it) * 1_000_000_000)
                    >= expected;
                at.nics == std::slice::from_ref(name) && !it.is_used && !it.is_down && is_fast
            })
        };
        let mended = findings.restored().filter(|it| {
            it.kind == FindingKind::SlowNode
                && it.location.at().is_some_and(|at| is_mended(at, it.measure.expected_bits_per_second()))
        });
        let cleared = mended.map(|it| Evidence::Cleared(it.kind, it.component(), job.time(job.now)));
        confirmed.cloned().map(Evidence::from).chain(cleared).collect()
    }
}

/// With its GPU and rank, if it is one rank's alone.
fn place(job: &JobContext, (node, nic): &(String, String)) -> Place {
    let on_node = || job.roster.ports().map(|port| &*port.place).filter(|place| place.node == *node);
    let mut own = on_node().filter(|place| place.nics == std::slice::from_ref(nic));
    own.next().cloned().unwrap_or_else(|| Place {
        node: node.clone(),
        pod: on_node().next().and_then(|place| place.pod.clone()),
        nics: vec![nic.clone()],
        ..Place::default()
    })
}

fn used(node: &Node) -> impl Iterator<Item = &Nameplate> {
    node.nics.iter().map(|nic| &nic.nameplate).filter(|it| it.is_used)
}

impl Comparison {
    fn of(nodes: &BTreeMap<String, Node>, slow_below: f64) -> Self {
        let (mut slots, mut used_nics) = (FxHashMap::<u64, Peers>::default(), FxHashMap::default());
        for node in nodes.values() {
            let most = used_nics.entry(node.ranks).or_default();
            *most = used(node).count().max(*most);
            for nic in used(node) {
                let peers = slots.entry(nic.slot).or_default();
                peers.iter_mut().zip(nic.limits()).for_each(|(all, own)| all.extend(own));
            }
        }
        slots.values_mut().flatten().for_each(|all| all.sort_unstable());
        Self { slots, used_nics, slow_below }
    }

    fn accuse(&self, node: &Node, Nic { nameplate: nic, .. }: &Nic) -> Option<Symptom> {
        // NCCL passes over a port that is down or slow. That is a fault only if no other has taken its place.
        if !nic.is_used && used(node).count() >= self.used_nics[&node.ranks] {
            return None;
        }
        let peers = self.slots.get(&nic.slot)?;
        let usual = peers.each_ref().map(|all| all.get(all.len() / 2).copied());
        let is_below = |own: Option<u32>, usual: u32| {
            own.is_some_and(|own| f64::from(own) < f64::from(usual) * self.slow_below)
        };
        let [rate, pcie] = nic.limits();
        let (limit, index, own, expected) = match (usual, nic.pcie) {
            ([Some(usual), _], _) if nic.is_down => (NicLimit::Down, 0, Some(0), usual),
            ([Some(usual), _], _) if is_below(rate, usual) => (NicLimit::PortRate, 0, rate, usual),
            // A link that is narrow, and still faster than the port, costs nothing.
            ([Some(port), Some(bus)], Some(PcieLink { lanes, gigatransfers }))
                if is_below(pcie, port.min(bus)) =>
            {
                (NicLimit::Pcie { lanes, gigatransfers }, 1, pcie, port.min(bus))
            }
            _ => return None,
        };
        // A node whose NICs are all slower may be cabled so. With only one, it takes most other nodes to tell.
        let siblings = Vec::from_iter(used(node).filter(|it| it.model == nic.model && it.slot != nic.slot));
        let agreeing = peers[index].len() - peers[index].partition_point(|&it| Some(it) < usual[index]);
        let is_odd = match siblings.is_empty() {
            true => agreeing >= 2 && 2 * agreeing > peers[index].len(),
            false => siblings.iter().any(|it| it.limits()[index] >= usual[index]),
        };
        let bits = |gigabits: u32| f64::from(gigabits) * 1e9;
        let shortfall = Shortfall {
            rate: Ok(bits(own?)),
            reference: Some((bits(expected), Basis::ComparableNodes)),
            test: None,
        };
        is_odd.then_some(Symptom::DegradedNic { shortfall, limit, is_used: nic.is_used })
    }
}
