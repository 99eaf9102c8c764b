//! Which of a job's pods work together. A server's replicas, or the trials of a sweep, share no communicator.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::agents::AgentId;
use crate::roster::Roster;

/// The names of the pods that have ranks, grouped where communicators connect them.
pub(crate) fn pod_groups(roster: &Roster) -> Vec<Vec<String>> {
    let mut sets = DisjointSets::default();
    for communicator in roster.communicators() {
        let agents = communicator.members.values().map(|member| member.rank.agent);
        agents.tuple_windows().for_each(|(one, other)| sets.join(one, other));
    }
    let listed = roster.ranks_by_id().filter(|(_, rank)| rank.is_listed);
    let pods = listed.filter_map(|(id, rank)| Some((sets.root(id.agent), rank.place.pod.as_ref()?)));
    let groups = pods.sorted().dedup().chunk_by(|(root, _)| *root);
    groups.into_iter().map(|(_, pods)| pods.map(|(_, name)| name.clone()).collect()).collect()
}

#[derive(Default)]
struct DisjointSets {
    parents: FxHashMap<AgentId, AgentId>,
}

impl DisjointSets {
    fn root(&mut self, mut agent: AgentId) -> AgentId {
        while let Some(&parent) = self.parents.get(&agent) {
            let grandparent = self.parents.get(&parent).copied().unwrap_or(parent);
            self.parents.insert(agent, grandparent);
            agent = grandparent;
        }
        agent
    }

    fn join(&mut self, one: AgentId, other: AgentId) {
        let (one, other) = (self.root(one), self.root(other));
        if one != other {
            self.parents.insert(one.max(other), one.min(other));
        }
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_protocol::observation::{CommId, Hardware, LocalRank, Member, Membership, Rank};

    use super::*;
    use crate::input::AgentIdentity;

    #[test]
    fn pods_are_grouped_through_any_chain_of_communicators() {
        let mut roster = Roster::default();
        for (number, communicators) in (0..).zip([&[1][..], &[3], &[1, 2], &[2], &[3], &[4]]) {
            let membership = |&id| {
                let member = Member { communicator: CommId(id), rank: number };
                Membership { member, ranks: 8, has_left: false, has_proxy_stopped: false }
            };
            let rank = Rank {
                id: LocalRank(0),
                pid: 1,
                node: String::new(),
                job_rank: None,
                has_exited: false,
                exit_status: None,
                exit_signal: None,
                ended_at: None,
                setup: String::new(),
                memberships: communicators.iter().map(membership).collect(),
                hardware: Hardware::default(),
            };
            let identity =
                AgentIdentity { id: number.to_string(), pod: Some(number.to_string()), node: None };
            roster.replace(AgentId(number), &identity, vec![rank], 0);
        }
        assert_eq!(pod_groups(&roster), [&["0", "2", "3"][..], &["1", "4"], &["5"]]);
    }
}
