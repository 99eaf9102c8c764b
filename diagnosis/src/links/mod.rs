//! Slow links and nodes. Transfers become samples (`join`), samples are weighed against what the link
//! should do (`reference`, `evidence`), and slow links are traced to the smallest cause (`locate`).

mod claims;
mod evidence;
mod join;
mod link;
mod locate;
mod reference;
mod two_ended;
mod votes;

use std::collections::BTreeMap;

use ncclscope_model::observation::{Inflow, Member, Outflow, Steps};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::agents::{AgentId, Agents};
use crate::ledger::{Ledger, Verdict};
use crate::roster::{PortId, RankId, Roster};
use crate::{Nanos, SECOND, Settings, words};
use join::Join;
use link::Link;
use reference::References;

/// A sender and a receiver.
pub(crate) type Ports = (PortId, PortId);

/// In all-to-all there are more links than could be followed. Past this many, the idlest are forgotten.
const MOST_LINKS_PER_RANK: usize = 4;
const MOST_LINKS_OF_A_SMALL_JOB: usize = 16_384;
const CROWDING_HOLDS_FOR: Nanos = 2 * SECOND;
const MOST_WATCHED_PER_AGENT: usize = 512;

#[derive(Default)]
pub(crate) struct Links {
    all: BTreeMap<Ports, Link>,
    join: Join,
    gating: two_ended::Gating,
    /// By receiver and origin: when it was reported, and how busy the receiver's NIC was.
    crowding: FxHashMap<(RankId, Member), (Nanos, f64)>,
    watched: FxHashMap<AgentId, Vec<Member>>,
}

impl Links {
    pub(crate) fn take_steps(&mut self, roster: &Roster, agent: AgentId, steps: Vec<Steps>) {
        self.join.take(roster, agent, steps);
    }

    /// Its clock was set at about this time.
    pub(crate) fn distrust_times_of(&mut self, agent: AgentId, at: Nanos) {
        self.join.discard(agent, at);
    }

    pub(crate) fn take_flows(
        &mut self,
        roster: &Roster,
        agent: AgentId,
        now: Nanos,
        outflows: Vec<Outflow>,
        inflows: Vec<Inflow>,
    ) {
        for Inflow { carrier, origin, crowded_rate } in inflows {
            if let Some(receiver) = roster.local(agent, carrier).filter(|_| roster.member(origin).is_some()) {
                self.crowding.insert((receiver, origin), (now, f64::from(crowded_rate) * 1e6));
            }
        }
        for outflow in outflows {
            let Some((sender, receiver)) =
                roster.local(agent, outflow.carrier).zip(roster.member(outflow.peer))
            else {
                continue;
            };
            let Some(ports) = roster.between(sender, receiver) else { continue };
            let link = self.all.entry(ports).or_insert_with(|| Link::new(sender, receiver));
            link.count(sender, &outflow, now);
            if !self.gating.is_disproved() && !outflow.paces.is_empty() {
                link.take_paces((sender, receiver), outflow, now);
            }
        }
    }

    /// `horizon` is the time until which all agents have reported.
    pub(crate) fn conclude(
        &mut self,
        roster: &Roster,
        agents: &Agents,
        settings: &Settings,
        horizon: Nanos,
        ledger: &Ledger,
    ) -> Vec<Verdict> {
        let passages = self.join.until(horizon, roster, agents);
        two_ended::sample(passages, roster, &mut self.all, &mut self.gating);

        self.crowding.retain(|_, (at, _)| horizon - *at < CROWDING_HOLDS_FOR);
        for (&ports, link) in &mut self.all {
            link.learn(roster, ports, |receiver, origin| {
                self.crowding.get(&(receiver, origin)).map(|&(_, rate)| rate)
            });
        }
        let references = References::of(self.all.values());
        for (&ports, link) in &mut self.all {
            link.weigh(settings, |history| references.for_link(roster, ports, history));
        }
        self.forget_idlest(roster);
        self.watch_suspects();
        locate::verdicts(&mut self.all, roster, horizon, ledger)
    }

    fn forget_idlest(&mut self, roster: &Roster) {
        let most = (roster.size().0 * MOST_LINKS_PER_RANK).max(MOST_LINKS_OF_A_SMALL_JOB);
        if self.all.len() > most {
            let mut times: Vec<_> = self.all.values().map(|link| link.active_at).collect();
            let oldest_kept = *times.select_nth_unstable(self.all.len() - most * 3 / 4).1;
            self.all.retain(|_, link| link.active_at >= oldest_kept || link.is_suspect());
        }
    }

    fn watch_suspects(&mut self) {
        self.watched.clear();
        for (agent, member) in self.all.values().flat_map(Link::wanted_watched) {
            let watched = self.watched.entry(agent).or_default();
            if watched.len() < MOST_WATCHED_PER_AGENT {
                watched.push(member);
            }
        }
    }

    pub(crate) fn forget_departed(&mut self, roster: &Roster) {
        self.all.values_mut().for_each(|link| link.forget_departed(roster));
    }

    pub(crate) fn watched_by(&self, agent: AgentId) -> Vec<Member> {
        self.watched.get(&agent).cloned().unwrap_or_default()
    }

    pub(crate) fn ports(&self) -> FxHashSet<PortId> {
        self.all.keys().flat_map(|&(from, to)| [from, to]).collect()
    }

    pub(crate) fn is_gated(&self, ports: Ports) -> bool {
        !self.gating.is_disproved() && self.all.get(&ports).is_some_and(Link::is_gated)
    }

    /// Whether no link that has been timed needed both of its ends for it.
    pub(crate) fn are_all_gated(&self) -> bool {
        let mut timed = self.all.iter().filter(|(_, link)| link.rate().is_some()).peekable();
        timed.peek().is_some() && timed.all(|(&ports, _)| self.is_gated(ports))
    }

    /// The agents at each link's ends, and whether it is a suspect that takes both to time.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (AgentId, AgentId, bool)> {
        self.all.iter().map(|(&ports, link)| {
            (link.ends.0.agent, link.ends.1.agent, link.is_suspect() && !self.is_gated(ports))
        })
    }

    pub(crate) fn list(&self, roster: &Roster) -> Vec<ncclscope_model::Link> {
        let listed = self.all.iter().filter_map(|(&(from, to), link)| {
            Some(ncclscope_model::Link {
                from: roster.port(from)?.place.clone(),
                to: roster.port(to)?.place.clone(),
                bytes: link.bytes,
                bits_per_second: link.rate().map(words::rounded),
            })
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by(|a, b| (&a.from, &a.to).cmp(&(&b.from, &b.to)));
        listed
    }
}
