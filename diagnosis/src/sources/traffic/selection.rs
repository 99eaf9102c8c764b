//! Which links the locator is shown. A healthy one matters near a suspect, or as one of many that speak for a rail, a
//! large switch or the fabric. For those a sample does as well, and costs a large job far less.

use std::hash::BuildHasher;

use ncclscope_model::Place;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::agents::AgentId;
use crate::job::JobContext;
use crate::roster::Ports;

const MIN_SAMPLE: usize = 4096;
/// A group with at most one in so many of the job's pods is shown whole.
const SMALL_GROUP: usize = 32;
/// So that even the smallest group that is sampled shows more healthy links than there are suspects.
const SAMPLED_PER_SUSPECT: usize = 2 * SMALL_GROUP;

pub(super) struct Selection {
    near: FxHashSet<AgentId>,
    /// Of the other links.
    one_in: u64,
}

impl Selection {
    pub(super) fn of(job: &JobContext, links: usize, suspects: &[Ports]) -> Self {
        let one_in = (links / (suspects.len() * SAMPLED_PER_SUSPECT).max(MIN_SAMPLE)).max(1) as u64;
        let near = if one_in > 1 { near(job, suspects) } else { FxHashSet::default() };
        Self { near, one_in }
    }

    pub(super) fn has(&self, ports: Ports, agents: [AgentId; 2]) -> bool {
        FxBuildHasher.hash_one(ports).is_multiple_of(self.one_in)
            || agents.iter().any(|it| self.near.contains(it))
    }
}

/// The agents that share a node or a small group with a suspect.
fn near(JobContext { roster, topology, .. }: &JobContext, suspects: &[Ports]) -> FxHashSet<AgentId> {
    let ports = suspects.iter().flat_map(|&(from, to)| [from, to]).filter_map(|port| roster.port(port));
    let places: Vec<&Place> = ports.map(|port| &*port.place).collect();
    let nodes: FxHashSet<_> = places.iter().map(|place| &place.node).collect();
    let mut groups: FxHashMap<_, _> =
        places.iter().flat_map(|place| topology.groups(place)).map(|name| (name, Vec::new())).collect();
    let mut near = FxHashSet::default();
    for (agent, place) in roster.agents().filter_map(|agent| Some((agent, roster.place_of(agent)?))) {
        near.extend(nodes.contains(&place.node).then_some(agent));
        for name in topology.groups(place) {
            groups.entry(name).and_modify(|members| members.push(agent));
        }
    }
    let most = roster.agents().count() / SMALL_GROUP;
    near.extend(groups.into_values().filter(|members| members.len() <= most).flatten());
    near
}
