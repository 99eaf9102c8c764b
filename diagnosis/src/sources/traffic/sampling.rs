//! Which agents keep chunks in the coming round, and how many. A small job sends them all. A large one
//! costs the collector little more: its agents take turns, and suspects are always in.

use rustc_hash::FxHashMap;

use super::summary::Summary;
use crate::agents::AgentId;
use crate::roster::Roster;

/// With `MAX_PER_RANK`, this holds most jobs' replies to about 3 MB a second, and a rank's to about 80 kB.
const CHUNKS_PER_ROUND: usize = 100_000;
/// Where agents take turns, a job is given enough for each to have one in so many rounds, up to a limit.
const ROUNDS_TO_A_TURN: usize = 20;
const MAX_CHUNKS_PER_ROUND: usize = 220_000;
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
    /// `suspects` are the agents at the ends of the suspect links that take both to time.
    pub(super) fn plan(&mut self, roster: &Roster, summary: &Summary, suspects: &[AgentId]) {
        let ranks = roster.agents().map(|agent| roster.ranks_of(agent)).sum::<usize>().max(1);
        let budget = match summary.are_all_sender_timed {
            true => CHUNKS_PER_ROUND_IF_SENDER_TIMED,
            false => (ranks * MIN_PER_RANK / ROUNDS_TO_A_TURN).clamp(CHUNKS_PER_ROUND, MAX_CHUNKS_PER_ROUND),
        };
        self.links_per_rank = LINKS_PER_ROUND / ranks;
        self.of_some.clear();
        self.of_everyone = Some((budget / ranks).min(MAX_PER_RANK)).filter(|&chunks| chunks >= MIN_PER_RANK);
        if self.of_everyone.is_some_and(|chunks| chunks >= CHUNKS_OF_A_SUSPECT) {
            return;
        }
        let (mut room, mut room_for_suspects) = (budget / MIN_PER_RANK, MAX_SUSPECT_RANKS);
        let in_turn = if self.of_everyone.is_none() { self.next_in_turn(roster, room) } else { Vec::new() };
        for &agent in suspects {
            self.admit(roster, agent, CHUNKS_OF_A_SUSPECT, &mut room_for_suspects);
        }
        // An agent's turn needs its peers too. One that gets only some of them goes first in the next round.
        for (index, agent) in in_turn.into_iter().enumerate() {
            for &agent in [&agent].into_iter().chain(summary.receivers.get(&agent).into_iter().flatten()) {
                self.admit(roster, agent, MIN_PER_RANK, &mut room);
            }
            if room == 0 && index > 0 {
                break;
            }
            self.last_in_turn = Some(agent);
        }
    }

    fn admit(&mut self, roster: &Roster, agent: AgentId, chunks: usize, room: &mut usize) {
        if *room > 0 && self.of_some.get(&agent).is_none_or(|&planned| planned < chunks) {
            *room = room.saturating_sub(roster.ranks_of(agent));
            self.of_some.insert(agent, chunks);
        }
    }

    fn next_in_turn(&self, roster: &Roster, mut room: usize) -> Vec<AgentId> {
        let mut agents: Vec<_> = roster.agents().collect();
        agents.sort_unstable_by_key(|&agent| (Some(agent) <= self.last_in_turn, agent));
        let fits = |agent: &AgentId| {
            let had_room = room > 0;
            room = room.saturating_sub(roster.ranks_of(*agent));
            had_room
        };
        agents.into_iter().take_while(fits).collect()
    }

    pub(super) fn chunks(&self, agent: AgentId) -> Option<u32> {
        self.of_some.get(&agent).copied().or(self.of_everyone).map(|chunks| chunks as u32)
    }

    pub(super) fn links_per_rank(&self) -> u32 {
        self.links_per_rank.max(MIN_LINKS_PER_RANK) as u32
    }
}
