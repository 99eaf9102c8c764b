//! One job's diagnosis: a round's steps, in order.

use jiff::Timestamp;
use ncclscope_model::observation::Keep;
use ncclscope_model::{Finding, FindingKind, Link, Pipeline, Reply, Request};

use crate::agents::{Agents, Standing};
use crate::cadence::Cadence;
use crate::ledger::{Figure, Ledger, Verdict};
use crate::links::Links;
use crate::pipeline::Pipelines;
use crate::roster::Roster;
use crate::sampling::Sampling;
use crate::settings::nanos;
use crate::stalls::Stalls;
use crate::stragglers::Stragglers;
use crate::{Baselines, COLLECT_EVERY, MILLISECOND, Nanos, NodeFacts, Settings, Source, notes};

/// An event this old is in its agent's reply, and so is the other end of a transfer.
const SETTLING: Nanos = 150 * MILLISECOND;

/// All that is known of one job. Every time given to it must come from one clock that never steps.
pub struct Diagnosis {
    settings: Settings,
    epoch: Option<Timestamp>,
    concluded_at: Option<Nanos>,
    /// The span of time that this round's replies tell the ranks' activity for.
    slice: Option<(Nanos, Nanos)>,
    agents: Agents,
    roster: Roster,
    sampling: Sampling,
    cadence: Cadence,
    links: Links,
    stragglers: Stragglers,
    stalls: Stalls,
    pipelines: Pipelines,
    ledger: Ledger,
}

impl Diagnosis {
    /// A job of which nothing is known yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            epoch: None,
            concluded_at: None,
            slice: None,
            agents: Agents::default(),
            roster: Roster::default(),
            sampling: Sampling::default(),
            cadence: Cadence::default(),
            links: Links::default(),
            stragglers: Stragglers::default(),
            stalls: Stalls::default(),
            pipelines: Pipelines::default(),
            ledger: Ledger::default(),
        }
    }

    /// Carries on from an earlier diagnosis of the job. Call it before the first round. Open findings
    /// keep their ids, and stay open until they are seen to have ended.
    pub fn resume(&mut self, findings: Vec<Finding>, baselines: Baselines) {
        self.ledger.inherit(findings);
        self.links.inherit(baselines);
    }

    /// What [`Self::resume`] needs beside the findings.
    pub fn baselines(&self) -> Baselines {
        self.links.baselines(&self.roster)
    }

    /// While a hang or a stalled link is open: what the ranks were last seen to do, a line for each group.
    pub fn whereabouts(&self) -> Vec<String> {
        let is_stall = |it: &Finding| matches!(it.kind, FindingKind::Hang | FindingKind::StalledLink);
        let is_stalled = self.findings().iter().any(|finding| finding.is_open() && is_stall(finding));
        if is_stalled { self.stalls.whereabouts().to_vec() } else { Vec::new() }
    }

    /// Changes the settings, and keeps what was learnt.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Says what is known of a node from outside the job.
    pub fn describe_node(&mut self, node: &str, facts: NodeFacts) {
        self.roster.describe_node(node, facts);
    }

    /// What to ask of an agent in this round.
    pub fn request(&mut self, source: &Source) -> Request {
        let (id, agent) = self.agents.enter(source);
        agent.asked_slice = agent.offset.and(self.slice);
        let to_agent = |time| agent.offset.map(|offset| offset.to_agent(time));
        // An instant that every agent hears of in this round, before it comes.
        let next_stretch = self.concluded_at.and_then(|at| to_agent(at + 2 * nanos(COLLECT_EVERY)));
        Request {
            after: agent.cursor,
            keep: next_stretch.zip(self.sampling.steps(id)).map(|(from, steps)| Keep { from, steps }),
            slice: self.slice.and_then(|(from, to)| to_agent(from).zip(to_agent(to))),
            most_links: self.sampling.links_per_rank(),
            watched: self.links.watched_by(id),
            wants_progress: self.stalls.wants_progress(),
            is_off: None,
            wants_usage: self.pipelines.is_turn_of(id, &self.roster).then_some(true),
        }
    }

    /// Takes an agent's reply, with the times at which its request left and at which it came.
    pub fn absorb(&mut self, source: &Source, asked_at: Timestamp, answered_at: Timestamp, reply: Reply) {
        let (asked_at, answered_at) = (self.since_epoch(asked_at), self.since_epoch(answered_at));
        let (id, agent) = self.agents.enter(source);
        let standing = agent.hear((asked_at, answered_at), &reply);
        let Some(offset) = agent.offset.filter(|_| standing != Standing::Stale) else { return };
        if let Some(ranks) = reply.roster {
            agent.has_seen_ranks |= !ranks.is_empty();
            self.roster.replace(id, source, ranks, answered_at);
        }
        self.pipelines.take(&self.roster, id, reply.usage.unwrap_or_default());
        if standing == Standing::ClockStepped {
            return self.links.distrust_times_of(id, answered_at);
        }
        self.links.take_steps(&self.roster, id, reply.steps);
        self.links.take_flows(&self.roster, id, answered_at, reply.outflows, reply.inflows);
        if agent.asked_slice.is_some() && agent.asked_slice == self.slice {
            self.cadence.take(&reply.activity);
            self.stragglers.take(&self.roster, id, reply.activity);
        }
        self.stalls.take(
            &self.roster,
            id,
            offset,
            reply.waits,
            reply.progress,
            reply.has_stuck_send == Some(true),
        );
    }

    /// Says that an agent's pod is gone.
    pub fn retire(&mut self, source: &Source) {
        if let Some((id, agent)) = self.agents.remove(source) {
            self.roster.retire(id, agent.heard_at.unwrap_or(0));
            self.stalls.retire(id);
        }
    }

    /// Ends a round: weighs what has come, and opens and clears findings.
    pub fn conclude(&mut self, time: Timestamp) {
        let now = self.since_epoch(time);
        let Self { settings, agents, roster, cadence, links, stragglers, stalls, ledger, .. } = self;
        if roster.tidy(|| links.ports()) {
            links.forget_departed(roster);
        }
        let horizon = agents.all_heard_until(now).unwrap_or(now) - SETTLING;
        let mut verdicts = links.conclude(roster, agents, settings, horizon, ledger);
        cadence.conclude(now, ledger.has_open());
        for verdict in &mut verdicts {
            if let Verdict::Claim(claim) = verdict
                && let Figure::Rate { measured, expected } = claim.figure
            {
                claim.message.extend(cadence.cost_since(claim.since, expected / measured));
            }
        }
        if settings.stragglers {
            verdicts.extend(stragglers.conclude(roster, settings, self.slice));
        } else {
            *stragglers = Stragglers::default();
        }
        if settings.stalls {
            verdicts.extend(stalls.conclude(roster, agents, settings, now, |ports| links.is_gated(ports)));
        } else {
            *stalls = Stalls::default();
        }
        ledger.settle(verdicts, now, time);
        ledger.clear_inherited(time, |finding| match finding.kind {
            FindingKind::SlowLink | FindingKind::SlowNode => links.is_seen_well(roster, finding),
            FindingKind::Straggler => {
                let there = finding.at.as_ref().map(|at| (&at.node, at.rank));
                let mut ranks =
                    roster.ranks_by_id().filter(|(_, it)| there == Some((&it.place.node, it.place.rank)));
                !settings.stragglers || ranks.any(|(id, _)| stragglers.is_seen_on_time(id))
            }
            FindingKind::Hang | FindingKind::StalledLink => !settings.stalls || stalls.is_seen_moving(now),
        });

        self.pipelines.conclude(roster);
        self.sampling.plan(roster, links.are_all_gated(), links.ends());
        self.slice = self
            .concluded_at
            .filter(|&before| before < now)
            .map(|before| (before - SETTLING, now - SETTLING));
        self.concluded_at = Some(now);
    }

    /// Open findings, the worst first, and then those that have cleared.
    pub fn findings(&self) -> Vec<Finding> {
        self.ledger.findings()
    }

    /// The share of its time, from 0 to 1, that the job loses while this finding is open. It is 0 where that
    /// cannot be told, as for a link that was slow from the start.
    pub fn lost_share(&self, finding: &Finding) -> f64 {
        let since = self.epoch.map_or(0, |epoch| finding.since.duration_since(epoch).as_nanos() as Nanos);
        let share = match (finding.kind, finding.delay_seconds) {
            (FindingKind::Hang | FindingKind::StalledLink, _) => Some(1.0),
            (_, Some(delay)) => self.cadence.period().map(|period| delay * 1e9 / period.max(1.0)),
            (_, None) => (finding.expected_bits_per_second.zip(finding.bits_per_second))
                .and_then(|(expected, rate)| self.cadence.growth_since(since, expected as f64 / rate as f64))
                .map(|(before, now)| 1.0 - before / now),
        };
        share.unwrap_or(0.0).min(1.0)
    }

    /// Advice that blames no place.
    pub fn notes(&self) -> Vec<String> {
        let silent = self.concluded_at.map_or(0, |now| self.agents.silent(now));
        notes::about(&self.roster, &self.links(), silent)
    }

    /// The links seen to carry traffic, by sender and receiver.
    pub fn links(&self) -> Vec<Link> {
        self.links.list(&self.roster)
    }

    /// The job's pipeline stages and parallel groups, if its traffic shows any. It is worked out on each call.
    pub fn pipeline(&self) -> Option<Pipeline> {
        self.pipelines.infer()
    }

    /// The same, each with the rate of the last round that timed it, and not the median of several.
    pub fn links_unsmoothed(&self) -> Vec<Link> {
        self.links.list_unsmoothed(&self.roster)
    }

    /// The most ranks that the job has had at one time.
    pub fn ranks(&self) -> usize {
        self.roster.size().0
    }

    /// The nodes that they were on.
    pub fn nodes(&self) -> usize {
        self.roster.size().1
    }

    /// Whether a rank that is known now uses RDMA.
    pub fn uses_rdma(&self) -> bool {
        self.roster.ranks().any(|rank| rank.hardware.uses_rdma)
    }

    /// Whether this agent has seen a process that loaded the plugin.
    pub fn is_reporting(&self, source: &Source) -> bool {
        self.agents.find(source).is_some_and(|agent| agent.has_seen_ranks)
    }

    fn since_epoch(&mut self, time: Timestamp) -> Nanos {
        time.duration_since(*self.epoch.get_or_insert(time)).as_nanos() as Nanos
    }
}
