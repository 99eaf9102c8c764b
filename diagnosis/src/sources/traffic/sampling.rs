//! Which agents keep chunks in the coming round, and how many. A small job sends them all. A large one
//! costs the collector no more: its agents take turns, and suspects are always in.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::agents::AgentId;
use crate::roster::Roster;

/// With `MAX_PER_RANK`, this holds a job's replies to about 3 MB a second, and a rank's to about 80 kB.
const CHUNKS_PER_ROUND: usize = 100_000;
/// Where senders time their own links, chunks only serve to check that they rightly can.
const CHUNKS_PER_ROUND_IF_SENDER_TIMED: usize = 10_000;
const MAX_PER_RANK: usize = 4096;
/// Fewer would not make the samples for a verdict.
const MIN_PER_RANK: usize = 256;
const CHUNKS_OF_A_SUSPECT: usize = 1024;
const MAX_SUSPECT_RANKS: usize = 64;

const LINKS_PER_ROUND: usize = 16_384;
const MIN_LINKS_PER_RANK: usize = 3;

#[derive(Default)]
pub(super) struct Sampling {
    of_everyone: Option<usize>,
    of_some: FxHashMap<AgentId, usize>,
    last_in_turn: Option<AgentId>,
    links_per_rank: usize,
}

impl Sampling {
    /// `links` gives the agents at the ends of each link, and whether it is a suspect that takes both to time.
    pub(super) fn plan(
        &mut self,
        roster: &Roster,
        is_sender_timed: bool,
        links: impl Iterator<Item = (AgentId, AgentId, bool)>,
    ) {
        let ranks = roster.agents().map(|agent| roster.ranks_of(agent)).sum::<usize>().max(1);
        let budget = if is_sender_timed { CHUNKS_PER_ROUND_IF_SENDER_TIMED } else { CHUNKS_PER_ROUND };
        self.links_per_rank = LINKS_PER_ROUND / ranks;
        self.of_some.clear();
        self.of_everyone = Some((budget / ranks).min(MAX_PER_RANK)).filter(|&chunks| chunks >= MIN_PER_RANK);
        if self.of_everyone.is_some_and(|chunks| chunks >= CHUNKS_OF_A_SUSPECT) {
            return;
        }
        // Half the room is for those in turn, and half for their peers.
        let mut room = budget / MIN_PER_RANK / 2;
        let in_turn =
            if self.of_everyone.is_some() { FxHashSet::default() } else { self.next_in_turn(roster, room) };
        self.of_some.extend(in_turn.iter().map(|&agent| (agent, MIN_PER_RANK)));
        let mut room_for_suspects = MAX_SUSPECT_RANKS;
        for (sender, receiver, is_suspect) in links {
            if is_suspect {
                self.admit(roster, sender, CHUNKS_OF_A_SUSPECT, &mut room_for_suspects);
                self.admit(roster, receiver, CHUNKS_OF_A_SUSPECT, &mut room_for_suspects);
            } else if in_turn.contains(&sender) {
                self.admit(roster, receiver, MIN_PER_RANK, &mut room);
            }
        }
    }

    fn admit(&mut self, roster: &Roster, agent: AgentId, chunks: usize, room: &mut usize) {
        if *room > 0 && self.of_some.get(&agent).is_none_or(|&planned| planned < chunks) {
            *room = room.saturating_sub(roster.ranks_of(agent));
            self.of_some.insert(agent, chunks);
        }
    }

    fn next_in_turn(&mut self, roster: &Roster, mut room: usize) -> FxHashSet<AgentId> {
        let mut agents: Vec<_> = roster.agents().collect();
        agents.sort_unstable_by_key(|&agent| (Some(agent) <= self.last_in_turn, agent));
        let fits = |agent: &AgentId| {
            let had_room = room > 0;
            room = room.saturating_sub(roster.ranks_of(*agent));
            had_room
        };
        let in_turn: Vec<_> = agents.into_iter().take_while(fits).collect();
        self.last_in_turn = in_turn.last().copied();
        in_turn.into_iter().collect()
    }

    pub(super) fn chunks(&self, agent: AgentId) -> Option<u32> {
        self.of_some.get(&agent).copied().or(self.of_everyone).map(|chunks| chunks as u32)
    }

    pub(super) fn links_per_rank(&self) -> u32 {
        self.links_per_rank.max(MIN_LINKS_PER_RANK) as u32
    }
}
