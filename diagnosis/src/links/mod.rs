//! Slow links and nodes. Transfers become samples (`join`), samples are weighed against what the link
//! should do (`reference`, `evidence`), and slow links are traced to the smallest cause (`locate`).

mod align;
mod case;
mod claims;
mod crowding;
mod evidence;
mod gating;
mod join;
mod link;
mod locate;
mod paces;
mod reference;
mod timed;
mod two_ended;
mod votes;

use std::collections::BTreeMap;

use ncclscope_model::observation::{Inflow, Line, Lines, Member, Outflow, Steps};
use ncclscope_model::{Finding, Fit, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::agents::{AgentId, Agents};
use crate::ledger::{Ledger, Verdict};
use crate::roster::{PortId, Roster};
use crate::{Baselines, Nanos, Settings, words};
use crowding::Crowding;
use join::Join;
use link::Link;
use reference::References;

/// A sender and a receiver.
pub(crate) type Ports = (PortId, PortId);

/// In all-to-all there are more links than could be followed. Past this many, the idlest are forgotten.
const MOST_LINKS_PER_RANK: usize = 4;
const MOST_LINKS_OF_A_SMALL_JOB: usize = 16_384;
const MOST_WATCHED_PER_AGENT: usize = 512;

#[derive(Default)]
pub(crate) struct Links {
    all: BTreeMap<Ports, Link>,
    join: Join,
    gating: gating::Gating,
    crowding: Crowding,
    watched: FxHashMap<AgentId, Vec<Member>>,
    inherited: Baselines,
}

impl Links {
    pub(crate) fn inherit(&mut self, baselines: Baselines) {
        self.inherited = baselines;
    }

    pub(crate) fn baselines(&self, roster: &Roster) -> Baselines {
        let known = self.placed(roster).filter_map(|(from, to, link)| Some((from, to, link.baseline()?)));
        Some(Baselines::of(known)).filter(|own| !own.is_empty()).unwrap_or_else(|| self.inherited.clone())
    }

    /// Whether the links that a finding blames have been timed for a while, and none looks slow.
    pub(crate) fn is_seen_well(&self, roster: &Roster, finding: &Finding) -> bool {
        let is = |named: &Option<Place>, port: &Place| {
            named.as_ref().is_some_and(|named| (&named.node, &named.nics) == (&port.node, &port.nics))
        };
        let blamed = self.placed(roster).filter(|(from, to, _)| {
            (is(&finding.from, from) && is(&finding.to, to)) || is(&finding.at, from) || is(&finding.at, to)
        });
        let blamed: Vec<_> = blamed.map(|(_, _, link)| link).collect();
        blamed.iter().any(|link| link.case.is_seen_well())
            && !blamed.iter().any(|link| link.case.is_suspect())
    }

    fn placed<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = (&'a Place, &'a Place, &'a Link)> {
        self.all.iter().filter_map(|(&(from, to), link)| {
            Some((&roster.port(from)?.place, &roster.port(to)?.place, link))
        })
    }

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
        for inflow @ Inflow { carrier, origin, .. } in inflows {
            if let Some((receiver, sender)) = roster.local(agent, carrier).zip(roster.member(origin)) {
                self.crowding.take((receiver, origin.communicator, sender.agent), inflow, now);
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
            if !self.gating.is_disproved() {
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
        two_ended::sample(passages, horizon, roster, &mut self.all, &mut self.gating);

        self.crowding.expire(horizon);
        for (&ports, link) in &mut self.all {
            link.hear_receiver(&self.crowding, agents, horizon);
            link.learn(roster, ports, &self.inherited);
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
            self.all.retain(|_, link| link.active_at >= oldest_kept || link.case.is_suspect());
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
            (link.ends.0.agent, link.ends.1.agent, link.case.is_suspect() && !self.is_gated(ports))
        })
    }

    pub(crate) fn list(&self, roster: &Roster) -> Vec<ncclscope_model::Link> {
        self.list_with(roster, Link::rate)
    }

    pub(crate) fn list_unsmoothed(&self, roster: &Roster) -> Vec<ncclscope_model::Link> {
        self.list_with(roster, Link::last_rate)
    }

    fn list_with(&self, roster: &Roster, rate: fn(&Link) -> Option<f64>) -> Vec<ncclscope_model::Link> {
        let listed = self.placed(roster).map(|(from, to, link)| ncclscope_model::Link {
            from: from.clone(),
            to: to.clone(),
            bytes: link.bytes,
            bits_per_second: rate(link).map(words::rounded),
            fit_of_fastest: fit(link, |lines| lines.fastest),
            fit_of_all: fit(link, |lines| lines.all),
            fastest_by_size: link.fastest_by_size(),
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by(|a, b| (&a.from, &a.to).cmp(&(&b.from, &b.to)));
        listed
    }
}

fn fit(link: &Link, mode: fn(Lines) -> Option<Line>) -> Option<Fit> {
    let (lines, uncertainty) = link.lines();
    let Line { latency_nanos, megabits } = mode(lines)?;
    let is_swamped = Nanos::from(latency_nanos) < 2 * uncertainty;
    Some(Fit {
        latency_seconds: (!is_swamped).then(|| words::rounded(latency_nanos.into()) as f64 / 1e9),
        bits_per_second: words::rounded(f64::from(megabits) * 1e6),
    })
}
